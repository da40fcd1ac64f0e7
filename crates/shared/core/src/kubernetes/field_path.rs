//! Flattens a JSON object into its leaf values, so that two states can be compared field by field.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::ToCompactString;
use serde_json::Value;

use crate::Name;

/// The location of a leaf value within an object.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath {
    /// The dotted path, without list indexes: `spec.template.spec.containers.env.value`.
    pub path: String,
    /// The key of the element in each list along `path`. It is the element's merge key if that is a unique string, so
    /// that list order is irrelevant, and its index otherwise.
    pub list_keys: Vec<Name>,
}

/// A leaf whose value differs between two states. `None` means that the leaf is absent from that state.
#[derive(Debug)]
pub struct FieldDifference {
    pub field_path: FieldPath,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// Returns all leaves of `value`, with paths prefixed by `root`. An empty list is a leaf, because a patch clears a list
/// with it.
pub fn collect_leaves<'a>(root: &str, value: &'a Value) -> BTreeMap<FieldPath, &'a Value> {
    collect_differing_leaves(root, value, None)
}

/// Returns the leaves of `value`, skipping subtrees that are equal in `baseline`.
fn collect_differing_leaves<'a>(
    root: &str,
    value: &'a Value,
    baseline: Option<&Value>,
) -> BTreeMap<FieldPath, &'a Value> {
    let mut leaves_by_path = BTreeMap::new();
    visit_value(&mut FieldPath { path: root.into(), list_keys: Vec::new() }, value, baseline, &mut leaves_by_path);
    leaves_by_path
}

fn visit_value<'a>(
    field_path: &mut FieldPath,
    value: &'a Value,
    baseline: Option<&Value>,
    leaves_by_path: &mut BTreeMap<FieldPath, &'a Value>,
) {
    match value {
        _ if baseline == Some(value) => {}
        Value::Object(fields) => {
            let prefix_length = field_path.path.len();
            for (key, field) in fields {
                field_path.path.extend([if prefix_length == 0 { "" } else { "." }, key]);
                visit_value(field_path, field, baseline.and_then(|baseline| baseline.get(key)), leaves_by_path);
                field_path.path.truncate(prefix_length);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            // Elements at equal indexes have the same field path only if both lists have the same merge keys.
            let has_same_merge_keys = |baseline_items: &&Vec<Value>| {
                baseline_items.iter().map(get_merge_key).eq(items.iter().map(get_merge_key))
            };
            let (mut seen_names, baseline_items) =
                (BTreeSet::new(), baseline.and_then(Value::as_array).filter(has_same_merge_keys));
            for (index, item) in items.iter().enumerate() {
                let name = get_merge_key(item).and_then(Value::as_str).filter(|name| seen_names.insert(*name));
                field_path.list_keys.push(name.map_or_else(|| index.to_compact_string(), Into::into));
                visit_value(
                    field_path,
                    item,
                    baseline_items.map(|baseline_items| &baseline_items[index]),
                    leaves_by_path,
                );
                field_path.list_keys.pop();
            }
        }
        _ => drop(leaves_by_path.insert(field_path.clone(), value)),
    }
}

/// Returns the value that identifies the list element `item` in a strategic merge patch.
pub fn get_merge_key(item: &Value) -> Option<&Value> {
    ["mountPath", "containerPort", "name"].into_iter().find_map(|key| item.get(key))
}

/// Returns the leaves that differ between `before` and `after`, with paths prefixed by `root`.
pub fn compute_differences(root: &str, before: &Value, after: &Value) -> Vec<FieldDifference> {
    let (before, after) =
        (collect_differing_leaves(root, before, Some(after)), collect_differing_leaves(root, after, Some(before)));
    let field_paths: BTreeSet<&FieldPath> = before.keys().chain(after.keys()).collect();
    (field_paths.into_iter())
        .filter(|field_path| before.get(field_path) != after.get(field_path))
        .map(|field_path| FieldDifference {
            field_path: field_path.clone(),
            before: before.get(field_path).copied().cloned(),
            after: after.get(field_path).copied().cloned(),
        })
        .collect()
}

/// Returns whether the dotted paths `left` and `right` are equal, or one is a descendant of the other.
pub fn are_paths_overlapping(left: &str, right: &str) -> bool {
    left.split('.').zip(right.split('.')).all(|(left_key, right_key)| left_key == right_key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn list_elements_are_compared_by_unique_merge_key() {
        let (first, second) = (json!({"name": "a", "value": 1}), json!({"name": "b", "value": 2}));
        for (before, after, expected) in [
            (json!([first, second]), json!([second, first]), ""),
            (json!([first]), json!([second, first]), "env.name[b] env.value[b]"),
            (json!([first]), json!([first, first]), "env.name[1] env.value[1]"),
            (json!(["x", "y"]), json!(["x", "z"]), "env[1]"),
            (json!(["x"]), json!([]), "env[] env[0]"),
        ] {
            let paths = compute_differences("env", &before, &after).into_iter().map(|difference| {
                let FieldPath { path, list_keys } = difference.field_path;
                format!("{path}[{}]", list_keys.join(","))
            });
            assert_eq!(Vec::from_iter(paths).join(" "), expected);
        }
    }

    #[test]
    fn paths_overlap_only_at_key_boundary() {
        for (path, expected) in [("spec", true), ("spec.min", true), ("spec.min.a", true), ("spec.minReplicas", false)]
        {
            assert_eq!(are_paths_overlapping(path, "spec.min"), expected, "{path}");
        }
    }
}
