//! Tests of webhook handling: grouping into incidents, validation and metrics.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tempfile::tempdir;
use understudy_test_support::{Runner, read_json_lines, read_text, resolve_project_path};

use crate::{build_alert, build_warning_webhook, build_webhook, read_metric, start_configured_runner};

#[test]
fn recorded_lifecycles_produce_incident_counts_listed_in_readme() {
    let readme = read_text(resolve_project_path("testdata/lifecycle/README.md"));
    let rows = readme.lines().filter_map(|line| Some((line.split('`').nth(1)?, line.rsplit('|').nth(1)?.trim())));
    let files: Vec<_> = rows.filter(|(file, _)| file.ends_with(".jsonl")).collect();
    assert_eq!(files.len(), 7);
    for (file, expected_count) in files {
        let data_directory = tempdir().unwrap();
        let mut runner = Runner::start(data_directory.path(), &[]);
        let deliveries = resolve_project_path(&format!("testdata/lifecycle/{file}"));
        runner.replay_webhooks(&deliveries);
        runner.wait_for_all_records();
        runner.restart();
        runner.replay_webhooks(&deliveries);
        assert!(runner.process.terminate().success());
        let journal = read_json_lines(data_directory.path().join("alerts.jsonl"));
        let ids: BTreeSet<_> = journal.iter().map(|line| line["incident_id"].as_str().unwrap()).collect();
        assert_eq!([ids.len().to_string(), runner.read_records().len().to_string()], [expected_count; 2], "{file}");
    }
}

#[test]
fn mixed_batch_stores_valid_alerts_and_records_every_incident() {
    let data_directory = tempdir().unwrap();
    let mut runner = Runner::start(data_directory.path(), &[]);
    let (mut resolved, mut with_secret) = (build_alert("over", "warning"), build_alert("web", "warning"));
    resolved["status"] = "resolved".into();
    with_secret["annotations"] = json!({"description": "cannot reach postgres://app:hunter2hunter2@db/shop"});
    let alerts =
        [json!(7), json!({"labels": {"alertname": "Watchdog"}}), json!({"labels": {"alertname": "KubeletDown"}})];
    let response = runner.post_webhook(&build_webhook(alerts.into_iter().chain([resolved, with_secret]))).into_json();
    assert_eq!([&response["stored"], &response["ignored"], &response["rejected"][0]["index"]], [3, 1, 0]);

    let records = runner.wait_for_records(3);
    let find_record =
        |workload| records.iter().find(|record| record["target"]["workload"].as_str() == workload).unwrap();
    assert!(find_record(Some("web")).get("proposal").is_some());
    for (workload, expected_error) in [(Some("over"), "already resolved"), (None, "no workload")] {
        assert!(
            find_record(workload)["error"].as_str().unwrap().contains(expected_error)
                && find_record(workload).get("proposal").is_none()
        );
    }
    assert!(!read_text(data_directory.path().join("alerts.jsonl")).contains("hunter2"));
    assert_eq!(read_metric(&runner, r#"alerts_total{result="rejected"}"#), 1);
}

#[test]
fn firing_alert_starts_run_when_resolved_alert_precedes_it_in_batch() {
    let data_directory = tempdir().unwrap();
    let mut runner = Runner::start(data_directory.path(), &[]);
    let mut sibling = build_alert("web", "info");
    sibling["status"] = "resolved".into();
    runner.post_webhook(&build_webhook([sibling, build_alert("web", "warning")])).expect_success();
    assert!(runner.wait_for_records(1)[0]["error"].is_null());
}

#[test]
fn invalid_requests_are_rejected_with_error_and_not_stored() {
    let directory = tempdir().unwrap();
    let runner = start_configured_runner(directory.path(), "runner.max_body_mib = 1");
    for (body, expected_error) in
        [("{\"alerts\": [", "line 1"), ("{}", "no `alerts`"), (r#"{"alerts": [{}]}"#, "alerts[0]")]
    {
        let response = runner.post_webhook(body);
        assert!(response.status == 400 && response.body.contains(expected_error), "{response:?}");
    }
    assert_eq!([runner.send_get("/shadow/alert").status, runner.send_get("/alert").status], [405, 404]);

    // The request is rejected from its `Content-Length` header, before the body is sent.
    let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
    stream.write_all(b"POST /shadow/alert HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n").unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
    let head = "POST /shadow/alert HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n100001\r\n";
    stream.write_all(format!("{head}{}", " ".repeat(0x10_0001)).as_bytes()).unwrap();
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    assert_eq!(read_text(runner.data_directory.join("alerts.jsonl")), "");
    assert_eq!(runner.post_webhook(&build_warning_webhook(0..1)).status, 200);
}

#[test]
fn alerts_do_not_add_metric_series() {
    let data_directory = tempdir().unwrap();
    let mut runner = Runner::start(data_directory.path(), &[]);
    let count_series = |runner: &Runner| runner.send_get("/metrics").expect_success().lines().count();
    let initial_count = count_series(&runner);
    runner.post_webhook(&build_warning_webhook(0..50)).expect_success();
    runner.post_webhook("not JSON");
    runner.wait_for_records(50);
    assert_eq!((count_series(&runner), read_metric(&runner, "incidents_total")), (initial_count, 50));
}
