//! Converts between the chat completions format, in which a conversation is stored, and OpenAI's Responses API.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use understudy_kube_read::iter_items;

use super::completion::Completion;
use crate::http::{RequestError, find_error_message, format_excerpt};

/// The output items of each earlier response, keyed by the index of the corresponding assistant message.
pub(super) type OutputItems = BTreeMap<usize, Vec<Value>>;

/// Chat completions parameters that the Responses API rejects and has no equivalent for.
const UNSUPPORTED_PARAMETERS: [&str; 7] =
    ["n", "stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"];

/// Converts `chat_request` to a Responses API request.
pub(super) fn build_request(chat_request: &Value, output_items: &OutputItems) -> Value {
    // With `store: false` the provider retains nothing, so each request must include the encrypted reasoning.
    let mut request = json!({"store": false, "include": ["reasoning.encrypted_content"]});
    for (key, value) in chat_request.as_object().into_iter().flatten() {
        match key.as_str() {
            "messages" => {
                let convert_to_items =
                    |(index, message)| output_items.get(&index).cloned().unwrap_or_else(|| convert_message(message));
                request["input"] = iter_items(value).enumerate().flat_map(convert_to_items).collect();
            }
            "tools" => {
                request["tools"] =
                    iter_items(value).map(|tool| flatten_definition(&tool["function"], "function")).collect()
            }
            "response_format" => set_nested_field(
                &mut request,
                "text",
                "format",
                flatten_definition(&value["json_schema"], "json_schema"),
            ),
            "verbosity" => set_nested_field(&mut request, "text", "verbosity", value.clone()),
            "reasoning_effort" => set_nested_field(&mut request, "reasoning", "effort", value.clone()),
            "max_tokens" | "max_completion_tokens" => request["max_output_tokens"] = value.clone(),
            "text" | "reasoning" if let Some(fields) = value.as_object() => {
                fields.iter().for_each(|(field, value)| set_nested_field(&mut request, key, field, value.clone()));
            }
            key if UNSUPPORTED_PARAMETERS.contains(&key) => {}
            key => request[key] = value.clone(),
        }
    }
    request
}

fn set_nested_field(request: &mut Value, key: &str, field: &str, value: Value) {
    if !request[key].is_object() {
        request[key] = json!({});
    }
    request[key][field] = value;
}

/// Adds `type` and `strict: false` to `definition`. Strict mode is this API's default and forbids optional properties.
fn flatten_definition(definition: &Value, kind: &str) -> Value {
    let mut flattened = definition.clone();
    (flattened["type"], flattened["strict"]) = (kind.into(), false.into());
    flattened
}

fn convert_message(message: &Value) -> Vec<Value> {
    if message["role"] == "tool" {
        return vec![
            json!({"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}),
        ];
    }
    let text = message["content"].as_str().map(|content| json!({"role": message["role"], "content": content}));
    let calls = iter_items(&message["tool_calls"]).map(|call| {
        let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
        json!({"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments})
    });
    text.into_iter().chain(calls).collect()
}

/// Parses a Responses API `body`. See [`Completion::parse`] for `message_index`.
pub(super) fn parse_response(body: Value, message_index: usize) -> Result<Completion> {
    if body["status"] == "failed" || !body["output"].is_array() {
        let detail = format_excerpt(&find_error_message(&body).unwrap_or_else(|| body.to_string()));
        if ["server_error", "rate_limit_exceeded"].iter().any(|code| body["error"]["code"] == *code) {
            let (cause, retry_after) = (anyhow::Error::msg(detail), Some(std::time::Duration::ZERO));
            bail!(RequestError { cause, retry_after, is_unprocessed: true });
        }
        bail!("the Responses API did not return a completed response: {detail}");
    }
    let is_call = |item: &Value| item["type"] == "function_call";
    let is_usable = |item: &&Value| {
        item.is_object() && (!is_call(item) || item["name"].as_str().is_some_and(|name| !name.is_empty()))
    };
    let mut output: Vec<_> = iter_items(&body["output"]).filter(is_usable).cloned().collect();
    let parts = output.iter().filter(|item| item["type"] == "message").flat_map(|item| iter_items(&item["content"]));
    let texts: Vec<_> = parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect();
    let convert_call = |item: &Value| json!({"id": item["call_id"], "function": {"name": item["name"], "arguments": item["arguments"]}});
    let calls: Vec<_> = output.iter().filter(|item| is_call(item)).map(convert_call).collect();
    let is_empty = texts.is_empty() && calls.is_empty();
    let finish_reason = match body["incomplete_details"]["reason"].as_str() {
        Some("max_output_tokens") => "length",
        Some(reason) => reason,
        None if calls.is_empty() => "stop",
        None => "tool_calls",
    };
    let choice = json!({"message": {"content": texts.join("\n"), "tool_calls": calls}, "finish_reason": finish_reason});
    let completion = Completion::parse(json!({"choices": [choice], "usage": body["usage"]}), message_index)?;
    // Copy the repaired IDs and arguments to the output items, because tool results refer to the repaired IDs.
    for (item, call) in
        output.iter_mut().filter(|item| is_call(item)).zip(iter_items(&completion.message["tool_calls"]))
    {
        (item["call_id"], item["arguments"]) = (call["id"].clone(), call["function"]["arguments"].clone());
    }
    // The API rejects an echoed reasoning item that is not followed by another item.
    Ok(Completion { output_items: if is_empty { Vec::new() } else { output }, ..completion })
}
