//! The plan of a write: what a shadow run predicts, and what must still hold when the write is applied.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use understudy_core::Time;
use understudy_core::action::Action;
use understudy_core::ledger::Diff;

use crate::check_failure::CheckFailure;
use crate::keys::compute_digest;

/// The result of a shadow run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WritePlan {
    pub diff: Diff,
    /// A digest of everything that must be unchanged when the write is applied, including values that `diff` masks.
    #[serde(rename = "binding")]
    pub precondition_digest: String,
    /// The field names that the `fields` check validates.
    pub fields: Vec<String>,
    /// Failures of the tool-specific checks.
    #[serde(rename = "objections")]
    pub check_failures: Vec<CheckFailure>,
    /// Set if `diff` is a local prediction that no dry run verified. Such a plan can be logged but is never applied.
    #[serde(rename = "unproven")]
    pub unverified_reason: Option<String>,
    /// The last time that an actor other than a controller modified the object.
    #[serde(rename = "touched_at")]
    pub modified_at: Option<Time>,
    /// For a scale action, the current replica count. Scaling leaves no timestamp, so the counts are compared instead.
    pub replicas: Option<u32>,
    /// The digest of the object's spec, if the object is the incident's target. Removing a field leaves no timestamp,
    /// so the digests are compared instead.
    #[serde(rename = "spec")]
    pub spec_digest: Option<Box<str>>,
    /// Identifies the object to which the cool-down applies. Empty if no cool-down applies.
    #[serde(rename = "subject")]
    pub target_key: String,
    /// The cluster actions that the write performs, which the scorer reads from the ledger.
    pub actions: Vec<Action>,
    pub undo: Option<UndoCall>,
    /// Tool-specific data for `Tool::apply_write`, `Tool::resolve_outcome` and `Tool::check_result`.
    #[serde(rename = "memo")]
    pub tool_state: Value,
}

impl WritePlan {
    /// Creates a plan whose `precondition_digest` covers the operation, entity type and both states of `diff`.
    pub fn from_diff(diff: Diff) -> Self {
        let precondition_digest =
            compute_digest(&(&diff.operation, &diff.entity_type, &diff.old_state, &diff.new_state));
        Self { precondition_digest, fields: list_changed_fields(&diff), diff, ..Self::default() }
    }
}

/// The tool call that reverts a write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UndoCall {
    pub tool: String,
    pub arguments: Value,
}

/// Lists the fields that differ in any entity of `diff`. A null value is equivalent to a missing field.
fn list_changed_fields(diff: &Diff) -> Vec<String> {
    let mut field_names = BTreeSet::new();
    for (state, other_state) in [(&diff.old_state, &diff.new_state), (&diff.new_state, &diff.old_state)] {
        for (id, entity) in state {
            let get_other_value =
                |field| other_state.get(id).and_then(|entity| entity.get(field)).unwrap_or(&Value::Null);
            field_names.extend(
                entity.iter().filter(|&(field, value)| value != get_other_value(field)).map(|(field, _)| field),
            );
        }
    }
    field_names.into_iter().cloned().collect()
}
