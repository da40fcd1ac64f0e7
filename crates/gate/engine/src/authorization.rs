//! Authorizes an attempt: repeats every check that can change after the decision, and claims the write.

use std::sync::Arc;

use understudy_core::Time;
use understudy_core::ledger::{GateDecision, LedgerEvent, WriteStatus};

use crate::class_history::ClassHistory;
use crate::error::Error;
use crate::ledger::LedgerTransaction;
use crate::trigger::ExecutionTrigger;
use crate::trust::{TrustEvaluator, TrustResult};
use crate::write::WriteRecord;
use crate::write_limits::WriteLimits;

pub(crate) const NOT_FIRING_MESSAGE: &str = "the alert is no longer firing";

pub(crate) enum ClaimResult {
    /// The write is now `executing`. The second field is its previous status.
    Acquired(WriteRecord, WriteStatus),
    NotAcquired(WriteRecord),
}

/// The only component that sets a write's status to `executing`.
pub(crate) struct WriteAuthorizer {
    trust: Arc<TrustEvaluator>,
    limits: WriteLimits,
    history: Arc<ClassHistory>,
}

impl WriteAuthorizer {
    pub fn new(trust: Arc<TrustEvaluator>, limits: WriteLimits, history: Arc<ClassHistory>) -> Self {
        Self { trust, limits, history }
    }

    /// Claims the write `key` for one attempt if all checks pass. `transaction` must commit with `Durability::Full`
    /// before the attempt starts.
    pub fn claim_write(
        &self,
        transaction: &LedgerTransaction,
        key: &str,
        trigger: &ExecutionTrigger,
        is_firing: bool,
    ) -> Result<ClaimResult, Error> {
        let mut write = transaction.load_write(key)?;
        if !trigger.is_applicable_to(&write)? {
            return Ok(ClaimResult::NotAcquired(write));
        }
        if let Some((status, detail)) = self.check_preconditions(transaction, &write, trigger, is_firing)? {
            if write.status != WriteStatus::Pending {
                return Err(Error::Blocked(detail));
            }
            return transaction.record_status(&mut write, status, detail).map(|()| ClaimResult::NotAcquired(write));
        }
        self.limits.check_limits(transaction, &write)?;
        if let ExecutionTrigger::Approve { approver, reason } = trigger {
            self.history.record_ruling(transaction, &mut write, approver, true, reason)?;
        }
        let previous_status = write.status;
        write.attempt_count += 1;
        (write.status, write.attempted_at, write.detail) =
            (WriteStatus::Executing, Some(transaction.get_start_time()), "being written".into());
        let cluster = write.incident.as_ref().map_or_default(|incident| incident.cluster.clone());
        let actions = write.plan.as_ref().map_or_default(|plan| plan.actions.clone());
        transaction.append_event(LedgerEvent::Attempt {
            key: key.into(),
            by: trigger.get_actor_name().into(),
            cluster,
            actions,
        })?;
        transaction.update_write(&write).map(|()| ClaimResult::Acquired(write, previous_status))
    }

    /// Checks expiry, alert state and trust. Returns the terminal status and its detail if the write can no longer run,
    /// and `None` if it can run.
    fn check_preconditions(
        &self,
        transaction: &LedgerTransaction,
        write: &WriteRecord,
        trigger: &ExecutionTrigger,
        is_firing: bool,
    ) -> Result<Option<(WriteStatus, String)>, Error> {
        if transaction.get_start_time() >= write.expires_at {
            return Ok(Some((WriteStatus::Expired, format_expiry_message(write.expires_at))));
        }
        if !is_firing {
            return Ok(Some((WriteStatus::Stale, NOT_FIRING_MESSAGE.into())));
        }
        let has_approver = write.ruled_by.is_some() || matches!(trigger, ExecutionTrigger::Approve { .. });
        match self.trust.evaluate_trust(transaction, write)? {
            TrustResult::Allowed(current_decision)
                if has_approver || current_decision.min(write.decision) >= GateDecision::AgentReview =>
            {
                Ok(None)
            }
            TrustResult::Allowed(_) => Err(Error::Forbidden("this write requires human approval".into())),
            TrustResult::Denied(detail) => Ok(Some((WriteStatus::Stale, detail))),
            TrustResult::Indeterminate(detail) => Err(Error::Blocked(detail)),
        }
    }
}

pub(crate) fn format_expiry_message(expires_at: Time) -> String {
    format!("the diff expired at {}; propose the write again", expires_at.format("%F %T UTC"))
}
