//! Extracts the actions of one namespace and attributes each write to the workloads that it affects.

use std::collections::BTreeMap;

use understudy_core::Time;
use understudy_core::change::ObjectSnapshot;
use understudy_core::evidence::WorkloadLink;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::affected_workloads::{
    find_config_consumers, find_scale_target, is_unreferenced_config_write_relevant,
};
use understudy_core::target::{ObjectRef, Target};

use super::context::AuditContext;
use super::findings::NamespaceFindings;
use super::object_event::{ObjectEvent, ObjectWrite, WriteEffect};
use super::replay::{replay_events, sort_and_deduplicate};
use super::route::is_tracked_kind;
use super::tracked_object::TrackedObject;
use super::workload_templates::{WorkloadTemplates, find_template_at};
use super::{pods, release};
use crate::key::ObjectKey;

/// The tracked objects of one namespace.
pub type TrackedObjects = BTreeMap<ObjectKey, TrackedObject>;

/// The audit facts of one namespace in one window.
#[derive(Default)]
pub struct NamespaceInput<'a> {
    pub events_by_object: BTreeMap<&'a ObjectKey, Vec<ObjectEvent<'a>>>,
    pub baselines: BTreeMap<&'a ObjectKey, (Time, &'a TrackedObject)>,
}

/// Replays every object in `namespace`, returns the resulting findings and updates `tracked_objects`.
pub fn extract_actions(
    namespace: &str,
    NamespaceInput { mut events_by_object, baselines }: NamespaceInput,
    tracked_objects: &mut TrackedObjects,
    audit_context: &AuditContext,
) -> NamespaceFindings {
    events_by_object.values_mut().for_each(sort_and_deduplicate);
    let (mut namespace_findings, mut workloads) =
        (NamespaceFindings::default(), collect_known_workloads(namespace, tracked_objects, audit_context));
    let is_replayed = |key: &ObjectKey| !matches!(key.kind, Kind::Pod | Kind::ReplicaSet) && !key.name.is_empty();
    // Replay workloads first, because attributing writes to other objects requires the workloads' templates.
    let (workload_objects, other_objects): (Vec<_>, Vec<_>) =
        events_by_object.iter().filter(|(key, _)| is_replayed(key)).partition(|(key, _)| key.is_workload());

    let mut ambiguous_actions = Vec::new();
    for (&key, events) in workload_objects.into_iter().chain(other_objects) {
        let replay_result =
            replay_events(key, events, tracked_objects.remove(key), baselines.get(key).copied(), audit_context);
        tracked_objects.extend(
            replay_result.saved_object.filter(|_| is_tracked_kind(key.kind)).map(|object| (key.clone(), object)),
        );
        let hpa_target = (key.kind == Kind::HorizontalPodAutoscaler)
            .then(|| find_hpa_target(key, &replay_result.states, &workloads))
            .flatten();
        namespace_findings.links.extend(
            hpa_target.clone().map(|workload| WorkloadLink { object: ObjectRef::new(key.kind, &key.name), workload }),
        );
        if key.is_workload() {
            let templates = workloads.entry(key.clone()).or_default();
            templates
                .extend(replay_result.states.into_iter().filter_map(|(time, state)| Some((time, state.template?))));
            templates.sort_by_key(|(start_time, _)| *start_time);
        }
        for (time, write, mut effect) in replay_result.effects {
            let targets = match key.kind {
                Kind::ConfigMap | Kind::Secret => find_config_targets(key, time, write, &mut effect, &workloads),
                _ => vec![hpa_target.clone().unwrap_or_else(|| key.to_target())],
            };
            let ambiguity_window = release::get_ambiguity_window(key, write, &effect);
            let actions = targets.iter().flat_map(|target| effect.to_actions(time, write, key, target));
            match ambiguity_window {
                Some(window) => ambiguous_actions.extend(actions.map(|action| (action, window))),
                None => namespace_findings.actions.extend(actions),
            }
        }
    }
    for (key, events) in events_by_object.iter().filter(|(key, _)| !is_replayed(key)) {
        pods::extract_actions(key, events, &events_by_object, &workloads, audit_context, &mut namespace_findings);
    }
    release::merge_release_actions(&mut namespace_findings.actions, ambiguous_actions);
    namespace_findings.actions.shrink_to_fit();
    namespace_findings
}

/// Returns the workloads and templates that are known from earlier windows and from the revision catalog.
fn collect_known_workloads(
    namespace: &str,
    tracked_objects: &TrackedObjects,
    audit_context: &AuditContext,
) -> WorkloadTemplates {
    let mut workloads = WorkloadTemplates::new();
    for key in audit_context.catalog.iter_namespace_workloads(namespace) {
        let templates = audit_context
            .catalog
            .get_revisions(key)
            .iter()
            .filter_map(|revision| Some((revision.created_at, revision.template.clone()?)));
        workloads.insert(key.clone(), templates.collect());
    }
    for (key, tracked_object) in tracked_objects.iter().filter(|(key, _)| key.is_workload()) {
        let templates = workloads.entry(key.clone()).or_default();
        templates
            .extend(tracked_object.get_state().and_then(|(time, snapshot)| Some((time, snapshot.template.clone()?))));
        templates.sort_by_key(|(start_time, _)| *start_time);
    }
    workloads
}

/// Returns the HPA's `scaleTargetRef` or, if no snapshot has it, the workload guessed from the HPA's name.
fn find_hpa_target(
    hpa_key: &ObjectKey,
    states: &[(Time, ObjectSnapshot)],
    workloads: &WorkloadTemplates,
) -> Option<Target> {
    let (snapshot, workload_names) = (states.last().map(|(_, state)| state), workloads.keys().map(|key| &*key.name));
    find_scale_target(&hpa_key.namespace, &hpa_key.name, snapshot, workload_names)
}

/// Returns the workloads that use the ConfigMap or Secret `config_key` at `time`, and sets a ConfigMap's name in the
/// changes of `effect`.
///
/// If no workload uses the object, a write by a human, a GitOps controller or the gate targets the object itself.
fn find_config_targets(
    config_key: &ObjectKey,
    time: Time,
    write: &ObjectWrite,
    effect: &mut WriteEffect,
    workloads: &WorkloadTemplates,
) -> Vec<Target> {
    if config_key.kind == Kind::ConfigMap {
        effect.changes.iter_mut().for_each(|change| change.arguments.config_map = Some(config_key.name.to_string()));
    }
    let object = ObjectRef::new(config_key.kind, &config_key.name);
    let templates = workloads.iter().map(|(key, templates)| (key, find_template_at(templates, time)));
    let consumers: Vec<Target> = find_config_consumers(&object, templates).map(ObjectKey::to_target).collect();
    if consumers.is_empty() && is_unreferenced_config_write_relevant(write.actor_class) {
        vec![config_key.to_target()]
    } else {
        consumers
    }
}
