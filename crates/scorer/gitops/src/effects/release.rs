//! Classifies changes to Helm values using the conventional keys that nearly all charts share.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use understudy_core::action::ActionKind;
use understudy_core::change::{ObjectChange, ObjectSnapshot};
use understudy_core::kubernetes::Kind;

use super::merge_effect::MergeEffect;
use super::pod_template::is_outside_pod_template;
use super::workload_history::WorkloadHistories;
use crate::ambiguity::{AmbiguityCounts, AmbiguityReason};
use crate::manifests::{DeployedObject, format_scalar};
use crate::scope::PathScope;

const REPLICA_COUNT_KEYS: [&str; 2] = ["replicaCount", "replicas"];

/// The placeholder for a part of an image reference that is defined by the chart and not by the values.
const UNKNOWN_IMAGE_PLACEHOLDER: &str = "?";

pub(super) fn classify_release_change(
    old: &DeployedObject,
    new: &DeployedObject,
    is_revert: bool,
    scope: &PathScope,
    histories: &mut WorkloadHistories,
    ambiguities: &mut AmbiguityCounts,
) -> Vec<MergeEffect> {
    let (Some(before), Some(after)) = (old.object().render_manifest(), new.object().render_manifest()) else {
        return vec![MergeEffect::new_unclear(new.build_sibling_target(""))];
    };
    let component_keys: BTreeSet<&str> =
        [&before, &after].into_iter().flat_map(|body| find_component_keys(&body["values"])).collect();
    let mut effects = Vec::new();
    for key in component_keys.iter().copied().map(Some).chain([None]) {
        let [old_component, new_component] =
            [&before, &after].map(|body| ReleaseComponent::from_release(body, key, &component_keys));
        if old_component == new_component {
            continue;
        }
        let (workload, is_certain) = resolve_workload_name(new, &after, key, scope);
        let target = new.build_sibling_target(&workload);
        let history = histories.get_or_insert(&new.to_key(), new.location(), key);
        let [from, to] = [&old_component, &new_component]
            .map(|component| ObjectSnapshot::from_object(Kind::Deployment, &component.deployment));
        let mut steps = history.classify_update(&target, &from, &to, is_revert);
        for step in &mut steps {
            step.change.arguments.image.take_if(|image| image.contains(UNKNOWN_IMAGE_PLACEHOLDER));
        }
        let is_reset_to_default = from.replicas.is_some() && to.replicas.is_none();
        if old_component.other_settings != new_component.other_settings || is_reset_to_default {
            let is_new_chart = old_component.other_settings["source"] != new_component.other_settings["source"];
            let may_affect_pods = is_new_chart
                || find_changed_keys(&old_component, &new_component).any(|key| !is_outside_pod_template(key));
            let restored_settings =
                history.record_settings_change(old_component.other_settings, &new_component.other_settings);
            let is_rollback = is_revert || (is_new_chart && restored_settings.is_some());
            match steps.last().map(|step| step.change.kind) {
                Some(ActionKind::Rollback) if is_rollback || restored_settings.is_some() => {}
                None if is_rollback && may_affect_pods && !is_reset_to_default => {
                    let rollback = MergeEffect::new(target.clone(), ObjectChange::new(ActionKind::Rollback));
                    steps.push(MergeEffect {
                        is_inferred: true,
                        skips_revisions: restored_settings == Some(true),
                        ..rollback
                    });
                }
                _ => steps.insert(0, MergeEffect::new_unclear(target)),
            }
        }
        // In a chart with several workloads, a top-level setting may apply to any of them.
        let is_shared = key.is_none()
            && !component_keys.is_empty()
            && steps.iter().any(|step| step.change.kind == ActionKind::Unclear);
        if !steps.is_empty() && (!is_certain || is_shared) {
            effects.push(MergeEffect::new_unclear(new.build_sibling_target("")));
        }
        if !steps.is_empty() && !is_certain {
            ambiguities.record_ambiguity(AmbiguityReason::UnknownWorkload, &new.object().source_paths[0]);
        }
        effects
            .extend(steps.into_iter().map(|step| MergeEffect { is_inferred: step.is_inferred || !is_certain, ..step }));
    }
    effects
}

fn find_changed_keys<'a>(
    old_component: &'a ReleaseComponent,
    new_component: &'a ReleaseComponent,
) -> impl Iterator<Item = &'a str> {
    let [old_component, new_component] =
        [old_component, new_component].map(|component| &component.other_settings["values"]);
    let keys = [old_component, new_component].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    keys.map(String::as_str).filter(move |&key| old_component[key] != new_component[key])
}

/// Returns the top-level keys of `values` that each configure a separate workload.
fn find_component_keys(values: &Value) -> impl Iterator<Item = &str> {
    let has_workload_keys = |component: &Value| {
        REPLICA_COUNT_KEYS.iter().chain(&["image", "resources"]).any(|key| component.get(key).is_some())
    };
    let entries = values.as_object().into_iter().flatten();
    entries
        .filter(move |(key, component)| *key != "global" && has_workload_keys(component))
        .map(|(key, _)| key.as_str())
}

/// Returns the workload name of the component `key` and whether that name is certain. The templates are not rendered,
/// so a name derived from naming conventions is uncertain.
fn resolve_workload_name(
    release: &DeployedObject,
    body: &Value,
    key: Option<&str>,
    scope: &PathScope,
) -> (String, bool) {
    let (name, chart) = (&*release.object().name, body["name"].as_str().unwrap_or_default());
    let values = key.map_or(&body["values"], |key| &body["values"][key]);
    let configured_name =
        scope.find_workload(&release.object().source_paths, key).or_else(|| format_scalar(&values["fullnameOverride"]));
    match (configured_name, key) {
        (Some(configured_name), _) => (configured_name, true),
        (None, Some(key)) if ![name, chart, "app", "deployment"].contains(&key) => (format!("{name}-{key}"), false),
        (None, _) => (name.into(), key.is_none() && name.contains(chart) && values.get("nameOverride").is_none()),
    }
}

/// The values of one workload in a Helm release.
#[derive(PartialEq)]
struct ReleaseComponent {
    /// The conventional keys, converted to the structure of a Deployment.
    deployment: Value,
    /// The remaining values and, for the top-level component, the chart source.
    other_settings: Value,
}

impl ReleaseComponent {
    /// Extracts the component `key` from the release `body`. `None` selects the top-level values that are not under any
    /// of `component_keys`.
    fn from_release(body: &Value, key: Option<&str>, component_keys: &BTreeSet<&str>) -> Self {
        let values = key.map_or(&body["values"], |key| &body["values"][key]);
        let mut remaining_values: Map<String, Value> = values.as_object().cloned().unwrap_or_default();
        remaining_values.retain(|name, _| key.is_some() || !component_keys.contains(name.as_str()));
        let is_autoscaled = values["autoscaling"]["enabled"] == true;
        let [min_replicas, max_replicas] = ["minReplicas", "maxReplicas"].map(|bound| {
            remaining_values
                .get_mut("autoscaling")
                .and_then(Value::as_object_mut)?
                .remove(bound)
                .filter(|_| is_autoscaled)
        });
        let replica_count = REPLICA_COUNT_KEYS.iter().find_map(|key| {
            format_scalar(remaining_values.get(*key)?)?.parse::<u32>().ok().map(|parsed_count| (key, parsed_count))
        });
        let replica_count = replica_count
            .and_then(|(key, replica_count)| remaining_values.remove(*key).map(|_| replica_count))
            .filter(|_| !is_autoscaled);
        let image = take_image(&mut remaining_values);
        let mut take_value = |key| remaining_values.remove(key);
        let container = json!({"image": image, "resources": take_value("resources"), "env": take_value("env")});
        let template =
            json!({"metadata": {"annotations": take_value("podAnnotations")}, "spec": {"containers": [container]}});
        remaining_values.retain(|_, value| value.as_object().is_none_or(|fields| !fields.is_empty()));
        Self {
            deployment: json!({"spec": {"replicas": replica_count, "minReplicas": min_replicas, "maxReplicas": max_replicas, "template": template}}),
            other_settings: json!({"values": remaining_values, "source": key.is_none().then(|| [&body["name"], &body["source"], &body["transforms"]])}),
        }
    }
}

/// Removes the image keys from `values` and returns the image reference that they specify.
fn take_image(values: &mut Map<String, Value>) -> String {
    let full_image = values.get("image").and_then(format_scalar).inspect(|_| drop(values.remove("image")));
    let outer_tag = values.remove("imageTag");
    let mut take_field = |key| format_scalar(&values.get_mut("image")?.as_object_mut()?.remove(key)?);
    let (registry, repository) = (take_field("registry"), take_field("repository").or_else(|| take_field("name")));
    let (tag, digest) = (take_field("tag").or_else(|| format_scalar(&outer_tag?)), take_field("digest"));
    let version: String = [(":", tag), ("@", digest)]
        .into_iter()
        .filter_map(|(separator, value)| Some(format!("{separator}{}", value?)))
        .collect();
    match full_image {
        Some(full_image) => full_image + &version,
        None => {
            let registry = registry.map_or_default(|registry| registry + "/");
            let version = if version.is_empty() { UNKNOWN_IMAGE_PLACEHOLDER } else { &version };
            format!("{registry}{}{version}", repository.as_deref().unwrap_or(UNKNOWN_IMAGE_PLACEHOLDER))
        }
    }
}
