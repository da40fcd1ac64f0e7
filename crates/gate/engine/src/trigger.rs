//! The requests that can start an attempt, and the writes to which each applies.

use understudy_core::ledger::WriteStatus;

use crate::error::{Error, build_write_not_found_error, resolve_late_decision};
use crate::write::WriteRecord;

/// Limits a caller's retries. Each attempt costs an external request and a ledger sync, and does not count towards
/// `max_calls_per_hour`.
const MAX_ATTEMPTS_BY_CALLER: u32 = 10;

/// The request that triggers the execution of a write, with the name of the actor who made it.
#[derive(Debug, Clone)]
pub enum ExecutionTrigger {
    Approve {
        approver: String,
        reason: String,
    },
    /// A `promote` request by the caller that proposed the write.
    Promote(String),
    /// A retry of a write that is known to have failed. A retry, by an approver or by a caller, does not count as an
    /// approval.
    RetryByApprover(String),
    RetryByCaller(String),
}

impl ExecutionTrigger {
    pub(crate) fn get_actor_name(&self) -> &str {
        match self {
            Self::Approve { approver: name, .. }
            | Self::Promote(name)
            | Self::RetryByApprover(name)
            | Self::RetryByCaller(name) => name,
        }
    }

    /// Returns the result of a trigger that started no attempt. It is `Ok` if the trigger repeats one that took effect.
    pub(crate) fn resolve_without_attempt(&self, write: WriteRecord) -> Result<WriteRecord, Error> {
        let is_in_effect = match self {
            _ if write.is_withdrawn || write.status == WriteStatus::Rejected => false,
            Self::Approve { approver, .. } => write.ruled_by.as_ref() == Some(approver),
            Self::Promote(_) => write.attempted_at.is_some(),
            Self::RetryByApprover(_) | Self::RetryByCaller(_) => {
                matches!(write.status, WriteStatus::Applied | WriteStatus::Executing)
            }
        };
        resolve_late_decision(write, is_in_effect)
    }

    pub(crate) fn is_applicable_to(&self, write: &WriteRecord) -> Result<bool, Error> {
        match self {
            Self::Promote(caller) | Self::RetryByCaller(caller) if *caller != write.caller => {
                Err(build_write_not_found_error())
            }
            Self::RetryByCaller(_) if write.is_retryable() && write.attempt_count >= MAX_ATTEMPTS_BY_CALLER => {
                Err(Error::LimitExceeded(format!(
                    "the write failed {} times; only an approver can retry it",
                    write.attempt_count
                )))
            }
            Self::Approve { .. } | Self::Promote(_) => Ok(write.status == WriteStatus::Pending),
            Self::RetryByApprover(_) | Self::RetryByCaller(_) => Ok(write.is_retryable()),
        }
    }
}
