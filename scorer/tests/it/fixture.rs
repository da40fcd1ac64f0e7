//! A fixture with a standalone `shadow.jsonl`, an audit log, a config and the scorer's output in a temporary directory.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use understudy_test_support::{
    CommandRunExt, CsvRow, Time, create_workspace_command, read_text, read_verdicts_csv, write_file,
};

pub struct ScorerFixture(TempDir);

/// The default `--now`, which is later than every event in these tests.
pub const NOW: &str = "2027-03-01T00:00:00Z";

/// Returns the time `minute` minutes after the start of `incident`. Incidents start 12 hours apart and last 10 minutes.
pub fn compute_time(incident: u64, minute: u64) -> Time {
    "2027-01-01T02:00:00Z".parse::<Time>().unwrap() + std::time::Duration::from_mins(incident * 720 + minute)
}

pub fn build_restart_proposal() -> Value {
    json!({"kind": "rollout_restart", "namespace": "shop", "workload": "web", "reason": "It is stuck."})
}

pub fn build_scale_proposal(replicas: u32) -> Value {
    json!({"kind": "scale", "namespace": "shop", "workload": "web", "replicas": replicas, "reason": "It is busy."})
}

pub fn build_record(incident: u64, proposal: Value) -> Value {
    json!({
        "incident_id": format!("incident-{incident}"),
        "alert": {"alertname": "Down", "namespace": "shop", "deployment": "web"},
        "started_at": compute_time(incident, 0),
        "resolved_at": compute_time(incident, 10),
        "proposal": proposal,
        "tokens": 100,
    })
}

fn build_audit_entry(timestamp: Time, user: &str, verb: &str) -> Value {
    json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Request", "stage": "ResponseComplete",
        "auditID": format!("{verb}-{timestamp}"), "verb": verb, "user": {"username": user},
        "requestURI": "/apis/apps/v1/namespaces/shop/deployments/web",
        "objectRef": {"apiGroup": "apps", "resource": "deployments", "namespace": "shop", "name": "web"},
        "responseStatus": {"code": 200}, "requestReceivedTimestamp": timestamp, "stageTimestamp": timestamp,
    })
}

/// Returns audit entries that cover `incident` and contain no writes.
pub fn build_read_only_audit_log(incident: u64) -> Vec<Value> {
    [0, 5, 11]
        .map(|minute| build_audit_entry(compute_time(incident, minute), "system:kube-controller-manager", "get"))
        .into()
}

pub fn build_restart_audit_log(user: &str, incident: u64) -> Vec<Value> {
    let mut patch_entry = build_audit_entry(compute_time(incident, 4), user, "patch");
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": compute_time(incident, 4)});
    patch_entry["requestObject"] = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    let mut entries = build_read_only_audit_log(incident);
    entries.insert(1, patch_entry);
    entries
}

impl ScorerFixture {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Creates a fixture with `incident_count` incidents in which the agent proposed, and on-call performed, a restart
    /// of `shop/web`.
    pub fn with_agreeing_incidents(incident_count: u64) -> Self {
        let fixture = Self::new();
        fixture.write_json_lines(
            "shadow.jsonl",
            (0..incident_count).map(|incident| build_record(incident, build_restart_proposal())),
        );
        fixture.write_json_lines(
            "audit.log",
            (0..incident_count).flat_map(|incident| build_restart_audit_log("alice", incident)),
        );
        fixture
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        write_file(self.resolve_path(name), content);
    }

    pub fn write_json_lines(&self, name: &str, values: impl IntoIterator<Item = Value>) {
        self.write_file(name, values.into_iter().map(|value| format!("{value}\n")).collect::<String>());
    }

    /// Builds a `scorer` command with the whitespace-separated `arguments` that runs in the fixture's directory.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = create_workspace_command("scorer");
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    /// Builds a `scorer score` command for the default input files, with `extra_arguments` appended.
    pub fn build_score_command(&self, extra_arguments: &str) -> Command {
        let now_flag = if extra_arguments.contains("--now") { String::new() } else { format!("--now {NOW}") };
        self.build_command(&format!(
            "score --shadow shadow.jsonl --evidence audit.log --out out {now_flag} {extra_arguments}"
        ))
    }

    pub fn run_score(&self, extra_arguments: &str) -> Vec<CsvRow> {
        self.build_score_command(extra_arguments).run();
        self.read_verdicts()
    }

    pub fn read_verdicts(&self) -> Vec<CsvRow> {
        read_verdicts_csv(&self.resolve_path("out"))
    }

    pub fn read_report(&self, name: &str) -> String {
        read_text(self.resolve_path("out").join(name))
    }

    pub fn read_report_bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.resolve_path("out").join(name)).unwrap()
    }

    pub fn read_class_status(&self, kind: &str) -> Value {
        let promotion_status: Value = serde_json::from_str(&self.read_report("promotion.json")).unwrap();
        promotion_status["classes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|class| class["action_kind"] == kind)
            .unwrap()
            .clone()
    }

    /// Returns the value of `agent_shadow_result_total` for restarts with the label `result`.
    pub fn read_result_counter(&self, result: &str) -> u64 {
        let series = format!(
            r#"agent_shadow_result_total{{action_kind="rollout_restart",agent="external",cluster="",result="{result}"}} "#
        );
        self.read_report("metrics.prom").lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }
}

pub fn get_column<'a>(rows: &'a [CsvRow], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

/// Runs `command` and returns its exit code and standard error.
pub fn run_to_exit(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}
