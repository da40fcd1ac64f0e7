//! Redacts secrets in JSON values and Kubernetes objects.

use serde_json::{Map, Value};

use crate::diagnostics::is_identifier;
use crate::names::{contains_word, is_secret_name};
use crate::{MASK, redact_in_place, redact_text};

/// This annotation contains a copy of the entire object, including env values and a Secret's data.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The field names of an object that represents a name-value pair.
const NAME_FIELDS: &str = "name key header parameterkey";
const VALUE_FIELDS: &str = "value values parametervalue";

/// Limits the nesting of documents in strings. Each level is parsed again, so unlimited nesting takes quadratic time.
const MAX_DOCUMENT_DEPTH: u8 = 3;

/// Masks, at any depth of `value`, the values that have a secret name or match a secret pattern.
pub fn redact_json(value: &mut Value) {
    match value {
        Value::String(string) => redact_in_place(string),
        Value::Array(items) => {
            // A two-element array may be a header's name and value.
            if let [Value::String(name), value] = &mut items[..]
                && is_secret_name(name)
                && !name.starts_with('-')
                && !value.as_str().is_some_and(is_identifier)
            {
                mask_value(value);
            }
            let mut follows_flag = false;
            for item in items {
                let is_flag =
                    item.as_str().is_some_and(|argument| argument.starts_with('-') && !argument.contains(['=', ' ']));
                if follows_flag && !is_flag {
                    mask_value(item);
                }
                follows_flag = is_flag && item.as_str().is_some_and(is_secret_name);
                redact_json(item);
            }
        }
        Value::Object(fields) => {
            let is_secret_pair = (fields.iter())
                .any(|(field, name)| contains_word(NAME_FIELDS, field) && name.as_str().is_some_and(is_secret_name));
            for (name, value) in fields {
                if is_secret_name(name) || is_secret_pair && contains_word(VALUE_FIELDS, name) {
                    mask_value(value);
                }
                redact_json(value);
            }
        }
        _ => {}
    }
}

/// Like [`redact_json`], but also masks the Kubernetes fields that can contain secrets under any name, such as env
/// values and a Secret's data.
pub fn redact_object(value: &mut Value) {
    redact_object_at_depth(value, 0);
}

fn redact_object_at_depth(value: &mut Value, depth: u8) {
    redact_kubernetes_fields(value, depth);
    redact_json(value);
}

/// Redacts the output of another program, which may contain Kubernetes objects as JSON, YAML or `kubectl describe`
/// output. Objects that can be parsed are returned as YAML.
pub fn redact_document(document: &str) -> String {
    redact_document_at_depth(document, 0)
}

fn redact_document_at_depth(document: &str, depth: u8) -> String {
    if depth > MAX_DOCUMENT_DEPTH {
        return MASK.into();
    }
    let parsed = serde_json::from_str::<Value>(document)
        .map(|value| vec![value])
        .ok()
        .or_else(|| document.contains("kind:").then(|| serde_saphyr::from_multiple::<Value>(document).ok())?);
    match parsed.filter(|values| !values.is_empty() && values.iter().all(|root| root.is_object() || root.is_array())) {
        Some(mut values) => {
            values.iter_mut().for_each(|value| redact_object_at_depth(value, depth));
            values
                .iter()
                .map(|value| serde_saphyr::to_string(value).unwrap_or_default())
                .collect::<Vec<_>>()
                .join("---\n")
        }
        None => redact_text(&mask_indented_blocks(document)).into_owned(),
    }
}

/// Masks the indented blocks under headings that can contain secrets, in a `document` that is not valid JSON or YAML.
fn mask_indented_blocks(document: &str) -> String {
    let has_secret = document.contains("kind: Secret");
    let (mut output, mut masked_block_indent) = (String::new(), None);
    for line in document.split_inclusive('\n') {
        let indent = line.len() - line.trim_start().len();
        if masked_block_indent.is_some_and(|heading| indent > heading) {
            continue;
        }
        let heading = line.trim();
        let is_secret_heading = heading == "Environment:" || has_secret && matches!(heading, "data:" | "stringData:");
        let end = line
            .find(LAST_APPLIED_ANNOTATION)
            .map(|offset| offset + LAST_APPLIED_ANNOTATION.len())
            .or(is_secret_heading.then(|| line.trim_end().len() - 1));
        // `kubectl describe` prints the first annotation on the heading's line, so use its column as the indent.
        masked_block_indent = end.map(|_| line.find(LAST_APPLIED_ANNOTATION).unwrap_or(indent));
        match end {
            Some(end) => output.extend([&line[..end], ": ", MASK, "\n"]),
            None => output.push_str(line),
        }
    }
    output
}

fn redact_kubernetes_fields(value: &mut Value, depth: u8) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|value| redact_kubernetes_fields(value, depth)),
        Value::Object(fields) => {
            fields.remove(LAST_APPLIED_ANNOTATION);
            fields.remove("managedFields");
            mask_env_and_secret_data(fields);
            fields.values_mut().for_each(|value| redact_kubernetes_fields(value, depth));
        }
        // Annotations and tool results can contain complete objects serialized as strings.
        Value::String(string) if string.contains("\"env\"") || string.contains("kind") && string.contains("Secret") => {
            *string = redact_document_at_depth(string, depth + 1);
        }
        _ => {}
    }
}

fn mask_env_and_secret_data(fields: &mut Map<String, Value>) {
    let kind = fields.get("kind").and_then(Value::as_str).unwrap_or_default();
    // List items have no `kind`, but a Secret can be identified by its `type`.
    let is_named = fields.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
    let secret_type = fields.get("type").and_then(Value::as_str).filter(|_| fields.contains_key("metadata"));
    let is_secret_object =
        kind == "Secret" || secret_type.is_some_and(|name| is_named || name == "Opaque" || name.contains('/'));
    for (name, value) in fields {
        match (name.as_str(), value) {
            ("env" | "extraEnv" | "envVars", Value::Array(variables)) => {
                variables.iter_mut().filter_map(|variable| variable.get_mut("value")).for_each(mask_value);
            }
            ("env" | "binaryData", Value::Object(values)) => values.values_mut().for_each(mask_value),
            ("data" | "stringData", Value::Object(values)) if is_secret_object => {
                values.values_mut().for_each(mask_value)
            }
            _ => {}
        }
    }
}

fn mask_value(value: &mut Value) {
    match value {
        Value::String(_) | Value::Number(_) => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(mask_value),
        // Operators accept `password: {value: ...}`. The alternative, `valueFrom`, only references a Secret.
        Value::Object(fields) => fields.get_mut("value").into_iter().for_each(mask_value),
        _ => {}
    }
}
