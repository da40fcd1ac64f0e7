//! Tests of authentication, and of serving the scorer's reports and metrics.

use tempfile::tempdir;
use understudy_storage::METRICS_PUSHED_FILE_NAME;
use understudy_test_support::http::{HttpResponse, execute_request};
use understudy_test_support::{Runner, path_to_str, write_file};

use crate::{build_warning_webhook, start_configured_runner};

fn send_request(runner: &Runner, path: &str, authorization: &str) -> HttpResponse {
    let (method, body) =
        if path == "/shadow/alert" { ("POST", build_warning_webhook(0..1)) } else { ("GET", String::new()) };
    execute_request(method, &format!("{}{path}", runner.url), &[("Authorization", authorization)], &body).unwrap()
}

#[test]
fn token_is_required_except_for_health_probes() {
    let directory = tempdir().unwrap();
    let token = write_file(directory.path().join("token"), "sesame\n");
    write_file(directory.path().join("report.html"), "<p>Hello");
    let runner = start_configured_runner(
        directory.path(),
        &format!("[runner]\ntoken_file = {token:?}\nreports = {:?}", directory.path()),
    );
    for path in ["/shadow/alert", "/metrics", "/reports/report.html"] {
        // The last header is `me:sesame` in Basic authentication, as a browser sends it.
        let statuses = ["Bearer", "Bearer sesam", "Bearer sesame", "Basic bWU6c2VzYW1l"]
            .map(|header| send_request(&runner, path, header).status);
        assert_eq!(statuses, [401, 401, 200, 200], "{path}");
    }
    assert_eq!(["/healthz", "/readyz", "/"].map(|path| runner.send_get(path).status), [200, 200, 302]);
    for path in ["/reports/token", "/reports/..%2Ftoken", "/reports/data/alerts.jsonl"] {
        assert_eq!(send_request(&runner, path, "Bearer sesame").status, 404, "{path}");
    }
    assert!(!runner.process.read_log().contains("sesame"));
}

#[test]
fn latest_scorer_output_is_served_except_pushed_metrics() {
    let (data_directory, output_directory) = (tempdir().unwrap(), tempdir().unwrap());
    let runner = Runner::start(data_directory.path(), &["--reports", path_to_str(output_directory.path())]);
    let response = runner.send_get("/reports/promotion.json");
    assert!(response.status == 404 && response.body.contains("Run the scorer with --out"), "{response:?}");
    write_file(output_directory.path().join("promotion.json"), "{}");
    assert_eq!(runner.send_get("/reports/promotion.json").expect_success(), "{}");

    write_file(output_directory.path().join("metrics.prom"), "agent_shadow_result_total 3\n");
    assert!(runner.send_get("/metrics").expect_success().ends_with("\nagent_shadow_result_total 3\n"));
    write_file(output_directory.path().join(METRICS_PUSHED_FILE_NAME), "");
    assert!(!runner.send_get("/metrics").expect_success().contains("agent_shadow_result_total"));
}
