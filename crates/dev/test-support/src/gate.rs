//! Runs `gate serve` as a child process and calls its HTTP API.
//!
//! The gate is configured with the approver `alice`, the callers `bot` and `other`, and a ledger token for `reader`.

use std::path::Path;
use std::process::Command;

use chrono::Utc;
use serde_json::{Value, json};

use crate::http::{self, HttpResponse};
use crate::{ChildProcess, create_workspace_command, reserve_address, write_file};

#[derive(Debug)]
pub struct Gate {
    pub url: String,
    pub process: ChildProcess,
}

impl Gate {
    /// The TOML tables that declare the approver and the callers, to be appended to a config.
    pub const IDENTITIES_CONFIG: &str = "
        [gate.approvers]
        alice.token.env = 'TOKEN_OF_alice'
        [gate.callers]
        bot = { token.env = 'TOKEN_OF_bot', tools = ['*'], version = '1' }
        other = { token.env = 'TOKEN_OF_other', tools = ['get_*'], max_calls_per_hour = 5, context.customer_id = '1' }
    ";

    /// Returns the bearer token of the user `name`.
    pub fn format_token(name: &str) -> String {
        format!("the-token-of-{name}")
    }

    /// Returns the environment variables that [`Gate::IDENTITIES_CONFIG`] refers to.
    pub fn build_token_variables() -> [(String, String); 3] {
        ["alice", "bot", "other"].map(|name| (format!("TOKEN_OF_{name}"), Self::format_token(name)))
    }

    /// Starts a gate in `directory`, against which relative paths in `config` are resolved.
    #[track_caller]
    pub fn start(directory: &Path, config: &str) -> Self {
        Self::start_with_command(Self::build_serve_command(create_workspace_command("gate"), directory, config))
    }

    /// Writes `gate.toml` to `directory` and builds the command that [`Gate::start`] runs, so that the caller can add
    /// flags and environment variables.
    pub fn build_serve_command(mut command: Command, directory: &Path, config: &str) -> Command {
        let config = write_file(directory.join("gate.toml"), format!("{config}\n{}", Self::IDENTITIES_CONFIG));
        command.current_dir(directory).args(["serve", "--data", "gate-data", "--config"]).arg(config);
        command.envs(Self::build_token_variables()).env("UNDERSTUDY_LEDGER_TOKEN", Self::format_token("reader"));
        command
    }

    /// Runs `command`, a `gate serve` command, on a free port and waits until the gate is ready.
    #[track_caller]
    pub fn start_with_command(mut command: Command) -> Self {
        let address = reserve_address();
        command.arg(format!("--listen={address}"));
        let url = format!("http://{address}");
        Self { process: ChildProcess::start_server(command, &format!("{url}/readyz")), url }
    }

    /// Kills the process with SIGKILL, runs the same command on the same port and waits until the gate is ready.
    pub fn restart(&mut self) {
        self.process.restart();
        let readiness_url = format!("{}/readyz", self.url);
        self.process.wait_until(&readiness_url, || http::is_up(&readiness_url));
    }

    /// Kills the gate, marks the writes of `reports` as `executing` in the ledger under `directory`, as a crash during
    /// their attempts would leave them, and restarts it. Returns the status to which the new process resolves each
    /// write. The caller must set up any side effects that the interrupted attempts would have had.
    #[cfg(feature = "ledger")]
    pub fn simulate_crash_during_writes(&mut self, directory: &Path, reports: &[&Value]) -> Vec<Value> {
        self.process.kill();
        let ledger = rusqlite::Connection::open(directory.join("gate-data/ledger.sqlite"))
            .expect("failed to open ledger.sqlite");
        // The attempt time is the epoch, so that the gate does not wait for a request that may still be in flight.
        let reset_statement = "UPDATE writes SET status = 'executing', wrote_at = 0, json = json_set(json,
            '$.status', 'executing', '$.ruled_by', 'alice', '$.attempted_at', '1970-01-01T00:00:00Z') WHERE key = ?";
        for report in reports {
            assert_eq!(ledger.execute(reset_statement, [report["idempotency_key"].as_str()]), Ok(1), "{report:#}");
        }
        drop(ledger);
        self.restart();
        let get_resolved_status =
            |report| Some(self.fetch_current_report(report)["status"].take()).filter(|status| status != "unknown");
        reports
            .iter()
            .map(|report| crate::wait_for_value("the write's outcome to be resolved", || get_resolved_status(report)))
            .collect()
    }

    /// Posts `body` to `url` as `user`, or sends a GET request if `body` is null. Returns `None` if no response
    /// arrives.
    pub fn try_send_request(url: &str, user: &str, headers: &[(&str, &str)], body: &Value) -> Option<HttpResponse> {
        let bearer = format!("Bearer {}", Self::format_token(user));
        let headers = [&[("Authorization", bearer.as_str()), ("Content-Type", "application/json")], headers].concat();
        let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        http::execute_request(method, url, &headers, &body).ok()
    }

    #[track_caller]
    pub fn send_request(&self, user: &str, path: &str, headers: &[(&str, &str)], body: Value) -> HttpResponse {
        Self::try_send_request(&format!("{}{path}", self.url), user, headers, &body).expect("the gate sent no response")
    }

    #[track_caller]
    pub fn send_get(&self, user: &str, path: &str) -> HttpResponse {
        self.send_request(user, path, &[], Value::Null)
    }

    /// Calls `tool` as `bot` and returns the report or error. `context` has the form `customer_id=7329`.
    #[track_caller]
    pub fn call_tool(&self, tool: &str, arguments: Value, context: &str) -> Value {
        let response =
            self.send_request("bot", &format!("/v1/tools/{tool}"), &[("Understudy-Context", context)], arguments);
        serde_json::from_str(&response.body).expect("the tool call response should be JSON")
    }

    /// Sends `write_command`, such as `approve`, as `user` for the write in `report`, and returns the result.
    #[track_caller]
    pub fn send_write_command(&self, user: &str, write_command: &str, report: &Value) -> Value {
        let body = json!({"keys": [report["idempotency_key"]], "reason": "a test says so"});
        self.send_request(user, &format!("/v1/{write_command}"), &[], body).into_json()["results"][0].take()
    }

    /// Fetches the current report for the write with the same idempotency key as `report`.
    #[track_caller]
    pub fn fetch_current_report(&self, report: &Value) -> Value {
        self.send_get(
            "bot",
            &format!(
                "/v1/writes/{}",
                report["idempotency_key"].as_str().expect("the report should have an idempotency_key")
            ),
        )
        .into_json()
    }

    /// Returns the lines of the ledger export whose `event` field equals `event`.
    #[track_caller]
    pub fn fetch_ledger_events(&self, event: &str) -> Vec<Value> {
        let export = self.send_get("alice", "/v1/ledger").expect_success();
        let lines =
            export.lines().map(|line| serde_json::from_str::<Value>(line).expect("each ledger line should be JSON"));
        lines.filter(|line| line["event"] == event).collect()
    }

    /// Creates a `gate` CLI command with `arguments`, which connects to this gate with the token of `user`.
    pub fn create_client_command(&self, user: &str, arguments: &[&str]) -> Command {
        let mut command = create_workspace_command("gate");
        command
            .args(arguments)
            .env("UNDERSTUDY_GATE_URL", &self.url)
            .env("UNDERSTUDY_GATE_TOKEN", Self::format_token(user));
        command
    }

    /// Writes a `promotion.json` to `reports_directory`, as the scorer would, in which the `actions` of `bot` are
    /// promoted for the alert `Down` in the namespace `shop` and on nodes. Returns the matching `[[promote]]` config
    /// entries.
    pub fn write_promotion_status(reports_directory: &Path, actions: &[&str]) -> String {
        let (mut classes, mut entries) = (Vec::new(), String::new());
        for (action, namespace) in actions.iter().flat_map(|action| [(action, "shop"), (action, "")]) {
            classes.push(json!({
                "agent": "bot", "agent_version": "1", "cluster": "", "action_kind": action, "namespace": namespace,
                "samples": 31, "agreed": 30, "unscored": 0, "days": 12, "lower_bound": 0.8, "eligible": true,
                "blockers": [], "level": "promoted", "alertnames": ["Down"], "ignored_lines": [],
            }));
            entries += &format!(
                "[[promote]]\nagent = 'bot'\nversion = '1'\naction = '{action}'\nnamespace = '{namespace}'\n\
                level = 'promoted'\ndate = 2020-01-01\n"
            );
        }
        let promotion_status =
            json!({"v": 1, "generated_at": Utc::now(), "thresholds": {}, "classes": classes, "cleared": []});
        write_file(reports_directory.join("promotion.json"), promotion_status.to_string());
        entries
    }
}

/// Builds a webhook body with one `Down` alert for each label set in `labels`. Unless `is_firing` is true, the alerts
/// are resolved at the current time.
pub fn build_down_webhook(labels: &[Value], starts_at: crate::Time, is_firing: bool) -> String {
    let alert = |labels: &Value| {
        let mut alert = json!({"status": "firing", "labels": labels, "startsAt": starts_at});
        alert["labels"]["alertname"] = "Down".into();
        if !is_firing {
            (alert["status"], alert["endsAt"]) = ("resolved".into(), json!(Utc::now()));
        }
        alert
    };
    json!({"alerts": labels.iter().map(alert).collect::<Vec<_>>()}).to_string()
}
