//! Tests the tools declared in the gate's config against real servers and a real MCP client.

mod tool_scenarios {
    pub mod mcp;
    pub mod outbound_requests;
    pub mod postgres;
    pub mod sql;
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn postgres_commits_only_approved_diff() {
    tool_scenarios::sql::check_sql_tools();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn http_request_is_sent_once_and_only_after_approval() {
    tool_scenarios::outbound_requests::check_http_delivery();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn email_is_sent_once_and_only_after_approval() {
    tool_scenarios::outbound_requests::check_email_delivery();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn gate_enforces_checks_on_file_and_upstream_calls_from_mcp_client() {
    tool_scenarios::mcp::check_mcp_client_sessions();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn mcp_call_is_not_resent_after_indeterminate_response() {
    tool_scenarios::outbound_requests::check_mcp_delivery();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn postgres_without_tls_is_rejected_when_tls_is_required() {
    tool_scenarios::sql::check_tls_modes();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn http_call_is_not_deduplicated_after_later_write_to_same_path() {
    tool_scenarios::outbound_requests::check_http_deduplication();
}

#[test]
#[ignore = "run by cargo xtask lab writes"]
fn postgres_call_is_deduplicated_for_any_primary_key_type() {
    tool_scenarios::sql::check_deduplication_by_key_type();
}
