//! Turns a write call into a recorded decision, and executes the write if the decision allows that without approval.

use std::sync::Arc;
use std::time::Duration;

use understudy_core::ledger::{GateDecision, LedgerEvent, WriteStatus};
use understudy_core::promotion::Class;

use crate::call::{CallContext, Caller, ToolCall};
use crate::decision::decide_write;
use crate::deduplication::{DeduplicationKey, Deduplicator, PreviousWrite};
use crate::error::Error;
use crate::execution::WriteExecutor;
use crate::ledger::{Durability, Ledger, LedgerTransaction};
use crate::masked_view::mask_text;
use crate::planner::WritePlanner;
use crate::registry::RegisteredTool;
use crate::tool::{ResultState, TrustSource};
use crate::trigger::ExecutionTrigger;
use crate::trust::TrustEvaluator;
use crate::write::{IncidentSnapshot, WriteRecord};

/// A validated call to a write tool.
pub(crate) struct WriteProposal {
    pub caller: Caller,
    pub call: ToolCall,
    pub reason: String,
    pub context: CallContext,
    pub incident: Option<IncidentSnapshot>,
    pub request_id: Option<String>,
    pub undone_write_key: Option<String>,
}

/// Runs the steps of a proposal in order: danger rules, deduplication, shadow run, decision and automatic promotion.
pub(crate) struct WriteProposer {
    ledger: Ledger,
    planner: WritePlanner,
    deduplicator: Deduplicator,
    trust: Arc<TrustEvaluator>,
    executor: Arc<WriteExecutor>,
    expire_after: Duration,
}

impl WriteProposer {
    pub fn new(
        ledger: Ledger,
        planner: WritePlanner,
        deduplicator: Deduplicator,
        trust: Arc<TrustEvaluator>,
        executor: Arc<WriteExecutor>,
        expire_after: Duration,
    ) -> Self {
        Self { ledger, planner, deduplicator, trust, executor, expire_after }
    }

    /// Returns the new write, or the existing write that `proposal` duplicates.
    pub async fn propose_write(&self, tool: &RegisteredTool, proposal: WriteProposal) -> Result<WriteRecord, Error> {
        let WriteProposal { caller, call, reason, context, incident, request_id, undone_write_key } = proposal;
        let spec = tool.get_spec();
        let mut write = WriteRecord {
            class: build_class(&caller, spec.trust_source, incident.as_ref()),
            expires_at: call.at + self.expire_after,
            call,
            tool: spec.name.clone(),
            side_effect: spec.side_effect,
            caller: caller.name.clone(),
            reason: understudy_redact::redact_text(&reason).into_owned(),
            context,
            incident,
            undone_write_key,
            plan: None,
            check_failures: Vec::new(),
            decision: GateDecision::Reject,
            status: WriteStatus::Refused,
            detail: String::new(),
            ruled_by: None,
            attempted_at: None,
            attempt_count: 0,
            possible_duplicate_key: None,
            is_withdrawn: false,
        };
        let mut deduplication_key = DeduplicationKey::from_write(&write, request_id.as_deref());
        // This precedes deduplication, so that a duplicate call cannot bypass the danger rules.
        self.planner.check_danger_rules(&mut write).await?;
        let write = match self.deduplicator.find_previous_write(tool, &mut deduplication_key, &write).await? {
            PreviousWrite::Duplicate(previous) => previous,
            previous => {
                self.planner.plan_and_check_write(tool, &mut write, &caller).await?;
                write.reason = mask_text(&write, write.reason.clone());
                if let PreviousWrite::Superseded(applied_write, state) = previous {
                    // Setting the same values again is idempotent, but a retried increment of a balance is not.
                    let [previous_state, proposed_state] =
                        [&applied_write, &write].map(|record| record.plan.as_ref().map(|plan| &plan.diff.new_state));
                    write.possible_duplicate_key = (state == ResultState::Uncertain
                        || previous_state != proposed_state)
                        .then(|| applied_write.get_key().into());
                }
                self.record_decision(write, deduplication_key, caller.auto_promote).await?
            }
        };
        if (write.decision, write.status) != (GateDecision::AutoPromote, WriteStatus::Pending) {
            return Ok(write);
        }
        self.promote_write(write, caller.name).await
    }

    /// Executes `write` without approval. If it is blocked, it stays pending and the reason becomes its `detail`.
    async fn promote_write(&self, write: WriteRecord, caller_name: String) -> Result<WriteRecord, Error> {
        match self.executor.execute_write(write.get_key(), ExecutionTrigger::Promote(caller_name)).await {
            Err(Error::Blocked(detail)) => {
                let record_block_reason = move |transaction: &LedgerTransaction| {
                    let mut write = transaction.load_write(write.get_key())?;
                    if write.status == WriteStatus::Pending {
                        transaction.record_status(&mut write, WriteStatus::Pending, detail)?;
                    }
                    Ok(write)
                };
                self.ledger.run_transaction(Durability::Normal, record_block_reason).await
            }
            Err(Error::LateDecision(write)) => Ok(*write),
            result => result,
        }
    }

    /// Decides on `write` and stores it, in one transaction. Returns the stored write.
    async fn record_decision(
        &self,
        mut write: WriteRecord,
        deduplication_key: DeduplicationKey,
        auto_promote: bool,
    ) -> Result<WriteRecord, Error> {
        let trust = self.trust.clone();
        let decide_and_store = move |transaction: &LedgerTransaction| {
            // A duplicate may have been recorded during the shadow run.
            if let Some(previous) = deduplication_key.find_duplicate(transaction, &write)? {
                return Ok(previous);
            }
            let trust_result = trust.evaluate_trust(transaction, &write)?;
            decide_write(&mut write, trust_result, auto_promote);
            let WriteRecord { tool, decision, detail, .. } = write.clone();
            if let Some(plan) = &write.plan {
                transaction.append_event(LedgerEvent::Diff { key: write.get_key().into(), diff: plan.diff.clone() })?;
            }
            transaction.append_event(LedgerEvent::Decision { key: write.get_key().into(), tool, decision, detail })?;
            transaction.insert_write(&write, deduplication_key.get_fingerprint()).map(|()| write)
        };
        self.ledger.run_transaction(Durability::Normal, decide_and_store).await
    }
}

fn build_class(caller: &Caller, trust_source: TrustSource, incident: Option<&IncidentSnapshot>) -> Option<Class> {
    let (TrustSource::ClassPromotion(action_kind), Some(incident)) = (trust_source, incident) else { return None };
    Some(Class {
        agent: caller.agent.clone(),
        agent_version: caller.version.clone(),
        cluster: incident.cluster.clone(),
        action_kind,
        namespace: incident.target.as_ref().and_then(|target| target.namespace.clone()).unwrap_or_default(),
    })
}
