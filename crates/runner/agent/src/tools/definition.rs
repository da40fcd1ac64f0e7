//! The definition of a tool, which tells a model how to call it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use understudy_core::agent_output;

/// The name, description and JSON schema of a tool, as sent to a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

impl ToolDefinition {
    /// Creates a definition from `parameters`, each a tuple of name, type and description. A `!` suffix on the name
    /// marks the parameter as required.
    pub(crate) fn new(name: &str, description: &str, parameters: &[(&str, &str, &str)]) -> Self {
        let build_property = |&(name, kind, parameter_description): &(&str, &str, &str)| {
            let schema = if parameter_description.is_empty() {
                json!({"type": kind})
            } else {
                json!({"type": kind, "description": parameter_description})
            };
            (name.trim_end_matches('!').to_owned(), schema)
        };
        let properties: serde_json::Map<_, _> = parameters.iter().map(build_property).collect();
        let required: Vec<_> = parameters.iter().filter_map(|(name, ..)| name.strip_suffix('!')).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self { name: name.into(), description: description.into(), parameters }
    }

    pub(crate) fn build_proposal_tool() -> Self {
        let description = "Give your answer: the one action you would take, or none. It is logged, not run.".into();
        Self {
            name: agent_output::PROPOSAL_TOOL_NAME.into(),
            description,
            parameters: agent_output::build_output_schema(),
        }
    }
}
