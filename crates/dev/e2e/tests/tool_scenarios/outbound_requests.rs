//! Checks that the gate's HTTP, email and MCP tools send each approved request at most once.

use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use serde_json::{Value, json};
use understudy_test_support::{
    ChildProcess, Gate, create_tool_command, create_workspace_command, read_json_lines, reserve_address,
    resolve_project_path, wait_until,
};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

/// Asserts that the write in `report` keeps the status `unknown`: neither the agent nor an approver can resend it until
/// its outcome is resolved.
fn assert_status_stays_unknown(gate: &Gate, report: &Value, repeat_call: impl Fn() -> Value) {
    for (user, write_command) in [("alice", "approve"), ("alice", "retry"), ("bot", "retry")] {
        assert_eq!(gate.send_write_command(user, write_command, report)["status"], "unknown");
    }
    assert_eq!(repeat_call()["idempotency_key"], report["idempotency_key"]);
    assert!(gate.send_get("alice", "/").expect_success().contains("It did not happen"));
}

pub fn check_http_delivery() {
    // The mock server ignores `dry_run`, uses `cents` as the status code and echoes the credential in its response.
    let server = block_on(MockServer::builder().start());
    let responder = |request: &Request| match request.body_json::<Value>().unwrap()["cents"].as_u64().unwrap() {
        0 => ResponseTemplate::new(200).set_delay(Duration::from_secs(600)),
        status => {
            ResponseTemplate::new(status as u16).insert_header("Location", "/again").set_body_string("by planted-key")
        }
    };
    block_on(Mock::given(any()).respond_with(responder).mount(&server));
    let get_received_requests = || block_on(server.received_requests()).unwrap();
    let declare_tool = |name, base_url| {
        format!(
            "[gate.tools.{name}]\ndescription = 'A test'\nmode = 'human'\narguments = {{ order = {{}}, cents = {{}} }}\n\
            http = {{ method = 'POST', url = '{base_url}/orders/{{order}}/refunds?dry_run=true', secret_headers.X-Billing.env = 'KEY' }}\n"
        )
    };
    let config =
        declare_tool("refund", server.uri()) + &declare_tool("offline", format!("http://{}", reserve_address()));
    let directory = tempfile::tempdir().unwrap();
    let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), &config);
    command.env("KEY", "planted-key");
    let mut gate = Gate::start_with_command(command);
    let call_refund = |gate: &Gate, order_id: &str, cents: u32| {
        gate.call_tool("refund", json!({"order": order_id, "cents": cents}), "")
    };

    for order_id in ["..", "../admin", "", "a\\b"] {
        assert!(call_refund(&gate, order_id, 200)["error"].is_string(), "{order_id}");
    }
    let [succeeded, declined, server_error, redirected, interrupted] =
        [200, 422, 500, 307, 0].map(|cents| call_refund(&gate, "a b?c#d@e\r\nX: y", cents));
    let path = "/orders/a%20b%3Fc%23d%40e%0D%0AX%3A%20y/refunds";
    let url = format!("{}{path}?dry_run=true", server.uri());
    let expected_request =
        json!({"method": "POST", "url": url, "headers": {"x-billing": "[redacted]"}, "body": {"cents": 200}});
    assert_eq!(succeeded["diff"]["new_state"][path], expected_request);
    assert!(
        gate.send_write_command("bot", "promote", &succeeded)["error"].is_string()
            && get_received_requests().is_empty()
    );

    let statuses = [&succeeded, &succeeded, &declined, &server_error, &redirected]
        .map(|report| gate.send_write_command("alice", "approve", report)["status"].take());
    assert_eq!(statuses, ["applied", "applied", "failed", "unknown", "unknown"]);
    let first_request = get_received_requests().remove(0);
    assert_eq!((first_request.url.path(), first_request.headers["x-billing"].to_str().unwrap()), (path, "planted-key"));
    assert_eq!(first_request.headers["idempotency-key"], succeeded["idempotency_key"].as_str().unwrap());
    let offline = gate.call_tool("offline", json!({"order": "a", "cents": 200}), "");
    assert_eq!(gate.send_write_command("alice", "approve", &offline)["status"], "failed");

    let (approve_url, keys) = (format!("{}/v1/approve", gate.url), json!({"keys": [interrupted["idempotency_key"]]}));
    thread::spawn(move || Gate::try_send_request(&approve_url, "alice", &[], &keys));
    wait_until("the request to arrive", || get_received_requests().len() == 5);
    gate.restart();
    assert_status_stays_unknown(&gate, &interrupted, || call_refund(&gate, "a b?c#d@e\r\nX: y", 0));
    assert_eq!(gate.send_write_command("alice", "mark-applied", &interrupted)["status"], "applied");
    assert_eq!(get_received_requests().len(), 5);

    gate.send_write_command("alice", "mark-failed", &server_error);
    gate.send_write_command("alice", "retry", &server_error);
    assert_eq!(
        get_received_requests()[5].headers["idempotency-key"],
        server_error["idempotency_key"].as_str().unwrap()
    );
    assert!(
        !format!("{}{}", gate.send_get("reader", "/v1/ledger").expect_success(), gate.process.read_log())
            .contains("planted-key")
    );
}

pub fn check_http_deduplication() {
    let server = block_on(MockServer::builder().start());
    block_on(Mock::given(any()).respond_with(ResponseTemplate::new(200)).mount(&server));
    let declare_tool = |method: &str| {
        format!(
            "[gate.tools.{method}]\ndescription = 'A test'\nmode = 'auto'\nside_effect = 'soft_write'\n\
            arguments = {{ id = {{}}, email = {{}} }}\nhttp = {{ method = '{method}', url = '{}/{method}/{{id}}' }}\n",
            server.uri()
        )
    };
    let directory = tempfile::tempdir().unwrap();
    let gate = Gate::start(directory.path(), &["put", "post"].map(declare_tool).concat());
    for (method, expected_status) in [("put", "applied"), ("post", "pending")] {
        let call_tool = |id: u32, email: &str| gate.call_tool(method, json!({"id": id, "email": email}), "");
        let first_report = call_tool(1, "a");
        call_tool(2, "b");
        assert_eq!(call_tool(1, "a"), first_report, "a write to another path should not affect deduplication");
        call_tool(1, "b");
        let third_report = call_tool(1, "a");
        assert!(
            third_report["idempotency_key"] != first_report["idempotency_key"]
                && third_report["status"] == expected_status,
            "{third_report:#}"
        );
    }
    assert_eq!(block_on(server.received_requests()).unwrap().len(), 7);
}

pub fn check_email_delivery() {
    let (directory, port) = (tempfile::tempdir().unwrap(), reserve_address().port());
    let (mut command, log_path) = (create_tool_command("python"), directory.path().join("smtp.jsonl"));
    command.arg(resolve_project_path("lab/smtp_server.py")).arg(&log_path).arg(port.to_string());
    let server = ChildProcess::start(command);
    wait_until("the SMTP server to start", || !server.read_log().is_empty());
    let config = format!(
        "[gate.tools.mail]\ndescription = 'A test'\nmode = 'human'\nentity = {{ argument = 'to', context = 'email' }}\n\
        email = {{ host = '127.0.0.1', port = {port}, tls = 'none', from = 'Support <support@example.com>' }}"
    );
    let gate = Gate::start(directory.path(), &config);
    let call_mail = |to: &[&str], subject: &str, body: &str| {
        gate.call_tool("mail", json!({"to": to, "subject": subject, "body": body}), &format!("email={}", to[0]))
    };
    let messages = || read_json_lines(&log_path).into_iter().filter(|entry| entry["to"].is_array()).collect::<Vec<_>>();
    let recipients = ["ada@example.com"];

    assert!(call_mail(&recipients, "Hello\r\nBcc: eve@example.com", "")["error"].is_string());
    assert!(call_mail(&["ada@example.com>, <eve@example.com"], "Hello", "")["error"].is_string());
    assert_eq!(call_mail(&[recipients[0], "eve@example.com"], "Hello", "")["objections"][0]["check"], "entity");
    let report = call_mail(&recipients, "Hello", "one\r\n.\r\nRCPT TO:<eve@example.com>\r\n");
    let diff_message = &report["diff"]["new_state"][recipients[0]];
    assert_eq!(
        (&diff_message["subject"], &diff_message["headers"]["From"]),
        (&json!("Hello"), &json!("Support <support@example.com>"))
    );
    let (bounced, unacknowledged) =
        (call_mail(&["nobody@example.com"], "Hello", ""), call_mail(&recipients, "vanish", ""));
    assert!(!log_path.exists(), "{}", server.read_log());

    let statuses = [&report, &report, &bounced, &unacknowledged]
        .map(|pending_report| gate.send_write_command("alice", "approve", pending_report)["status"].take());
    assert_eq!(statuses, ["applied", "applied", "failed", "unknown"]);
    assert_status_stays_unknown(&gate, &unacknowledged, || call_mail(&recipients, "vanish", ""));
    let (messages, key) = (messages(), report["idempotency_key"].as_str().unwrap());
    assert_eq!((messages.len(), &messages[0]["to"]), (2, &json!(recipients)));
    let text = messages[0]["text"].as_str().unwrap();
    assert!(text.contains(&format!("<{key}@example.com>")) && text.contains("one\r\n.\r\nRCPT TO"), "{text}");
}

pub fn check_mcp_delivery() {
    let behavior = |request: &Request| {
        let request_body: Value = request.body_json().unwrap_or_default();
        let build_response = |key: &str, value: Value| {
            let body = json!({"jsonrpc": "2.0", "id": request_body["id"], key: value});
            ResponseTemplate::new(200).insert_header("Mcp-Session-Id", "1").set_body_json(body)
        };
        match (request_body["method"].as_str(), request_body["params"]["arguments"]["answer"].as_str()) {
            (Some("initialize"), _) => {
                let (version, server) =
                    (&request_body["params"]["protocolVersion"], json!({"name": "a", "version": "1"}));
                build_response("result", json!({"protocolVersion": version, "capabilities": {}, "serverInfo": server}))
            }
            (_, Some("no session")) => ResponseTemplate::new(404),
            (_, Some("bad output")) => build_response("error", json!({"code": -32602, "message": "invalid output"})),
            (_, Some("call again")) => {
                build_response("result", json!({"resultType": "input_required", "requestState": "1"}))
            }
            (Some(_), _) if request_body["id"].is_null() => ResponseTemplate::new(202),
            (Some(_), _) => build_response("error", json!({"code": -32601, "message": "no such method"})),
            (None, _) => ResponseTemplate::new(405),
        }
    };
    let (server, directory) = (block_on(MockServer::builder().start()), tempfile::tempdir().unwrap());
    block_on(Mock::given(any()).respond_with(behavior).mount(&server));
    let config = format!(
        "[gate.tools.close]\ndescription = 'A test'\nmode = 'human'\narguments.answer = {{}}\n\
        mcp = {{ tool = 'close', url = '{}' }}",
        server.uri(),
    );
    let gate = Gate::start(directory.path(), &config);
    for behavior in ["no session", "bad output", "call again"] {
        let call_tool = || gate.call_tool("close", json!({"answer": behavior}), "");
        assert_status_stays_unknown(&gate, &call_tool(), call_tool);
        let received = block_on(server.received_requests()).unwrap();
        assert_eq!(
            received
                .iter()
                .filter(|received_request| String::from_utf8_lossy(&received_request.body).contains(behavior))
                .count(),
            1
        );
    }
}
