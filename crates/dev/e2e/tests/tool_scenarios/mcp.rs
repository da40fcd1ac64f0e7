//! Calls the gate's file and MCP tools from a real MCP client, with a real upstream MCP server.

use std::net::TcpStream;

use serde_json::{Value, json};
use understudy_test_support::{
    ChildProcess, CommandRunExt, Gate, create_tool_command, get_tools_directory, read_text, reserve_address,
    resolve_project_path,
};

pub fn check_mcp_client_sessions() {
    let (directory, address, script) =
        (tempfile::tempdir().unwrap(), reserve_address(), resolve_project_path("lab/mcp_server.py"));
    let mut command = create_tool_command("python");
    command.arg(&script).arg(directory.path()).arg(address.port().to_string());
    let mut upstream = ChildProcess::start(command);
    let server_command = json!([get_tools_directory().join("python/bin/python"), script, directory.path()]);
    let config = format!(
        "[gate]\ntimeout = '1m'\n[gate.tools]\n\
        wipe = {{ description = 'A test', mode = 'human', mcp = {{ tool = 'delete_all', url = 'http://{address}/mcp' }} }}\n\
        get_variables = {{ description = 'A test', mode = 'human', mcp = {{ tool = 'flood', command = {server_command} }} }}\n\
        put = {{ description = 'A test', mode = 'agent_review', file = {{ root = '.', operation = 'write' }}, \
            entity = {{ argument = 'path', context = 'page' }} }}"
    );
    let gate = Gate::start(directory.path(), &config);
    let run_session = |mode: &str, calls: Value| -> Value {
        let headers = json!({"Authorization": format!("Bearer {}", Gate::format_token("bot")), "Understudy-Context": "page=ours.md"});
        let mut client = create_tool_command("python");
        client.arg(resolve_project_path("lab/mcp_client.py")).arg(format!("{}/mcp", gate.url)).arg(mode);
        serde_json::from_str(&client.args([headers, calls].map(|value| value.to_string())).run()).unwrap()
    };
    let build_call_with_key = |tool| json!([tool, {"idempotency_key": "$key"}]);

    // `legacy` uses the handshake of the earlier protocol version, and `auto` negotiates the latest common version.
    let mut wipe_report = Value::Null;
    for mode in ["legacy", "auto"] {
        let build_put_call = |path| json!(["put", {"path": path, "content": mode, "reason": "It was out of date."}]);
        let calls = json!([
            build_put_call("theirs.md"),
            build_call_with_key("promote"),
            build_put_call("ours.md"),
            build_call_with_key("promote"),
            build_call_with_key("promote"),
            ["wipe", {}],
            build_call_with_key("promote"),
            build_call_with_key("approve"),
            build_call_with_key("get_write"),
        ]);
        let mut session_output = run_session(mode, calls);
        assert_eq!(session_output["tools"], json!(["get_variables", "put", "wipe", "promote", "get_write"]));
        let results = session_output["results"].as_array().unwrap();
        let statuses: Vec<_> = results.iter().map(|value| value["status"].as_str().unwrap_or("error")).collect();
        assert_eq!(
            statuses,
            ["refused", "refused", "pending", "applied", "applied", "pending", "error", "error", "pending"]
        );
        assert_eq!([&results[0]["is_error"], &results[2]["is_error"]], [true, false]);
        assert_eq!(read_text(directory.path().join("ours.md")), mode);
        wipe_report = session_output["results"][5].take();
    }
    assert!(!directory.path().join("theirs.md").exists() && !directory.path().join("deleted").exists());

    // The upstream server annotates this tool as read-only, which the gate must not trust.
    assert_eq!(wipe_report["side_effect"], "irreversible");
    assert_eq!(wipe_report["diff"]["new_state"]["delete_all"], json!({"tool": "delete_all", "arguments": {}}));
    upstream.wait_until("the upstream server to accept connections", || TcpStream::connect(address).is_ok());
    assert_eq!(gate.send_write_command("alice", "approve", &wipe_report)["detail"], "the tool answered: done");
    assert!(directory.path().join("deleted").exists());

    let variables =
        gate.send_write_command("alice", "approve", &gate.call_tool("get_variables", json!({}), ""))["detail"]
            .to_string();
    assert!(variables.contains("PATH") && !variables.contains("TOKEN"), "{variables}");
}
