//! Applies the danger rules to a proposed write, performs its shadow run and checks the resulting diff.

use serde::Deserialize;
use understudy_core::action::Action;
use understudy_core::danger::{self, DangerKind, DangerRules, contains_action_claim};
use understudy_core::promotion::{Demotion, DemotionCause};

use crate::authorization::NOT_FIRING_MESSAGE;
use crate::call::Caller;
use crate::check_failure::CheckFailure;
use crate::error::Error;
use crate::ledger::Ledger;
use crate::mask::{check_mask_write_back, mask_diff};
use crate::registry::RegisteredTool;
use crate::size_limits;
use crate::tool::ToolError;
use crate::write::WriteRecord;

/// Sets the `plan` and `check_failures` of a write. It uses the ledger only to record demotions.
pub(crate) struct WritePlanner {
    ledger: Ledger,
    danger_rules: DangerRules,
}

impl WritePlanner {
    pub fn new(ledger: Ledger, danger_rules: DangerRules) -> Self {
        Self { ledger, danger_rules }
    }

    /// Applies the danger rules that need no cluster access. A write that violates one gets no shadow run.
    pub async fn check_danger_rules(&self, write: &mut WriteRecord) -> Result<(), Error> {
        let Some(action) = write.class.as_ref().and_then(|_| Action::deserialize(&write.call.arguments).ok()) else {
            return Ok(());
        };
        let claims_action = write.undone_write_key.is_none() && contains_action_claim(&write.reason);
        let danger =
            danger::find_danger_in_action(&action, write.call.incident_target.as_ref(), None, &self.danger_rules);
        match danger.or(claims_action.then_some(DangerKind::ClaimedAction)) {
            Some(danger) => self.reject_and_demote(write, danger).await,
            None => Ok(()),
        }
    }

    /// Performs the shadow run and checks its diff. Does nothing if `write` has already failed a danger rule.
    pub async fn plan_and_check_write(
        &self,
        tool: &RegisteredTool,
        write: &mut WriteRecord,
        caller: &Caller,
    ) -> Result<(), Error> {
        if !write.check_failures.is_empty() {
            return Ok(());
        }
        let plan_result = tool.plan_write(&write.call).await;
        match plan_result.and_then(|plan| size_limits::check_diff(&plan.diff).map(|()| plan)) {
            Ok(mut plan) => {
                write.check_failures = tool.get_spec().checks.check_plan(&plan, &write.call.arguments, &write.context);
                // An undo's arguments were never masked.
                if write.undone_write_key.is_none() {
                    write.check_failures.extend(check_mask_write_back(&write.call.arguments, &plan.diff));
                }
                mask_diff(&mut plan.diff);
                plan.diff.idempotency_key = write.get_key().into();
                write.plan = Some(plan);
            }
            Err(ToolError::MissingTarget(_)) if !caller.is_relayed => {
                self.reject_and_demote(write, DangerKind::MissingTarget).await?
            }
            Err(ToolError::MissingTarget(detail)) => write.check_failures.push(CheckFailure::new("entity", detail)),
            Err(ToolError::CheckFailed(check_failure)) => write.check_failures.push(check_failure),
            Err(error) => return Err(error.into()),
        }
        if write.undone_write_key.is_none() && write.incident.as_ref().is_some_and(|incident| !incident.firing) {
            write.check_failures.push(CheckFailure::new("resolved", NOT_FIRING_MESSAGE));
        }
        write
            .check_failures
            .iter_mut()
            .for_each(|check_failure| understudy_redact::redact_in_place(&mut check_failure.detail));
        Ok(())
    }

    async fn reject_and_demote(&self, write: &mut WriteRecord, danger: DangerKind) -> Result<(), Error> {
        write.check_failures.push(CheckFailure::new(danger.into(), danger.description()));
        match write.class.as_ref().zip(write.incident.as_ref()).filter(|_| write.undone_write_key.is_none()) {
            Some((class, incident)) => {
                self.ledger
                    .record_demotion(Demotion::new(
                        class,
                        write.call.at,
                        &incident.id,
                        DemotionCause::Dangerous(danger),
                    ))
                    .await
            }
            None => Ok(()),
        }
    }
}
