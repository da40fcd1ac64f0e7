//! The stored record of a proposed write, from its diff to its outcome.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use understudy_core::incident::{FiringState, Incident, IncidentRules, compute_firing_state};
use understudy_core::ledger::{GateDecision, SideEffect, WriteStatus};
use understudy_core::promotion::{Approval, Class};
use understudy_core::target::Target;
use understudy_core::{Name, Time};

use crate::call::{CallContext, ToolCall};
use crate::check_failure::CheckFailure;
use crate::plan::WritePlan;

/// The tolerated difference between the clock of an alert's sender and the gate's clock.
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// The state of an incident at the time that it was fetched from the runner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IncidentSnapshot {
    pub id: Name,
    pub cluster: Name,
    pub alertname: Name,
    pub target: Option<Target>,
    pub firing: bool,
    #[serde(default)]
    pub started_at: Time,
    /// The target's replica count at the runner's first lookup. `spec_digest` is the digest of its spec at that time.
    pub replicas: Option<u32>,
    #[serde(rename = "spec")]
    pub spec_digest: Option<Box<str>>,
}

impl IncidentSnapshot {
    /// Computes `firing` only from episodes with the incident's own alertname. A class is promoted per alertname, so
    /// other alerts that were grouped into the incident do not keep it firing.
    pub fn from_incident(incident: &Incident, now: Time, rules: &IncidentRules) -> Self {
        let matching_episodes = incident.episodes.iter().filter(|episode| episode.alertname == incident.alertname);
        Self {
            id: incident.id.clone(),
            cluster: rules.resolve_cluster(&incident.cluster).into(),
            alertname: incident.alertname.clone(),
            target: incident.target.as_ref().map(|incident_target| incident_target.target.clone()),
            firing: compute_firing_state(matching_episodes, now, rules) == FiringState::Firing,
            started_at: incident.get_start_time(),
            replicas: incident.target.as_ref().and_then(|incident_target| incident_target.replicas),
            spec_digest: incident.target.as_ref().and_then(|incident_target| incident_target.spec_digest.clone()),
        }
    }
}

/// A proposed write with its plan, decision and current status, as stored in the ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteRecord {
    pub call: ToolCall,
    pub tool: String,
    pub side_effect: SideEffect,
    pub caller: String,
    /// The justification that the agent gave for the write.
    pub reason: String,
    pub context: CallContext,
    pub incident: Option<IncidentSnapshot>,
    pub class: Option<Class>,
    /// For an undo, the key of the write that it reverts.
    #[serde(rename = "undoes")]
    pub undone_write_key: Option<String>,
    /// The plan, with its diff masked. `None` if the write was refused before a shadow run produced one.
    pub plan: Option<WritePlan>,
    #[serde(rename = "objections")]
    pub check_failures: Vec<CheckFailure>,
    pub decision: GateDecision,
    pub status: WriteStatus,
    /// The explanation of `status`.
    pub detail: String,
    pub expires_at: Time,
    /// The approver who approved or rejected the write.
    pub ruled_by: Option<String>,
    /// The start time of the latest attempt.
    pub attempted_at: Option<Time>,
    #[serde(default)]
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
    /// The key of an applied write with an identical call, if applying this write may repeat its effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "may_duplicate")]
    pub possible_duplicate_key: Option<String>,
    /// Whether the write is partially applied and an approver has rejected the remainder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_withdrawn: bool,
}

impl WriteRecord {
    pub fn get_key(&self) -> &str {
        &self.call.key
    }

    /// Returns the bucket under which rate limits count this write: its class, or its tool name if it has no class.
    pub(crate) fn format_rate_limit_bucket(&self) -> String {
        self.class.as_ref().map_or_else(|| self.tool.clone(), Class::to_string)
    }

    pub(crate) fn get_target_key(&self) -> &str {
        self.plan.as_ref().map_or("", |plan| &plan.target_key)
    }

    /// Returns whether the object was modified after the incident started. The agent may not have seen that change, and
    /// a rollback applied after on-call's rollback would restore the bad release.
    pub(crate) fn is_target_modified(&self) -> bool {
        let Some((plan, incident)) = self.plan.as_ref().zip(self.incident.as_ref()) else { return false };
        let was_scaled = plan.replicas.zip(incident.replicas).is_some_and(|(current, baseline)| current != baseline);
        let was_edited = plan
            .spec_digest
            .as_ref()
            .zip(incident.spec_digest.as_ref())
            .is_some_and(|(current, baseline)| current != baseline);
        let was_modified = plan.modified_at > Some(incident.started_at);
        self.class.is_some() && self.undone_write_key.is_none() && (was_scaled || was_edited || was_modified)
    }

    /// Returns whether the incident lacks the baseline that [`WriteRecord::is_target_modified`] compares against.
    pub(crate) fn is_baseline_missing(&self) -> bool {
        let has_baseline = self.plan.as_ref().zip(self.incident.as_ref()).is_some_and(|(plan, incident)| {
            let has_replica_count = plan.replicas.is_none() || incident.replicas.is_some();
            // If `started_at` is in the future, no modification time can be later than it.
            let has_start_time = incident.started_at <= self.call.at + MAX_CLOCK_SKEW;
            plan.spec_digest.is_some() && incident.spec_digest.is_some() && has_replica_count && has_start_time
        });
        self.class.is_some() && !has_baseline
    }

    pub fn is_retryable(&self) -> bool {
        matches!(self.status, WriteStatus::Failed | WriteStatus::Partial) && !self.is_withdrawn
    }

    /// Returns `detail`, followed by the approver's name if the write was approved.
    pub fn describe_status(&self) -> String {
        match self.ruled_by.as_ref().filter(|_| self.status != WriteStatus::Rejected && !self.is_withdrawn) {
            Some(approver) => format!("{} (approved by {approver})", self.detail),
            None => self.detail.clone(),
        }
    }

    /// Builds the record of a ruling that counts towards the class's promotion. Returns `None` without a class and an
    /// incident, and for an undo, which an approver proposes and which is therefore not evidence about the agent.
    pub(crate) fn build_approval(&self, approved: bool, at: Time) -> Option<Approval> {
        let (class, incident) =
            self.class.clone().zip(self.incident.clone()).filter(|_| self.undone_write_key.is_none())?;
        let IncidentSnapshot { id: incident_id, alertname, .. } = incident;
        Some(Approval { key: self.get_key().into(), at, class, incident_id, alertname, approved })
    }

    /// Builds the JSON report for the caller. It omits the diff of a refused write, because that diff may contain
    /// another entity's rows, which the model must not read.
    pub fn build_report(&self) -> Value {
        let diff = self.plan.as_ref().filter(|_| self.status != WriteStatus::Refused).map(|plan| &plan.diff);
        json!({
            "idempotency_key": self.get_key(),
            "tool": self.tool,
            "side_effect": self.side_effect,
            "decision": self.decision,
            "status": self.status,
            "detail": self.detail,
            "objections": self.check_failures,
            "expires_at": self.expires_at,
            "diff": diff,
        })
    }
}
