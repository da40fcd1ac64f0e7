//! Helpers shared by the HTTP, email and MCP tools. These tools have no dry run, so their diff is the outbound message.

use std::time::Duration;

use reqwest::Client;
use serde_json::Value;
use understudy_common::http::{ClientBuildError, build_client};
use understudy_core::ledger::Diff;
use understudy_gate_engine::{Tool, ToolCall, WritePlan, WriteRecord};

/// The maximum number of bytes to read from a server's response.
pub const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub fn build_message_plan(
    operation: &str,
    entity_type: &str,
    affected_ids: Vec<String>,
    message: Value,
    call: &ToolCall,
) -> WritePlan {
    let message = if let Value::Object(fields) = message { fields } else { Default::default() };
    let (operation, entity_type) = (operation.into(), entity_type.into());
    let new_state = [(affected_ids.join(", "), message)].into();
    let fields = call.arguments.as_object().into_iter().flat_map(|arguments| arguments.keys().cloned()).collect();
    WritePlan {
        fields,
        ..WritePlan::from_diff(Diff { operation, entity_type, new_state, affected_ids, ..Diff::default() })
    }
}

/// Returns whether `call` still produces `approved_plan`. The tool's config may have changed since the shadow run.
pub async fn is_plan_unchanged(tool: &impl Tool, call: &ToolCall, approved_plan: &WritePlan) -> bool {
    tool.plan_write(call).await.is_ok_and(|plan| plan.precondition_digest == approved_plan.precondition_digest)
}

/// Returns the `later_writes` that have the same destination as `applied_write`.
pub fn find_overwrites<'a>(
    applied_write: &'a WriteRecord,
    later_writes: &'a [WriteRecord],
) -> impl Iterator<Item = &'a WriteRecord> {
    let get_address =
        |write: &'a WriteRecord| write.plan.as_ref().map(|plan| (&plan.diff.entity_type, &plan.diff.affected_ids));
    later_writes.iter().filter(move |write| get_address(write) == get_address(applied_write))
}

/// Builds a client without redirects or retries, so that each request is sent once and only to the approved URL.
/// Connection pooling is disabled, so a connect error is the only failure that precedes sending the request.
pub fn build_http_client() -> Result<Client, ClientBuildError> {
    build_client(|builder| {
        let builder = builder.retry(reqwest::retry::never()).pool_max_idle_per_host(0);
        builder.connect_timeout(Duration::from_secs(5)).user_agent("understudy-gate")
    })
}

pub fn redact_and_truncate(text: &str) -> String {
    understudy_redact::redact_text(text.trim()).chars().take(1000).collect()
}
