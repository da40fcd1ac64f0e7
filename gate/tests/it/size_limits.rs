//! Tests the limits on request size and nesting depth.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;
use understudy_test_support::{Gate, http};

use crate::SqliteFixture;

const JSON_CONTENT_TYPE: &str = "application/json";
const FORM_CONTENT_TYPE: &str = "application/x-www-form-urlencoded";
/// A tool whose diff nests its argument. The tests never approve its writes, so its command never runs.
const SEND_TOOL_CONFIG: &str = "gate.tools.send = { description = 'A test', mode = 'human', arguments.x = {}, \
    mcp = { tool = 'send', command = ['true'] } }";

fn post_body(gate: &Gate, user: &str, path: &str, content_type: &str, body: &str) -> http::HttpResponse {
    let bearer = format!("Bearer {}", Gate::format_token(user));
    let headers = [
        ("Authorization", &*bearer),
        ("Content-Type", content_type),
        ("Accept", "application/json, text/event-stream"),
    ];
    http::execute_request("POST", &format!("{}{path}", gate.url), &headers, body).unwrap()
}

/// Sends request headers that declare `content_length` bytes, without the body, and returns the response's status code.
fn post_headers_only(gate: &Gate, user: &str, path: &str, content_type: &str, content_length: usize) -> String {
    let mut stream = TcpStream::connect(gate.url.trim_start_matches("http://")).unwrap();
    let headers = format!(
        "Authorization: Bearer {}\r\nContent-Type: {content_type}\r\nContent-Length: {content_length}",
        Gate::format_token(user)
    );
    stream.write_all(format!("POST {path} HTTP/1.1\r\nHost: gate\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    let status_line = BufReader::new(stream).lines().next().unwrap().unwrap();
    status_line.split(' ').nth(1).unwrap().into()
}

#[test]
fn oversized_body_is_rejected_before_it_is_read() {
    let SqliteFixture { gate, directory: _directory } = SqliteFixture::start("", "");
    for (user, path, content_type, limit) in [
        ("bot", "/v1/tools/set_email", JSON_CONTENT_TYPE, 2 << 20),
        ("bot", "/v1/batch", JSON_CONTENT_TYPE, 2 << 20),
        ("bot", "/mcp", JSON_CONTENT_TYPE, 2 << 20),
        ("alice", "/v1/approve", JSON_CONTENT_TYPE, 2 << 20),
        ("alice", "/v1/switch", JSON_CONTENT_TYPE, 2 << 20),
        ("alice", "/", FORM_CONTENT_TYPE, 32 << 10),
        ("alice", "/writes/key", FORM_CONTENT_TYPE, 32 << 10),
    ] {
        assert_eq!(post_headers_only(&gate, user, path, content_type, limit + 1), "413", "{path}");
        assert_eq!(post_headers_only(&gate, "nobody", path, content_type, limit), "401", "{path}");
    }
    let calls = vec![json!({"tool": "set_email", "arguments": {}}); 101];
    assert_eq!(gate.send_request("bot", "/v1/batch", &[], json!({"calls": calls})).status, 400);
    assert_eq!(gate.send_request("alice", "/v1/approve", &[], json!({"keys": vec!["key"; 101]})).status, 400);
    assert_eq!(gate.send_get("reader", "/v1/ledger").expect_success(), "");

    gate.send_request("alice", "/v1/switch", &[], json!({"stopped": true, "reason": "x".repeat(9000)}))
        .expect_success();
    assert_eq!(gate.fetch_ledger_events("switch")[0]["reason"], "x".repeat(2000));
}

#[test]
fn deeply_nested_arguments_leave_ledger_readable() {
    let directory = tempfile::tempdir().unwrap();
    let gate = Gate::start(directory.path(), SEND_TOOL_CONFIG);
    for depth in [32, 33, 122, 124, 127, 100_000] {
        let arguments = format!(r#"{{"x": {}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        let parameters = format!(r#"{{"name": "send", "arguments": {arguments}}}"#);
        for (path, body) in [
            ("/v1/batch", format!(r#"{{"calls": [{{"tool": "send", "arguments": {arguments}}}]}}"#)),
            ("/mcp", format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {parameters}}}"#)),
            ("/v1/tools/send", arguments),
        ] {
            let response = post_body(&gate, "bot", path, JSON_CONTENT_TYPE, &body);
            let is_refused = response.body.contains("at most 32 deep") || response.body.contains("recursion limit");
            assert!(
                if depth == 32 { response.body.contains("pending") } else { is_refused },
                "{path} {depth} {response:?}"
            );
        }
    }
    assert_eq!(gate.fetch_ledger_events("decision").len(), 1);
    assert!(gate.send_get("alice", "/").expect_success().contains("Approve and apply"));
}

#[test]
fn large_writes_are_exported_in_full_and_summarized_in_list() {
    let directory = tempfile::tempdir().unwrap();
    let gate = Gate::start(directory.path(), SEND_TOOL_CONFIG);
    for index in 0..2 {
        gate.call_tool("send", json!({"x": format!("{index}{}", "-".repeat(400_000))}), "");
    }
    let export = gate.send_get("reader", "/v1/ledger").expect_success();
    assert_eq!((export.lines().count(), export.len() / 400_000), (6, 4));
    let list_body = gate.send_get("alice", "/v1/writes").expect_success();
    assert!(list_body.len() < 10_000 && list_body.matches("pending").count() == 2, "{list_body:.2000}");
}
