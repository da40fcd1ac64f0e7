//! Tests the SQL tool with SQLite.

use serde_json::json;

use crate::{ORIGINAL_EMAILS, SqliteFixture, format_sql_tool_config, list_failed_checks};

const CUSTOMER_SCOPED_CONFIG: &str = "mode = 'human'\nentity = { column = 'id', context = 'customer_id' }";

#[test]
fn commit_requires_diff_to_match_approved_diff() {
    let fixture = SqliteFixture::start("", "");
    assert_eq!(list_failed_checks(&fixture.call_set_email(7392)), ["entity"]);
    let report = fixture.call_set_email(7329);
    assert_eq!(report["diff"]["new_state"], json!({"7329": {"id": 7329, "name": "Ada", "email": "ada@new.example"}}));

    fixture.open_database().execute("UPDATE customers SET name = 'Ada L' WHERE id = 7329", []).unwrap();
    assert_eq!(fixture.gate.send_write_command("alice", "approve", &report)["status"], "stale");
    assert_eq!(fixture.query_emails(), ORIGINAL_EMAILS);
    assert_eq!(fixture.gate.send_write_command("alice", "approve", &fixture.call_set_email(7329))["status"], "applied");
    assert_eq!(fixture.query_emails(), "ada@new.example grace@example.com");
}

#[test]
fn checks_detect_trigger_and_cascade_effects() {
    let schema = "
        CREATE UNIQUE INDEX emails ON customers (email);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer REFERENCES customers ON DELETE CASCADE);
        INSERT INTO orders VALUES (1, 7329), (2, 7329);
        CREATE TRIGGER spread AFTER UPDATE OF name ON customers WHEN new.name = 'spread' AND new.id = 7329
        BEGIN UPDATE customers SET email = 'x' WHERE id = 7392; END;";
    let config = [
        format_sql_tool_config("rename", "UPDATE customers SET name = :x WHERE id = 7329", CUSTOMER_SCOPED_CONFIG),
        format_sql_tool_config("rename_all", "UPDATE customers SET name = :x", "mode = 'auto'\nfields = ['email']"),
        format_sql_tool_config("renumber", "UPDATE customers SET id = 1 WHERE id = :x", CUSTOMER_SCOPED_CONFIG),
        format_sql_tool_config(
            "take",
            "UPDATE OR REPLACE customers SET email = :x WHERE id = 7329",
            CUSTOMER_SCOPED_CONFIG,
        ),
        format_sql_tool_config("forget", "DELETE FROM customers WHERE id = :x", CUSTOMER_SCOPED_CONFIG),
        format_sql_tool_config(
            "forget_all_of",
            "DELETE FROM customers WHERE id = :x;",
            &format!("{CUSTOMER_SCOPED_CONFIG}\nsql.also_changes = ['orders']"),
        ),
    ];
    let fixture = SqliteFixture::start(schema, &config.concat());
    for (tool, argument, expected) in [
        ("rename", json!("spread"), &["entity", "count"][..]),
        ("rename_all", json!("Eve"), &["fields", "count"]),
        ("renumber", json!(7392), &["entity", "count"]),
        ("take", json!("grace@example.com"), &["entity", "count"]),
        ("forget", json!(7329), &["tables"]),
        ("forget", json!("7329 OR 1 = 1"), &["count"]),
    ] {
        assert_eq!(list_failed_checks(&fixture.call_tool(tool, json!({"x": argument}))), expected, "{tool} {argument}");
    }
    let report = fixture.call_tool("forget_all_of", json!({"x": 7329}));
    assert_eq!((&report["side_effect"], fixture.query_emails()), (&json!("irreversible"), ORIGINAL_EMAILS.into()));
    assert_eq!(report["diff"]["metadata"]["warnings"], json!(["It also changes 2 rows of orders."]));
    fixture.open_database().execute("INSERT INTO orders VALUES (3, 7329)", []).unwrap();
    assert_eq!(fixture.gate.send_write_command("alice", "approve", &report)["status"], "stale");
}

#[test]
fn nondeterministic_write_is_stale_unless_column_is_volatile() {
    let statement = "UPDATE customers SET name = hex(randomblob(16)), email = ':x ' || :x WHERE id = 7329";
    let config = format_sql_tool_config("a", statement, "mode = 'auto'")
        + &format_sql_tool_config("b", statement, "mode = 'auto'\nsql.volatile = ['name']");
    let fixture = SqliteFixture::start("", &config);
    assert_eq!(
        (&fixture.call_tool("a", json!({"x": "y"}))["status"], fixture.query_emails()),
        (&json!("stale"), ORIGINAL_EMAILS.into())
    );
    assert_eq!(fixture.call_tool("b", json!({"x": "'; DROP TABLE customers; --"}))["status"], "applied");
    assert_eq!(fixture.query_emails(), ":x '; DROP TABLE customers; -- grace@example.com");
}

#[test]
fn read_tool_cannot_write_and_default_mode_is_shadow() {
    let read_config = "side_effect = 'read'\nentity = { argument = 'x', context = 'customer_id' }";
    let config = [
        format_sql_tool_config("get_name", "SELECT name FROM customers WHERE id = :x", read_config),
        format_sql_tool_config("writing_read", "DELETE FROM customers WHERE id = :x", read_config),
        format_sql_tool_config("new", "INSERT INTO customers (email) VALUES (:x)", ""),
    ];
    let fixture = SqliteFixture::start("", &config.concat());
    assert_eq!(fixture.call_tool("get_name", json!({"x": 7329}))["result"], json!([{"name": "Ada"}]));
    assert!(fixture.call_tool("get_name", json!({"x": 7392}))["error"].is_string());
    assert!(fixture.call_tool("writing_read", json!({"x": 7329}))["error"].as_str().unwrap().contains("readonly"));
    let report = fixture.call_tool("new", json!({"x": "eve@example.com"}));
    assert_eq!(report["diff"]["affected_ids"], json!(["7393"]));
    assert_eq!(
        (&fixture.gate.send_write_command("alice", "approve", &report)["status"], fixture.query_emails()),
        (&json!("shadow"), ORIGINAL_EMAILS.into())
    );

    // The config fixes the context of the caller `other` to customer 1, which overrides this header.
    let context_headers = [("Understudy-Context", "customer_id=7329")];
    assert_eq!(
        fixture.gate.send_request("other", "/v1/tools/get_name", &context_headers, json!({"x": 7329})).status,
        403
    );
}
