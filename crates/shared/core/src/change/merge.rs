//! Merges a strategic merge patch or an applied manifest into an object.

use serde_json::Value;

use crate::kubernetes::field_path::get_merge_key;

/// Applies `patch` to `value` as a strategic merge patch, in which list elements are matched by merge key. A null is
/// retained in `value` and represents a removed field.
pub fn apply_strategic_merge(value: &mut Value, patch: &Value) {
    match (value, patch) {
        (Value::Object(fields), Value::Object(changes)) if patch["$patch"] != "replace" => {
            if let Some(Value::Array(retained)) = changes.get("$retainKeys") {
                fields.retain(|key, _| retained.iter().any(|retained_key| retained_key == key));
            }
            for (key, change) in changes.iter().filter(|(key, _)| !key.starts_with('$')) {
                let field = fields.entry(key).or_insert(Value::Null);
                apply_strategic_merge(field, change);
                if let (Value::Array(items), Some(Value::Array(order))) =
                    (field, changes.get(&format!("$setElementOrder/{key}")))
                {
                    items.sort_by_key(|item| find_index_by_merge_key(order, item));
                }
            }
        }
        (Value::Array(items), Value::Array(changes)) if has_merge_keys(changes) => {
            for change in changes {
                match (find_index_by_merge_key(items, change), change["$patch"] == "delete") {
                    (Some(index), true) => drop(items.remove(index)),
                    (Some(index), false) => apply_strategic_merge(&mut items[index], change),
                    (None, true) => {}
                    (None, false) => items.push(change.clone()),
                }
            }
        }
        (value, _) => value.clone_from(patch),
    }
}

/// Removes from `value` the fields that are present in `previous` and absent from `manifest`.
pub(super) fn remove_dropped_fields(value: &mut Value, previous: &Value, manifest: &Value) {
    match (value, previous) {
        (Value::Object(fields), Value::Object(previous_value)) => {
            for (key, previous_value) in previous_value.iter().filter(|(_, previous_value)| !previous_value.is_null()) {
                if let Some(field) = fields.get_mut(key) {
                    remove_dropped_fields(field, previous_value, &manifest[key]);
                }
            }
        }
        (Value::Array(items), Value::Array(previous_value)) if has_merge_keys(previous_value) => {
            let manifest_items = manifest.as_array().map_or_default(Vec::as_slice);
            items.retain_mut(|item| {
                match (find_index_by_merge_key(previous_value, item), find_index_by_merge_key(manifest_items, item)) {
                    (Some(previous_index), Some(manifest_index)) => {
                        remove_dropped_fields(item, &previous_value[previous_index], &manifest_items[manifest_index]);
                        true
                    }
                    (previous_index, _) => previous_index.is_none(),
                }
            });
        }
        (value, _) if manifest.is_null() => *value = Value::Null,
        _ => {}
    }
}

fn has_merge_keys(items: &[Value]) -> bool {
    !items.is_empty() && items.iter().all(|item| get_merge_key(item).is_some())
}

fn find_index_by_merge_key(items: &[Value], item: &Value) -> Option<usize> {
    items.iter().position(|other| get_merge_key(other) == get_merge_key(item))
}
