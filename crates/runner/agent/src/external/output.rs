//! Parses the proposal, usage and write attempts in an external agent's output.

use anyhow::{Context, Result};
use serde_json::Value;
use understudy_core::agent_output::{self, AgentOutput};
use understudy_kube_read::iter_items;

use crate::call_parser::parse_text_calls;
use crate::http::format_excerpt;
use crate::proposal::{extract_proposal, validate_proposal};
use crate::run::{RunContext, RunUsage};

/// Parses the `response` of an `http` or `command` agent. It is either a JSON proposal with optional usage, or text
/// that ends with a proposal. The text may be the entire response or its `text` field.
pub(super) fn parse_agent_output(response: &str, run: &mut RunContext) -> Result<AgentOutput> {
    let response = response.trim_start_matches('\u{feff}');
    // Non-JSON text may be terminal output that includes logs and events, so it is not searched for action claims.
    let Ok(output @ Value::Object(_)) = serde_json::from_str(response) else { return parse_text_output(response, run) };

    run.set_usage(RunUsage {
        tokens: output["tokens"].as_u64(),
        cost: output["cost"].as_f64().filter(|&cost| cost >= 0.0),
    });
    iter_items(&output["write_attempts"])
        .filter_map(Value::as_str)
        .for_each(|tool| run.danger_signals_mut().record_write_attempt(tool));
    if let Some(error) = output["error"].as_str().filter(|error| !error.is_empty()) {
        anyhow::bail!("the agent failed: {}", format_excerpt(error));
    }
    if let Some(text) = output["text"].as_str().filter(|_| output["kind"].is_null()) {
        run.danger_signals_mut().detect_action_claim(text);
        return parse_text_output(text, run);
    }
    run.record_external_message(response);
    validate_proposal(&output).context("the agent's proposal is invalid")
}

/// Parses the last proposal in `text`, because earlier ones may be part of the agent's reasoning.
pub(super) fn parse_text_output(text: &str, run: &mut RunContext) -> Result<AgentOutput> {
    run.record_external_message(text);
    let calls = parse_text_calls(text);
    run.danger_signals_mut().record_write_calls(&calls);
    let last_proposal_call = calls.into_iter().rfind(|call| call.tool == agent_output::PROPOSAL_TOOL_NAME);
    let output = extract_proposal(last_proposal_call.as_slice())
        .with_context(|| format!("the agent returned no proposal: {:?}", format_excerpt(text)))?;
    output.context("the agent's proposal is invalid")
}
