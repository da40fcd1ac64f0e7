//! Plans and applies the actions that consist of one patch, and resolves their outcome after a crash.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};
use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::actor::ActorRules;
use understudy_core::change::{ObjectSnapshot, apply_strategic_merge};
use understudy_core::evidence::ActorClass;
use understudy_gate_engine::{ToolCall, ToolError, UndoCall, WriteOutcome, WritePlan};
use understudy_kube_read::{ClusterObject, ClusterReader, FieldManagerEntry};

use super::api::{ApiWriter, DryRunResult, WriteError, WriteRequest};
use super::diff::{self, set_dry_run_metadata};
use super::lookup::{build_object_path, fetch_referenced_object};
use super::markers::{
    IDEMPOTENCY_KEY_ANNOTATION, build_applied_outcome, build_not_applied_outcome, has_key_annotation, is_unchanged,
    is_write_applied,
};
use super::patch_builder::PatchBuilder;
use super::target::ResolvedTarget;
use super::warnings::WarningCollector;

/// The maximum number of attempts after conflicts in which only the status changed between the read and the write.
const MAX_CONFLICTS: usize = 20;

pub struct PatchExecutor {
    reader: ClusterReader,
    writer: ApiWriter,
    builder: PatchBuilder,
    warnings: WarningCollector,
    actors: Arc<ActorRules>,
}

impl PatchExecutor {
    pub fn new(reader: &ClusterReader, writer: &ApiWriter, actors: &Arc<ActorRules>) -> Self {
        Self {
            reader: reader.clone(),
            writer: writer.clone(),
            builder: PatchBuilder::new(reader),
            warnings: WarningCollector::new(reader, actors),
            actors: actors.clone(),
        }
    }

    pub async fn plan_patch(
        &self,
        resolved_target: &ResolvedTarget,
        call: &ToolCall,
    ) -> Result<(WritePlan, WriteRequest), ToolError> {
        let (before, kind) = (&resolved_target.object, resolved_target.action.kind);
        let patch = self.builder.build_patch(resolved_target, call).await?;
        let (path, mut body) = (build_object_path(before)?, patch.body.clone());
        // The `scale` subresource lets RBAC grant scaling without permission to change other fields.
        let (path, content_type) = if kind == ActionKind::Scale {
            (format!("{path}/scale"), "application/merge-patch+json")
        } else {
            body["metadata"]["annotations"][IDEMPOTENCY_KEY_ANNOTATION] = json!(call.key);
            (path, "application/strategic-merge-patch+json")
        };
        let write_request = WriteRequest { method: Method::PATCH, path, content_type, body };
        let (dry_run_result, warnings) = futures::join!(
            self.writer.send_dry_run(&write_request, call),
            self.warnings.collect_warnings(resolved_target)
        );
        let (mut after, mut unverified_reason) = (Value::clone(before), None);
        match dry_run_result? {
            // A `Scale` object omits `replicas` when it is zero.
            DryRunResult::Accepted(scale) if kind == ActionKind::Scale => {
                after["spec"]["replicas"] = scale["spec"]["replicas"].as_u64().unwrap_or_default().into();
            }
            DryRunResult::Accepted(object) => after = object,
            DryRunResult::Forbidden(reason) => {
                apply_strategic_merge(&mut after, &patch.body);
                unverified_reason = Some(reason);
            }
        }
        let mut plan = diff::build_plan(kind, before, Some(&after));
        plan.undo = patch.undo.map(|action| UndoCall { tool: action.kind.to_string(), arguments: json!(action) });
        plan.modified_at = self.find_modification_time(before);
        plan.replicas =
            before["spec"]["replicas"].as_u64().filter(|_| kind == ActionKind::Scale).map(|count| count as u32);
        let is_incident_target = call
            .incident_target
            .as_ref()
            .is_some_and(|incident_target| incident_target.matches(&resolved_target.action.target));
        plan.spec_digest = (is_incident_target && resolved_target.action.target.get_kind() == before.get_kind())
            .then(|| ObjectSnapshot::compute_spec_digest(before));
        set_dry_run_metadata(&mut plan, warnings, unverified_reason);
        Ok((plan, write_request))
    }

    fn find_modification_time(&self, object: &ClusterObject) -> Option<Time> {
        let is_relevant = |entry: &FieldManagerEntry| {
            self.actors.classify_field_manager(entry.get_manager()) != ActorClass::Automation
                && (entry.owns_field(&["spec"]) || entry.owns_field(&["data"]))
        };
        object.iter_managed_fields().filter(is_relevant).filter_map(FieldManagerEntry::get_time).max()
    }

    pub async fn apply_patch(
        &self,
        resolved_target: &ResolvedTarget,
        call: &ToolCall,
        approved_plan: &WritePlan,
    ) -> Result<WriteOutcome, ToolError> {
        if has_key_annotation(&resolved_target.object, call) {
            return Ok(build_applied_outcome());
        }
        // Repeat the dry run, because an admission webhook or the revision list may now give a different result.
        let (plan, write_request) = self.plan_patch(resolved_target, call).await?;
        if let Some(reason) = plan.unverified_reason {
            return Ok(WriteOutcome::new_failed(reason));
        }
        if plan.precondition_digest != approved_plan.precondition_digest {
            return Ok(WriteOutcome::new_stale());
        }
        self.send_patch(write_request, resolved_target, call, approved_plan).await
    }

    /// Sends the patch with a `resourceVersion` precondition. `resolved_target.object` must match `approved_plan`.
    async fn send_patch(
        &self,
        mut write_request: WriteRequest,
        resolved_target: &ResolvedTarget,
        call: &ToolCall,
        approved_plan: &WritePlan,
    ) -> Result<WriteOutcome, ToolError> {
        let mut resource_version = resolved_target.object.metadata().resource_version.clone();
        for _ in 0..MAX_CONFLICTS {
            if resource_version.is_none() {
                break;
            }
            write_request.body["metadata"]["resourceVersion"] = resource_version.into();
            match self.writer.send_write(&write_request, call).await {
                Ok(()) => return Ok(WriteOutcome::new_applied("the API server accepted it")),
                Err(WriteError::Rejected(409, _)) => {}
                Err(error) => return Ok(error.into()),
            }
            match fetch_referenced_object(&self.reader, &approved_plan.tool_state).await? {
                Some(object) if is_write_applied(&object, &resolved_target.action, call) => {
                    return Ok(build_applied_outcome());
                }
                Some(object) if is_unchanged(&object, approved_plan) => {
                    resource_version = object.metadata().resource_version.clone()
                }
                _ => return Ok(WriteOutcome::new_stale()),
            }
        }
        Ok(WriteOutcome::new_failed("status updates caused too many conflicts, so nothing was written"))
    }
}

/// Determines the outcome of a patch from `object`. Returns `None` if another actor has changed the object since,
/// because that change may have removed the write's markers.
pub fn resolve_patch_outcome(
    object: &ClusterObject,
    action: &Action,
    call: &ToolCall,
    approved_plan: &WritePlan,
) -> Option<WriteOutcome> {
    if is_write_applied(object, action, call) {
        Some(build_applied_outcome())
    } else {
        is_unchanged(object, approved_plan).then(build_not_applied_outcome)
    }
}
