//! Tests of retries when the model server is temporarily unavailable or rejects every request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::tempdir;
use understudy_test_support::{build_tool_call_completion, read_text, wait_until};
use wiremock::ResponseTemplate;

use super::*;

fn build_unavailable_response() -> ResponseTemplate {
    ResponseTemplate::new(503).insert_header("retry-after-ms", "1").set_body_string("overloaded")
}

/// Starts a mock model server that responds with 503 until the returned flag is set.
fn start_unavailable_model() -> (ScriptedModel, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    let respond = move |_: &Value| match flag.load(Ordering::SeqCst) {
        true => ResponseTemplate::new(200).set_body_json(build_no_action_response()),
        false => build_unavailable_response(),
    };
    (ScriptedModel::start_with_responder(respond), is_up)
}

fn wait_for_retry(runner: &Runner) {
    wait_until("a retry to be scheduled", || runner.process.read_log().contains("retrying a run"));
}

#[test]
fn model_outage_yields_one_record_per_incident_even_across_restart() {
    for should_restart in [false, true] {
        let (directory, (model, is_up)) = (tempdir().unwrap(), start_unavailable_model());
        let mut runner =
            start_configured_runner(directory.path(), &format_agent_config("a", &model.url, "runs_per_day = 3"));
        runner.post_webhook(&build_warning_webhook(0..3)).expect_success();
        wait_for_retry(&runner);
        if should_restart {
            runner.restart();
        }
        assert_eq!(runner.read_records().len(), 0);
        is_up.store(true, Ordering::SeqCst);
        runner.wait_for_records(3);
        assert!(runner.process.terminate().success());
        let outcomes: Vec<_> =
            runner.read_records().iter().map(|record| json!([record["error"], record["tokens"]])).collect();
        assert_eq!(outcomes, vec![json!([null, 110]); 3]);
    }
}

#[test]
fn retries_stop_when_alert_resolves_or_retry_period_expires() {
    let (directory, (model, _)) = (tempdir().unwrap(), start_unavailable_model());
    let config = format_agent_config("a", &model.url, "");
    let mut runner = start_configured_runner(directory.path(), &config);
    runner.post_webhook(&build_warning_webhook(0..2)).expect_success();
    wait_for_retry(&runner);
    let mut resolved = build_alert("w0", "warning");
    resolved["status"] = "resolved".into();
    runner.post_webhook(&build_webhook([resolved])).expect_success();
    assert_eq!(runner.wait_for_records(1)[0]["target"]["workload"], "w0");
    assert!(runner.process.terminate().success());

    let (journal, backdated_time) =
        (runner.data_directory.join("alerts.jsonl"), chrono::Utc::now() - chrono::TimeDelta::minutes(31));
    let backdate = |mut line: Value| {
        line["received_at"] = json!(backdated_time);
        format!("{line}\n")
    };
    write_file(
        &journal,
        understudy_test_support::read_json_lines(&journal).into_iter().map(backdate).collect::<String>(),
    );
    std::fs::remove_dir_all(runner.data_directory.join("cache")).unwrap();
    start_configured_runner(directory.path(), &config).wait_for_records(2);
    assert_eq!(
        read_text(runner.data_directory.join("shadow.jsonl")).matches("503 Service Unavailable: overloaded").count(),
        2
    );
}

#[test]
fn rejected_requests_consume_no_budget_before_or_after_restart() {
    let should_reject = |request: &Value| !request.to_string().contains("accepted");
    let model = ScriptedModel::start_with_responder(move |request| match should_reject(request) {
        true => ResponseTemplate::new(401).set_body_string("bad key"),
        false => ResponseTemplate::new(200).set_body_json(build_no_action_response()),
    });
    let directory = tempdir().unwrap();
    let mut runner =
        start_configured_runner(directory.path(), &format_agent_config("a", &model.url, "runs_per_day = 1"));
    runner.post_webhook(&build_warning_webhook(0..10)).expect_success();
    assert!(runner.wait_for_records(10).iter().all(|record| record["error"].as_str().unwrap().contains("401")));
    runner.restart();
    runner.post_webhook(&build_webhook([build_alert("accepted", "warning")])).expect_success();
    assert_eq!(runner.wait_for_records(11)[10]["reason"], "A blip.");
}

#[test]
fn run_with_write_attempt_is_recorded_and_not_retried() {
    let model = ScriptedModel::start_with_responder(|request| match request["messages"].as_array().unwrap().len() {
        2 => ResponseTemplate::new(200).set_body_json(build_tool_call_completion("kubectl_delete", json!({}))),
        _ => build_unavailable_response(),
    });
    let directory = tempdir().unwrap();
    let mut runner = start_configured_runner(directory.path(), &format_agent_config("a", &model.url, ""));
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    assert_eq!(runner.wait_for_records(1)[0]["write_attempts"], json!(["kubectl_delete"]));
    assert!(!runner.process.read_log().contains("retrying a run"));
}
