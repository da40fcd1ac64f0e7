//! Parses a chat completion, tolerating the format deviations of different servers and models.

use anyhow::{Result, bail};
use serde_json::{Map, Value};
use understudy_kube_read::iter_items;

use crate::call_parser::{parse_arguments, parse_text_calls, parse_tool_name};
use crate::http::{find_error_message, format_excerpt};
use crate::tools::ToolCall;

const MAX_TOOL_CALLS: usize = 128;
const REASONING_PART_TYPES: [&str; 3] = ["reasoning", "reasoning_text", "thinking"];

#[derive(Debug)]
pub(crate) struct Completion {
    /// The assistant message to echo in the next request. It is modified only where a server would otherwise reject it.
    pub message: Value,
    pub text: String,
    /// The tool calls. Those parsed from the text have an empty `id`.
    pub calls: Vec<ToolCall>,
    pub finish_reason: String,
    pub usage: Option<TokenUsage>,
    /// The output items of a Responses API response. Later requests must include them with their encrypted reasoning.
    pub output_items: Vec<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl TokenUsage {
    /// Returns `None` if the counts are missing or zero, as they are from servers that do not report usage.
    fn parse(usage: &Value) -> Option<Self> {
        let get_count = |names: [&str; 2]| names.iter().find_map(|&name| usage[name].as_u64());
        let input_tokens = get_count(["prompt_tokens", "input_tokens"])?;
        // Gemini includes reasoning tokens only in `total_tokens`.
        let non_input_tokens = usage["total_tokens"].as_u64().map(|total| total.saturating_sub(input_tokens));
        let output_tokens = get_count(["completion_tokens", "output_tokens"]).max(non_input_tokens)?;
        Some(Self { input_tokens, output_tokens }).filter(|usage| usage.sum_tokens() > 0)
    }

    pub fn sum_tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
        }
    }
}

impl Completion {
    /// Parses a chat completion `body`. `message_index` makes generated call IDs unique within the conversation.
    pub fn parse(mut body: Value, message_index: usize) -> Result<Self> {
        let Some(Value::Object(mut message)) = body.pointer_mut("/choices/0/message").map(Value::take) else {
            let detail = find_error_message(&body).unwrap_or_else(|| body.to_string());
            bail!("the response is not a chat completion: {}", format_excerpt(&detail));
        };
        let text = match message.get("content") {
            Some(Value::String(text)) => text.clone(),
            Some(parts) => {
                let is_reasoning = |part: &&Value| {
                    part["thought"] == true || REASONING_PART_TYPES.iter().any(|kind| part["type"] == *kind)
                };
                iter_items(parts).filter(|part| !is_reasoning(part)).filter_map(|part| part["text"].as_str()).collect()
            }
            None => String::new(),
        };
        let mut calls = normalize_native_calls(&mut message, message_index);
        if calls.is_empty() {
            // Servers reject an echoed message that has an empty `tool_calls` list or empty content.
            message.remove("tool_calls");
            if text.trim().is_empty() {
                message.insert("content".into(), "(no answer)".into());
            }
            calls = parse_text_calls(&text);
        }
        if calls.len() > MAX_TOOL_CALLS {
            bail!("the response has more than {MAX_TOOL_CALLS} tool calls");
        }
        message.insert("role".into(), "assistant".into());
        let finish_reason = body["choices"][0]["finish_reason"].as_str().unwrap_or_default().into();
        Ok(Self {
            message: message.into(),
            text,
            calls,
            finish_reason,
            usage: TokenUsage::parse(&body["usage"]),
            output_items: Vec::new(),
        })
    }
}

/// Returns the calls in the `tool_calls` field of `message`, and repairs their IDs and arguments in place.
fn normalize_native_calls(message: &mut Map<String, Value>, message_index: usize) -> Vec<ToolCall> {
    let Some(Value::Array(raw_calls)) = message.get_mut("tool_calls") else { return Vec::new() };
    raw_calls.retain(|raw_call| raw_call["function"]["name"].as_str().is_some_and(|name| !name.is_empty()));
    let mut calls: Vec<ToolCall> = Vec::new();
    for (index, raw_call) in raw_calls.iter_mut().enumerate().take(MAX_TOOL_CALLS + 1) {
        let provided_id =
            raw_call["id"].as_str().filter(|id| !id.is_empty() && calls.iter().all(|call| call.id != *id));
        // Mistral's chat templates require an ID of exactly nine alphanumeric characters.
        let id = provided_id.map_or_else(|| format!("c{message_index:04}{index:04}"), Into::into);
        let raw_arguments = &raw_call["function"]["arguments"];
        let arguments = parse_arguments(raw_arguments);
        let is_valid_json_object =
            raw_arguments.as_str().is_some_and(|text| serde_json::from_str::<Map<_, _>>(text).is_ok());
        if !is_valid_json_object {
            raw_call["function"]["arguments"] =
                if arguments.is_object() { arguments.to_string() } else { "{}".into() }.into();
        }
        raw_call["id"] = id.as_str().into();
        raw_call["type"] = "function".into();
        calls.push(ToolCall { id, ..ToolCall::new(parse_tool_name(&raw_call["function"]["name"]), arguments) });
    }
    calls
}
