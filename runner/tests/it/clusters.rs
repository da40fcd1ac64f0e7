//! Tests of alerts whose `cluster` label differs from the runner's, and of the proxy settings for the cluster
//! connection.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use tempfile::tempdir;
use understudy_test_support::{
    CommandRunExt, create_score_command, create_workspace_command, read_text, wait_until, write_anonymous_kubeconfig,
};
use wiremock::ResponseTemplate;

use super::*;

fn build_cluster_alert(workload: &str, cluster: &str) -> Value {
    let mut labelled_alert = build_alert(workload, "warning");
    labelled_alert["labels"]["cluster"] = cluster.into();
    labelled_alert
}

/// Starts a mock API server that records every request and responds with 404.
fn start_api_server() -> wiremock::MockServer {
    let server = futures::executor::block_on(wiremock::MockServer::builder().start());
    futures::executor::block_on(
        wiremock::Mock::given(wiremock::matchers::any()).respond_with(ResponseTemplate::new(404)).mount(&server),
    );
    server
}

#[test]
fn alert_from_other_cluster_is_skipped_and_mismatch_is_reported() {
    let (directory, api_server) = (tempdir().unwrap(), start_api_server());
    let kubeconfig = write_anonymous_kubeconfig(&api_server.uri(), directory.path());
    let config = write_file(directory.path().join("understudy.toml"), "incidents.cluster_aliases = { eu-1 = 'prod' }");
    let flags = ["--kubeconfig", path_to_str(&kubeconfig), "--config", path_to_str(&config)];
    let mut runner = Runner::start(&directory.path().join("data"), &[&flags[..], &["--cluster", "prod"]].concat());
    let alerts = [
        build_cluster_alert("own", "prod"),
        build_cluster_alert("aliased", "eu-1"),
        build_cluster_alert("foreign", "staging"),
    ];
    runner.post_webhook(&build_webhook(alerts)).expect_success();
    for record in runner.wait_for_records(3) {
        let is_foreign = record["target"]["workload"] == "foreign";
        assert_eq!(record["cluster"], if is_foreign { "staging" } else { "prod" });
        assert_eq!(
            record["error"].as_str().is_some_and(|error| error.starts_with("skipped: ")),
            is_foreign,
            "{record}"
        );
    }
    let requests = format!("{:?}", futures::executor::block_on(api_server.received_requests()));
    assert!(requests.contains("deployments/aliased") && !requests.contains("foreign"));

    let check_output = create_workspace_command("runner")
        .args(["check", "--data", path_to_str(&runner.data_directory)])
        .args(flags)
        .output()
        .unwrap();
    let reports = directory.path().join("reports");
    let score_output = create_score_command(&runner.data_directory, &reports).arg("--config").arg(&config).run();
    let report_texts = ["report.md", "report.html"].map(|name| read_text(reports.join(name)).replace('\\', ""));
    for text in report_texts.into_iter().chain([
        runner.process.read_log(),
        String::from_utf8(check_output.stdout).unwrap(),
        score_output,
    ]) {
        assert!(text.contains("the cluster `staging`, but") && text.contains("add cluster_aliases."), "{text}");
        assert!(!text.contains("`eu-1`"), "{text}");
    }
}

#[test]
fn unnamed_runner_skips_labelled_alerts_after_receiving_second_cluster_name() {
    let (directory, api_server) = (tempdir().unwrap(), start_api_server());
    let kubeconfig = write_anonymous_kubeconfig(&api_server.uri(), directory.path());
    let mut runner = Runner::start(&directory.path().join("data"), &["--kubeconfig", path_to_str(&kubeconfig)]);
    for (index, (cluster, is_skipped)) in
        [("prod", false), ("staging", true), ("prod", true), ("", false)].into_iter().enumerate()
    {
        runner.post_webhook(&build_webhook([build_cluster_alert(&format!("w{index}"), cluster)])).expect_success();
        assert_eq!(runner.wait_for_records(index + 1)[index]["error"].is_string(), is_skipped, "{index}");
        runner.restart();
    }
}

#[test]
fn cluster_connection_uses_https_proxy_unless_listed_in_no_proxy() {
    for (scheme, no_proxy, is_proxied) in
        [("http://", "example.com", true), ("", "", true), ("http://", "10.0.0.0/8,127.0.0.1", false)]
    {
        let directory = tempdir().unwrap();
        let [api_server, proxy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let api_address = api_server.local_addr().unwrap();
        let mut command = create_workspace_command("runner");
        command
            .args(["serve", "--kubeconfig"])
            .arg(write_anonymous_kubeconfig(&format!("http://{api_address}"), directory.path()));
        command
            .env("HTTPS_PROXY", format!("{scheme}{}", proxy.local_addr().unwrap()))
            .env("NO_PROXY", no_proxy)
            .env_remove("no_proxy");
        let _runner = Runner::start_with_command(command, &directory.path().join("data"));
        let (listener, mut connection) = (if is_proxied { proxy } else { api_server }, None);
        listener.set_nonblocking(true).unwrap();
        wait_until("the watcher to connect", || {
            connection = listener.accept().ok();
            connection.is_some()
        });
        let request = BufReader::new(connection.unwrap().0).lines().next().unwrap().unwrap();
        assert!(
            request.starts_with(&if is_proxied { format!("CONNECT {api_address}") } else { "GET /api".into() }),
            "{request}"
        );
    }
}
