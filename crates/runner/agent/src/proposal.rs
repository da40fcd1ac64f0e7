//! Extracts an agent's proposal from its tool calls, and validates it.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use understudy_core::agent_output::{self, AgentOutput};

use crate::tools::ToolCall;

/// Validates the proposal in `calls`. Returns `None` if there is no proposal call, and an error if there are several
/// different ones, because choosing between them would be arbitrary.
pub(crate) fn extract_proposal(calls: &[ToolCall]) -> Option<Result<AgentOutput>> {
    let mut proposals =
        calls.iter().filter(|call| call.tool == agent_output::PROPOSAL_TOOL_NAME).map(|call| &call.arguments);
    let first = proposals.next()?;
    Some(if proposals.all(|other| other == first) {
        validate_proposal(first)
    } else {
        Err(anyhow!("propose one action, not several"))
    })
}

/// Parses the proposal in `arguments` and redacts its reason. A secret in the action's arguments is an error, because
/// masking it would produce a proposal to write the mask.
pub(crate) fn validate_proposal(arguments: &Value) -> Result<AgentOutput> {
    let mut arguments = arguments.clone();
    // Redact before parsing truncates a long reason, because a truncated secret no longer matches its pattern.
    if let Some(Value::String(reason)) = arguments.get_mut("reason") {
        understudy_redact::redact_in_place(reason);
    }
    let output = AgentOutput::parse(&arguments)?;
    if let Some(proposal) = output.as_proposal() {
        let unmasked = serde_json::to_value(&proposal.action.arguments)?;
        let mut masked = unmasked.clone();
        understudy_redact::redact_json(&mut masked);
        ensure!(masked == unmasked, "the arguments hold what looks like a secret; leave it out");
    }
    Ok(output)
}
