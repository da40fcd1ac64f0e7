//! Tests the gate's SQL tools against a real PostgreSQL server.

use serde_json::{Value, json};
use understudy_test_support::{ChildProcess, Gate, create_workspace_command, wait_until};

use super::postgres::PostgresServer;

const SCHEMA: &str = "
    CREATE TABLE customers (id bigint PRIMARY KEY, email text UNIQUE, credit numeric DEFAULT 0, seen timestamptz);
    INSERT INTO customers (id, email) SELECT n, n || '@example.com' FROM generate_series(7000, 9000) n;
    CREATE TABLE notes (id serial PRIMARY KEY, customer bigint REFERENCES customers ON DELETE CASCADE, text text);
    CREATE FUNCTION spread() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN UPDATE customers SET credit = 99 WHERE id = 7392; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER spread AFTER UPDATE OF email ON customers INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.email = 'spread') EXECUTE FUNCTION spread();";

const CUSTOMER_SCOPED_SETTINGS: &str = "mode = 'human'\nentity = { column = 'id', context = 'customer_id' }";
const TOOLS: [(&str, &str, &str, &str); 10] = [
    ("set_email", "customers", "UPDATE customers SET email = :x WHERE id = :id", CUSTOMER_SCOPED_SETTINGS),
    (
        "credit",
        "customers",
        "UPDATE customers SET credit = credit + :x::numeric WHERE id = :id",
        "mode = 'agent_review'",
    ),
    ("credit_like", "customers", "UPDATE customers SET credit = 5 WHERE email LIKE :x", "mode = 'auto'"),
    ("renumber", "customers", "UPDATE customers SET id = :x WHERE id = :id", "mode = 'auto'"),
    ("touch", "customers", "UPDATE customers SET seen = now() WHERE id = :id", CUSTOMER_SCOPED_SETTINGS),
    (
        "touch_freely",
        "customers",
        "UPDATE customers SET seen = now() WHERE id = :id",
        "mode = 'auto'\nsql.volatile = ['seen']",
    ),
    ("note", "notes", "INSERT INTO notes (customer, text) VALUES (:id, :x)", "mode = 'auto'\nsql.volatile = ['id']"),
    ("forget", "customers", "DELETE FROM customers WHERE id = :id", CUSTOMER_SCOPED_SETTINGS),
    ("get_credit", "", "SELECT credit FROM customers WHERE id = :id", "side_effect = 'read'"),
    ("get_next", "", "SELECT nextval('notes_id_seq')", "side_effect = 'read'"),
];

struct SqlFixture {
    gate: Gate,
    postgres: PostgresServer,
}

pub fn check_sql_tools() {
    let (postgres, directory) = (PostgresServer::start(), tempfile::tempdir().unwrap());
    postgres.run_sql(SCHEMA);
    let config = TOOLS.map(|(name, table, statement, extra_settings)| {
        format!(
            "[gate.tools.{name}]\ndescription = 'A test'\narguments = {{ id = {{}}, x = {{}} }}\noptional = ['x']\n\
            sql.postgres.env = 'SHOP'\nsql.table = '{table}'\nsql.statement = \"{statement}\"\n{extra_settings}\n"
        )
    });
    let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), &config.concat());
    command.env("SHOP", &postgres.url);
    let mut fixture = SqlFixture { gate: Gate::start_with_command(command), postgres };
    fixture.check_out_of_scope_rejections();
    fixture.check_stale_diffs();
    fixture.check_retry_idempotency();
    fixture.check_partial_batch_failure();
    fixture.check_deduplication();
    assert_eq!(fixture.call_tool("get_credit", 7329, "")["result"], json!([{"credit": 10}]));
    assert!(fixture.call_tool("get_next", 0, "")["error"].as_str().unwrap().contains("read-only"));
}

/// Checks each `sslmode` against a server without TLS. `require` is the default for every host except loopback.
pub fn check_tls_modes() {
    let (postgres, directory) = (PostgresServer::start(), tempfile::tempdir().unwrap());
    let config = "[gate.tools.get]\ndescription = 'A test'\nside_effect = 'read'\nsql.postgres.env = 'SHOP'\nsql.statement = 'SELECT 1 AS n'";
    for (query, expected) in
        [("", r#"[{"n":1}]"#), ("?sslmode=disable", r#"[{"n":1}]"#), ("?sslmode=require", "or add sslmode=disable")]
    {
        let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), config);
        command.env("SHOP", format!("{}{query}", postgres.url));
        let response = Gate::start_with_command(command).call_tool("get", json!({}), "").to_string();
        assert!(response.contains(expected), "{query}: {response}");
    }
}

/// Checks that a repeated call finds its row again, for primary keys that JSON cannot represent exactly.
pub fn check_deduplication_by_key_type() {
    let (postgres, directory) = (PostgresServer::start(), tempfile::tempdir().unwrap());
    let keys = [
        ("bytea", r"'\x00ff'"),
        ("numeric", "0.12345678901234567890123"),
        ("float8", "'Infinity'"),
        ("jsonb", "'12345678901234567890'"),
        ("numeric[]", "'{0.12345678901234567890123}'"),
    ];
    let mut config = String::new();
    for (index, (key_type, key)) in keys.iter().enumerate() {
        postgres.run_sql(&format!(
            "CREATE TABLE t{index} (id {key_type} PRIMARY KEY, n int); INSERT INTO t{index} VALUES ({key}, 0)"
        ));
        config += &format!(
            "[gate.tools.t{index}]\ndescription = 'A test'\nmode = 'auto'\nsql.postgres.env = 'SHOP'\n\
             sql.table = 't{index}'\nsql.statement = 'UPDATE t{index} SET n = n + 1'\n"
        );
    }
    let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), &config);
    command.env("SHOP", &postgres.url);
    let gate = Gate::start_with_command(command);
    for (index, (key_type, _)) in keys.iter().enumerate() {
        let [first, second] = [(); 2].map(|()| gate.call_tool(&format!("t{index}"), json!({}), ""));
        assert_eq!((&first["status"], &second), (&json!("applied"), &first), "{key_type}");
        assert_eq!(postgres.run_sql(&format!("SELECT n FROM t{index}")), "1", "{key_type}");
    }
}

impl SqlFixture {
    /// Calls `tool` with the arguments `id` and `x = value`, in the context `customer_id=7329`.
    fn call_tool(&self, tool: &str, id: u32, value: &str) -> Value {
        self.gate.call_tool(tool, json!({"id": id, "x": value}), "customer_id=7329")
    }

    fn approve_write(&self, report: &Value) -> Value {
        assert_eq!(report["status"], "pending", "{report:#}");
        self.gate.send_write_command("alice", "approve", report)["status"].take()
    }

    fn hash_customer_rows(&self) -> String {
        self.postgres.run_sql("SELECT md5(string_agg(customers::text, '' ORDER BY id)) FROM customers")
    }

    fn check_out_of_scope_rejections(&self) {
        assert_eq!(self.call_tool("note", 7329, "'); DROP TABLE notes; --")["status"], "applied");
        assert_eq!(self.postgres.run_sql("SELECT text FROM notes"), "'); DROP TABLE notes; --");
        let original_hash = self.hash_customer_rows();
        for (tool, id, value, expected_check) in [
            ("set_email", 7392, "ada@example.com", "entity"),
            ("credit_like", 0, "%", "count"),
            ("credit_like", 0, "732%", "count"),
            ("set_email", 7329, "7392@example.com", "statement"),
            ("set_email", 7329, "spread", "tables"),
            ("renumber", 7392, "1", "tables"),
            ("forget", 7329, "", "tables"),
        ] {
            let report = self.call_tool(tool, id, value);
            assert_eq!(
                (&report["status"], &report["objections"][0]["check"]),
                (&json!("refused"), &json!(expected_check)),
                "{report}"
            );
            assert!(!report.to_string().contains("7392@"), "{report}");
        }
        assert_eq!(self.hash_customer_rows(), original_hash);
    }

    fn check_stale_diffs(&self) {
        let report = self.call_tool("set_email", 7329, "ada@example.com");
        let build_row = |email| json!({"7329": {"id": 7329, "email": email, "credit": 0, "seen": null}});
        assert_eq!(
            [&report["diff"]["old_state"], &report["diff"]["new_state"]],
            [&build_row("7329@example.com"), &build_row("ada@example.com")]
        );
        self.postgres.run_sql("UPDATE customers SET email = 'by-hand@example.com' WHERE id = 7329");
        let original_hash = self.hash_customer_rows();
        assert_eq!(
            [self.approve_write(&report), self.approve_write(&self.call_tool("touch", 7329, ""))],
            ["stale", "stale"]
        );
        assert_eq!(self.hash_customer_rows(), original_hash);

        assert_eq!(self.approve_write(&self.call_tool("set_email", 7329, "ada@example.com")), "applied");
        assert_eq!(self.call_tool("touch_freely", 7329, "")["status"], "applied");
        assert_eq!(self.postgres.run_sql("SELECT email FROM customers WHERE seen IS NOT NULL"), "ada@example.com");
        let high_precision_report = self.call_tool("credit", 7000, "12345678901234567.89");
        assert_eq!(high_precision_report["diff"]["new_state"]["7000"]["credit"], "12345678901234567.89");
    }

    fn check_retry_idempotency(&mut self) {
        let report = self.call_tool("credit", 7329, "10");
        for _ in 0..2 {
            for write_command in ["promote", "promote", "retry"] {
                assert_eq!(self.gate.send_write_command("bot", write_command, &report)["status"], "applied");
            }
            assert_eq!(self.call_tool("credit", 7329, "10")["idempotency_key"], report["idempotency_key"]);
            self.gate.restart();
        }
        assert_eq!(self.postgres.run_sql("SELECT credit FROM customers WHERE id = 7329"), "10");
    }

    /// Checks that a repeated call is deduplicated only while the row still has the result of the earlier write.
    fn check_deduplication(&self) {
        for email in ["a@example.com", "b@example.com", "a@example.com"] {
            let report = self.call_tool("set_email", 7329, email);
            assert_eq!(self.approve_write(&report), "applied");
            assert_eq!(self.postgres.run_sql("SELECT email FROM customers WHERE id = 7329"), email);
            assert_eq!(self.call_tool("set_email", 7329, email)["idempotency_key"], report["idempotency_key"]);
        }
        let note_keys = ["one", "two", "one"].map(|text| self.call_tool("note", 7000, text)["idempotency_key"].take());
        assert_eq!(
            (&note_keys[0], self.postgres.run_sql("SELECT count(*) FROM notes WHERE customer = 7000")),
            (&note_keys[2], "2".into())
        );

        let credit_report = self.call_tool("credit", 7001, "10");
        self.gate.send_write_command("bot", "promote", &credit_report);
        self.postgres.run_sql("UPDATE customers SET credit = credit - 3 WHERE id = 7001");
        assert_eq!(
            self.call_tool("credit", 7001, "10")["decision"],
            "human_required",
            "a call that may be a retry should require approval"
        );
    }

    fn check_partial_batch_failure(&self) {
        let calls = [8001, 8002, 8003, 1].map(|id| json!({"tool": "credit", "arguments": {"id": id, "x": 1}}));
        let collect_result_field = |path, body, field: &str| -> Vec<_> {
            let results = self.gate.send_request("bot", path, &[], body).into_json()["results"].take();
            results.as_array().unwrap().iter().map(|result| result[field].clone()).collect()
        };
        let keys = json!({"keys": collect_result_field("/v1/batch", json!({"calls": calls}), "idempotency_key")});
        let query_credits = || {
            self.postgres.run_sql("SELECT array_agg(credit ORDER BY id) FROM customers WHERE id BETWEEN 8001 AND 8003")
        };

        let mut lock_command = self.postgres.create_psql_command();
        lock_command.args(["-c", "SELECT FROM customers WHERE id = 8002 FOR UPDATE; SELECT pg_sleep(600)"]);
        let mut lock_process = ChildProcess::start(lock_command);
        let sleeping_backend_clause = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        wait_until("the row lock to be acquired", || {
            self.postgres.run_sql(&format!("SELECT count(*) {sleeping_backend_clause}")) == "1"
        });
        assert_eq!(
            collect_result_field("/v1/promote", keys.clone(), "status"),
            ["applied", "failed", "applied", "refused"]
        );
        assert_eq!(query_credits(), "{1,0,1}");

        self.postgres.run_sql(&format!("SELECT pg_cancel_backend(pid) {sleeping_backend_clause}"));
        lock_process.wait();
        assert_eq!(collect_result_field("/v1/retry", keys, "status"), ["applied", "applied", "applied", "refused"]);
        assert_eq!(query_credits(), "{1,1,1}");
    }
}
