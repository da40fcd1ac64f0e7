//! Tests of run priority, daily budgets, concurrency and queue limits.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use tempfile::tempdir;
use understudy_test_support::{Runner, wait_until, write_file};

use crate::{
    build_alert, build_warning_webhook, build_webhook, format_agent_config, read_metric, run_within_one_day,
    start_configured_runner, start_no_action_model, start_unresponsive_model,
};

fn filter_workloads_by_error(records: &[Value], predicate: impl Fn(&str) -> bool) -> Vec<&str> {
    let records = records.iter().filter(|record| predicate(record["error"].as_str().unwrap_or_default()));
    records.map(|record| record["target"]["workload"].as_str().unwrap()).collect()
}

fn read_record_count(runner: &Runner, result: &str) -> u64 {
    read_metric(runner, &format!(r#"records_total{{agent="a",result="{result}"}}"#))
}

#[test]
fn run_budget_prioritizes_severe_and_recent_alerts_and_persists_across_restart() {
    run_within_one_day(|| {
        let (directory, model) = (tempdir().unwrap(), start_no_action_model());
        let mut runner = start_configured_runner(
            directory.path(),
            &format_agent_config("a", &model.url, "runs_per_day = 3, concurrency = 1"),
        );
        let mut recent = build_alert("fresh", "warning");
        recent["startsAt"] = "2027-01-02T02:11:00Z".into();
        let info_alerts = (0..200).map(|index| build_alert(&format!("w{index}"), "info"));
        runner
            .post_webhook(&build_webhook(info_alerts.chain([
                build_alert("old", "warning"),
                recent,
                build_alert("severe", "critical"),
            ])))
            .expect_success();
        let records = runner.wait_for_records(203);
        assert_eq!(filter_workloads_by_error(&records, str::is_empty), ["severe", "fresh", "old"]);
        assert_eq!(filter_workloads_by_error(&records, |error| error.contains("budget of 3 runs")).len(), 200);
        assert_eq!([read_record_count(&runner, "none"), read_record_count(&runner, "over_budget")], [3, 200]);

        runner.restart();
        runner.post_webhook(&build_warning_webhook(200..201)).expect_success();
        assert!(runner.wait_for_records(204)[203]["error"].as_str().unwrap().contains("budget of 3 runs"));
        assert_eq!(model.get_requests().len(), 3);
    });
}

#[test]
fn previous_day_runs_do_not_count_against_run_budget() {
    let (directory, model) = (tempdir().unwrap(), start_no_action_model());
    let mut runner =
        start_configured_runner(directory.path(), &format_agent_config("a", &model.url, "runs_per_day = 1"));
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    let mut record = runner.wait_for_records(1).remove(0);
    runner.process.kill();
    record["finished_at"] = json!(Utc::now() - TimeDelta::days(1));
    write_file(runner.data_directory.join("shadow.jsonl"), format!("{record}\n"));
    std::fs::remove_dir_all(runner.data_directory.join("cache")).unwrap();
    runner.restart();
    runner.post_webhook(&build_warning_webhook(1..2)).expect_success();
    assert_eq!(filter_workloads_by_error(&runner.wait_for_records(2), str::is_empty), ["w0", "w1"]);
}

#[test]
fn no_run_starts_after_daily_token_budget_is_exhausted() {
    run_within_one_day(|| {
        let (directory, model) = (tempdir().unwrap(), start_no_action_model());
        let mut runner = start_configured_runner(
            directory.path(),
            &format_agent_config("a", &model.url, "tokens_per_day = 200, concurrency = 1"),
        );
        runner.post_webhook(&build_warning_webhook(0..5)).expect_success();
        let records = runner.wait_for_records(5);
        assert_eq!(filter_workloads_by_error(&records, |error| error.contains("tokens_per_day")), ["w2", "w3", "w4"]);
        assert_eq!(read_metric(&runner, r#"tokens_total{agent="a"}"#), 220);
    });
}

#[test]
fn unresponsive_agent_blocks_neither_intake_nor_other_agents() {
    let directory = tempdir().unwrap();
    let (_listener, url) = start_unresponsive_model();
    let agents = format_agent_config("a", &url, "concurrency = 2, timeout = '1h'") + "[agents.b]\nkind = 'rules'";
    let mut runner = start_configured_runner(directory.path(), &agents);
    runner.post_webhook(&build_warning_webhook(0..10)).expect_success();
    assert!(runner.wait_for_records(10).iter().all(|record| record["agent"] == "b"));
    let gauges = ["running", "waiting"].map(|name| read_metric(&runner, &format!(r#"{name}_incidents{{agent="a"}}"#)));
    assert_eq!(gauges, [2, 8]);
}

#[test]
fn full_queue_drops_lowest_priority_incident() {
    let directory = tempdir().unwrap();
    let (_listener, url) = start_unresponsive_model();
    let config =
        format!("runner.queue_length = 2\n{}", format_agent_config("a", &url, "concurrency = 1, timeout = '1h'"));
    let mut runner = start_configured_runner(directory.path(), &config);
    runner
        .post_webhook(&build_webhook([
            build_alert("first", "warning"),
            build_alert("second", "warning"),
            build_alert("minor", "info"),
        ]))
        .expect_success();
    wait_until("a full queue", || read_metric(&runner, r#"waiting_incidents{agent="a"}"#) == 2);
    runner.post_webhook(&build_webhook([build_alert("severe", "critical")])).expect_success();
    assert_eq!(
        filter_workloads_by_error(&runner.wait_for_records(1), |error| error.contains("queue_length")),
        ["minor"]
    );
    assert_eq!(read_record_count(&runner, "queue_full"), 1);
}
