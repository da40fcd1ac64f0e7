//! Tests of faults in the API server, clients, agents and data directory. The agent crate's tests cover malformed model
//! responses.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use tempfile::tempdir;
use understudy_storage::{DataDirectory, read_watch_log};
use understudy_test_support::{
    create_workspace_command, read_json_lines, read_text, reserve_address, wait_until, write_anonymous_kubeconfig,
};

use super::*;

#[test]
fn faulty_api_server_yields_record_but_no_coverage() {
    // The mock model server responds to every other path with an empty 404.
    let ((_listener, unresponsive_url), not_found_server) = (start_unresponsive_model(), start_no_action_model());
    let assert_record_without_coverage = |server: &str| {
        let directory = tempdir().unwrap();
        let kubeconfig = write_anonymous_kubeconfig(server, directory.path());
        let config = write_file(directory.path().join("understudy.toml"), "tools.timeout = '100ms'");
        let flags = ["--kubeconfig", path_to_str(&kubeconfig), "--config", path_to_str(&config)];
        // The session that a killed runner left open proves that the final assertion reads the watcher's files.
        let data_directory = DataDirectory::new(directory.path().join("data"));
        let previous_coverage =
            json!([{"source": "watcher", "from": "2020-01-02T00:00:00Z", "to": "2020-01-02T01:00:00Z"}]);
        std::fs::create_dir_all(data_directory.get_watch_log_path()).unwrap();
        let session = json!({"cluster": "", "coverage": previous_coverage});
        write_file(data_directory.get_watch_log_path().join("now.json"), format!("{session}\n"));
        let read_coverage = || read_watch_log(&data_directory, None).unwrap().unwrap().coverage;
        let expected_coverage = read_coverage();
        assert_eq!(expected_coverage.len(), 1);

        let mut runner = Runner::start(data_directory.as_path(), &flags);
        if server != unresponsive_url {
            wait_until("the watcher to fail", || runner.process.read_log().contains("not watching the cluster"));
        }
        runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
        let record = runner.wait_for_records(1).remove(0);
        assert!(record["error"].is_null() && record["target"]["workload"] == "w0", "{server}: {record}");
        assert_eq!(read_metric(&runner, "watching"), 0, "{server}");
        assert!(runner.process.terminate().success());
        assert_eq!(read_coverage(), expected_coverage, "{server}");
    };
    let servers = [format!("http://{}", reserve_address()), unresponsive_url.clone(), not_found_server.url.clone()];
    thread::scope(|scope| {
        servers.iter().for_each(|server| drop(scope.spawn(|| assert_record_without_coverage(server))))
    });
}

#[test]
fn buffered_body_bytes_are_bounded_and_released_on_disconnect() {
    let directory = tempdir().unwrap();
    let runner = start_configured_runner(directory.path(), "runner.max_body_mib = 1");
    let partial_requests = [(); 3].map(|()| {
        let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
        let head = "POST /shadow/alert HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n";
        // The server may close the connection of the request that it rejects.
        let _ = stream.write_all(format!("{head}{}", " ".repeat(900_000)).as_bytes());
        stream
    });
    wait_until("a 503 response", || read_metric(&runner, r#"webhooks_total{code="503"}"#) > 0);
    drop(partial_requests);
    wait_until("a large body to be accepted", || {
        runner.post_webhook(&(build_warning_webhook(0..1) + &" ".repeat(300_000))).status == 200
    });
}

#[test]
fn secret_in_command_agent_output_is_redacted() {
    let directory = tempdir().unwrap();
    let format_command_agent = |name: &str, script: &str| {
        format!("[agents.{name}]\nkind = 'command'\ncommand = ['sh', '-c', '{script}']\npass_env = ['WIKI_TOKEN']\n")
    };
    let agents = format_command_agent("a", "echo $WIKI_TOKEN is wrong >&2; false")
        + &format_command_agent("b", "echo $WIKI_TOKEN is wrong");
    let mut command = create_workspace_command("runner");
    command.args(["serve", "--config"]).arg(write_file(directory.path().join("understudy.toml"), agents));
    command.env("WIKI_TOKEN", "plainwordsonly");
    let mut runner = Runner::start_with_command(command, &directory.path().join("data"));
    runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
    runner.wait_for_records(2);
    assert_eq!(read_text(runner.data_directory.join("shadow.jsonl")).matches("[redacted] is wrong").count(), 2);
}

#[test]
fn webhook_returns_503_after_log_is_deleted_moved_or_truncated() {
    let faults: [fn(&Path) -> std::io::Result<()>; 4] = [
        |data| std::fs::remove_dir_all(data),
        |data| std::fs::rename(data, data.with_extension("moved")),
        |data| std::fs::remove_file(data.join("shadow.jsonl")),
        |data| std::fs::write(data.join("alerts.jsonl"), ""),
    ];
    for inject_fault in faults {
        let directory = tempdir().unwrap();
        let mut runner = start_configured_runner(directory.path(), "");
        runner.post_webhook(&build_warning_webhook(0..1)).expect_success();
        runner.wait_for_records(1);
        inject_fault(&runner.data_directory).unwrap();
        let response = runner.post_webhook(&build_warning_webhook(1..2));
        assert!(response.status == 503 && response.body.contains("deleted, moved or truncated"), "{response:?}");
        wait_until("the health check to fail", || runner.send_get("/healthz").status == 503);
        runner.restart();
        runner.post_webhook(&build_warning_webhook(1..2)).expect_success();
    }
}

#[test]
fn alerts_differing_only_in_redacted_label_stay_distinct_across_restarts() {
    let directory = tempdir().unwrap();
    let mut runner = start_configured_runner(directory.path(), "");
    let build_labelled_alert = |(name, value): (&str, &str)| json!({"labels": {"alertname": "Errors", name: value}, "startsAt": "2027-01-02T02:10:00Z"});
    let labels =
        [("api_key", "s3cr3t1"), ("api_key", "s3cr3t2"), ("url", "db://a:s3cr3t1@b"), ("url", "db://a:s3cr3t2@b")];
    for _ in 0..2 {
        runner.post_webhook(&build_webhook(labels.map(build_labelled_alert))).expect_success();
        runner.restart();
    }
    let journal = read_json_lines(runner.data_directory.join("alerts.jsonl"));
    assert_eq!(journal.iter().filter(|line| line["agents"].is_array()).count(), 4);
    assert!(!read_text(runner.data_directory.join("alerts.jsonl")).contains("s3cr3t"));
}
