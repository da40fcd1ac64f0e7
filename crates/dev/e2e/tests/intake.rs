//! Tests the runner's intake under SIGKILL, a full disk, a burst of alerts and oversized bodies. No acknowledged alert
//! may be lost, and no run may be recorded twice.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tempfile::tempdir;
use understudy_test_support::{
    CommandRunExt, Runner, ScriptedModel, build_proposal_completion, create_tool_command, create_workspace_command,
    http, path_to_str, read_json_lines, wait_until, write_file,
};

fn build_alert(workload: &str, severity: &str) -> Value {
    let labels = json!({"alertname": "Down", "namespace": "shop", "deployment": workload, "severity": severity});
    json!({"labels": labels, "startsAt": "2027-01-02T02:10:00Z"})
}

fn build_webhook(workload: &str) -> String {
    json!({"alerts": [build_alert(workload, "warning")]}).to_string()
}

fn get_workload_name(line: &Value) -> String {
    line["target"]["workload"].as_str().unwrap().into()
}

/// Asserts that the journal contains every workload in `acknowledged`, and that each of the `agent_count` agents has
/// exactly one record for each incident. Stops the runner.
fn assert_records_complete(runner: &mut Runner, agent_count: usize, acknowledged: &BTreeSet<String>) {
    let journal: BTreeSet<_> =
        read_json_lines(runner.data_directory.join("alerts.jsonl")).iter().map(get_workload_name).collect();
    assert!(
        acknowledged.is_subset(&journal),
        "acknowledged workloads are missing from the journal: {:?}",
        acknowledged.difference(&journal)
    );
    runner.wait_for_records(journal.len() * agent_count);
    assert!(runner.process.terminate().success());
    let records = runner.read_records();
    let distinct_runs: BTreeSet<_> =
        records.iter().map(|record| (get_workload_name(record), record["agent"].as_str())).collect();
    assert_eq!([records.len(), distinct_runs.len()], [journal.len() * agent_count; 2]);
}

#[test]
#[ignore = "run by cargo xtask lab intake"]
fn acknowledged_alerts_survive_100_random_kills_under_load() {
    let directory = tempdir().unwrap();
    let config =
        write_file(directory.path().join("understudy.toml"), "agents.a.kind = 'rules'\nagents.b.kind = 'rules'");
    let mut runner = Runner::start(&directory.path().join("data"), &["--config", path_to_str(&config)]);
    let (url, should_stop, acknowledged_count) =
        (runner.get_webhook_url(), AtomicBool::new(false), AtomicUsize::new(0));
    // Like Alertmanager, a sender retries until it gets an acknowledgement. Two senders post each workload name, like
    // the replicas of an Alertmanager cluster.
    let run_sender = |sender: usize| {
        let mut acknowledged = Vec::new();
        while !should_stop.load(Relaxed) {
            let name = format!("w{}-{}", sender / 2, acknowledged.len());
            match http::execute_request("POST", &url, &[], &build_webhook(&name)) {
                Ok(response) if response.status == 200 => {
                    acknowledged.push(name);
                    acknowledged_count.fetch_add(1, Relaxed);
                }
                _ => thread::sleep(Duration::from_millis(10)),
            }
        }
        acknowledged
    };
    let acknowledged: BTreeSet<_> = thread::scope(|scope| {
        let senders: Vec<_> = (0..4).map(|sender| scope.spawn(move || run_sender(sender))).collect();
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..100 {
            if rng.u8(..5) == 0 {
                // Kill the runner while it is still starting.
                runner.process.restart();
                thread::sleep(Duration::from_millis(rng.u64(..40)));
            } else {
                let kill_threshold = acknowledged_count.load(Relaxed) + rng.usize(1..100);
                wait_until("more acknowledgements", || acknowledged_count.load(Relaxed) >= kill_threshold);
            }
            runner.process.restart();
        }
        should_stop.store(true, Relaxed);
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });
    runner.restart();
    assert!(acknowledged.len() > 1000);
    assert_records_complete(&mut runner, 2, &acknowledged);
}

/// A file size limit causes partial writes, as a full disk does, and setting it needs no privileges.
#[test]
#[ignore = "run by cargo xtask lab intake"]
fn full_disk_returns_503_and_recovers_without_restart() {
    let data_directory = tempdir().unwrap();
    let mut runner = Runner::start(data_directory.path(), &[]);
    let set_file_size_limit = |max_bytes: &str| {
        create_tool_command("prlimit")
            .arg(format!("--pid={}", runner.process.id()))
            .arg(format!("--fsize={max_bytes}:"))
            .run()
    };
    let mut acknowledged = BTreeSet::new();
    for (round, max_bytes) in ["5000", "20000", "100000"].into_iter().enumerate() {
        set_file_size_limit(max_bytes);
        let mut names = (0..1000).map(|index| format!("w{round}-{index}"));
        let rejected_name = names
            .find(|name| runner.post_webhook(&build_webhook(name)).status != 200 || !acknowledged.insert(name.clone()));
        let rejected_name = rejected_name.expect("a webhook should be rejected at the file size limit");
        let response = runner.post_webhook(&build_webhook(&rejected_name));
        assert!(response.status == 503 && response.body.contains(".jsonl"), "{response:?}");
        runner.send_get("/readyz").expect_success();

        set_file_size_limit("unlimited");
        runner.post_webhook(&build_webhook(&rejected_name)).expect_success();
        acknowledged.insert(rejected_name);
    }
    for name in &acknowledged {
        runner.post_webhook(&build_webhook(name)).expect_success();
    }
    assert_records_complete(&mut runner, 1, &acknowledged);
}

#[test]
#[ignore = "run by cargo xtask lab intake"]
fn default_run_budget_prioritizes_most_severe_of_10000_alerts() {
    let data_directory = tempdir().unwrap();
    let model = ScriptedModel::start(|_| build_proposal_completion(json!({"kind": "none", "reason": "A blip."})));
    let mut runner = Runner::start(data_directory.path(), &model.get_runner_flags());
    let select_severity = |index: usize| {
        ["critical", "warning", "info"][[0, 1].iter().position(|&remainder| index % 40 == remainder).unwrap_or(2)]
    };
    let alerts: Vec<_> = (0..10_000).map(|index| build_alert(&format!("w{index}"), select_severity(index))).collect();
    runner.post_webhook(&json!({"alerts": alerts}).to_string()).expect_success();
    let records = runner.wait_for_records(10_000);
    assert_eq!(model.get_requests().len(), 500);
    for record in records {
        let is_skipped = record["error"].as_str().is_some_and(|error| error.contains("budget of 500 runs"));
        assert_eq!(is_skipped, record["alert"]["severity"] == "info", "{record}");
    }
    assert!(runner.send_get("/metrics").expect_success().contains(r#"result="over_budget"} 9500"#));
}

#[test]
#[ignore = "run by cargo xtask lab intake"]
fn oversized_bodies_are_rejected_within_memory_limit() {
    let data_directory = tempdir().unwrap();
    let mut limited_command = create_tool_command("prlimit");
    limited_command
        .arg(format!("--data={}", 256 << 20))
        .arg(create_workspace_command("runner").get_program())
        .arg("serve");
    let mut runner = Runner::start_with_command(limited_command, data_directory.path());
    let build_body_with_label =
        |value: String| format!(r#"{{"alerts": [{{"labels": {{"alertname": "Down", "a": {value}}}}}]}}"#);
    for (body, expected_error) in [
        (format!(r#"{{"alerts": [{}0]}}"#, "0,".repeat(8 << 20)), "more than 50000 items"),
        (build_body_with_label(format!(r#""{}""#, "x".repeat(30 << 20))), "1024 KiB"),
        (build_body_with_label(format!(r#""{}""#, "x".repeat(100 << 10))), "64 KiB"),
        (build_body_with_label("[".repeat(100_000) + &"]".repeat(100_000)), "recursion"),
    ] {
        let response = runner.post_webhook(&body);
        assert!(response.status == 400 && response.body.contains(expected_error), "{expected_error}: {response:?}");
    }

    // This body would decompress to 2 GiB.
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&vec![b' '; 1 << 20]).unwrap();
    let compressed = encoder.finish().unwrap().repeat(2048);
    let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
    let headers = format!("Host: a\r\nContent-Encoding: gzip\r\nContent-Length: {}", compressed.len());
    write!(stream, "POST /shadow/alert HTTP/1.1\r\n{headers}\r\n\r\n")
        .and_then(|()| stream.write_all(&compressed))
        .unwrap();
    wait_until("the compressed body to be rejected", || {
        runner.send_get("/metrics").expect_success().contains(r#"webhooks_total{code="400"} 5"#)
    });

    runner.post_webhook(&build_webhook("web")).expect_success();
    assert_records_complete(&mut runner, 1, &["web".into()].into());
}

#[test]
#[ignore = "run by cargo xtask lab intake"]
fn incomplete_body_times_out_with_408() {
    let data_directory = tempdir().unwrap();
    let runner = Runner::start(data_directory.path(), &[]);
    let (mut stream, mut status_line) =
        (TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap(), [0; 12]);
    write!(stream, "POST /shadow/alert HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\n{{").unwrap();
    runner.post_webhook(&build_webhook("web")).expect_success();
    stream.set_read_timeout(Some(Duration::from_mins(2))).and_then(|()| stream.read_exact(&mut status_line)).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 408");
}
