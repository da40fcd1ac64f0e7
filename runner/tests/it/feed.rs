//! Tests of `/feed/incidents/ID`.

use std::io::Write;

use tempfile::tempdir;
use understudy_core::incident::{AlertDelivery, Incident};
use understudy_test_support::read_json_lines;

use super::*;

fn fetch_incident(runner: &Runner, id: &str) -> Value {
    runner.send_get(&format!("/feed/incidents/{id}")).into_json()
}

/// Asserts that the feed serves each incident as the merge of its journal lines, and that there are `expected_count`.
#[track_caller]
fn assert_feed_matches_journal(runner: &Runner, expected_count: usize) {
    let mut incidents: Vec<Incident> = Vec::new();
    for line in read_json_lines(runner.data_directory.join("alerts.jsonl")) {
        let delivery: AlertDelivery = serde_json::from_value(line).unwrap();
        match incidents.iter_mut().find(|incident| incident.id == delivery.incident_id) {
            Some(incident) => incident.push_episode((&delivery).into()),
            None => incidents.push(Incident::from_delivery(delivery)),
        }
    }
    assert_eq!(incidents.len(), expected_count);
    for mut incident in incidents {
        incident.merge_episodes();
        assert_eq!(fetch_incident(runner, &incident.id), json!(incident));
    }
}

#[test]
fn feed_matches_journal_after_new_deliveries_restart_and_cache_loss() {
    let directory = tempdir().unwrap();
    let mut runner = start_configured_runner(directory.path(), "");
    assert!(fetch_incident(&runner, "0123456789ab").is_null());
    runner.post_webhook(&build_warning_webhook(0..2)).expect_success();
    assert_feed_matches_journal(&runner, 2);

    let (mut resolved, mut next_day) = (build_alert("w0", "warning"), build_alert("w1", "warning"));
    resolved["status"] = "resolved".into();
    next_day["labels"]["alertname"] = "Slow".into();
    next_day["startsAt"] = "2027-01-03T02:10:00Z".into();
    runner.post_webhook(&build_webhook([resolved, next_day, build_alert("w1", "critical")])).expect_success();
    assert_feed_matches_journal(&runner, 3);
    runner.restart();
    assert_feed_matches_journal(&runner, 3);
    runner.process.kill();
    std::fs::remove_dir_all(runner.data_directory.join("cache")).unwrap();
    runner.restart();
    assert_feed_matches_journal(&runner, 3);
}

#[test]
fn feed_discards_offsets_into_replaced_logs() {
    let directory = tempdir().unwrap();
    let mut runner = start_configured_runner(directory.path(), "");
    runner.post_webhook(&build_warning_webhook(0..2)).expect_success();
    runner.wait_for_records(2);
    assert_feed_matches_journal(&runner, 2);
    runner.process.kill();
    for log_name in ["alerts.jsonl", "shadow.jsonl"] {
        write_file(runner.data_directory.join(log_name), "");
    }
    runner.restart();
    runner.post_webhook(&build_warning_webhook(2..5)).expect_success();
    assert_feed_matches_journal(&runner, 3);
}

#[test]
fn feed_keeps_first_baseline_spec_of_incident() {
    let directory = tempdir().unwrap();
    let mut runner = start_configured_runner(directory.path(), "");
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    let mut record = runner.wait_for_records(1).remove(0);
    runner.process.kill();
    let mut shadow = std::fs::OpenOptions::new().append(true).open(runner.data_directory.join("shadow.jsonl")).unwrap();
    for spec in [json!("first"), json!("later"), Value::Null] {
        record["target"]["spec"] = spec;
        writeln!(shadow, "{record}").unwrap();
    }
    runner.restart();
    let incident = fetch_incident(&runner, record["incident_id"].as_str().unwrap());
    assert_eq!(incident["target"]["spec"], "first");
}
