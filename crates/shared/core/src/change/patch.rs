//! Masks, applies and classifies patches, for evidence sources that record a request but not the resulting object.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::classify;
use super::json::{parse_json, serialize_json};
use super::mask::{KeyContext, MUTABLE_SECTIONS, mask_value};
use super::merge::apply_strategic_merge;
use super::object_change::ObjectChange;
use crate::kubernetes::field_path::{FieldDifference, collect_leaves};

/// The exclusive upper bound on array indexes. No real list is this long, and a larger index would only waste memory.
const MAX_LIST_LENGTH: usize = 1024;

/// A JSON patch or merge patch with its secrets masked. Logs do not record whether a merge patch is strategic. Nearly
/// all are, so every merge patch is treated as strategic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MaskedPatch {
    json: Box<str>,
    replaces_template: bool,
}

impl MaskedPatch {
    /// Masks the request `body`. Returns `None` if it is not a valid patch, or if it has a `move` or `copy` operation.
    pub fn from_body(body: Value) -> Option<Self> {
        let masked = match body {
            Value::Object(mut fields) => {
                fields.retain(|key, _| MUTABLE_SECTIONS.contains(&key.as_str()));
                let mut patch = Value::Object(fields);
                mask_value(KeyContext::default(), &mut patch);
                patch
            }
            Value::Array(operations) => {
                let mut masked_operations = Vec::new();
                for mut operation in operations {
                    let keys = split_json_pointer(operation.get("path")?.as_str()?);
                    match operation.get("op")?.as_str()? {
                        _ if !MUTABLE_SECTIONS.contains(&keys.first()?.as_str()) => continue,
                        "test" => continue,
                        "remove" => operation["value"] = Value::Null,
                        "add" | "replace" => {}
                        _ => return None,
                    }
                    let is_data = keys[0] != "spec";
                    let path = keys.iter().filter(|key| is_data || !is_array_index(key));
                    mask_value(
                        path.fold(KeyContext::default(), |path, key| path.with_child_key(key)),
                        operation.get_mut("value")?,
                    );
                    masked_operations.push(operation);
                }
                masked_operations.into()
            }
            _ => return None,
        };
        let replaces_template = match &masked {
            Value::Array(operations) => operations.iter().any(|operation| operation["path"] == "/spec/template"),
            patch => patch["spec"]["template"]["$patch"] == "replace",
        };
        Some(Self { json: serialize_json(&masked).into(), replaces_template })
    }

    /// Returns whether the patch replaces the entire pod template, as `kubectl rollout undo` does.
    pub fn replaces_template(&self) -> bool {
        self.replaces_template
    }

    /// Returns whether the patch contains only the fields that its sender intended to change, and does not replace the
    /// entire pod template, `spec`, `data` or `containers`.
    pub fn is_field_level(&self) -> bool {
        let replaces_section = |operation: &Value| {
            let keys = split_json_pointer(operation["path"].as_str().unwrap_or_default());
            let key = keys.iter().rfind(|key| !is_array_index(key)).map_or_default(String::as_str);
            operation["op"] == "replace" && matches!(key, "spec" | "data" | "containers")
        };
        !self.replaces_template()
            && !parse_json(&self.json).as_array().is_some_and(|patch| patch.iter().any(replaces_section))
    }

    /// Applies the patch to the masked `object`. Returns `None` if a path cannot be resolved.
    pub(super) fn apply_to(&self, object: &mut Value) -> Option<()> {
        match parse_json(&self.json) {
            Value::Array(operations) => {
                operations.iter().try_for_each(|operation| apply_operation(object, operation))?
            }
            patch => apply_strategic_merge(object, &patch),
        }
        Some(())
    }

    /// Returns the changes that the patch makes, assuming that every value in it is new. Use this when the previous
    /// state of the object is unknown.
    pub fn infer_changes(&self) -> Vec<ObjectChange> {
        let patch = match parse_json(&self.json) {
            Value::Array(operations) => {
                let mut patch = Value::Null;
                for operation in &operations {
                    if let Some(slot) = operation["path"]
                        .as_str()
                        .and_then(|path| get_or_insert_path(&mut patch, &split_json_pointer(path)))
                    {
                        slot.clone_from(&operation["value"]);
                    }
                }
                patch
            }
            patch => patch,
        };
        let scale =
            (patch["spec"]["replicas"].as_u64()).map(|count| ObjectChange::new_scale(None, count.try_into().ok()));
        let differences: Vec<FieldDifference> = (collect_leaves("", &patch).into_iter())
            .filter(|(field_path, _)| {
                let path = &field_path.path;
                // A container's `name` only selects the container, and null list padding is not a change.
                let is_container_selector = path.ends_with("ontainers.name") || path.ends_with("ontainers");
                !(path.is_empty()
                    || path == "spec.replicas"
                    || path.contains("$setElementOrder")
                    || is_container_selector)
            })
            .map(|(field_path, value)| FieldDifference { field_path, before: None, after: Some(value.clone()) })
            .collect();
        classify::classify_differences(&differences, scale, None)
    }
}

fn split_json_pointer(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

fn is_array_index(key: &str) -> bool {
    key == "-" || key.parse::<usize>().is_ok()
}

/// Returns the value at the path `keys`. Missing parents are created, because a snapshot omits empty values.
fn get_or_insert_path<'a>(object: &'a mut Value, keys: &[String]) -> Option<&'a mut Value> {
    // A JSON pointer is a flat string, so the JSON parser's recursion limit does not bound its depth.
    if keys.len() > 32 {
        return None;
    }
    let is_data = keys.first().is_some_and(|section| section != "spec");
    keys.iter().try_fold(object, |value, key| {
        if value.is_null() {
            *value = if is_array_index(key) && !is_data { Value::Array(Vec::new()) } else { Map::new().into() };
        }
        match value {
            Value::Object(fields) => Some(fields.entry(key).or_insert(Value::Null)),
            Value::Array(items) => {
                let index = if key == "-" {
                    items.len()
                } else {
                    key.parse().ok().filter(|parsed_index| *parsed_index < MAX_LIST_LENGTH)?
                };
                items.resize(items.len().max(index + 1), Value::Null);
                items.get_mut(index)
            }
            _ => None,
        }
    })
}

/// Applies one JSON patch `operation` to `object`. Returns `None` if its path cannot be resolved.
fn apply_operation(object: &mut Value, operation: &Value) -> Option<()> {
    let (keys, value) = (split_json_pointer(operation["path"].as_str()?), operation["value"].clone());
    let (last_key, parent_keys) = keys.split_last()?;
    match (get_or_insert_path(object, parent_keys)?, last_key.parse::<usize>(), operation["op"].as_str()?) {
        (Value::Array(items), Ok(index), "add") if index <= items.len() => items.insert(index, value),
        (Value::Array(items), Ok(index), "remove") if index < items.len() => drop(items.remove(index)),
        (Value::Array(items), Ok(index), _) => *items.get_mut(index)? = value,
        _ => *get_or_insert_path(object, &keys)? = value,
    }
    Some(())
}
