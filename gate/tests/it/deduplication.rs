//! Tests call deduplication and late decisions.

use std::fs;

use serde_json::{Value, json};
use understudy_test_support::{Gate, http, read_text};

use crate::{SqliteFixture, format_sql_tool_config};

#[test]
fn restoring_previous_value_creates_new_write() {
    let fixture = SqliteFixture::start("", "");
    let propose = |email: &str| fixture.call_tool("set_email", json!({"id": 7329, "email": email}));
    for email in ["a@example.com", "b@example.com", "a@example.com"] {
        let report = propose(email);
        assert_eq!(report["status"], "pending", "{email}");
        fixture.gate.send_write_command("alice", "approve", &report);
        assert_eq!(fixture.query_emails(), format!("{email} grace@example.com"));
        // A change to another column does not replace the write's result.
        fixture.open_database().execute("UPDATE customers SET name = name || '.'", []).unwrap();
        assert_eq!(propose(email)["idempotency_key"], report["idempotency_key"]);
    }
    fixture.open_database().execute("UPDATE customers SET email = 'c@example.com' WHERE id = 7329", []).unwrap();
    assert_eq!(propose("a@example.com")["status"], "pending");
}

#[test]
fn idempotency_key_returns_same_write_after_result_is_replaced() {
    let fixture = SqliteFixture::start(
        "",
        &format_sql_tool_config("rename", "UPDATE customers SET name = :x WHERE id = 7329", "mode = 'auto'"),
    );
    let call = || {
        fixture.gate.send_request("bot", "/v1/tools/rename", &[("Idempotency-Key", "1")], json!({"x": "A"})).into_json()
    };
    let first = call();
    fixture.call_tool("rename", json!({"x": "B"}));
    assert_eq!((call(), fixture.query_string("SELECT name FROM customers WHERE id = 7329")), (first, "B".into()));
}

#[test]
fn repeated_call_does_not_reapply_statement_automatically() {
    let tools = [
        ("append", "UPDATE customers SET name = name || :x WHERE id = 7329"),
        ("claim", "UPDATE customers SET email = :x WHERE id = 7392 AND email LIKE 'grace%'"),
        ("add", "INSERT INTO customers (name, email) VALUES (:x, :x)"),
    ];
    let fixture = SqliteFixture::start(
        "",
        &tools.map(|(name, statement)| format_sql_tool_config(name, statement, "mode = 'auto'")).concat(),
    );
    let call = |tool: &str| fixture.call_tool(tool, json!({"x": "+"}));
    for (tool, _) in tools {
        let first = call(tool);
        assert_eq!((&first["status"], &call(tool)), (&json!("applied"), &first), "{tool}");
    }
    fixture
        .open_database()
        .execute_batch("UPDATE customers SET name = 'Eve', email = 'e'; DELETE FROM customers WHERE id > 7392")
        .unwrap();
    assert!(call("append")["detail"].as_str().unwrap().contains("may be a duplicate"));
    assert_eq!([&call("claim")["status"], &call("add")["status"]], ["refused", "applied"]);
    assert_eq!(fixture.query_string("SELECT group_concat(name) FROM customers"), "Eve,Eve,+");
}

#[test]
fn repeated_call_is_deduplicated_for_every_type_of_primary_key() {
    let keys = ["x'00ff'", "x''", r"'\x00ff'", "9e999", "-9e999", "0.1 + 0.2", "9223372036854775807", "NULL"];
    let (mut setup_sql, mut config) = (String::new(), String::new());
    for (index, key) in keys.iter().enumerate() {
        setup_sql += &format!(
            "CREATE TABLE t{index} (tenant, id, total, PRIMARY KEY (tenant, id));
            INSERT INTO t{index} VALUES (1, {key}, 0);"
        );
        config += &format!(
            "[gate.tools.add{index}]\ndescription = 'A test'\nmode = 'auto'\nsql.sqlite = 'shop.db'\n\
            sql.table = 't{index}'\nsql.statement = 'UPDATE t{index} SET total = total + 1'\n"
        );
    }
    let fixture = SqliteFixture::start(&setup_sql, &config);
    let is_deduplicated = |index: usize| {
        let call_tool = || fixture.call_tool(&format!("add{index}"), json!({}));
        let (first, second) = (call_tool(), call_tool());
        assert_eq!(first["status"], "applied", "{first:#}");
        // After its result is replaced, the same call must create a new write.
        fixture.open_database().execute(&format!("UPDATE t{index} SET total = 0"), []).unwrap();
        assert_ne!(call_tool()["idempotency_key"], first["idempotency_key"], "{}", keys[index]);
        first == second
    };
    let failed_keys: Vec<_> =
        (0..keys.len()).filter(|&index| !is_deduplicated(index)).map(|index| keys[index]).collect();
    assert!(failed_keys.is_empty(), "a repeated call was not deduplicated for the keys {failed_keys:?}");
}

#[test]
fn write_can_be_undone_reapplied_and_undone_again() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("motd");
    fs::write(&file, "old").unwrap();
    let config =
        "gate.tools.put = { description = 'A test', mode = 'human', file = { root = '.', operation = 'write' } }";
    let gate = Gate::start(directory.path(), config);
    let approve = |report: &Value, expected: &str| {
        assert_eq!(report["status"], "pending", "{report:#}");
        gate.send_write_command("alice", "approve", report);
        assert_eq!(read_text(&file), expected);
    };
    let put = || gate.call_tool("put", json!({"path": "motd", "content": "new"}), "");
    let first = put();
    approve(&first, "new");
    approve(&gate.send_write_command("alice", "undo", &first), "old");
    approve(&put(), "new");
    approve(&gate.send_write_command("alice", "undo", &first), "old");
}

#[test]
fn late_decision_and_outdated_resume_fail_on_every_interface() {
    let fixture = SqliteFixture::start("", "");
    let (gate, report) = (&fixture.gate, fixture.call_set_email(7329));
    let key = report["idempotency_key"].as_str().unwrap();
    gate.send_write_command("alice", "approve", &report);
    let late_rejection = gate.send_write_command("alice", "reject", &report);
    assert!(
        late_rejection["status"] == "applied" && late_rejection["error"].as_str().unwrap().contains("not recorded"),
        "{late_rejection:#}"
    );
    let output = gate.create_client_command("alice", &["reject", key, "--reason", "no"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stdout).unwrap().contains("not done"));

    let stop = |reason: &str| {
        gate.send_request("alice", "/v1/switch", &[], json!({"stopped": true, "reason": reason})).expect_success()
    };
    stop("first");
    let page = gate.send_get("alice", "/").expect_success();
    let get_field =
        |name: &str| page.split(&format!(r#"name="{name}" value=""#)).nth(1).unwrap().split('"').next().unwrap();
    let submit = |path: &str, command: &str| {
        let form = format!(
            "form_token={}&stop_id={}&order={command}&reason=no",
            get_field("form_token"),
            get_field("stop_id")
        );
        let bearer = format!("Bearer {}", Gate::format_token("alice"));
        let headers = [("Authorization", bearer.as_str()), ("Content-Type", "application/x-www-form-urlencoded")];
        http::execute_request("POST", &format!("{}{path}", gate.url), &headers, &form).unwrap()
    };
    stop("second");
    for (response, expected) in
        [(submit(&format!("/writes/{key}"), "reject"), "not recorded"), (submit("/", "resume"), "again")]
    {
        assert!(
            response.status == 409 && response.body.contains("Nothing was done") && response.body.contains(expected),
            "{response:?}"
        );
    }
    assert_eq!(gate.send_get("alice", "/v1/writes").into_json()["stop"]["reason"], "second");
}
