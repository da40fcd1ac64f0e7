//! Tests config validation at startup.

use understudy_test_support::{ChildProcess, Gate, create_workspace_command};

#[test]
fn unsafe_or_incomplete_config_fails_at_startup() {
    let format_tool = |extra_config: &str| format!("[gate.tools.t]\ndescription = 'A test'\n{extra_config}");
    let format_http_tool = |url: &str, extra_config: &str| {
        format_tool(&format!("http = {{ method = 'POST', url = '{url}' }}\n{extra_config}"))
    };
    let format_sql_tool = |statement: &str| {
        format_tool(&format!("mode = 'auto'\nsql = {{ sqlite = 'x', table = 't', statement = '{statement}' }}"))
    };
    for (config, expected_error) in [
        (String::new(), "the gate has no tools"),
        (format_http_tool("http://127.0.0.1/", "mode = 'auto'"), "always requires approval"),
        (format_http_tool("http://127.0.0.1/", "side_effect = 'read'"), "only a GET can be a read"),
        (format_http_tool("http://{host}/", ""), "only as a segment of its path"),
        (format_http_tool("http://127.0.0.1/a{id}", "arguments.id = {}"), "must be a whole segment"),
        (format_http_tool("http://127.0.0.1/", "arguments.id = { type = 'whole' }"), "is not a valid JSON schema"),
        (format_tool("mode = 'agent_review'\nmcp = { tool = 't', command = ['x'] }"), "always requires approval"),
        (format_tool("mode = 'auto'\nfile = { root = '.', operation = 'delete' }"), "always requires approval"),
        (format_tool("side_effect = 'read'\nfile = { root = '.', operation = 'write' }"), "contradicts"),
        (format_tool(""), "exactly one of"),
        (format_sql_tool("DELETE FROM t"), "always requires approval"),
        (format_sql_tool("DROP TABLE t"), "INSERT, UPDATE or DELETE"),
        (format_sql_tool("UPDATE t SET a = :a"), "has :a; declare it"),
        (format_sql_tool("UPDATE t SET a = 1"), "cannot access sql.sqlite at x"),
        ("[gate.approvers.bob]".into(), "set `token`"),
        ("[gate.approvers.bob]\ntoken.env = 'TOKEN_OF_bot'".into(), "has the same token as"),
        ("[gate.approvers.bob]\ntoken.env = 'SHORT'".into(), "under 16 characters"),
        ("[gate]\nrunner_url = 'http://127.0.0.1:1'".into(), "no cluster to write to"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory.path(), &config);
        command.env("SHORT", "secret").arg("--listen=127.0.0.1:0");
        let mut process = ChildProcess::start(command);
        assert!(
            process.wait().code() == Some(2) && process.read_log().contains(expected_error),
            "{config}\n{}",
            process.read_log()
        );
    }
}
