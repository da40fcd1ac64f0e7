//! Plans and applies a drain, which cordons a node and evicts its pods, and resolves its outcome after a crash.

use std::sync::Arc;

use futures::{StreamExt, stream};
use understudy_core::action::{Action, ActionKind};
use understudy_core::actor::ActorRules;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::ControllerRef;
use understudy_core::ledger::WriteStatus;
use understudy_core::target::Target;
use understudy_gate_engine::{CheckFailure, ToolCall, ToolError, WriteOutcome, WritePlan};
use understudy_kube_read::{ClusterObject, ClusterReader, iter_items, list_pods};

use super::api::{ApiWriter, WriteError, WriteRequest};
use super::diff::set_dry_run_metadata;
use super::lookup::map_read_error;
use super::markers::{build_applied_outcome, build_not_applied_outcome, has_key_annotation, is_unchanged};
use super::object::format_object_id;
use super::patch_execution::PatchExecutor;
use super::pod::{build_eviction_request, summarize_pod};
use super::target::ResolvedTarget;
use super::warnings::WarningCollector;

const MAX_CONCURRENT_EVICTIONS: usize = 8;

pub struct NodeDrainer {
    reader: ClusterReader,
    writer: ApiWriter,
    /// Plans and applies the cordon.
    patcher: PatchExecutor,
    warnings: WarningCollector,
}

impl NodeDrainer {
    pub fn new(reader: &ClusterReader, writer: &ApiWriter, actors: &Arc<ActorRules>) -> Self {
        Self {
            reader: reader.clone(),
            writer: writer.clone(),
            patcher: PatchExecutor::new(reader, writer, actors),
            warnings: WarningCollector::new(reader, actors),
        }
    }

    pub async fn plan_drain(&self, resolved_target: &ResolvedTarget, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let (mut plan, _) = self.patcher.plan_patch(resolved_target, call).await?;
        let pods = self.list_evictable_pods(&resolved_target.object).await?;
        let (budgets, mut warnings) = self.warnings.collect_drain_warnings(&pods).await?;
        let mut unverified_reason = plan.unverified_reason.take();
        for dry_run_result in
            send_evictions(&pods, |write_request| async move { self.writer.send_dry_run(&write_request, call).await })
                .await?
        {
            match dry_run_result {
                Ok(dry_run_result) => unverified_reason = unverified_reason.or(dry_run_result.into_forbidden_reason()),
                // 429 is a PodDisruptionBudget, which `warnings` already covers; 404 is a pod that was just deleted.
                Err(WriteError::Rejected(404 | 429, _)) => {}
                Err(error) => warnings.push(format!("An eviction would fail: {error}")),
            }
        }
        for pod in &pods {
            plan.diff.affected_ids.push(format_object_id(pod));
            plan.diff.old_state.insert(format_object_id(pod), summarize_pod(pod));
            plan.actions.push(build_delete_pod_action(pod));
            let build_no_controller_failure =
                || CheckFailure::new("entity", format!("{} has no controller to recreate it", format_object_id(pod)));
            plan.check_failures.extend(pod.find_controller().is_none().then(build_no_controller_failure));
        }
        plan.undo = None;
        plan.tool_state["pods"] = pods.iter().map(ClusterObject::get_uid).collect();
        plan.diff.metadata.insert("blocking_budgets".into(), budgets.into());
        set_dry_run_metadata(&mut plan, warnings, unverified_reason);
        Ok(plan)
    }

    /// Cordons the node and evicts its pods. A retry finds the node's key annotation and evicts only the remaining
    /// pods.
    pub async fn drain_node(
        &self,
        resolved_target: &ResolvedTarget,
        call: &ToolCall,
        approved_plan: &WritePlan,
    ) -> Result<WriteOutcome, ToolError> {
        let (node, pods) = (&resolved_target.object, self.list_evictable_pods(&resolved_target.object).await?);
        let was_uncordoned = has_key_annotation(node, call) && node["spec"]["unschedulable"] != true;
        if was_uncordoned || !pods.iter().all(|pod| is_pod_in_plan(pod, approved_plan)) {
            return Ok(WriteOutcome::new_stale());
        }
        let cordon_outcome = self.patcher.apply_patch(resolved_target, call, approved_plan).await?;
        if cordon_outcome.status != WriteStatus::Applied {
            return Ok(cordon_outcome);
        }
        let results =
            send_evictions(&pods, |write_request| async move { self.writer.send_write(&write_request, call).await })
                .await?;
        let (mut status, mut failure_messages) = (WriteStatus::Applied, Vec::new());
        for (pod, error) in pods.iter().zip(results).filter_map(|(pod, result)| Some((pod, result.err()?))) {
            status = match (&error, status) {
                (WriteError::Rejected(404 | 409, _), _) => continue,
                (WriteError::Indeterminate(_), _) | (_, WriteStatus::Unknown) => WriteStatus::Unknown,
                _ => WriteStatus::Partial,
            };
            failure_messages.push(format!("; {}: {error}", format_object_id(pod)));
        }
        let evicted_count = pods.len() - failure_messages.len();
        Ok(WriteOutcome::new(
            status,
            format!("cordoned, and {evicted_count} of {} pods evicted{}", pods.len(), failure_messages.concat()),
        ))
    }

    pub async fn resolve_drain_outcome(
        &self,
        node: &ClusterObject,
        call: &ToolCall,
        approved_plan: &WritePlan,
    ) -> Option<WriteOutcome> {
        if !has_key_annotation(node, call) {
            return is_unchanged(node, approved_plan).then(build_not_applied_outcome);
        }
        Some(
            match self
                .list_evictable_pods(node)
                .await
                .ok()?
                .iter()
                .filter(|pod| is_pod_in_plan(pod, approved_plan))
                .count()
            {
                0 => build_applied_outcome(),
                remaining_count => WriteOutcome::new(
                    WriteStatus::Partial,
                    format!("the node is cordoned, and {remaining_count} pods are still on it"),
                ),
            },
        )
    }

    /// Lists the pods to evict from `node`. Like kubectl, it skips DaemonSet pods and static pods.
    async fn list_evictable_pods(&self, node: &ClusterObject) -> Result<Vec<ClusterObject>, ToolError> {
        let mut page = list_pods(&self.reader, node).await.map_err(map_read_error)?;
        if page.continue_token.is_some() {
            return Err(ToolError::from_failed_check("count", "the node has too many pods to show in a diff"));
        }
        page.items.retain(|pod| {
            let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
            !has_ended
                && !pod.is_terminating()
                && !matches!(
                    pod.find_controller().and_then(ControllerRef::get_kind),
                    Some(Kind::DaemonSet | Kind::Node)
                )
        });

        Ok(page.items)
    }
}

/// Calls `send` with the eviction request of each pod, and returns the results in the order of `pods`.
async fn send_evictions<F: Future>(
    pods: &[ClusterObject],
    send: impl FnMut(WriteRequest) -> F,
) -> Result<Vec<F::Output>, ToolError> {
    let requests = pods.iter().map(build_eviction_request).collect::<Result<Vec<_>, _>>()?;
    Ok(stream::iter(requests).map(send).buffered(MAX_CONCURRENT_EVICTIONS).collect().await)
}

fn is_pod_in_plan(pod: &ClusterObject, approved_plan: &WritePlan) -> bool {
    iter_items(&approved_plan.tool_state["pods"]).any(|planned_uid| planned_uid == pod.get_uid())
}

fn build_delete_pod_action(pod: &ClusterObject) -> Action {
    let mut action = Action::new(ActionKind::DeletePod, Target { workload_kind: None, ..pod.infer_pod_workload() });
    action.arguments.pod = Some(pod.get_name().into());
    action
}
