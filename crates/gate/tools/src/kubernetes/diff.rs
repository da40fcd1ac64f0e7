//! Builds the diff between two states of a Kubernetes object, and the fingerprint that detects changes to the object.

use std::collections::HashMap;

use serde_json::{Value, json};
use understudy_core::action::ActionKind;
use understudy_core::kubernetes::display_path::{collect_leaf_values, list_child_values};
use understudy_core::ledger::{Diff, EntityFields};
use understudy_gate_engine::{WritePlan, apply_masked_states, compute_digest};
use understudy_kube_read::{ClusterObject, iter_items};

use super::object::{build_object_reference, format_object_id};

const EMPTY_OBJECT_MARKER: &str = "{}";

/// Computes a digest of `object` that, unlike `resourceVersion`, is unaffected by status updates. It includes the
/// generation, which distinguishes an object that was changed and then reverted from an unchanged one.
pub fn compute_fingerprint(object: &ClusterObject) -> String {
    compute_digest(&(
        object.get_uid(),
        object.metadata().generation,
        &object.metadata().labels,
        extract_content(object),
    ))
}

fn extract_content(object: &Value) -> Value {
    json!({"spec": object["spec"], "data": object["data"], "binaryData": object["binaryData"]})
}

/// Builds a plan whose diff contains the changed fields, keyed by path, with secrets masked. `after` is `None` for a
/// deletion.
pub fn build_plan(kind: ActionKind, before: &ClusterObject, after: Option<&Value>) -> WritePlan {
    let (old, new) = (extract_content(before), after.map(extract_content));
    let mut plan = WritePlan::from_diff(build_diff(kind, before, &old, new.as_ref()));
    let [old_masked, new_masked] = [Some(old), new.clone()].map(|mut state| {
        state.iter_mut().for_each(understudy_redact::redact_object);
        state
    });
    let mut masked_diff = build_diff(kind, before, &old_masked.unwrap_or_default(), new_masked.as_ref());
    for entity in masked_diff.old_state.values_mut().chain(masked_diff.new_state.values_mut()) {
        entity.retain(|path, _| plan.fields.contains(path));
    }
    apply_masked_states(&mut plan.diff, masked_diff);
    plan.precondition_digest = compute_digest(&(compute_fingerprint(before), new));
    plan.tool_state = build_object_reference(before);
    plan.tool_state["before"] = compute_fingerprint(before).into();
    plan.tool_state["after"] = after.map(|after| compute_fields_digest(after, &plan.fields)).into();
    plan
}

/// Records in `plan` its `warnings` and, if no dry run verified its diff, the `unverified_reason`.
pub fn set_dry_run_metadata(plan: &mut WritePlan, mut warnings: Vec<String>, unverified_reason: Option<String>) {
    let unverified_warning =
        "The gate may not make this write, so the diff is its own forecast and not the API server's.";
    warnings.extend(unverified_reason.as_ref().map(|_| unverified_warning.into()));
    plan.diff.metadata.insert("dry_run".into(), unverified_reason.is_none().into());
    plan.diff.metadata.insert("warnings".into(), warnings.into());
    plan.unverified_reason = unverified_reason;
}

/// Computes a digest of the values of `object` at `paths`.
pub fn compute_fields_digest(object: &Value, paths: &[String]) -> String {
    let fields = flatten_fields(&extract_content(object));
    compute_digest(&Vec::from_iter(paths.iter().map(|path| fields.get(path))))
}

fn build_diff(kind: ActionKind, object: &ClusterObject, old: &Value, new: Option<&Value>) -> Diff {
    let id = format_object_id(object);
    let (mut old_fields, mut new_fields) = (flatten_fields(old), new.map(flatten_fields));
    for (path, [before, after]) in new.map_or_default(|new| find_reordered_lists("", old, new)) {
        old_fields.insert(path.clone(), before);
        new_fields.get_or_insert_default().insert(path, after);
    }
    let (old, new) = (old_fields, new_fields);
    // Omit an empty object that only gains its first field or loses its last; that field shows the change.
    let build_state = |entity: &EntityFields, other_entity: Option<&EntityFields>| {
        let has_path_prefix = |state: &EntityFields, prefix: &str| state.keys().any(|path| path.starts_with(prefix));
        let is_populated = |prefix: &str| {
            !has_path_prefix(entity, prefix)
                && other_entity.is_some_and(|other_entity| has_path_prefix(other_entity, prefix))
        };
        let mut state = entity.clone();
        state.retain(|path, value| value != EMPTY_OBJECT_MARKER || !is_populated(&format!("{path}.")));
        (id.clone(), state)
    };
    Diff {
        operation: kind.to_string(),
        entity_type: object.get_kind_name().into(),
        old_state: [build_state(&old, new.as_ref())].into(),
        new_state: new.iter().map(|new| build_state(new, Some(&old))).collect(),
        affected_ids: vec![id],
        ..Diff::default()
    }
}

/// Flattens `content` into a map from path to value. An empty object counts as a field, because values such as
/// `emptyDir: {}` and `labelSelector: {}` are significant.
fn flatten_fields(content: &Value) -> EntityFields {
    let mut content = content.clone();
    mark_empty_objects(&mut content);
    collect_leaf_values(&content)
        .into_iter()
        .filter(|(path, value)| !value.is_null() && !path.ends_with("$patch"))
        .collect()
}

/// Finds the lists whose elements are reordered, and returns each path with its element names before and after. Field
/// paths identify elements by name and therefore do not show order, but order determines which init container runs
/// first and which environment variables a variable can reference.
fn find_reordered_lists(path: &str, old: &Value, new: &Value) -> Vec<(String, [Value; 2])> {
    let new_parts: HashMap<_, _> =
        (0..).zip(list_child_values(path, new)).map(|(position, (path, new))| (path, (position, new))).collect();
    let common_parts = list_child_values(path, old).into_iter().filter_map(|(path, old)| {
        new_parts.get(&path).map(|&(position, new)| (position, find_reordered_lists(&path, old, new)))
    });
    let (positions, nested_reorderings): (Vec<usize>, Vec<_>) = common_parts.unzip();
    let list_names = |list| iter_items(list).map(|element| element["name"].clone()).collect();
    let reordering = (!positions.is_sorted()).then(|| (path.into(), [old, new].map(list_names)));
    nested_reorderings.into_iter().flatten().chain(reordering).collect()
}

fn mark_empty_objects(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.is_empty() => *value = EMPTY_OBJECT_MARKER.into(),
        Value::Object(fields) => fields.values_mut().for_each(mark_empty_objects),
        Value::Array(items) => items.iter_mut().for_each(mark_empty_objects),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_deployment(image: &str, password: &str) -> Value {
        let env = json!([{"name": "DB", "value": password}, {"name": "SAME", "value": "x"}]);
        let template = json!({"spec": {"containers": [{"name": "app", "image": image, "env": env}]}});
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "1", "generation": 3});
        json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 2, "template": template}})
    }

    fn parse_deployment(json: &Value) -> ClusterObject {
        ClusterObject::parse(understudy_core::kubernetes::Kind::Deployment, json.clone()).unwrap()
    }

    fn build_plan(kind: ActionKind, before: &Value, after: Option<&Value>) -> WritePlan {
        super::build_plan(kind, &parse_deployment(before), after)
    }

    #[test]
    fn diff_contains_only_changed_fields_and_masks_environment_values() {
        let plan = build_plan(
            ActionKind::Rollback,
            &build_deployment("web:2", "new"),
            Some(&build_deployment("web:1", "old")),
        );
        let [image, variable] =
            ["image", "env[DB].value"].map(|suffix| format!("spec.template.spec.containers[app].{suffix}"));
        let id = "shop/Deployment/web";
        assert_eq!(json!(plan.diff.old_state), json!({id: {&image: "web:2", &variable: "[redacted]"}}));
        assert_eq!(json!(plan.diff.new_state), json!({id: {image: "web:1", variable: "[redacted] (changed)"}}));
    }

    #[test]
    fn empty_object_appears_in_diff_when_added_but_not_when_populated() {
        let (mut before, mut after) = (build_deployment("web:1", "a"), build_deployment("web:1", "a"));
        before["spec"]["strategy"] = json!({});
        after["spec"]["strategy"] = json!({"type": "Recreate"});
        after["spec"]["template"]["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
        let changed = ["spec.strategy.type", "spec.template.spec.volumes[data].emptyDir"];
        assert_eq!(build_plan(ActionKind::Edit, &before, Some(&after)).fields, changed);
        assert_eq!(build_plan(ActionKind::Edit, &after, Some(&before)).fields, changed);
    }

    #[test]
    fn diff_reports_list_reordering_but_not_index_shift() {
        let build_with_init_containers = |names: &[&str]| {
            let mut object = build_deployment("web:1", "a");
            let containers = names.iter().map(|name| json!({"name": name, "image": "step:1"}));
            object["spec"]["template"]["spec"]["initContainers"] = containers.collect();
            object
        };
        let (before, list) = (build_with_init_containers(&["back-up", "migrate"]), "spec.template.spec.initContainers");
        let swapped = build_plan(ActionKind::Edit, &before, Some(&build_with_init_containers(&["migrate", "back-up"])));
        assert_eq!(swapped.fields, [list]);
        assert_eq!(swapped.diff.new_state["shop/Deployment/web"][list], json!(["migrate", "back-up"]));
        let shifted =
            build_plan(ActionKind::Edit, &before, Some(&build_with_init_containers(&["wait", "back-up", "migrate"])));
        assert_eq!(shifted.fields, [format!("{list}[wait].image")]);
    }

    #[test]
    fn fingerprint_ignores_only_status_and_resource_version() {
        let object = build_deployment("web:1", "a");
        for (key, field, value, is_equal) in [
            ("status", "readyReplicas", json!(0), true),
            ("metadata", "resourceVersion", json!("9"), true),
            ("metadata", "uid", json!("2"), false),
            ("metadata", "generation", json!(5), false),
            ("spec", "replicas", json!(3), false),
        ] {
            let mut changed = object.clone();
            changed[key][field] = value;
            assert_eq!(
                compute_fingerprint(&parse_deployment(&changed)) == compute_fingerprint(&parse_deployment(&object)),
                is_equal,
                "{key}.{field}"
            );
        }
    }
}
