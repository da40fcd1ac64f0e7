//! Runs `runner serve` as a child process, calls its HTTP API and reads its data directory.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use chrono::Utc;
use serde_json::Value;

use crate::http::{self, HttpResponse};
use crate::time::is_after;
use crate::{ChildProcess, create_workspace_command, read_json_lines, read_text, reserve_address};

#[derive(Debug)]
pub struct Runner {
    /// The base URL, such as `http://127.0.0.1:12345`.
    pub url: String,
    pub data_directory: PathBuf,
    pub process: ChildProcess,
}

impl Runner {
    /// Starts `runner serve` with `flags` on a free port and waits until it is ready.
    #[track_caller]
    pub fn start(data_directory: &Path, flags: &[&str]) -> Self {
        let mut command = create_workspace_command("runner");
        command.arg("serve").args(flags);
        Self::start_with_command(command, data_directory)
    }

    /// Like [`Runner::start`], for a `runner serve` command that has its own environment or comes from another build.
    #[track_caller]
    pub fn start_with_command(mut command: Command, data_directory: &Path) -> Self {
        let address = reserve_address();
        command.arg(format!("--listen={address}")).arg("--data").arg(data_directory);
        Self::start_at_address(address, command, data_directory)
    }

    /// Like [`Runner::start`], for a `command` whose arguments already include `address` and `data_directory`.
    #[track_caller]
    pub fn start_at_address(address: SocketAddr, command: Command, data_directory: &Path) -> Self {
        let url = format!("http://{address}");
        Self {
            process: ChildProcess::start_server(command, &format!("{url}/readyz")),
            url,
            data_directory: data_directory.into(),
        }
    }

    /// Kills the process with SIGKILL, runs the same command on the same port and waits until the runner is ready.
    pub fn restart(&mut self) {
        self.process.restart();
        let readiness_url = format!("{}/readyz", self.url);
        self.process.wait_until(&readiness_url, || http::is_up(&readiness_url));
    }

    pub fn get_webhook_url(&self) -> String {
        format!("{}/shadow/alert", self.url)
    }

    #[track_caller]
    pub fn post_webhook(&self, webhook: &str) -> HttpResponse {
        http::post_json(&self.get_webhook_url(), webhook)
    }

    #[track_caller]
    pub fn send_get(&self, path: &str) -> HttpResponse {
        http::send_get(&format!("{}{path}", self.url))
    }

    /// Posts each line of the file at `deliveries_path` as a webhook body.
    #[track_caller]
    pub fn replay_webhooks(&self, deliveries_path: &Path) {
        for webhook in read_text(deliveries_path).lines() {
            self.post_webhook(webhook).expect_success();
        }
    }

    /// Returns the records written to `shadow.jsonl` so far.
    pub fn read_records(&self) -> Vec<Value> {
        read_json_lines(self.data_directory.join("shadow.jsonl"))
    }

    /// Waits until `shadow.jsonl` has at least `record_count` records, and returns all of them.
    #[track_caller]
    pub fn wait_for_records(&mut self, record_count: usize) -> Vec<Value> {
        let shadow_path = self.data_directory.join("shadow.jsonl");
        self.process
            .wait_until(&format!("{record_count} records"), || read_json_lines(&shadow_path).len() >= record_count);
        self.read_records()
    }

    /// Waits until the watcher's coverage extends past the time of this call, which means that it has started and has
    /// recorded all earlier changes.
    #[track_caller]
    pub fn wait_for_watcher(&mut self) {
        let (now, coverage_path) = (Utc::now(), self.data_directory.join("watcher/now.json"));
        let is_past_now = |line: &Value| is_after(&line["coverage"][0]["to"], now);
        self.process.wait_until("the watcher's coverage to reach the current time", || {
            read_json_lines(&coverage_path).last().is_some_and(is_past_now)
        });
    }

    /// Waits until every incident that was acknowledged while firing has a record, and returns the records. The runner
    /// must have exactly one agent.
    #[track_caller]
    pub fn wait_for_all_records(&mut self) -> Vec<Value> {
        let journal = read_json_lines(self.data_directory.join("alerts.jsonl"));
        let firing_deliveries = journal.iter().filter(|delivery| delivery["alert"]["ends_at"].is_null());
        let incident_ids: BTreeSet<_> =
            firing_deliveries.filter_map(|delivery| delivery["incident_id"].as_str()).collect();
        self.wait_for_records(incident_ids.len())
    }
}
