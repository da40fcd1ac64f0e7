//! A tool call, the parsing of its arguments, and its result.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use understudy_core::Time;
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;

use super::output::RetainedPart;

/// A call to a tool, made by an agent or for the initial prompt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The ID of a model's native tool call. Empty for any other call.
    #[serde(skip)]
    pub id: String,
    pub tool: String,
    pub arguments: Value,
}

impl ToolCall {
    pub(crate) fn new(tool: &str, arguments: Value) -> Self {
        Self { id: String::new(), tool: tool.into(), arguments }
    }

    /// Returns the trimmed string argument `key`. Returns `None` for null or `""`, which models send for unused
    /// arguments.
    pub(crate) fn get_string_argument(&self, key: &str) -> Option<&str> {
        self.arguments[key].as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    pub(crate) fn require_string_argument(&self, key: &str) -> Result<&str> {
        self.get_string_argument(key).with_context(|| format!("`{key}` is required"))
    }

    /// Parses the number or boolean argument `key`, which may be encoded as a string.
    pub(crate) fn parse_argument<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get_string_argument(key).map_or_else(|| self.arguments[key].to_string(), str::to_lowercase).parse().ok()
    }

    /// Returns the workload that the `namespace`, `name` and optional `kind` arguments identify.
    pub(crate) fn parse_workload_arguments(&self) -> Result<Target> {
        Ok(Target::new(
            self.require_string_argument("namespace")?,
            self.require_string_argument("name")?,
            self.get_string_argument("kind").map(Kind::normalize_name),
        ))
    }

    /// Returns how to truncate this call's result. Logs retain their newest lines. Other results retain both ends,
    /// because they may end with important data, such as the events in `kubectl describe` output.
    pub(crate) fn get_truncation_mode(&self) -> RetainedPart {
        if self.tool == "logs" { RetainedPart::Tail } else { RetainedPart::HeadAndTail }
    }
}

/// A tool call and its redacted and truncated output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    #[serde(flatten)]
    pub call: ToolCall,
    pub at: Time,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    pub output: String,
}
