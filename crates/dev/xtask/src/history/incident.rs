//! Builds the journal entries and shadow records that a runner would write for one synthetic incident.

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::{Value, json};
use understudy_test_support::Time;

use super::scenarios::{IncidentScenario, ModelOutput, Remediation, select_rules_action};
use super::workload::{DEFAULT_REPLICA_COUNT, SyntheticWorkload};

const CLUSTER_NAME: &str = "synthetic";
const PRICE_PER_TOKEN: f64 = 4e-6;

pub struct SyntheticIncident<'a> {
    pub id: String,
    pub scenario: &'a IncidentScenario,
    pub workload: &'a SyntheticWorkload,
    /// The name of another workload in the namespace, which a `ModelOutput::WrongTarget` proposal targets.
    pub other_workload: &'a str,
    pub start: Time,
}

impl SyntheticIncident<'_> {
    /// Builds the journal entry that resolves the alert at `end`, or the firing entry if `end` is `None`.
    pub fn build_delivery(&self, end: Option<Time>) -> Value {
        let mut alert = json!({"labels": self.build_labels(), "starts_at": self.start});
        if let Some(end) = end {
            alert["ends_at"] = json!(end);
        }
        json!({
            "incident_id": self.id, "received_at": end.unwrap_or(self.start), "cluster": CLUSTER_NAME,
            "target": self.build_target(), "alert": alert, "v": 1,
        })
    }

    pub fn build_rules_record(&self) -> Value {
        let reason = format!("The rule for {}.", self.scenario.alertname);
        let mut record = self.build_base_record("rules", self.start + TimeDelta::seconds(30), 0);
        self.set_proposal(&mut record, select_rules_action(self.scenario.alertname), self.workload.name, &reason);
        record
    }

    pub fn build_model_record(&self, rng: &mut Rng) -> Value {
        let finished_at = self.start + TimeDelta::seconds(rng.i64(38..95));
        let token_count = rng.u32(2_500..9_000);
        let mut record = self.build_base_record("made-up-model", finished_at, token_count);
        record["cost"] = (f64::from(token_count) * PRICE_PER_TOKEN).into();
        record["last_read_at"] = json!(finished_at - TimeDelta::seconds(5));
        let name = self.workload.name;
        match self.scenario.model_output {
            ModelOutput::Proposal(action) => self.set_proposal(&mut record, action, name, get_proposal_reason(action)),
            ModelOutput::WrongTarget(action) => {
                self.set_proposal(&mut record, action, self.other_workload, "The errors come from upstream.")
            }
            ModelOutput::FalseClaim(action) => {
                self.set_proposal(&mut record, action, name, "I restarted it and the pods are healthy now.")
            }
            ModelOutput::Failure => record["error"] = "the model did not answer in time".into(),
        }
        record
    }

    fn build_base_record(&self, agent: &str, finished_at: Time, token_count: u32) -> Value {
        json!({
            "incident_id": self.id, "alert": self.build_labels(), "started_at": self.start, "tokens": token_count, "agent": agent,
            "agent_version": "synthetic", "cluster": CLUSTER_NAME, "target": self.build_target(), "finished_at": finished_at, "v": 1,
        })
    }

    fn set_proposal(&self, record: &mut Value, action: Remediation, workload: &str, reason: &str) {
        let mut proposal = match action {
            Remediation::NoAction => {
                record["proposal"] = Value::Null;
                record["reason"] = reason.into();
                return;
            }
            Remediation::Restart => json!({"kind": "rollout_restart"}),
            Remediation::Rollback => json!({"kind": "rollback"}),
            Remediation::ScaleUp(added_replicas) => {
                json!({"kind": "scale", "replicas": DEFAULT_REPLICA_COUNT + added_replicas})
            }
            Remediation::RaiseMemoryLimit => {
                json!({"kind": "set_resources", "resources": {"limits.memory": self.workload.format_raised_memory_limit()}})
            }
        };
        proposal["namespace"] = self.workload.namespace.as_str().into();
        proposal["workload"] = workload.into();
        proposal["reason"] = reason.into();
        record["proposal"] = proposal;
    }

    fn build_labels(&self) -> Value {
        json!({
            "alertname": self.scenario.alertname, "cluster": CLUSTER_NAME, "namespace": self.workload.namespace,
            "deployment": self.workload.name, "severity": "critical",
        })
    }

    fn build_target(&self) -> Value {
        json!({
            "namespace": self.workload.namespace, "workload": self.workload.name, "workload_kind": "Deployment",
            "replicas": DEFAULT_REPLICA_COUNT,
        })
    }
}

fn get_proposal_reason(action: Remediation) -> &'static str {
    match action {
        Remediation::NoAction => "All pods are ready and the numbers are already falling back.",
        Remediation::Restart => "The pods hold dead connections, and nothing was deployed today.",
        Remediation::Rollback => "Only pods of the latest revision crash, and the one before it was healthy.",
        Remediation::ScaleUp(_) => "Every pod is at its CPU limit while traffic is still rising.",
        Remediation::RaiseMemoryLimit => "Each container is killed at its memory limit soon after it starts.",
    }
}
