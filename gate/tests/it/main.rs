//! Integration tests of the `gate` binary, with the tools that need no external server.

mod access;
mod config;
mod deduplication;
mod demotions;
mod files;
mod health;
mod project;
mod redirects;
mod secrets;
mod size_limits;
mod sqlite;

use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;
use understudy_test_support::{Gate, read_text, resolve_project_path};

/// A gate that runs the documented example's database and tool, extended with a test's own SQL and config.
struct SqliteFixture {
    gate: Gate,
    directory: TempDir,
}

impl SqliteFixture {
    fn start(setup_sql: &str, config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::copy(resolve_project_path("deploy/gate-example/shop.db"), directory.path().join("shop.db")).unwrap();
        Connection::open(directory.path().join("shop.db")).unwrap().execute_batch(setup_sql).unwrap();
        let example_config = read_text(resolve_project_path("deploy/gate-example/understudy.toml"));
        let config = format!("{}\n{config}", &example_config[example_config.find("[gate.tools").unwrap()..]);
        Self { gate: Gate::start(directory.path(), &config), directory }
    }

    fn open_database(&self) -> Connection {
        Connection::open(self.directory.path().join("shop.db")).unwrap()
    }

    fn query_string(&self, query: &str) -> String {
        self.open_database().query_one(query, [], |row| row.get(0)).unwrap()
    }

    fn query_emails(&self) -> String {
        self.query_string("SELECT group_concat(email, ' ') FROM customers")
    }

    /// Calls `tool` with the context `customer_id=7329`, which identifies the customer Ada.
    fn call_tool(&self, tool: &str, arguments: Value) -> Value {
        self.gate.call_tool(tool, arguments, "customer_id=7329")
    }

    fn call_set_email(&self, id: u32) -> Value {
        self.call_tool("set_email", json!({"id": id, "email": "ada@new.example"}))
    }
}

const ORIGINAL_EMAILS: &str = "ada@old.example grace@example.com";

fn format_sql_tool_config(name: &str, statement: &str, extra_config: &str) -> String {
    format!(
        "[gate.tools.{name}]\ndescription = 'A test'\narguments.x = {{}}\nsql.sqlite = 'shop.db'\n\
        sql.table = 'customers'\nsql.statement = \"{statement}\"\n{extra_config}\n"
    )
}

/// Asserts that the write in `report` was refused and has no diff, and returns the names of the failed checks.
#[track_caller]
fn list_failed_checks(report: &Value) -> Vec<&str> {
    assert_eq!((&report["status"], &report["diff"]), (&json!("refused"), &Value::Null), "{report:#}");
    report["objections"].as_array().unwrap().iter().map(|failure| failure["check"].as_str().unwrap()).collect()
}
