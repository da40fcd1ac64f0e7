//! Helpers for the arguments of a tool call.

use serde_json::Value;
use understudy_gate_engine::ToolSpec;

pub fn is_argument_declared(spec: &ToolSpec, argument: &str) -> bool {
    spec.schema["properties"].get(argument).is_some()
}

/// Returns the contents of a string without quotes, and any other `value` as JSON.
pub fn format_as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
