//! The export format of the gate's ledger, with one [`LedgerEntry`] per event, and the [`LedgerSummary`] that the
//! scorer derives from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::action::Action;
use crate::promotion::{Approval, Demotion};
use crate::{Name, Time};

/// One line of a ledger export.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The sequence number, which increases by 1 with each entry of a ledger.
    pub seq: u64,
    pub at: Time,
    #[serde(flatten)]
    pub event: LedgerEvent,
    /// The format version.
    pub v: u32,
}

impl LedgerEntry {
    pub const VERSION: u32 = 1;
}

/// An event recorded by the gate. `key` is the idempotency key, which correlates the entries of one tool call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum LedgerEvent {
    Call {
        key: String,
        caller: String,
        tool: String,
        arguments: Value,
        context: BTreeMap<String, String>,
    },
    /// The call created no new write, because it was invalid, could not be dry-run, or duplicated an earlier call.
    Dismissal {
        key: String,
        detail: String,
    },
    Diff {
        key: String,
        diff: Diff,
    },
    Decision {
        key: String,
        tool: String,
        decision: GateDecision,
        detail: String,
    },
    /// A user approved or rejected the write. `approval` is set if the ruling counts towards a class's promotion
    /// status.
    Ruling {
        key: String,
        by: String,
        approved: bool,
        reason: String,
        approval: Option<Approval>,
    },
    /// The gate is about to execute the write. This entry is persisted before any request is sent. For a Kubernetes
    /// write, `actions` lists its effects on `cluster`.
    Attempt {
        key: String,
        by: String,
        cluster: Name,
        actions: Vec<Action>,
    },
    Outcome {
        key: String,
        status: WriteStatus,
        detail: String,
    },
    Demotion {
        demotion: Demotion,
    },
    /// A user turned the kill switch on or off.
    Switch {
        stopped: bool,
        by: String,
        reason: String,
    },
}

/// The side-effect category of a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SideEffect {
    Read,
    /// A write that another write can revert.
    SoftWrite,
    /// A write that cannot be reverted. It always requires human approval.
    Irreversible,
}

/// The gate's decision on a write. Variants are ordered from the most restrictive to the least restrictive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GateDecision {
    Reject,
    Shadow,
    HumanRequired,
    AgentReview,
    AutoPromote,
}

/// The lifecycle state of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WriteStatus {
    /// A check or a danger rule rejected the write.
    Refused,
    Shadow,
    Pending,
    /// A user rejected the write.
    Rejected,
    Expired,
    /// A precondition of the decision no longer holds.
    Stale,
    Executing,
    Applied,
    /// Nothing was written, so the write can be retried.
    Failed,
    /// Some steps were written. A retry executes the remaining steps.
    Partial,
    /// The write may or may not have been applied.
    Unknown,
}

/// The field values of one entity, keyed by field name.
pub type EntityFields = Map<String, Value>;

/// The changes that a write would make. `old_state` and `new_state` are keyed by affected id, and each omits the
/// entities that do not exist in that state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    pub operation: String,
    pub entity_type: String,
    pub old_state: BTreeMap<String, EntityFields>,
    pub new_state: BTreeMap<String, EntityFields>,
    pub affected_ids: Vec<String>,
    pub metadata: Map<String, Value>,
    pub idempotency_key: String,
}

/// A change that the gate made, or may have made, to `cluster` between `not_before` and `at`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateWrite {
    /// An id that is stable across exports.
    pub id: String,
    pub cluster: Name,
    pub action: Action,
    pub not_before: Time,
    pub at: Time,
}

/// The number of one tool's writes, by result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolWriteCounts {
    pub proposed: u32,
    /// The number of writes that the checks rejected.
    pub refused: u32,
    pub approved: u32,
    pub rejected: u32,
    pub applied: u32,
}

/// The approvals, demotions, cluster writes and per-tool counts of a complete ledger export.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LedgerSummary {
    pub approvals: Vec<Approval>,
    pub demotions: Vec<Demotion>,
    pub writes: Vec<GateWrite>,
    pub tools: BTreeMap<String, ToolWriteCounts>,
}

impl LedgerSummary {
    /// Summarizes `entries`, which must be in ledger order.
    pub fn from_entries(entries: impl IntoIterator<Item = LedgerEntry>) -> Self {
        let mut summary = Self::default();
        let mut tools_by_key = BTreeMap::new();
        let mut unresolved_writes: BTreeMap<String, Vec<GateWrite>> = BTreeMap::new();
        for LedgerEntry { seq, at, event, .. } in entries {
            match event {
                LedgerEvent::Decision { key, tool, decision, .. } => {
                    let counts = summary.tools.entry(tool.clone()).or_default();
                    counts.proposed += 1;
                    counts.refused += u32::from(decision == GateDecision::Reject);
                    tools_by_key.insert(key, tool);
                }
                LedgerEvent::Ruling { key, approved, approval, .. } => {
                    summary.approvals.extend(approval);
                    if let Some(counts) = tools_by_key.get(&key).and_then(|tool| summary.tools.get_mut(tool)) {
                        *(if approved { &mut counts.approved } else { &mut counts.rejected }) += 1;
                    }
                }
                LedgerEvent::Attempt { key, cluster, actions, .. } => {
                    let write = |(index, action)| {
                        let id = format!("{key}-{seq}-{index}");
                        GateWrite { id, cluster: cluster.clone(), action, not_before: at, at }
                    };
                    let writes = actions.into_iter().enumerate().map(write).collect();
                    unresolved_writes.insert(key, writes);
                }
                LedgerEvent::Outcome { key, status, .. } => {
                    if let Some(counts) = tools_by_key.get(&key).and_then(|tool| summary.tools.get_mut(tool)) {
                        counts.applied += u32::from(status == WriteStatus::Applied);
                    }
                    if status != WriteStatus::Unknown {
                        let was_written = matches!(status, WriteStatus::Applied | WriteStatus::Partial);
                        let writes = unresolved_writes.remove(&key).filter(|_| was_written).unwrap_or_default();
                        // An outcome resolved after a crash can be recorded long after the write, so cap the end time
                        // at `MAX_WRITE_DURATION` after the attempt.
                        let set_end_time =
                            |write: GateWrite| GateWrite { at: at.min(write.at + MAX_WRITE_DURATION), ..write };
                        summary.writes.extend(writes.into_iter().map(set_end_time));
                    }
                }
                LedgerEvent::Demotion { demotion } => summary.demotions.push(demotion),
                LedgerEvent::Call { .. }
                | LedgerEvent::Dismissal { .. }
                | LedgerEvent::Diff { .. }
                | LedgerEvent::Switch { .. } => {}
            }
        }
        summary.writes.extend(unresolved_writes.into_values().flatten());
        summary
    }
}

/// The upper bound on the duration of one write attempt.
pub const MAX_WRITE_DURATION: std::time::Duration = std::time::Duration::from_mins(2);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Target;

    #[test]
    fn summary_includes_only_attempts_that_may_have_written() {
        for (outcomes, expected_write_count, expected_applied_count) in [
            (&[WriteStatus::Applied][..], 1, 1),
            (&[WriteStatus::Partial], 1, 0),
            (&[WriteStatus::Unknown], 1, 0),
            (&[], 1, 0),
            (&[WriteStatus::Unknown, WriteStatus::Applied], 1, 1),
            (&[WriteStatus::Unknown, WriteStatus::Failed], 0, 0),
            (&[WriteStatus::Stale], 0, 0),
        ] {
            let (build_key, build_empty_string) = (|| "k".to_owned(), String::new);
            let actions = vec![Action::new_scale(Target::new("shop", "web", None), 3)];
            let events = [
                LedgerEvent::Decision {
                    key: build_key(),
                    tool: "scale".into(),
                    decision: GateDecision::AutoPromote,
                    detail: build_empty_string(),
                },
                LedgerEvent::Attempt { key: build_key(), by: build_empty_string(), cluster: "".into(), actions },
            ];
            let outcomes = outcomes.iter().map(|&status| LedgerEvent::Outcome {
                key: build_key(),
                status,
                detail: build_empty_string(),
            });
            let entries = (1..).zip(events.into_iter().chain(outcomes)).map(|(seq, event)| {
                let entry = LedgerEntry { seq, at: Time::default(), event, v: LedgerEntry::VERSION };
                serde_json::from_str(&serde_json::to_string(&entry).unwrap()).unwrap()
            });
            let summary = LedgerSummary::from_entries(entries);
            assert_eq!(
                (summary.writes.len(), summary.tools["scale"].applied),
                (expected_write_count, expected_applied_count)
            );
        }
    }
}
