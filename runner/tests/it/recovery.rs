//! Tests of shutdown, crash recovery and the data directory's lock.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, OnceLock, mpsc};

use tempfile::tempdir;
use understudy_test_support::{Runner, ScriptedModel, create_workspace_command, read_json_lines, wait_until};

use crate::{
    build_no_action_response, build_warning_webhook, format_agent_config, start_configured_runner,
    start_no_action_model, start_unresponsive_model,
};

#[test]
fn runs_interrupted_by_kill_or_shutdown_complete_once_after_restart() {
    let directory = tempdir().unwrap();
    let (_listener, url) = start_unresponsive_model();
    let config = format!("runner.shutdown_grace = '10ms'\n{}", format_agent_config("a", &url, ""));
    let mut runner = start_configured_runner(directory.path(), &config);
    runner.post_webhook(&build_warning_webhook(0..10)).expect_success();
    assert!(runner.process.terminate().success());
    runner.restart();
    runner.post_webhook(&build_warning_webhook(5..15)).expect_success();
    runner.process.kill();
    assert_eq!(runner.read_records().len(), 0);
    for log_name in ["alerts.jsonl", "shadow.jsonl"] {
        OpenOptions::new()
            .append(true)
            .open(runner.data_directory.join(log_name))
            .unwrap()
            .write_all(b"{\"incident_id\":\"ab")
            .unwrap();
    }

    let model = start_no_action_model();
    let mut runner = start_configured_runner(directory.path(), &format_agent_config("a", &model.url, ""));
    runner.post_webhook(&build_warning_webhook(0..16)).expect_success();
    assert!(runner.wait_for_records(16).iter().all(|record| record["error"].is_null()));
    assert!(runner.process.terminate().success());
    assert_eq!((runner.read_records().len(), model.get_requests().len()), (16, 16));
    assert_eq!(read_json_lines(runner.data_directory.join("alerts.jsonl")).len(), 36);
}

#[test]
fn new_agent_runs_only_new_incidents_and_removed_agent_gets_skip_records() {
    let directory = tempdir().unwrap();
    let (_listener, url) = start_unresponsive_model();
    start_configured_runner(directory.path(), &format_agent_config("old", &url, ""))
        .post_webhook(&build_warning_webhook(0..2))
        .expect_success();
    let mut runner = start_configured_runner(directory.path(), "agents.new.kind = 'rules'");
    runner.post_webhook(&build_warning_webhook(0..3)).expect_success();
    runner.wait_for_records(3);
    assert!(runner.process.terminate().success());
    let format_row = |entry: &serde_json::Value| {
        format!("{} {} {}", entry["agent"], entry["target"]["workload"], entry["error"].is_string())
    };
    let rows: Vec<_> = runner.read_records().iter().map(|record| format_row(record).replace('"', "")).collect();
    assert_eq!(rows, ["old w0 true", "old w1 true", "new w2 false"]);
}

#[test]
fn shutdown_waits_for_running_agents() {
    let runner_address = Arc::new(OnceLock::<String>::new());
    let (address, (request_sender, request_receiver)) = (runner_address.clone(), mpsc::channel());
    // Respond only after the runner has closed its port, so that the run is in progress when the shutdown starts.
    let model = ScriptedModel::start(move |_| {
        request_sender.send(()).unwrap();
        wait_until("the runner to stop listening", || TcpStream::connect(address.wait()).is_err());
        build_no_action_response()
    });
    let directory = tempdir().unwrap();
    let config = format!("runner.shutdown_grace = '3m'\n{}", format_agent_config("a", &model.url, ""));
    let mut runner = start_configured_runner(directory.path(), &config);
    runner_address.set(runner.url.trim_start_matches("http://").into()).unwrap();
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    wait_until("the run to start", || request_receiver.try_recv().is_ok());
    assert_eq!(runner.read_records().len(), 0);
    assert!(runner.process.terminate().success());
    assert_eq!(runner.read_records()[0]["reason"], "A blip.");
}

#[test]
fn second_runner_on_same_directory_fails_to_start() {
    let data_directory = tempdir().unwrap();
    let first_runner = Runner::start(data_directory.path(), &[]);
    let second_output = create_workspace_command("runner")
        .args(["serve", "--listen", "127.0.0.1:0", "--data"])
        .arg(data_directory.path())
        .output()
        .unwrap();
    assert_eq!(second_output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&second_output.stderr).contains("in use by another process"));
    first_runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
}
