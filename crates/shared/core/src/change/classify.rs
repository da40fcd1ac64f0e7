//! Maps the differing fields of an object to action kinds.

use serde_json::Value;

use super::object_change::ObjectChange;
use crate::action::{ActionArguments, ActionKind};
use crate::digest::compute_digest;
use crate::kubernetes::Kind;
use crate::kubernetes::field_path::{FieldDifference, FieldPath};
use crate::kubernetes::references::find_config_kind_at_path;

/// The order of steps, from the least significant to the most significant. The last step determines the kind reported
/// for the write.
const STEP_ORDER: [ActionKind; 9] = [
    ActionKind::ConfigChange,
    ActionKind::RolloutRestart,
    ActionKind::Edit,
    ActionKind::Scale,
    ActionKind::SetResources,
    ActionKind::SetImage,
    ActionKind::Rollback,
    ActionKind::Uncordon,
    ActionKind::Cordon,
];

/// Groups `differences` into one change per action kind, adds `scale` and `rollback`, and sorts by `STEP_ORDER`.
pub(super) fn classify_differences(
    differences: &[FieldDifference],
    scale: Option<ObjectChange>,
    rollback: Option<ObjectChange>,
) -> Vec<ObjectChange> {
    let mut steps: Vec<ObjectChange> = scale.into_iter().chain(rollback).collect();
    // An added or removed container is a single edit, regardless of its image and resources.
    let added_or_removed_containers: Vec<_> = (differences.iter())
        .filter(|difference| get_container_field(&difference.field_path) == Some("name"))
        .map(|difference| &difference.field_path.list_keys)
        .collect();
    let (mut pod_metadata_differences, mut has_restart_marker, mut is_from_reloader) = (Vec::new(), false, false);

    for difference @ FieldDifference { field_path, after, .. } in differences {
        let path = field_path.path.as_str();
        let text = after.as_ref().and_then(Value::as_str);
        let container_field =
            get_container_field(field_path).filter(|_| !added_or_removed_containers.contains(&&field_path.list_keys));
        let get_container_name =
            || field_path.list_keys.first().filter(|name| name.parse::<usize>().is_err()).map(ToString::to_string);
        if let Some(key) = path.strip_prefix("data.").or_else(|| path.strip_prefix("binaryData.")) {
            add_field(get_or_insert_step(&mut steps, ActionKind::ConfigChange), key.into(), difference);
        } else if path == "data" || path == "binaryData" {
            get_or_insert_step(&mut steps, ActionKind::ConfigChange);
        } else if path == "spec.unschedulable" {
            get_or_insert_step(
                &mut steps,
                if *after == Some(true.into()) { ActionKind::Cordon } else { ActionKind::Uncordon },
            );
        } else if is_restart_marker(field_path) {
            has_restart_marker = true;
            is_from_reloader |= after.is_some() && is_reloader_marker(field_path);
        } else if get_annotation_key(field_path).is_some_and(is_checksum_annotation) {
            // Helm charts use a checksum annotation to restart pods when their configuration changes.
            get_or_insert_step(&mut steps, ActionKind::ConfigChange);
            has_restart_marker = true;
        } else if path.starts_with("spec.template.metadata") {
            pod_metadata_differences.push(difference);
        } else if container_field == Some("image") {
            let arguments = get_or_insert_step(&mut steps, ActionKind::SetImage);
            // If several images changed, use the first. Paths of `containers` sort before `initContainers`, so a
            // regular container takes precedence.
            if arguments.image.is_none() {
                (arguments.container, arguments.image) = (get_container_name(), text.map(Into::into));
            }
        } else if let Some(resource) = container_field.and_then(|field| field.strip_prefix("resources")) {
            let arguments = get_or_insert_step(&mut steps, ActionKind::SetResources);
            arguments.container = arguments.container.take().or_else(get_container_name);
            if let (Some(quantity), true) = (text, arguments.container == get_container_name()) {
                arguments.resources.insert(resource.trim_start_matches('.').into(), quantity.into());
            }
        } else if let Some(kind) = find_config_kind_at_path(path).filter(|_| is_regenerated_config(difference)) {
            get_or_insert_step(&mut steps, ActionKind::ConfigChange).config_map =
                text.filter(|_| kind == Kind::ConfigMap).map(Into::into);
        } else {
            add_field(get_or_insert_step(&mut steps, ActionKind::Edit), truncate_field_path(path), difference);
        }
    }

    // Version labels and restart markers are not separate steps if another change already replaces the pods.
    let replaces_pods = steps.iter().any(|step| match step.kind {
        ActionKind::Edit => step.arguments.fields.iter().any(|field| field.starts_with("spec.template")),
        kind => matches!(kind, ActionKind::SetImage | ActionKind::SetResources | ActionKind::Rollback),
    });
    if !replaces_pods && has_restart_marker {
        steps.push(ObjectChange { is_from_reloader, ..ObjectChange::new(ActionKind::RolloutRestart) });
    } else if !replaces_pods && !pod_metadata_differences.is_empty() {
        let arguments = get_or_insert_step(&mut steps, ActionKind::Edit);
        for difference in pod_metadata_differences {
            add_field(arguments, truncate_field_path(&difference.field_path.path), difference);
        }
    }
    for step in &mut steps {
        step.arguments.fields.sort();
        step.arguments.fields.dedup();
    }
    steps.sort_by_key(|step| STEP_ORDER.iter().position(|kind| *kind == step.kind));
    steps
}

/// Adds `field` to `arguments`, with a digest of its new masked value unless the field only selects a list element.
fn add_field(
    arguments: &mut ActionArguments,
    field: String,
    FieldDifference { field_path, after, .. }: &FieldDifference,
) {
    arguments.fields.push(field);
    let is_merge_key = field_path.path.ends_with(".name")
        && field_path
            .list_keys
            .last()
            .is_some_and(|key| after.as_ref().is_none_or(|name| name.as_str() == Some(&**key)));
    if !is_merge_key {
        let path = field_path.list_keys.iter().fold(field_path.path.clone(), |path, key| path + "/" + key);
        let value = after.as_ref().unwrap_or(&Value::Null);
        arguments.data.insert(path, format!("{:08x}", compute_digest(value.to_string()) >> 32));
    }
}

/// Returns the arguments of the step with `kind`, appending that step to `steps` if it is absent.
fn get_or_insert_step(steps: &mut Vec<ObjectChange>, kind: ActionKind) -> &mut ActionArguments {
    let index = steps.iter().position(|step| step.kind == kind).unwrap_or_else(|| {
        steps.push(ObjectChange::new(kind));
        steps.len() - 1
    });
    &mut steps[index].arguments
}

/// Returns `field_path` relative to its container, or `None` if the field is not inside a container.
fn get_container_field(field_path: &FieldPath) -> Option<&str> {
    let (_, relative_path) = field_path
        .path
        .split_once("spec.containers.")
        .or_else(|| field_path.path.split_once("spec.initContainers."))?;
    Some(relative_path)
}

/// Truncates `path` to the depth used in reports: `spec.template.spec.containers.env.value` becomes
/// `spec.template.spec.containers.env`.
fn truncate_field_path(path: &str) -> String {
    let keys: Vec<&str> = path.split('.').filter(|key| !key.starts_with('$')).collect();
    let depth = match keys.as_slice() {
        ["spec", "template", "spec", "containers" | "initContainers", ..] => 5,
        ["spec", "template", ..] => 4,
        _ => 2,
    };
    keys[..depth.min(keys.len())].join(".")
}

/// Returns the annotation key if `field_path` refers to a pod template annotation.
fn get_annotation_key(field_path: &FieldPath) -> Option<&str> {
    field_path.path.strip_prefix("spec.template.metadata.annotations.")
}

fn is_checksum_annotation(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("checksum") || key.contains("hash") && (key.contains("config") || key.contains("secret"))
}

/// Returns whether the field at `field_path` is changed only to trigger the replacement of pods.
pub(super) fn is_restart_marker(field_path: &FieldPath) -> bool {
    const RESTART_KEYWORDS: [&str; 7] = ["restart", "reload", "redeploy", "timestamp", "updated", "rollme", "rollout"];
    let is_marker_key = |key: &str| {
        // An annotation that configures a tool has that tool's prefix. A prefixed key is therefore a restart marker
        // only if it contains a keyword.
        !is_checksum_annotation(key)
            && (!key.contains('/') || RESTART_KEYWORDS.iter().any(|keyword| key.to_ascii_lowercase().contains(keyword)))
    };
    field_path.path == "spec.restartAt"
        || get_annotation_key(field_path).is_some_and(is_marker_key)
        || is_reloader_marker(field_path)
}

fn is_reloader_marker(field_path: &FieldPath) -> bool {
    get_annotation_key(field_path).is_some_and(|key| key.starts_with("reloader.stakater.com/last-reloaded"))
        || field_path.list_keys.get(1).is_some_and(|variable| variable.starts_with("STAKATER_"))
}

/// Returns whether two object names differ only in a 10-character hash suffix. Kustomize changes configuration by
/// generating a new object with such a name.
fn is_regenerated_config(difference: &FieldDifference) -> bool {
    fn strip_hash_suffix(name: &Option<Value>) -> Option<&str> {
        name.as_ref()?.as_str()?.rsplit_once('-').filter(|(_, hash)| hash.len() == 10).map(|(stem, _)| stem)
    }
    strip_hash_suffix(&difference.after).is_some()
        && strip_hash_suffix(&difference.before) == strip_hash_suffix(&difference.after)
}
