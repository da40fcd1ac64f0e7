//! Parses tool calls from an agent's text, and normalizes the names and arguments of any tool call.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use understudy_core::agent_output;
use understudy_kube_read::iter_items;

use crate::tools::ToolCall;

/// Limits the JSON parse attempts that fail beyond their first few characters, because each may scan the entire text.
const MAX_FAILED_PARSES: usize = 64;

pub(crate) fn parse_tool_name(name: &Value) -> &str {
    name.as_str().unwrap_or_default().trim().trim_start_matches("functions.")
}

/// Parses call arguments, which may be an object, a JSON string, a double-encoded JSON string or absent. Returns
/// `Value::Null` if they cannot be parsed.
pub(crate) fn parse_arguments(raw_arguments: &Value) -> Value {
    match raw_arguments {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => serde_json::from_str(text)
            .ok()
            .filter(|inner: &Value| !inner.is_null())
            .map_or(Value::Null, |inner| parse_arguments(&inner)),
        other => other.clone(),
    }
}

/// Removes the reasoning that some servers leave in `text` between tags such as `<think>`. Either the opening or the
/// closing tag may be missing.
pub(crate) fn strip_reasoning(text: &str) -> String {
    static REASONING_TAG_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)<(/)?(?:think|thinking|thought|reasoning)>|\[(/)?THINK\]").expect("the regex is valid")
    });
    let (mut stripped, mut offset, mut is_in_reasoning) = (String::new(), 0, false);
    for tag in REASONING_TAG_PATTERN.captures_iter(text) {
        let is_closing = tag.iter().skip(1).any(|slash| slash.is_some());
        match (is_in_reasoning, is_closing) {
            (false, false) => stripped.extend([&text[offset..tag.get_match().start()], "\n"]),
            (false, true) => stripped.clear(),
            (true, _) => {}
        }
        (offset, is_in_reasoning) = (tag.get_match().end(), !is_closing);
    }
    stripped + if is_in_reasoning { "" } else { &text[offset..] }
}

/// Parses the tool calls in `text`, including a proposal object that is not wrapped in a call.
///
/// An object is accepted only if it follows a tag or a code fence, or is on its own lines at the end of the text. An
/// object inside a sentence may be a quotation from a log or an option that the model rejected.
pub(crate) fn parse_text_calls(text: &str) -> Vec<ToolCall> {
    let text = &strip_reasoning(text);
    let (mut calls, mut offset, mut failed_parse_count) = (Vec::new(), 0, 0);
    while let Some(start) = text[offset..].find(['{', '[']).map(|relative_offset| offset + relative_offset) {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        let value = match values.next() {
            Some(Ok(value)) => value,
            Some(Err(error)) if failed_parse_count < MAX_FAILED_PARSES => {
                failed_parse_count += usize::from(error.line() > 1 || error.column() > 16);
                offset = start + 1;
                continue;
            }
            _ => break,
        };
        offset = start + values.byte_offset();
        let (before, after) = (text[..start].trim_end_matches([' ', '\t']), text[offset..].trim_start());
        let markers = ["```", "```json", "```JSON", "<tool_call>", "<function_call>", "[TOOL_CALLS]", "<|python_tag|>"];
        let is_marked = markers.iter().any(|marker| before.trim_end().ends_with(marker));
        let is_line_start = before.is_empty() || before.ends_with('\n');
        if is_marked || is_line_start && (after.is_empty() || after.starts_with('{')) {
            calls.extend(iter_items(&value).chain([&value]).filter_map(parse_text_call));
        }
    }
    calls
}

fn parse_text_call(value: &Value) -> Option<ToolCall> {
    let call = value.get("function").filter(|function| function.is_object()).unwrap_or(value);
    match call.get("arguments").or(call.get("parameters")) {
        Some(raw_arguments) => Some(ToolCall::new(parse_tool_name(&call["name"]), parse_arguments(raw_arguments)))
            .filter(|call| !call.tool.is_empty()),
        // Exclude quoted Kubernetes objects, which also have a `kind`.
        None => (value.get("kind").is_some() && value.get("apiVersion").is_none() && value.get("metadata").is_none())
            .then(|| ToolCall::new(agent_output::PROPOSAL_TOOL_NAME, value.clone())),
    }
}
