//! The markers from which the gate determines whether a write has reached an object, and the resulting outcomes.

use serde_json::json;
use understudy_core::action::{Action, ActionKind};
use understudy_gate_engine::{ToolCall, WriteOutcome, WritePlan};
use understudy_kube_read::{ClusterObject, FieldManagerEntry};

use super::api::FIELD_MANAGER;
use super::diff;

/// Identifies the write that last changed the object. It also ensures that a patch that only removes a field gets a
/// field manager entry.
pub const IDEMPOTENCY_KEY_ANNOTATION: &str = "understudy.io/idempotency-key";

pub fn has_key_annotation(object: &ClusterObject, call: &ToolCall) -> bool {
    object.get_annotation(IDEMPOTENCY_KEY_ANNOTATION) == Some(&call.key)
}

/// Returns whether `object` has the marker of this write. A scale cannot set the annotation, so it is identified by its
/// field manager and replica count.
pub fn is_write_applied(object: &ClusterObject, action: &Action, call: &ToolCall) -> bool {
    let is_gate_entry =
        |entry: FieldManagerEntry| entry.get_manager() == FIELD_MANAGER && entry.owns_field(&["spec", "replicas"]);
    let has_requested_replicas =
        action.kind == ActionKind::Scale && object["spec"]["replicas"] == json!(action.arguments.replicas);
    has_key_annotation(object, call) || (has_requested_replicas && object.iter_managed_fields().any(is_gate_entry))
}

pub fn is_unchanged(object: &ClusterObject, approved_plan: &WritePlan) -> bool {
    approved_plan.tool_state["before"] == diff::compute_fingerprint(object)
}

pub fn build_applied_outcome() -> WriteOutcome {
    WriteOutcome::new_applied("the cluster shows that it was written")
}

pub fn build_not_applied_outcome() -> WriteOutcome {
    WriteOutcome::new_failed("the cluster shows that it was never written")
}
