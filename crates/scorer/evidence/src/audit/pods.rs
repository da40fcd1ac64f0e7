//! Classifies direct writes to a workload's pods and ReplicaSets.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::{ActionArguments, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::evidence::NoEffectReason;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drain::RemovalMethod;
use understudy_core::kubernetes::owner::match_pod_to_workload;
use understudy_core::kubernetes::pod_name::infer_deployment_name;
use understudy_core::target::Target;

use super::context::AuditContext;
use super::drain::PodRemoval;
use super::findings::NamespaceFindings;
use super::infer::is_metadata_only;
use super::object_event::{ObjectEvent, ObjectEventKind, ObjectWrite, WriteEffect};
use super::reduced_entry::{ClientTool, RequestBody};
use super::route::{ApiVerb, Subresource};
use super::workload_templates::{WorkloadTemplates, find_template_at};
use super::write_context::build_unclear_changes;
use crate::key::ObjectKey;

/// The maximum time between a pod's deletion and its termination.
const POD_TERMINATION_TIMEOUT: TimeDelta = TimeDelta::minutes(10);

/// Appends the actions and pod removals in `events` to `namespace_findings`. `key` identifies a pod, a ReplicaSet or,
/// if its name is empty, a collection.
pub fn extract_actions(
    key: &ObjectKey,
    events: &[ObjectEvent],
    events_by_object: &BTreeMap<&ObjectKey, Vec<ObjectEvent>>,
    workloads: &WorkloadTemplates,
    audit_context: &AuditContext,
    namespace_findings: &mut NamespaceFindings,
) {
    for (index, event) in events.iter().enumerate() {
        let Some(write) =
            event.as_write().filter(|write| write.verb != ApiVerb::Create || write.subresource != Subresource::Main)
        else {
            continue;
        };
        let effects = match key.kind {
            _ if key.name.is_empty() => classify_collection_deletion(key, event.time, write, workloads),
            Kind::ReplicaSet => {
                vec![classify_replica_set_write(key, event.time, write, events_by_object, audit_context)]
            }
            _ => vec![(find_pod_owner(key, write, workloads), classify_pod_write(key, write))],
        };
        for (target, effect) in effects {
            let effect = if write.is_unconfirmed { WriteEffect::new(build_unclear_changes()) } else { effect };
            let effect = WriteEffect { no_effect_reason: write.no_effect_reason.or(effect.no_effect_reason), ..effect };
            for action in effect.to_actions(event.time, write, key, &target) {
                if action.action.arguments.pod.is_none() || action.no_effect_reason.is_some() {
                    namespace_findings.actions.push(action);
                    continue;
                }
                let following_events = events[index..]
                    .iter()
                    .take_while(|later_event| later_event.time - event.time <= POD_TERMINATION_TIMEOUT);
                let kubelet_nodes = following_events.filter_map(|later_event| {
                    if let ObjectEventKind::PodTerminated(node) = later_event.kind { Some(node) } else { None }
                });
                let node = write.pod.iter().map(|pod| &*pod.node).chain(kubelet_nodes).next().map(Into::into);
                namespace_findings.removals.push(PodRemoval {
                    action,
                    node,
                    method: match write.subresource {
                        Subresource::Eviction => RemovalMethod::Eviction,
                        _ => RemovalMethod::Deletion,
                    },
                });
            }
        }
    }
}

fn classify_pod_write(pod_key: &ObjectKey, write: &ObjectWrite) -> WriteEffect {
    let arguments = ActionArguments { pod: Some(pod_key.name.to_string()), ..ActionArguments::default() };
    match (&write.request_body, write.subresource) {
        _ if write.verb == ApiVerb::Delete || write.subresource == Subresource::Eviction => {
            WriteEffect::new(vec![ObjectChange::with_arguments(ActionKind::DeletePod, arguments)])
        }
        // Neither a command's effect is logged, nor whether a label took the pod out of a selector.
        (_, subresource)
            if subresource == Subresource::Exec || write.is_manual && write.get_field_manager() == "kubectl-label" =>
        {
            WriteEffect::new(build_unclear_changes())
        }
        (RequestBody::Patch(patch), _) if patch.is_field_level() && !is_metadata_only(write) => {
            WriteEffect::new(patch.infer_changes())
        }
        (_, Subresource::Resize) => WriteEffect::new(vec![ObjectChange::new(ActionKind::SetResources)]),
        // A pod's spec is almost entirely immutable, so any other write changes only its labels or finalizers.
        _ => WriteEffect {
            no_effect_reason: Some(NoEffectReason::MetadataOnly),
            ..WriteEffect::new(vec![ObjectChange::new(ActionKind::Edit)])
        },
    }
}

/// Returns the pod's workload, from its owner reference if the log has one and otherwise from its name.
fn find_pod_owner(pod_key: &ObjectKey, write: &ObjectWrite, workloads: &WorkloadTemplates) -> Target {
    if let Some(pod_metadata) = &write.pod {
        return pod_metadata.owner.clone().unwrap_or_else(|| pod_key.to_target());
    }
    match_pod_to_workload(&pod_key.namespace, &pod_key.name, workloads.keys().map(|key| (key.kind, &*key.name)))
}

/// Classifies a direct write to a ReplicaSet. Deleting the current ReplicaSet replaces every pod, and deleting an old
/// one has no effect. The controller reverts any other change.
fn classify_replica_set_write(
    key: &ObjectKey,
    time: Time,
    write: &ObjectWrite,
    events_by_object: &BTreeMap<&ObjectKey, Vec<ObjectEvent>>,
    audit_context: &AuditContext,
) -> (Target, WriteEffect) {
    let Some(name) = infer_deployment_name(&key.name) else {
        return (key.to_target(), WriteEffect::new(build_unclear_changes()));
    };
    let deployment = ObjectKey::new(&key.namespace, Kind::Deployment, name);
    let is_recreated = |event: &ObjectEvent| {
        let is_within_window = (time..time + TimeDelta::minutes(2)).contains(&event.time);
        is_within_window
            && matches!(&event.kind, ObjectEventKind::Revision(revision_write) if revision_write.is_creation && *revision_write.name == *key.name)
    };
    let build_no_effect = |reason| WriteEffect {
        no_effect_reason: Some(reason),
        ..WriteEffect::new_inferred(vec![ObjectChange::new(ActionKind::Edit)])
    };
    let effect = match write.verb {
        ApiVerb::Delete if events_by_object.get(&deployment).is_some_and(|events| events.iter().any(is_recreated)) => {
            WriteEffect::new_inferred(vec![ObjectChange::new(ActionKind::RolloutRestart)])
        }
        ApiVerb::Delete if audit_context.controller_logged_kinds.contains(&Kind::ReplicaSet) => {
            build_no_effect(NoEffectReason::NoChange)
        }
        _ if is_metadata_only(write) => build_no_effect(NoEffectReason::MetadataOnly),
        _ => WriteEffect::new(build_unclear_changes()),
    };
    (deployment.to_target(), effect)
}

/// Classifies a `deletecollection` request whose deleted objects are not listed in the log.
fn classify_collection_deletion(
    key: &ObjectKey,
    time: Time,
    write: &ObjectWrite,
    workloads: &WorkloadTemplates,
) -> Vec<(Target, WriteEffect)> {
    let selector = if let RequestBody::LabelSelector(selector) = &write.request_body { selector } else { "" };
    let labels: Option<Vec<(&str, &str)>> = selector.split(',').map(|term| term.split_once('=')).collect();
    let is_selected = |templates: &[_]| {
        let find_label = |(label, expected_value): &(&str, &str)| {
            find_template_at(templates, time)?.get_label(label).filter(|actual_value| actual_value == expected_value)
        };
        key.kind == Kind::Pod
            && labels.as_ref().is_some_and(|labels| labels.iter().all(|label| find_label(label).is_some()))
    };
    let selected_effects: Vec<_> = (workloads.iter().filter(|(_, templates)| is_selected(templates)))
        .map(|(workload, _)| {
            (workload.to_target(), WriteEffect::new_inferred(vec![ObjectChange::new(ActionKind::DeletePod)]))
        })
        .collect();
    let build_namespace_wide_effect =
        || (Target::new(&key.namespace, "", None), WriteEffect::new(build_unclear_changes()));
    let is_garbage_collection = write.tool == ClientTool::ControlPlane;
    if selected_effects.is_empty() && !is_garbage_collection {
        vec![build_namespace_wide_effect()]
    } else {
        selected_effects
    }
}
