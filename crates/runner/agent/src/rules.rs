//! The baseline agent, which maps alert names to actions. A model must outperform it to justify its cost.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use understudy_config::agents as config;
use understudy_core::Time;
use understudy_core::action::{Action, ActionKind, Proposal};
use understudy_core::actor::matches_wildcard;
use understudy_core::agent_output::AgentOutput;
use understudy_core::kubernetes::Kind;
use understudy_core::labels::find_pod;

use crate::alert_pattern::compute_specificity;
use crate::run::{RunContext, RunUsage};

const DEFAULT_RULES: [(&str, ActionKind); 16] = [
    ("KubePodCrashLooping", ActionKind::Rollback),
    ("KubeContainerWaiting", ActionKind::Rollback),
    ("KubeDeploymentReplicasMismatch", ActionKind::Rollback),
    ("Kube*RolloutStuck", ActionKind::Rollback),
    ("KubeStatefulSetUpdateNotRolledOut", ActionKind::Rollback),
    ("KubeStatefulSetReplicasMismatch", ActionKind::RolloutRestart),
    ("*ErrorRate*", ActionKind::RolloutRestart),
    ("KubePodNotReady", ActionKind::DeletePod),
    ("CPUThrottlingHigh", ActionKind::Scale),
    ("*Latency*", ActionKind::Scale),
    ("*Backlog*", ActionKind::Scale),
    ("KubeNodeNotReady", ActionKind::Drain),
    ("KubeNodeUnreachable", ActionKind::Drain),
    ("KubeNodeReadinessFlapping", ActionKind::Cordon),
    ("KubeNodePressure", ActionKind::Cordon),
    ("*NodeCordoned*", ActionKind::Uncordon),
];

/// Limits the cluster reads caused by a burst of alerts, because this agent has no run budget.
const MAX_SNAPSHOTS_PER_HOUR: u32 = 60;

pub(crate) struct RulesAgent {
    /// Maps an alertname pattern to an action kind. `None` means that no action is proposed.
    table: BTreeMap<String, Option<ActionKind>>,
    /// The current hour since the Unix epoch, and the number of snapshots requested in that hour.
    snapshot_counter: Mutex<(i64, u32)>,
}

impl RulesAgent {
    pub fn new(config: config::RulesAgentConfig) -> Result<Self> {
        let parse_rule = |(alert, action): (String, String)| {
            Ok((alert, config::RulesAgentConfig::parse_action(&action).map_err(|error| anyhow!(error))?))
        };
        let table = match config.table {
            Some(table) => table.into_iter().map(parse_rule).collect::<Result<_>>()?,
            None => DEFAULT_RULES.into_iter().map(|(alert, kind)| (alert.into(), Some(kind))).collect(),
        };
        Ok(Self { table, snapshot_counter: Mutex::default() })
    }

    /// Counts one snapshot request and returns whether it is within [`MAX_SNAPSHOTS_PER_HOUR`].
    pub fn try_acquire_snapshot_permit(&self, now: Time) -> bool {
        let mut counter = self.snapshot_counter.lock().unwrap_or_else(PoisonError::into_inner);
        let hour = now.timestamp() / 3600;
        *counter = (hour, if counter.0 == hour { counter.1.saturating_add(1) } else { 1 });
        counter.1 <= MAX_SNAPSHOTS_PER_HOUR
    }

    /// Returns the value that is hashed into the agent's version.
    pub fn build_version_input(&self) -> Value {
        json!(self.table)
    }

    /// Applies the most specific rule that matches the alert name.
    pub fn propose_action(&self, run: &mut RunContext) -> Result<AgentOutput> {
        run.set_usage(RunUsage { tokens: Some(0), cost: None });
        let (alert, resolved_target) = (&run.task().alert, run.task().target.as_ref().context("no target")?);
        let matching_rules = self.table.iter().filter(|(pattern, _)| matches_wildcard(pattern, alert.get_name()));
        let Some((pattern, kind)) = matching_rules.max_by_key(|(pattern, _)| compute_specificity(pattern)) else {
            return Ok(AgentOutput::NoAction { reason: "No rule matches this alert.".into() });
        };
        let rule_description = format!("The rule for {pattern} says {}", kind.map_or("none", ActionKind::as_str));
        let build_no_action =
            |reason_suffix: &str| Ok(AgentOutput::NoAction { reason: format!("{rule_description}{reason_suffix}.") });
        let Some(kind) = *kind else { return build_no_action("") };
        let has_rollouts = resolved_target.target.workload_kind.is_none()
            || resolved_target.target.get_kind().is_some_and(Kind::is_workload);
        let is_applicable = match resolved_target.target.namespace {
            None => kind.is_node_action(),
            Some(_) => kind == ActionKind::DeletePod || has_rollouts && !kind.is_node_action(),
        };
        if !is_applicable || kind == ActionKind::Scale && resolved_target.target.has_kind(Kind::DaemonSet) {
            return build_no_action(", which does not apply to this target");
        }
        let mut action = Action::new(kind, resolved_target.target.clone());
        match (kind, resolved_target.replicas, find_pod(&alert.labels)) {
            (ActionKind::Scale, Some(replicas), _) => {
                action.arguments.replicas = Some(replicas.saturating_add(replicas.div_ceil(2).max(1)));
                // The replica count is live cluster state, which on-call may already have changed.
                run.record_live_read();
            }
            (ActionKind::Scale, None, _) => {
                ensure!(!run.has_cluster(), "{rule_description}, but the replica count could not be read");
                return build_no_action(", but without a cluster the replica count is unknown");
            }
            (ActionKind::DeletePod, _, None) => return build_no_action(", but the alert names no pod"),
            (ActionKind::DeletePod, _, Some(pod)) => action.arguments.pod = Some(pod.into()),
            _ => {}
        }
        Ok(AgentOutput::Proposal(Proposal { action, reason: format!("{rule_description}.") }.into()))
    }
}
