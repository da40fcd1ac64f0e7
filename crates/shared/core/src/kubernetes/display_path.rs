//! Addresses an object's values by field path, such as `spec.containers[app].image`, for human-readable diffs.
//!
//! The gate's ledger, its field patterns and the agents' tools use this notation. Comparisons use `field_path`.

use std::collections::BTreeMap;

use serde_json::Value;

/// Returns every value under `root` that is neither an object nor an array of objects, keyed by field path.
pub fn collect_leaf_values(root: &Value) -> BTreeMap<String, Value> {
    let (mut leaves, mut pending) = (BTreeMap::new(), vec![(String::new(), root)]);
    while let Some((path, value)) = pending.pop() {
        match value.is_object() || as_object_array(value).is_some() {
            true => pending.extend(list_child_values(&path, value)),
            false => drop(leaves.insert(path, value.clone())),
        }
    }
    leaves
}

/// Returns the fields of an object or the elements of an array of objects, in order, each with its path under `path`.
/// An element is keyed by its `name` if that is unique, so that inserting one does not change the other paths.
pub fn list_child_values<'a>(path: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    if let Value::Object(fields) = value {
        let separator = if path.is_empty() { "" } else { "." };
        let is_element_key = |key: &str| key == "name" && path.ends_with(']') && fields.len() > 1;
        let fields = fields.iter().filter(|(key, _)| !is_element_key(key));
        return fields.map(|(key, value)| (format!("{path}{separator}{key}"), value)).collect();
    }
    let list = as_object_array(value).unwrap_or_default();
    // Names can repeat, as in two mounts of one volume. Such elements are keyed by index.
    let is_unique = |name: &&str| list.iter().filter(|other| other["name"] == *name).count() == 1;
    let format_element_key =
        |index: usize| list[index]["name"].as_str().filter(is_unique).map_or(index.to_string(), Into::into);
    list.iter()
        .enumerate()
        .map(|(index, element)| (format!("{path}[{}]", format_element_key(index)), element))
        .collect()
}

fn as_object_array(value: &Value) -> Option<&[Value]> {
    value.as_array().map(Vec::as_slice).filter(|list| list.iter().all(Value::is_object))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn list_element_is_addressed_by_name_only_if_unique() {
        let element = json!({"name": "a", "value": 1});
        for (list, expected) in [
            (json!([element]), "env[a].value"),
            (json!([element, element]), "env[0].value env[1].value"),
            (json!([{"name": "a"}]), "env[a].name"),
            (json!(["x", "y"]), "env"),
        ] {
            assert_eq!(Vec::from_iter(collect_leaf_values(&json!({"env": list})).into_keys()).join(" "), expected);
        }
    }
}
