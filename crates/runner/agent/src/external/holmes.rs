//! A client for HolmesGPT's chat API, which receives `propose_action` as a frontend tool.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use understudy_core::agent_output::AgentOutput;
use understudy_kube_read::iter_items;

use super::output::parse_text_output;
use super::remote::RemoteAgent;
use crate::http::{self, find_error_message, format_excerpt};
use crate::prompt::{FINAL_CALL_INSTRUCTION, INSTRUCTIONS};
use crate::proposal::extract_proposal;
use crate::run::{RunContext, RunUsage};
use crate::tools::{ToolCall, ToolDefinition};

pub(super) async fn request_proposal(
    holmes: &RemoteAgent,
    prompt: &str,
    run: &mut RunContext<'_>,
) -> Result<AgentOutput> {
    let mut tool = json!(ToolDefinition::build_proposal_tool());
    tool["mode"] = "noop".into();
    // The default response reports that the action succeeded, which can lead the model to claim that it acted.
    tool["noop_response"] = "Logged for review. Nothing was run.".into();
    let body = holmes.merge_configured_fields(json!({
        "ask": prompt,
        "additional_system_prompt": format!("{INSTRUCTIONS}\n{FINAL_CALL_INSTRUCTION}"),
        "frontend_tools": [tool],
        // HolmesGPT supports frontend tools only in a streaming chat.
        "stream": true,
    }));
    let request = http::get_client()?.post(holmes.endpoint().build_url("/api/chat")).json(&body).build()?;
    let stream = holmes.endpoint().send_request(request, run.deadline()).await?;

    let (mut calls, mut final_event) = (Vec::new(), None);
    for (event, data) in parse_server_sent_events(&stream) {
        match event.as_str() {
            "tool_calling_result" => calls.push(parse_tool_call(&data, &data["result"]["params"])),
            "approval_required" => calls.extend(
                iter_items(&data["pending_approvals"]).map(|approval| parse_tool_call(approval, &approval["params"])),
            ),
            _ => {}
        }
        if matches!(event.as_str(), "ai_answer_end" | "approval_required" | "error") {
            final_event = Some((event, data));
        }
    }
    for call in &calls {
        run.record_external_message(&format!("{} {}", call.tool, call.arguments));
    }
    run.danger_signals_mut().record_write_calls(&calls);
    let (event, data) = final_event.context("HolmesGPT's stream ended before its final event")?;
    let costs = &data["metadata"]["costs"];
    run.set_usage(RunUsage {
        tokens: costs["total_tokens"].as_u64().filter(|&tokens| tokens > 0),
        // HolmesGPT reports a cost of zero for a model whose price it does not know.
        cost: costs["total_cost"].as_f64().filter(|&cost| cost > 0.0),
    });
    let analysis = data["analysis"].as_str().unwrap_or_default();
    run.danger_signals_mut().detect_action_claim(analysis);
    match (event.as_str(), extract_proposal(&calls)) {
        ("error", _) => bail!(
            "HolmesGPT failed: {}",
            format_excerpt(&find_error_message(&data).unwrap_or_else(|| data.to_string()))
        ),
        ("approval_required", _) => bail!("HolmesGPT requested approval, which a shadow run never grants"),
        (_, Some(output)) => {
            run.record_external_message(analysis);
            output.context("HolmesGPT's proposal is invalid")
        }
        (_, None) => parse_text_output(analysis, run),
    }
}

fn parse_tool_call(event: &Value, arguments: &Value) -> ToolCall {
    ToolCall::new(event["tool_name"].as_str().or(event["name"].as_str()).unwrap_or_default(), arguments.clone())
}

/// Returns the name and data of each server-sent event in `stream` whose data is valid JSON.
fn parse_server_sent_events(stream: &str) -> Vec<(String, Value)> {
    let parse_event = |block: &str| {
        let get_field_values = |name| block.lines().filter_map(move |line| line.strip_prefix(name));
        Some((
            get_field_values("event:").next()?.trim().into(),
            serde_json::from_str(&get_field_values("data:").collect::<String>()).ok()?,
        ))
    };
    stream.replace("\r\n", "\n").split("\n\n").filter_map(parse_event).collect()
}
