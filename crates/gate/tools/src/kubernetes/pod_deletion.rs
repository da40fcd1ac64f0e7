//! Plans and applies the deletion of one pod, and resolves its outcome after a crash.

use understudy_core::action::ActionKind;
use understudy_gate_engine::{ToolCall, ToolError, WriteOutcome, WritePlan};
use understudy_kube_read::ClusterObject;

use super::api::{ApiWriter, WriteError};
use super::diff::{self, set_dry_run_metadata};
use super::markers::{build_not_applied_outcome, is_unchanged};
use super::object::format_object_id;
use super::pod::{build_deletion_request, summarize_pod};
use super::target::ResolvedTarget;

pub struct PodDeleter {
    writer: ApiWriter,
}

impl PodDeleter {
    pub fn new(writer: &ApiWriter) -> Self {
        Self { writer: writer.clone() }
    }

    pub async fn plan_deletion(
        &self,
        ResolvedTarget { object: pod, .. }: &ResolvedTarget,
        call: &ToolCall,
    ) -> Result<WritePlan, ToolError> {
        if pod.is_terminating() {
            return Err(ToolError::from_failed_check("entity", "the pod is already terminating"));
        }
        let dry_run_result = self.writer.send_dry_run(&build_deletion_request(pod)?, call).await?;
        let mut plan = diff::build_plan(ActionKind::DeletePod, pod, None);
        plan.diff.old_state = [(format_object_id(pod), summarize_pod(pod))].into();
        let warning =
            pod.find_controller().is_none().then(|| "The pod has no controller, so nothing will replace it.".into());
        set_dry_run_metadata(&mut plan, warning.into_iter().collect(), dry_run_result.into_forbidden_reason());
        Ok(plan)
    }

    pub async fn delete_pod(
        &self,
        ResolvedTarget { object: pod, .. }: &ResolvedTarget,
        call: &ToolCall,
        approved_plan: &WritePlan,
    ) -> Result<WriteOutcome, ToolError> {
        if pod.is_terminating() || !is_unchanged(pod, approved_plan) {
            return Ok(WriteOutcome::new_stale());
        }
        Ok(match self.writer.send_write(&build_deletion_request(pod)?, call).await {
            Ok(()) => WriteOutcome::new_applied("the API server accepted it"),
            Err(WriteError::Rejected(404 | 409, _)) => WriteOutcome::new_stale(),
            Err(error) => error.into(),
        })
    }
}

pub fn resolve_deletion_outcome(pod: Option<&ClusterObject>) -> WriteOutcome {
    if pod.is_none_or(ClusterObject::is_terminating) {
        WriteOutcome::new_applied("the pod is gone")
    } else {
        build_not_applied_outcome()
    }
}
