//! Decides what happens to a planned write. The decision depends only on its arguments, and performs no I/O.

use understudy_core::ledger::{GateDecision, WriteStatus};

use crate::check_failure::CheckFailure;
use crate::trust::TrustResult;
use crate::write::WriteRecord;

/// Sets the `decision`, `status` and `detail` of `write`. `auto_promote` is the setting of the caller that proposed it.
pub(crate) fn decide_write(write: &mut WriteRecord, trust_result: TrustResult, auto_promote: bool) {
    let unverified_reason = write.plan.as_ref().and_then(|plan| plan.unverified_reason.as_ref());
    let unverified_reason = unverified_reason.filter(|_| matches!(trust_result, TrustResult::Allowed(_)));
    write.check_failures.extend(unverified_reason.map(|reason| CheckFailure::new("dry_run", reason)));
    (write.decision, write.status, write.detail) = match trust_result {
        _ if !write.check_failures.is_empty() => {
            let check_failures: Vec<_> = write.check_failures.iter().map(CheckFailure::to_string).collect();
            (GateDecision::Reject, WriteStatus::Refused, check_failures.join("; "))
        }
        TrustResult::Denied(reason) | TrustResult::Indeterminate(reason) => {
            (GateDecision::Shadow, WriteStatus::Shadow, format!("logged, and never to be run: {reason}"))
        }
        TrustResult::Allowed(_) if write.is_target_modified() => {
            let detail = "waiting for a person, who should know that it has been changed since the alert began";
            (GateDecision::HumanRequired, WriteStatus::Pending, detail.into())
        }
        TrustResult::Allowed(_) if let Some(key) = &write.possible_duplicate_key => {
            let detail = format!("waiting for a person: the same call was applied as {key}, so it may be a duplicate");
            (GateDecision::HumanRequired, WriteStatus::Pending, detail)
        }
        TrustResult::Allowed(GateDecision::AutoPromote) if write.is_baseline_missing() => {
            let detail = "waiting for a person: the runner has no record of the object as it was when the alert \
                    began, so the gate cannot tell whether on-call has acted";
            (GateDecision::HumanRequired, WriteStatus::Pending, detail.into())
        }
        TrustResult::Allowed(GateDecision::HumanRequired) => {
            (GateDecision::HumanRequired, WriteStatus::Pending, "waiting for a person to approve it".into())
        }
        TrustResult::Allowed(GateDecision::AutoPromote) if auto_promote || write.class.is_none() => {
            (GateDecision::AutoPromote, WriteStatus::Pending, "cleared to run".into())
        }
        TrustResult::Allowed(_) => (
            GateDecision::AgentReview,
            WriteStatus::Pending,
            "if the diff is right, call `promote` with its key".into(),
        ),
    };
}
