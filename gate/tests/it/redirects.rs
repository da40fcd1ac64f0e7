//! Tests that none of the gate's HTTP clients follows a redirect or treats one as a success.

use serde_json::json;
use understudy_test_support::{Gate, create_workspace_command, wait_until, write_anonymous_kubeconfig};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

#[tokio::test]
async fn no_client_follows_redirect() {
    let (server, destination) = (MockServer::start().await, MockServer::start().await);
    let redirect = ResponseTemplate::new(307).insert_header("location", destination.uri());
    Mock::given(any()).respond_with(redirect).mount(&server).await;
    let (directory, url) = (tempfile::tempdir().unwrap(), server.uri());
    let config = format!(
        "gate.runner_url = '{url}'
        [gate.tools]
        send = {{ description = 'A test', mode = 'human', http = {{ method = 'POST', url = '{url}/send' }} }}"
    );
    let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), &config);
    command.arg("--kubeconfig").arg(write_anonymous_kubeconfig(&url, directory.path()));
    command.env("UNDERSTUDY_WEBHOOK_URL", format!("{url}/webhook"));
    let gate = Gate::start_with_command(command);

    let report = gate.call_tool("send", json!({}), "");
    assert_eq!(gate.send_write_command("alice", "approve", &report)["status"], "unknown");
    for message in ["cannot poll the runner", "cannot send a notice"] {
        let is_redirect_error = |line: &str| line.contains(message) && line.contains("a redirect");
        wait_until(message, || gate.process.read_log().lines().any(is_redirect_error));
    }
    let output = gate.create_client_command("alice", &["list", "--url", &url]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("a redirect"));

    let requests = server.received_requests().await.unwrap();
    assert_eq!(requests.iter().filter(|request| request.url.path() == "/send").count(), 1);
    assert!(destination.received_requests().await.unwrap().is_empty());
}
