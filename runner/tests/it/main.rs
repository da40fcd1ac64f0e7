//! Black-box tests of the `runner` binary, and their shared helpers.

mod agents;
mod clusters;
mod command_line;
mod faults;
mod feed;
mod intake;
mod recovery;
mod reports;
mod retries;
mod scheduling;

use std::panic::{catch_unwind, resume_unwind};
use std::path::Path;

use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{Runner, ScriptedModel, build_proposal_completion, path_to_str, write_file};

/// Builds a firing alert for the Deployment `name` in the namespace `shop`.
fn build_alert(name: &str, severity: &str) -> Value {
    let labels = json!({"alertname": "Down", "namespace": "shop", "deployment": name, "severity": severity});
    json!({"status": "firing", "labels": labels, "startsAt": "2027-01-02T02:10:00Z"})
}

fn build_webhook(alerts: impl IntoIterator<Item = Value>) -> String {
    json!({"version": "4", "alerts": Vec::from_iter(alerts)}).to_string()
}

/// Builds a webhook body with a warning for the workload `w{index}` for each of `indexes`.
fn build_warning_webhook(indexes: std::ops::Range<u32>) -> String {
    build_webhook(indexes.map(|index| build_alert(&format!("w{index}"), "warning")))
}

fn build_no_action_response() -> Value {
    build_proposal_completion(json!({"kind": "none", "reason": "A blip."}))
}

fn start_no_action_model() -> ScriptedModel {
    ScriptedModel::start(|_| build_no_action_response())
}

/// Binds a listener that never accepts connections, which simulates an unresponsive model server. Returns the listener
/// and its URL.
fn start_unresponsive_model() -> (std::net::TcpListener, String) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    (listener, url)
}

fn format_agent_config(name: &str, url: &str, limits: &str) -> String {
    format!("[agents.{name}]\nkind = 'model'\nmodel = 'scripted'\nurl = '{url}'\nlimits = {{ {limits} }}\n")
}

/// Starts a runner with the TOML text `config` and the data directory `directory/data`.
fn start_configured_runner(directory: &Path, config: &str) -> Runner {
    let config = write_file(directory.join("understudy.toml"), config);
    Runner::start(&directory.join("data"), &["--config", path_to_str(&config)])
}

#[track_caller]
fn read_metric(runner: &Runner, series: &str) -> u64 {
    let metrics = runner.send_get("/metrics").expect_success();
    let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("understudy_runner_{series} ")));
    value.expect(series).parse().unwrap()
}

/// Runs `test`, which depends on a daily budget, within one UTC day. A run that spans midnight, when budgets reset, is
/// discarded and repeated.
fn run_within_one_day(test: fn()) {
    let start_date = Utc::now().date_naive();
    let result = catch_unwind(test);
    if Utc::now().date_naive() != start_date {
        test();
    } else if let Err(panic) = result {
        resume_unwind(panic);
    }
}
