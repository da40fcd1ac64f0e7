//! The synthetic incident of `runner check`, which verifies an agent before it is run on a real incident.

use anyhow::{Result, ensure};
use chrono::Utc;
use serde_json::json;
use understudy_core::alert::Alert;
use understudy_core::target::{IncidentTarget, Target};

use crate::golden::GoldenCase;
use crate::http::format_excerpt;
use crate::model::ModelAgent;
use crate::run::RunContext;
use crate::task::AgentTask;
use crate::tools::{ToolCall, ToolDefinition, ToolResult};

const CHECK_TOOL_NAME: &str = "check_word";
const CHECK_PROMPT: &str = "This is a test of your tools, and there is no incident. Call check_word for page 7. Then call propose_action \
with kind \"none\" and, as the reason, the word that check_word gave you.";

/// Builds a case whose alert describes no problem.
pub(crate) fn build_case() -> GoldenCase {
    let labels = [("alertname", "UnderstudyCheck"), ("namespace", "default"), ("deployment", "understudy-check")];
    let summary = ("summary".into(), "A test of the connection. Nothing is wrong.".into());
    let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
    let alert = Alert { labels, annotations: [summary].into(), starts_at: Utc::now(), ends_at: None };
    let target =
        Some(IncidentTarget { target: Target::new("default", "understudy-check", None), ..IncidentTarget::default() });
    GoldenCase::from_task(AgentTask { incident_id: "check".into(), cluster: "".into(), alert, target })
}

/// Adds the check tool to `case`, with a recorded result that the model cannot guess.
pub(crate) fn add_check_tool(case: &mut GoldenCase) {
    let (call, at) = (ToolCall::new(CHECK_TOOL_NAME, json!({"page": 7})), Utc::now());
    case.reads.push(ToolResult { call, at, failed: false, output: format!("heron{}", at.timestamp_subsec_micros()) });
    case.tools.push(ToolDefinition::new(CHECK_TOOL_NAME, "Gives the word on a page.", &[("page!", "integer", "")]));
}

/// Asks `model` to call the check tool, and fails unless its reason contains the tool's result.
pub(crate) async fn check_tool_calling(model: &ModelAgent, run: &mut RunContext<'_>, case: &GoldenCase) -> Result<()> {
    let output = model.run_conversation(run, CHECK_PROMPT.into()).await?;
    ensure!(
        case.reads.iter().all(|tool_result| output.get_reason().contains(&tool_result.output)),
        "the model responded without reading the tool's result ({:?}), so it would use only the initial prompt; \
         enable tool calling on the server, or choose a model that supports it",
        format_excerpt(output.get_reason())
    );
    Ok(())
}
