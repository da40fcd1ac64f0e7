//! Tests that a value that is masked in a diff appears in no other output.

use serde_json::{Value, json};
use understudy_test_support::{CommandRunExt, Gate, read_text, write_file};

use crate::{SqliteFixture, format_sql_tool_config};

/// Asserts that the secret appears in neither the gate's log nor any page, API response or CLI output for `reports`.
#[track_caller]
fn assert_no_secret_in_output(gate: &Gate, reports: &[&Value]) {
    let mut outputs =
        Vec::from(["/", "/v1/ledger", "/v1/writes"].map(|path| gate.send_get("alice", path).expect_success()));
    for key in reports.iter().map(|report| report["idempotency_key"].as_str().unwrap()) {
        outputs.extend(
            [format!("/writes/{key}"), format!("/v1/writes/{key}")]
                .map(|path| gate.send_get("alice", &path).expect_success()),
        );
        outputs.push(gate.create_client_command("alice", &["show", key]).run());
    }
    for text in outputs.into_iter().chain([gate.process.read_log()]) {
        assert!(!text.contains("s3cr3t"), "{text}");
    }
}

#[test]
fn argument_for_masked_column_is_masked_regardless_of_name() {
    let tools = [
        ("set", "UPDATE customers SET password = :x WHERE id = 7329"),
        ("hash", "UPDATE customers SET password = hex(:x) WHERE id = 7392"),
        ("miss", "UPDATE customers SET password = :x WHERE id = 1"),
    ];
    let config = tools.map(|(name, statement)| format_sql_tool_config(name, statement, "mode = 'human'")).concat();
    let fixture = SqliteFixture::start("ALTER TABLE customers ADD password DEFAULT 'old-s3cr3t'", &config);
    let arguments = json!({"x": "new-s3cr3t", "reason": "She asked for new-s3cr3t."});
    let call = |tool: &str| fixture.gate.call_tool(tool, arguments.clone(), "api_token=s3cr3t");
    let [set, hash, unmatched, duplicate] = ["set", "hash", "miss", "set"].map(call);
    assert!(fixture.call_tool("set", json!({"x": "s3cr3t", "y": 1}))["error"].is_string());
    let decide = |command: &str, report: &Value| {
        let body = json!({"keys": [report["idempotency_key"]], "reason": "checked with password=s3cr3t"});
        fixture.gate.send_request("alice", &format!("/v1/{command}"), &[], body).expect_success()
    };
    decide("approve", &set);
    decide("reject", &hash);
    fixture
        .gate
        .send_request("alice", "/v1/switch", &[], json!({"stopped": true, "reason": "token=s3cr3t leaked"}))
        .expect_success();
    assert_eq!(fixture.query_string("SELECT password FROM customers WHERE id = 7329"), "new-s3cr3t");
    assert_no_secret_in_output(&fixture.gate, &[&set, &hash, &unmatched, &duplicate]);

    fixture.call_set_email(7329);
    let call_event = fixture.gate.fetch_ledger_events("call").pop().unwrap();
    assert_eq!(
        call_event["arguments"],
        json!({"id": 7329, "email": "ada@new.example"}),
        "visible values must not be masked"
    );
}

#[test]
fn undo_restores_file_secret_without_exposing_it() {
    let directory = tempfile::tempdir().unwrap();
    let file = write_file(directory.path().join("app.ini"), "password=old-s3cr3t\npool=5\n");
    let config =
        "gate.tools.put = { description = 'A test', mode = 'human', file = { root = '.', operation = 'write' } }";
    let gate = Gate::start(directory.path(), config);
    let put = gate.call_tool("put", json!({"path": "app.ini", "content": "password=new-s3cr3t\npool=9\n"}), "");
    gate.send_write_command("alice", "approve", &put);
    let undo = gate.send_write_command("alice", "undo", &put);
    assert_no_secret_in_output(&gate, &[&put, &undo]);
    gate.send_write_command("alice", "approve", &undo);
    assert_eq!(read_text(&file), "password=old-s3cr3t\npool=5\n");
}
