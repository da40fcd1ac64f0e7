//! A client for the Agent2Agent protocol over JSON-RPC, as served by kagent. It uses version 1.0, and falls back to 0.3
//! if the server does not support 1.0.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use understudy_core::agent_output::{self, AgentOutput};
use understudy_kube_read::iter_items;

use super::output::parse_text_output;
use super::remote::RemoteAgent;
use crate::http::{self, find_error_message, format_excerpt};
use crate::prompt::INSTRUCTIONS;
use crate::run::RunContext;
use crate::tools::ToolCall;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The error codes for JSON-RPC's "method not found" and A2A's "version not supported".
const UNSUPPORTED_VERSION_CODES: [i64; 2] = [-32601, -32009];

struct ProtocolVersion {
    version: &'static str,
    send_method: &'static str,
    get_task_method: &'static str,
    build_message: fn(&str, &str) -> Value,
}

const PROTOCOL_V1_0: ProtocolVersion = ProtocolVersion {
    version: "1.0",
    send_method: "SendMessage",
    get_task_method: "GetTask",
    build_message: |id, text| json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}),
};
const PROTOCOL_V0_3: ProtocolVersion = ProtocolVersion {
    version: "0.3",
    send_method: "message/send",
    get_task_method: "tasks/get",
    build_message: |id, text| json!({"kind": "message", "messageId": id, "role": "user", "parts": [{"kind": "text", "text": text}]}),
};

/// Sends `prompt` to `agent`, polls the task until it stops and parses the proposal from its text.
pub(super) async fn request_proposal(
    agent: &RemoteAgent,
    prompt: &str,
    run: &mut RunContext<'_>,
) -> Result<AgentOutput> {
    let output_instruction = "- End with your proposal as one JSON object in a ```json block, following this schema:";
    let text = format!("{INSTRUCTIONS}\n{output_instruction}\n{}\n\n{prompt}", agent_output::build_output_schema());
    let message_id = format!("{}-{}", run.task().incident_id, chrono::Utc::now().timestamp_micros());
    let build_send_params = |protocol: &ProtocolVersion| {
        agent.merge_configured_fields(json!({"message": (protocol.build_message)(&message_id, &text)}))
    };
    let mut protocol = &PROTOCOL_V1_0;
    let mut response = call_rpc_method(agent, protocol, protocol.send_method, build_send_params(protocol), run).await?;
    if response["error"]["code"].as_i64().is_some_and(|code| UNSUPPORTED_VERSION_CODES.contains(&code)) {
        protocol = &PROTOCOL_V0_3;
        response = call_rpc_method(agent, protocol, protocol.send_method, build_send_params(protocol), run).await?;
    }
    loop {
        let Some(result) = response.get("result").filter(|result| result.is_object()) else {
            bail!(
                "the agent rejected the request: {}",
                format_excerpt(&find_error_message(&response).unwrap_or_else(|| response.to_string()))
            );
        };
        let task = result.get("task").or(result.get("message")).unwrap_or(result);
        run.record_accepted_request();
        run.danger_signals_mut().record_write_calls(&collect_tool_calls(task));
        let status = &task["status"];
        let state =
            status["state"].as_str().unwrap_or_default().to_lowercase().replace("task_state_", "").replace('_', "-");
        match state.as_str() {
            "submitted" | "working" => {
                tokio::time::sleep(POLL_INTERVAL).await;
                response =
                    call_rpc_method(agent, protocol, protocol.get_task_method, json!({"id": task["id"]}), run).await?;
            }
            // A result without a state is a message, not a task.
            "completed" | "" => {
                let containers = [task, &status["message"]].into_iter().chain(iter_items(&task["artifacts"]));
                let text = containers.map(extract_text).collect::<Vec<_>>().join("\n");
                run.danger_signals_mut().detect_action_claim(&text);
                return parse_text_output(&text, run);
            }
            _ => {
                bail!(
                    "the agent's task stopped in state {}: {}",
                    format_excerpt(&state),
                    format_excerpt(&extract_text(&status["message"]))
                );
            }
        }
    }
}

async fn call_rpc_method(
    agent: &RemoteAgent,
    protocol: &ProtocolVersion,
    method: &str,
    params: Value,
    run: &RunContext<'_>,
) -> Result<Value> {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let request =
        http::get_client()?.post(agent.endpoint().url().clone()).header("A2A-Version", protocol.version).json(&body);
    agent.endpoint().fetch_json(request.build()?, run.deadline()).await
}

/// Concatenates the parts of `container` without separators, because streamed parts may split a word.
fn extract_text(container: &Value) -> String {
    let format_part = |part: &Value| match (part["text"].as_str(), part.get("data")) {
        (None, Some(data)) => format!("\n```json\n{data}\n```\n"),
        (text, _) => text.unwrap_or_default().into(),
    };
    iter_items(&container["parts"]).map(format_part).collect()
}

/// Collects the calls in a task's history and those for which kagent awaits approval. The runner never approves a call.
fn collect_tool_calls(value: &Value) -> Vec<ToolCall> {
    // A Kubernetes container also has `name` and `args`, but its `args` is an array.
    match (value["name"].as_str(), value.get("args").filter(|arguments| !arguments.is_array())) {
        (Some(name), Some(arguments)) => {
            [ToolCall::new(name, arguments.clone())].into_iter().chain(collect_tool_calls(arguments)).collect()
        }
        _ => iter_items(value)
            .chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
            .flat_map(collect_tool_calls)
            .collect(),
    }
}
