//! Tests authentication, authorization and CSRF protection.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use understudy_test_support::{CommandRunExt, Gate, http, write_file};

use crate::{ORIGINAL_EMAILS, SqliteFixture};

#[test]
fn approver_routes_reject_other_roles() {
    let fixture = SqliteFixture::start("", "");
    let report = fixture.call_set_email(7329);
    let (key, gate) = (report["idempotency_key"].as_str().unwrap(), &fixture.gate);
    for (user, status) in [("bot", 403), ("reader", 403), ("nobody", 401)] {
        for command in ["approve", "reject", "undo", "mark-applied", "mark-failed"] {
            assert_eq!(gate.send_request(user, &format!("/v1/{command}"), &[], json!({"keys": [key]})).status, status);
        }
        assert_eq!(gate.send_request(user, "/v1/switch", &[], json!({"stopped": false})).status, status);
        for path in ["/", "/v1/writes", &format!("/writes/{key}")] {
            assert_eq!(gate.send_get(user, path).status, status, "{user} {path}");
        }
    }
    assert_eq!(gate.send_write_command("bot", "promote", &report)["error"], "this write requires human approval");
    assert_eq!(gate.send_write_command("bot", "retry", &report)["status"], "pending");
    assert!(gate.send_write_command("reader", "promote", &report)["error"].is_string());
    assert_eq!(gate.send_get("other", &format!("/v1/writes/{key}")).status, 404);
    assert_eq!(gate.send_request("other", "/v1/tools/set_email", &[], json!({})).status, 404);
    assert_eq!([gate.send_get("bot", "/v1/ledger").status, gate.send_get("alice", "/v1/tools").status], [403, 403]);
    assert!(
        gate.send_get("reader", "/metrics").expect_success().contains("understudy_gate_writes{status=\"pending\"} 1\n")
    );
    assert_eq!(fixture.query_emails(), ORIGINAL_EMAILS);
}

#[test]
fn cross_site_and_get_requests_cannot_approve() {
    let fixture = SqliteFixture::start("", "");
    let key = fixture.call_set_email(7329)["idempotency_key"].as_str().unwrap().to_owned();
    let (gate, bearer) = (&fixture.gate, format!("Bearer {}", Gate::format_token("alice")));
    let page = gate.send_get("alice", "/").expect_success();
    let token = page.split("name=\"form_token\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let post = |path: &str, content_type: &str, site: &str, body: &str| {
        let headers = [("Authorization", bearer.as_str()), ("Content-Type", content_type), ("Sec-Fetch-Site", site)];
        http::execute_request("POST", &format!("{}{path}", gate.url), &headers, body).unwrap().status
    };
    let (form, path) = ("application/x-www-form-urlencoded", format!("/writes/{key}"));
    let (approval, ledger) =
        (format!("order=approve&form_token={token}"), gate.send_get("alice", "/v1/ledger").expect_success());
    assert_eq!(post(&path, form, "same-origin", "order=approve&form_token=guess"), 403);
    assert_eq!(post("/", form, "same-origin", "order=stop&reason=x&form_token="), 403);
    assert_eq!(post(&path, form, "cross-site", &approval), 403);
    assert_eq!(post("/v1/approve", "text/plain", "same-origin", &json!({"keys": [key]}).to_string()), 415);
    assert_eq!(gate.send_get("alice", &format!("{path}?{approval}")).status, 200);
    assert_eq!(gate.send_get("alice", &format!("/v1/approve?keys={key}")).status, 405);
    assert_eq!(
        (gate.send_get("alice", "/v1/ledger").expect_success(), fixture.query_emails()),
        (ledger, ORIGINAL_EMAILS.into())
    );

    assert_eq!(post(&path, form, "same-origin", &approval), 303);
    assert_ne!(fixture.query_emails(), ORIGINAL_EMAILS);
}

#[test]
fn ledger_files_are_readable_only_by_owner() {
    let fixture = SqliteFixture::start("", "");
    for name in ["ledger.sqlite", "ledger.sqlite-wal"] {
        let file = fixture.directory.path().join("gate-data").join(name);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn proxy_authenticates_only_configured_approvers() {
    let token_directory = tempfile::tempdir().unwrap();
    let file = write_file(token_directory.path().join("token"), Gate::format_token("proxy"));
    let config = format!("[gate.proxy]\ntoken.file = {file:?}\nuser_header = 'X-User'\n[gate.approvers.bob]");
    let fixture = SqliteFixture::start("", &config);
    let keys = json!({"keys": [fixture.call_set_email(7329)["idempotency_key"]]});
    let approve = |user, headers: &[_]| fixture.gate.send_request(user, "/v1/approve", headers, keys.clone()).status;
    let (bob, eve) = (("X-User", "bob"), ("X-User", "eve"));
    let statuses =
        [approve("proxy", &[]), approve("proxy", &[eve]), approve("proxy", &[bob, eve]), approve("bot", &[bob])];
    assert_eq!(statuses, [401, 401, 401, 403]);
    assert_eq!((approve("proxy", &[bob]), &fixture.gate.fetch_ledger_events("ruling")[0]["by"]), (200, &json!("bob")));
}

#[test]
fn cli_reports_failed_commands() {
    let fixture = SqliteFixture::start("", "");
    let key = fixture.call_set_email(7329)["idempotency_key"].as_str().unwrap().to_owned();
    let run_as_alice = |arguments: &[&str]| fixture.gate.create_client_command("alice", arguments).try_run();
    run_as_alice(&["stop", "--reason", "a drill"]).unwrap();
    assert!(run_as_alice(&["list"]).unwrap().starts_with("alice has stopped all writes: a drill\nKEY"));
    assert!(run_as_alice(&["approve", &key]).unwrap_err().contains("not done: alice has stopped"));
    run_as_alice(&["resume"]).unwrap();
    let output = run_as_alice(&["reject", "invalid-key", &key, "--reason", "no"]).unwrap_err();
    assert!(output.contains("invalid-key  not done: there is no write") && output.contains("rejected: alice: no"));
    assert!(run_as_alice(&["approve", &key]).is_err() && fixture.query_emails() == ORIGINAL_EMAILS);
    assert_eq!(fixture.call_set_email(7329)["status"], "rejected");
    assert_eq!(run_as_alice(&["export"]).unwrap(), fixture.gate.send_get("reader", "/v1/ledger").expect_success());
    assert!(
        fixture.gate.create_client_command("nobody", &["list"]).try_run().unwrap_err().contains("rejected the token")
    );
}
