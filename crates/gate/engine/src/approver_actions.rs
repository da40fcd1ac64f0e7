//! The approver actions that change only the ledger: reject a write, record an unknown outcome, and stop or resume all
//! writes.

use std::sync::Arc;

use understudy_core::ledger::{LedgerEvent, WriteStatus};

use crate::class_history::ClassHistory;
use crate::error::{Error, resolve_late_decision};
use crate::ledger::{Durability, Ledger, LedgerTransaction, StopRecord};
use crate::size_limits::redact_and_truncate_reason;
use crate::tool::WriteOutcome;
use crate::write::WriteRecord;

/// Records the actions of approvers. It has no access to the tools, so it cannot execute a write.
pub struct ApproverActions {
    ledger: Ledger,
    history: Arc<ClassHistory>,
}

impl ApproverActions {
    pub(crate) fn new(ledger: Ledger, history: Arc<ClassHistory>) -> Self {
        Self { ledger, history }
    }

    /// Rejects a pending write, or withdraws a failed or partially applied write so that it cannot be retried.
    pub async fn reject_write(&self, key: &str, approver: &str, reason: &str) -> Result<WriteRecord, Error> {
        let (history, key, approver, reason) =
            (self.history.clone(), key.to_owned(), approver.to_owned(), require_reason(reason)?);
        let record_rejection = move |transaction: &LedgerTransaction| {
            let mut write = transaction.load_write(&key)?;
            if write.status != WriteStatus::Pending && !write.is_retryable() {
                let is_rejected = write.status == WriteStatus::Rejected || write.is_withdrawn;
                let is_in_effect = is_rejected && write.ruled_by.as_ref() == Some(&approver);
                return resolve_late_decision(write, is_in_effect);
            }
            history.record_ruling(transaction, &mut write, &approver, false, &reason)?;
            write.is_withdrawn = write.status == WriteStatus::Partial;
            match write.is_withdrawn {
                true => transaction.record_status(
                    &mut write,
                    WriteStatus::Partial,
                    format!("{approver} withdrew the rest: {reason}"),
                )?,
                false => {
                    transaction.record_status(&mut write, WriteStatus::Rejected, format!("{approver}: {reason}"))?
                }
            }
            Ok(write)
        };
        self.ledger.run_transaction(Durability::Full, record_rejection).await
    }

    /// Records the outcome that `approver` reports for a write whose status is [`WriteStatus::Unknown`].
    pub async fn mark_outcome(
        &self,
        key: &str,
        approver: &str,
        was_applied: bool,
        reason: &str,
    ) -> Result<WriteRecord, Error> {
        let (write, reason) = (self.ledger.load_write(key).await?, require_reason(reason)?);
        let outcome = match write.status {
            WriteStatus::Unknown if was_applied => {
                WriteOutcome::new_applied(format!("{approver} found that it happened: {reason}"))
            }
            WriteStatus::Unknown => {
                WriteOutcome::new_failed(format!("{approver} found that it did not happen: {reason}"))
            }
            status => {
                return resolve_late_decision(
                    write,
                    status == if was_applied { WriteStatus::Applied } else { WriteStatus::Failed },
                );
            }
        };
        self.ledger.record_outcome(&write, outcome).await
    }

    /// Stops all writes. The stop persists across restarts and does not affect reads or shadow runs.
    pub async fn stop_writes(&self, approver: &str, reason: &str) -> Result<(), Error> {
        let (by, reason) = (approver.to_owned(), require_reason(reason)?);
        let stop = move |transaction: &LedgerTransaction| {
            let stop = StopRecord { id: transaction.get_next_seq()?, by: by.clone(), reason: reason.clone() };
            transaction.set_active_stop(Some(&stop))?;
            transaction.append_event(LedgerEvent::Switch { stopped: true, by, reason })
        };
        self.ledger.run_transaction(Durability::Full, stop).await
    }

    /// Clears the active stop. If `stop_id` is given and differs from its [`StopRecord::id`], returns
    /// [`Error::Blocked`], so that an approver cannot clear a stop that is newer than the one they saw.
    pub async fn resume_writes(&self, approver: &str, reason: &str, stop_id: Option<u64>) -> Result<(), Error> {
        let (by, reason) = (approver.to_owned(), redact_and_truncate_reason(reason));
        let record_resume = move |transaction: &LedgerTransaction| match transaction.get_active_stop()? {
            None => Ok(()),
            Some(stop) if stop_id.is_some_and(|expected_id| expected_id != stop.id) => Err(Error::Blocked(format!(
                "{} has stopped all writes again; review the new stop's reason before resuming",
                stop.by
            ))),
            Some(_) => {
                transaction.set_active_stop(None)?;
                transaction.append_event(LedgerEvent::Switch { stopped: false, by, reason })
            }
        };
        self.ledger.run_transaction(Durability::Full, record_resume).await
    }
}

fn require_reason(reason: &str) -> Result<String, Error> {
    let reason = Some(redact_and_truncate_reason(reason)).filter(|reason| !reason.is_empty());
    reason.ok_or_else(|| Error::Invalid("`reason` must not be empty".into()))
}
