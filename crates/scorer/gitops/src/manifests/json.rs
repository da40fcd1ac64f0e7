//! Reads lists and scalars from untyped manifests.

use serde_json::Value;

pub(super) fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    iter_items(list).filter_map(Value::as_str)
}

/// Returns a non-empty string or a number as text. Numbers are accepted because YAML parses an unquoted tag such as
/// `42` as one.
pub(crate) fn format_scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
