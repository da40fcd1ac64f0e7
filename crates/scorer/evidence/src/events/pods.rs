//! Infers the pod removals and other pod changes that no controller caused.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::ObjectChange;
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;

use super::action_collector::ActionCollector;
use super::nodes::{self, PodRemoval};
use super::occurrence::{EventOccurrence, MAX_REACTION_DELAY, OccurrenceKind, OccurrencesByObject, slice_time_window};
use super::pod_set::POD_REPLACEMENT_TIMEOUT;
use crate::key::ObjectKey;

/// The maximum time between the events for the containers of one stopped pod.
const MAX_CONTAINER_STOP_INTERVAL: TimeDelta = TimeDelta::seconds(15);
/// The maximum delay of a busy kubelet's events relative to the controller's events.
const MAX_KUBELET_EVENT_DELAY: TimeDelta = TimeDelta::seconds(30);

/// Returns the occurrences of the pods of `workload`.
pub(super) fn get_pod_occurrences<'a>(
    workload: &ObjectKey,
    occurrences_by_object: &'a OccurrencesByObject,
) -> &'a [EventOccurrence] {
    get_occurrences(&ObjectKey { kind: Kind::Pod, ..workload.clone() }, occurrences_by_object)
}

fn get_occurrences<'a>(key: &ObjectKey, occurrences_by_object: &'a OccurrencesByObject) -> &'a [EventOccurrence] {
    occurrences_by_object.get(key).map_or_default(Vec::as_slice)
}

/// Adds pod deletions, unexplained pod changes and node actions to `action_collector`.
pub(super) fn extract_actions(
    occurrences_by_object: &OccurrencesByObject,
    workloads: &BTreeSet<&ObjectKey>,
    action_collector: &mut ActionCollector,
) {
    let mut removals = Vec::new();
    let mut action_times: Vec<(Time, usize)> =
        action_collector.actions().iter().map(|action| action.at).zip(0..).collect();
    action_times.sort_unstable();
    for (key, pod_occurrences) in occurrences_by_object.iter().filter(|(key, _)| key.kind == Kind::Pod) {
        let workload = Kind::WORKLOADS.iter().find_map(|&kind| workloads.get(&ObjectKey { kind, ..key.clone() }));
        let workload_occurrences =
            workload.map_or(&[][..], |workload| get_occurrences(workload, occurrences_by_object));
        let build_target =
            || workload.map_or_else(|| Target::new(&key.namespace, &key.name, None), |item| item.to_target());
        let has_nearby_occurrence = |time, before, after, predicate: &dyn Fn(&OccurrenceKind) -> bool| {
            [workload_occurrences, pod_occurrences]
                .iter()
                .any(|item| slice_time_window(item, time, before, after).iter().any(|nearby| predicate(&nearby.kind)))
        };
        for &EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. } in pod_occurrences {
            if matches!(occurrence_kind, OccurrenceKind::PodCreated(_)) {
                // The kubelet emits no event when a pod that is not running is deleted, or when a pod is force-deleted.
                let is_scale_up_pod =
                    has_nearby_occurrence(time, MAX_KUBELET_EVENT_DELAY, MAX_KUBELET_EVENT_DELAY, &|occurrence_kind| {
                        matches!(occurrence_kind, OccurrenceKind::Resized { is_scale_up: true, .. })
                    });
                let is_pod_removal = |occurrence_kind: &OccurrenceKind| {
                    matches!(occurrence_kind, OccurrenceKind::PodStopped { .. } | OccurrenceKind::PodEvicted(_))
                };
                if !is_scale_up_pod
                    && !has_nearby_occurrence(time, POD_REPLACEMENT_TIMEOUT, MAX_KUBELET_EVENT_DELAY, &is_pod_removal)
                {
                    action_collector.add_action(time, origin, build_target(), ObjectChange::new(ActionKind::Unclear));
                }
            }
            let is_scale_down = |occurrence_kind: &OccurrenceKind| {
                matches!(occurrence_kind, OccurrenceKind::Resized { is_scale_up: false, .. })
            };
            if matches!(occurrence_kind, OccurrenceKind::PodDeleted(_))
                && !has_nearby_occurrence(time, MAX_KUBELET_EVENT_DELAY, MAX_KUBELET_EVENT_DELAY, &is_scale_down)
            {
                action_collector.add_action(time, origin, build_target(), ObjectChange::new(ActionKind::Unclear));
            }
            let OccurrenceKind::PodStopped { pod, node } = occurrence_kind else { continue };
            let is_explained =
                has_nearby_occurrence(time, POD_REPLACEMENT_TIMEOUT, MAX_REACTION_DELAY, &|occurrence_kind| {
                    match occurrence_kind {
                        OccurrenceKind::PodDeleted(name) | OccurrenceKind::PodEvicted(name) => name == pod,
                        _ => false,
                    }
                });
            // A busy controller's events are rate-limited, so its deletion event may be missing.
            let is_scaling_down = has_nearby_occurrence(time, MAX_REACTION_DELAY, MAX_REACTION_DELAY, &is_scale_down);
            let is_replaced =
                has_nearby_occurrence(time, MAX_KUBELET_EVENT_DELAY, POD_REPLACEMENT_TIMEOUT, &|occurrence_kind| {
                    matches!(occurrence_kind, OccurrenceKind::PodCreated(_) | OccurrenceKind::PodScheduled(_))
                });
            // The kubelet emits one event per stopped container.
            let is_duplicate =
                has_nearby_occurrence(time, MAX_CONTAINER_STOP_INTERVAL, -TimeDelta::seconds(1), &|other| {
                    other == occurrence_kind
                });
            if is_explained || is_scaling_down || is_duplicate || !is_replaced {
                continue;
            }
            // Check whether the pod's ReplicaSet, or the Deployment itself, was deleted and recreated.
            let recreation =
                slice_time_window(workload_occurrences, time, MAX_KUBELET_EVENT_DELAY, MAX_KUBELET_EVENT_DELAY)
                    .iter()
                    .find_map(|nearby| match &nearby.kind {
                        OccurrenceKind::Resized { replica_set, from_replicas: Some(0), .. } => {
                            Some((nearby.time, pod.starts_with(&**replica_set)))
                        }
                        _ => None,
                    });
            let has_action_near = |time: Time| {
                let nearby = action_times[action_times.partition_point(|item| item.0 < time - MAX_REACTION_DELAY)..]
                    .iter()
                    .take_while(|item| item.0 <= time + MAX_REACTION_DELAY);
                nearby
                    .map(|item| &action_collector.actions()[item.1].action.target)
                    .any(|other| other.matches(&build_target()))
            };
            if let Some((time, is_same_replica_set)) = recreation.filter(|(time, _)| !has_action_near(*time)) {
                action_collector.add_action(
                    time,
                    origin,
                    build_target(),
                    ObjectChange::new(if is_same_replica_set {
                        ActionKind::RolloutRestart
                    } else {
                        ActionKind::Unclear
                    }),
                );
                continue;
            }
            removals.push(PodRemoval { time, origin, workload: build_target(), pod, node });
        }
    }
    nodes::extract_actions(removals, occurrences_by_object, action_collector);
}
