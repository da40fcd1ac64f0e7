//! Runs the scorer on files in a temporary directory, and builds the lines of those files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use chrono::TimeDelta;
use serde_json::{Value, json};
use tempfile::TempDir;
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::ledger::LedgerSummary;

use crate::{InputPath, OutputDirectory, ScorerState};

pub struct StateFixture(TempDir);

/// The arguments of one `scorer score`. Paths are `[CLUSTER=]PATH`, relative to the fixture's directory.
#[derive(Debug, Clone, Default)]
pub struct RunInputs {
    pub shadow: Vec<String>,
    pub evidence: Vec<String>,
    pub ledgers: Vec<LedgerSummary>,
    pub config: Config,
    pub now: Time,
}

impl StateFixture {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn append_lines(&self, name: &str, lines: impl IntoIterator<Item = impl Display>) {
        let path = self.resolve_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
        File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn write_lines(&self, name: &str, lines: impl IntoIterator<Item = impl Display>) {
        fs::remove_file(self.resolve_path(name)).ok();
        self.append_lines(name, lines);
    }

    pub fn get_output_directory(&self, name: &str) -> OutputDirectory {
        OutputDirectory::new(self.resolve_path(name))
    }

    /// Reads `inputs` into the state of the directory `output`, and calls `before_publishing` within the transaction.
    pub fn score_with_hook(&self, output: &str, inputs: &RunInputs, before_publishing: impl FnOnce()) {
        let parse_input = |text: &String| {
            let (cluster, name) =
                text.split_once('=').map_or((None, &**text), |(cluster, name)| (Some(cluster.into()), name));
            InputPath { cluster, path: self.resolve_path(name) }
        };
        let to_paths = |inputs: &[String]| Vec::from_iter(inputs.iter().map(parse_input));
        let directory = self.get_output_directory(output);
        let lock = directory.acquire_lock().unwrap();
        let mut state = ScorerState::begin_run(&directory, &lock, &inputs.config, inputs.now).unwrap();
        let clusters = state.read_shadow_inputs(&to_paths(&inputs.shadow), &drop).unwrap();
        state.read_evidence(&to_paths(&inputs.evidence), &clusters, &inputs.config, &drop, &drop).unwrap();
        state.add_ledgers(inputs.ledgers.clone(), &lock).unwrap();
        before_publishing();
        state.publish_reports(&lock, None).unwrap();
    }

    pub fn score(&self, output: &str, inputs: &RunInputs) {
        self.score_with_hook(output, inputs, || ());
    }

    /// Returns the decompressed text of the report `name` in the directory `output`.
    pub fn read_report(&self, output: &str, name: &str) -> String {
        let bytes = fs::read(self.resolve_path(output).join(name)).unwrap();
        String::from_utf8(if name.ends_with(".zst") { zstd::decode_all(&*bytes).unwrap() } else { bytes }).unwrap()
    }

    /// Returns the `why` of each row in the directory `output`.
    pub fn read_reasons(&self, output: &str) -> Vec<String> {
        let parse_reason = |line| serde_json::from_str::<Value>(line).unwrap()["why"].as_str().unwrap().to_owned();
        self.read_report(output, "verdicts.jsonl.zst").lines().map(parse_reason).collect()
    }

    pub fn open_database(&self, output: &str) -> rusqlite::Connection {
        rusqlite::Connection::open(self.get_output_directory(output).get_database_path()).unwrap()
    }
}

pub fn get_day_start(day_index: i64) -> Time {
    "2027-01-01T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::days(day_index)
}

/// Builds a line of a standalone shadow log. `labels` identify the target.
pub fn build_record(
    id: &str,
    agent: &str,
    labels: &Value,
    started_at: Time,
    resolved_at: Option<Time>,
    proposal: Value,
) -> Value {
    json!({"incident_id": id, "agent": agent, "alert": labels, "started_at": started_at, "resolved_at": resolved_at, "proposal": proposal})
}

/// Builds an audit entry without bodies.
pub fn build_audit_entry(time: Time, user: &str, verb: &str, uri: &str) -> Value {
    json!({
        "auditID": format!("{verb} {uri} {time}"), "stage": "ResponseComplete", "verb": verb, "requestURI": uri,
        "user": {"username": user}, "requestReceivedTimestamp": time,
    })
}

/// Builds an audit entry that contributes only cluster-wide coverage.
pub fn build_heartbeat(time: Time) -> Value {
    build_audit_entry(time, "system:node:n1", "get", "/api/v1/nodes/n1")
}

/// Builds the Deployment `name` with one container.
pub fn build_deployment(name: &str, generation: u64, replicas: u32, image: &str) -> Value {
    let container = json!({"name": "app", "image": image, "envFrom": [{"configMapRef": {"name": "settings"}}]});
    json!({
        "kind": "Deployment", "metadata": {"name": name, "uid": name, "generation": generation},
        "spec": {"replicas": replicas, "template": {"spec": {"containers": [container]}}},
    })
}

/// Builds the audit entry of a write by `user` that resulted in `deployment`.
pub fn build_deployment_write(time: Time, user: &str, namespace: &str, deployment: &Value) -> Value {
    let name = deployment["metadata"]["name"].as_str().unwrap();
    let mut entry =
        build_audit_entry(time, user, "update", &format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}"));
    (entry["requestObject"], entry["responseObject"]) = (deployment.clone(), deployment.clone());
    entry
}
