//! The tool for one action kind. It resolves the action's target, then delegates to the component for that kind.

use std::sync::Arc;

use async_trait::async_trait;
use understudy_core::action::{Action, ActionKind};
use understudy_core::actor::ActorRules;
use understudy_gate_engine::{ResultState, Tool, ToolCall, ToolError, ToolSpec, WriteOutcome, WritePlan, WriteRecord};
use understudy_kube_read::ClusterReader;

use super::api::ApiWriter;
use super::diff;
use super::drain::NodeDrainer;
use super::lookup::fetch_referenced_object;
use super::patch_execution::{PatchExecutor, resolve_patch_outcome};
use super::pod_deletion::{PodDeleter, resolve_deletion_outcome};
use super::specs::build_write_spec;
use super::target::TargetResolver;

pub struct KubernetesWriteTool {
    spec: ToolSpec,
    reader: ClusterReader,
    resolver: TargetResolver,
    patcher: PatchExecutor,
    deleter: PodDeleter,
    drainer: NodeDrainer,
}

impl KubernetesWriteTool {
    pub fn new(kind: ActionKind, reader: &ClusterReader, writer: &ApiWriter, actors: &Arc<ActorRules>) -> Self {
        Self {
            spec: build_write_spec(kind),
            reader: reader.clone(),
            resolver: TargetResolver::new(reader),
            patcher: PatchExecutor::new(reader, writer, actors),
            deleter: PodDeleter::new(writer),
            drainer: NodeDrainer::new(reader, writer, actors),
        }
    }
}

#[async_trait]
impl Tool for KubernetesWriteTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let resolved_target = self.resolver.resolve_target(parse_action(call)?, call).await?;
        let mut plan = match resolved_target.action.kind {
            ActionKind::DeletePod => self.deleter.plan_deletion(&resolved_target, call).await?,
            ActionKind::Drain => self.drainer.plan_drain(&resolved_target, call).await?,
            _ => self.patcher.plan_patch(&resolved_target, call).await?.0,
        };
        plan.target_key = resolved_target.action.target.to_string();
        plan.actions.insert(0, resolved_target.build_redacted_action());
        plan.check_failures.extend(resolved_target.check_failure);
        Ok(plan)
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        let attempt = async {
            let mut resolved_target = self.resolver.resolve_target(parse_action(call)?, call).await?;
            if let Some(check_failure) = resolved_target.check_failure.take() {
                return Err(ToolError::CheckFailed(check_failure));
            }
            match resolved_target.action.kind {
                ActionKind::DeletePod => self.deleter.delete_pod(&resolved_target, call, approved_plan).await,
                ActionKind::Drain => self.drainer.drain_node(&resolved_target, call, approved_plan).await,
                _ => self.patcher.apply_patch(&resolved_target, call, approved_plan).await,
            }
        };
        attempt.await.unwrap_or_else(Into::into)
    }

    async fn resolve_outcome(&self, call: &ToolCall, approved_plan: &WritePlan) -> Option<WriteOutcome> {
        let action = parse_action(call).ok()?;
        let object = fetch_referenced_object(&self.reader, &approved_plan.tool_state).await.ok()?;
        match action.kind {
            ActionKind::DeletePod => Some(resolve_deletion_outcome(object.as_ref())),
            ActionKind::Drain => self.drainer.resolve_drain_outcome(&object?, call, approved_plan).await,
            _ => resolve_patch_outcome(&object?, &action, call, approved_plan),
        }
    }

    async fn check_result(
        &self,
        applied_write: &WriteRecord,
        _later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        let Some(plan) = &applied_write.plan else { return Ok(ResultState::Uncertain) };
        let object = fetch_referenced_object(&self.reader, &plan.tool_state).await?;
        Ok(match object {
            // The write deleted a pod, and a deletion cannot be reverted.
            _ if plan.diff.new_state.is_empty() => ResultState::Present,
            Some(object) => ResultState::from_presence(
                plan.tool_state["after"] == diff::compute_fields_digest(&object, &plan.fields),
            ),
            None => ResultState::Replaced,
        })
    }
}

fn parse_action(call: &ToolCall) -> Result<Action, ToolError> {
    serde_json::from_value(call.arguments.clone()).map_err(|error| ToolError::Invalid(error.to_string()))
}
