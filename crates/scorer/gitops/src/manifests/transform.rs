//! Applies a kustomization's transformations to its objects, in the same order as kustomize.

use std::collections::HashMap;
use std::sync::Arc;

use regex::Regex;
use serde_json::{Value, json};

use super::deployed_object::KindCategory;
use super::file::{RepositoryFile, parse_documents};
use super::json::iter_items;
use super::object::{ManifestEdit, ManifestObject, OPAQUE_KIND, is_literal, split_image};

pub(super) const TRANSFORM_FIELDS: [&str; 9] = [
    "commonAnnotations",
    "images",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replicas",
];

/// Applies the `TRANSFORM_FIELDS` of `spec` to `objects`, using `file` to look up patch files. Returns the patches that
/// cannot be parsed or that match no object.
pub(super) fn transform_objects<'a>(
    objects: &mut Vec<ManifestObject>,
    spec: &Value,
    file: impl Fn(&str) -> Option<&'a RepositoryFile>,
) -> Vec<Value> {
    let mut unapplied_patches = Vec::new();
    for entry in ["patchesStrategicMerge", "patches", "patchesJson6902"].iter().flat_map(|key| iter_items(&spec[key])) {
        let text = entry.as_str().filter(|text| text.contains('\n')).or(entry["patch"].as_str());
        let path = entry.as_str().or(entry["path"].as_str()).filter(|_| text.is_none());
        let file = path.and_then(&file);
        match text.map_or_else(|| file?.documents().map(Vec::from), parse_documents) {
            Some(patches) => {
                let unmatched_patches = patches.iter().filter(|patch| !apply_patch(objects, patch, &entry["target"]));
                unapplied_patches.extend(unmatched_patches.map(|patch| json!([entry["target"], patch])));
            }
            None => unapplied_patches.push(json!([entry, file.map(RepositoryFile::format_digest)])),
        }
    }
    if TRANSFORM_FIELDS.iter().all(|key| spec[key].is_null()) {
        return unapplied_patches;
    }
    let namespace = get_namespace(spec);
    let [prefix, suffix] = ["namePrefix", "nameSuffix"].map(|key| spec[key].as_str().unwrap_or_default());
    let annotations = (spec.get("commonAnnotations")).map(|common_annotations| {
        ManifestEdit::Patch(Arc::new(json!({"spec": {"template": {"metadata": {"annotations": common_annotations}}}})))
    });
    let (replicas, images) = (index_by_name(&spec["replicas"]), index_by_name(&spec["images"]));
    // The fields may apply to objects of a remote base or a chart, which cannot be inspected. Record the fields on the
    // external object so that a change to them is detected.
    let build_external_edit =
        || ManifestEdit::Patch(Arc::new(json!({"transforms": TRANSFORM_FIELDS.map(|key| &spec[key])})));
    for object in objects {
        if object.is_external() {
            object.edits.push(build_external_edit());
        }
        object.namespace = namespace.clone().or(object.namespace.take());
        if !(prefix.is_empty() && suffix.is_empty() || *object.kind == *OPAQUE_KIND) {
            let name = format!("{prefix}{}{suffix}", object.name).into();
            object.former_names.push(std::mem::replace(&mut object.name, name));
        }
        if KindCategory::from_kind(&object.kind) == KindCategory::Workload && !object.is_external() {
            object.edits.extend(annotations.clone());
            let replica_count = object.iter_names().find_map(|name| replicas.get(name)?["count"].as_u64());
            object.edits.extend(replica_count.map(ManifestEdit::Replicas));
        }
        if !images.is_empty() {
            let rules = object.collect_image_names().into_iter().filter_map(|name| images.get(name));
            let edits: Vec<_> = rules.map(|&rule| ManifestEdit::Image(Arc::new(rule.clone()))).collect();
            object.edits.extend(edits);
        }
    }
    unapplied_patches
}

pub(super) fn get_namespace(spec: &Value) -> Option<Arc<str>> {
    spec["namespace"].as_str().filter(|name| is_literal(name)).map(Into::into)
}

fn index_by_name(list: &Value) -> HashMap<&str, &Value> {
    iter_items(list).filter_map(|entry| Some((split_image(entry["name"].as_str()?).0, entry))).collect()
}

/// Adds `patch` to the objects that match `target`, or deletes them for `$patch: delete`. Returns whether any object
/// matched.
fn apply_patch(objects: &mut Vec<ManifestObject>, patch: &Arc<Value>, target: &Value) -> bool {
    let implicit_target = json!({"kind": patch["kind"], "name": patch["metadata"]["name"]});
    let target = if target.is_object() { target } else { &implicit_target };
    let [matches_kind, matches_name, matches_namespace] =
        ["kind", "name", "namespace"].map(|key| build_matcher(target[key].as_str()));
    // Without `target`, the patch's namespace only filters objects that already have a namespace.
    let patch_namespace = patch["metadata"]["namespace"].as_str().filter(|_| std::ptr::eq(target, &implicit_target));
    let is_target = |object: &ManifestObject| {
        *object.kind != *OPAQUE_KIND
            && matches_kind(&object.kind)
            && object.iter_names().any(&matches_name)
            && object.namespace.as_deref().is_none_or(|current_namespace| {
                let original_namespace = object.body["metadata"]["namespace"].as_str();
                (matches_namespace(current_namespace) || original_namespace.is_some_and(&matches_namespace))
                    && patch_namespace.is_none_or(|expected_namespace| {
                        expected_namespace == current_namespace || Some(expected_namespace) == original_namespace
                    })
            })
            && matches_selector(&target["labelSelector"], object, "labels")
            && matches_selector(&target["annotationSelector"], object, "annotations")
    };
    let mut has_match = false;
    objects.retain_mut(|object| {
        let is_patched = is_target(object);
        has_match |= is_patched;
        object.edits.extend(is_patched.then(|| ManifestEdit::Patch(patch.clone())));
        !(is_patched && patch["$patch"] == "delete")
    });
    has_match
}

/// Returns a predicate for a field of a patch target. The field is a regular expression, but nearly all are literal
/// names, which are not compiled. `None` matches everything.
fn build_matcher(pattern: Option<&str>) -> impl Fn(&str) -> bool {
    let is_literal_pattern = |pattern: &&str| !pattern.contains(['.', '*', '+', '?', '|', '[', '(', '^', '$']);
    let regex = pattern
        .filter(|pattern| !is_literal_pattern(pattern))
        .and_then(|expression| Regex::new(&format!("^(?:{expression})$")).ok());
    move |text| {
        pattern.is_none_or(|pattern| pattern == text) || regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

/// Evaluates `selector` against `metadata[section]` of `object`. A set-based selector such as `tier in (a, b)` matches
/// nothing, so its patch is classified as unclear.
fn matches_selector(selector: &Value, object: &ManifestObject, section: &str) -> bool {
    let get_value = |key: &str| object.body["metadata"][section][key.trim()].as_str();
    let mut terms = selector.as_str().unwrap_or_default().split(',').filter(|term| !term.trim().is_empty());
    terms.all(|term| match (term.split_once("!="), term.split_once('=')) {
        (Some((key, excluded)), _) => get_value(key) != Some(excluded.trim()),
        (None, Some((key, expected))) => get_value(key) == Some(expected.trim_start_matches('=').trim()),
        (None, None) => get_value(term).is_some(),
    })
}
