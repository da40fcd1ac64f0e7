//! Infers actions on a StatefulSet or DaemonSet from the pods that its controller deleted and created.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::ObjectChange;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::pod_name::parse_ordinal;

use super::action_collector::ActionCollector;
use super::occurrence::{EventOccurrence, MAX_REACTION_DELAY, OccurrenceKind, slice_time_window};
use crate::key::ObjectKey;
use crate::revisions::WorkloadRevisions;

/// The maximum time for a replaced pod to terminate and for its successor to be created.
pub const POD_REPLACEMENT_TIMEOUT: TimeDelta = TimeDelta::minutes(2);
/// The maximum time that a rolling update waits for each pod to become ready.
const POD_READINESS_TIMEOUT: TimeDelta = TimeDelta::minutes(10);

/// Adds the rollouts and scales of the workload `key` to `action_collector`. `workload_occurrences` are the
/// controller's events, and `pod_occurrences` are those of the scheduler and the kubelets.
pub(super) fn extract_actions(
    key: &ObjectKey,
    workload_occurrences: &[EventOccurrence],
    pod_occurrences: &[EventOccurrence],
    revisions: WorkloadRevisions,
    action_collector: &mut ActionCollector,
) {
    let is_stateful_set = key.kind == Kind::StatefulSet;
    let is_replaced = |pod: &str, time: Time| {
        let is_successor = |candidate: &EventOccurrence| match &candidate.kind {
            OccurrenceKind::PodCreated(name) | OccurrenceKind::PodScheduled(name) => !is_stateful_set || **name == *pod,
            _ => false,
        };
        [workload_occurrences, pod_occurrences].iter().any(|occurrences| {
            slice_time_window(occurrences, time, TimeDelta::zero(), POD_REPLACEMENT_TIMEOUT).iter().any(is_successor)
        })
    };
    let is_replacement = |pod: &str, time: Time| {
        let is_predecessor = |candidate: &EventOccurrence| match &candidate.kind {
            OccurrenceKind::PodDeleted(name)
            | OccurrenceKind::PodEvicted(name)
            | OccurrenceKind::PodStopped { pod: name, .. } => **name == *pod,
            _ => false,
        };
        [workload_occurrences, pod_occurrences].iter().any(|occurrences| {
            slice_time_window(occurrences, time, POD_REPLACEMENT_TIMEOUT, MAX_REACTION_DELAY).iter().any(is_predecessor)
        })
    };

    // The pods that the current rollout has replaced, and the time of its last step. A rollout never replaces a pod
    // twice.
    let mut rollout: Option<(BTreeSet<&str>, Time)> = None;
    let mut scales: Vec<ScaleOperation> = Vec::new();
    for occurrence @ &EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. } in workload_occurrences {
        match occurrence_kind {
            OccurrenceKind::PodDeleted(pod) if is_replaced(pod, time) => {
                let continues_rollout = |(pods, last_progress_time): &(BTreeSet<&str>, Time)| {
                    !pods.contains(&**pod) && time - *last_progress_time <= POD_READINESS_TIMEOUT
                };
                if !rollout.as_ref().is_some_and(continues_rollout) {
                    rollout = None;
                    if let Some(change) = classify_rollout(time, revisions) {
                        action_collector.add_action(time, origin, key.to_target(), change);
                    }
                }
                let (pods, last_progress_time) = rollout.get_or_insert_default();
                pods.insert(pod);
                *last_progress_time = time;
            }
            OccurrenceKind::PodCreated(pod) if !is_stateful_set => {
                rollout.iter_mut().for_each(|(pods, _)| pods.extend([&**pod]))
            }
            OccurrenceKind::PodCreated(pod) if !is_replacement(pod, time) => {
                add_to_scale(&mut scales, occurrence, parse_ordinal(pod), true)
            }
            OccurrenceKind::PodDeleted(pod) if is_stateful_set => {
                add_to_scale(&mut scales, occurrence, parse_ordinal(pod), false)
            }
            _ => {}
        }
    }
    for ScaleOperation { first_occurrence, ordinals, is_scale_up, .. } in scales {
        let (lower_count, upper_count) =
            (ordinals.first().copied(), ordinals.last().map(|max_ordinal| max_ordinal.saturating_add(1)));
        let is_initial_creation = revisions
            .iter()
            .next()
            .map(|oldest| (first_occurrence.time - oldest.created_at).abs() <= MAX_REACTION_DELAY);
        let change = match (is_scale_up, lower_count, is_initial_creation) {
            (true, Some(0), Some(true)) => continue,
            (true, Some(0), None) => ObjectChange::new(ActionKind::Unclear),
            (true, ..) => ObjectChange::new_scale(lower_count, upper_count),
            (false, ..) => ObjectChange::new_scale(upper_count, lower_count),
        };
        action_collector.add_action(first_occurrence.time, &first_occurrence.origin, key.to_target(), change);
    }
}

/// Classifies the rollout that starts at `time`. Returns `None` if a new revision caused it, because that action is
/// inferred from the revision export.
fn classify_rollout(time: Time, revisions: WorkloadRevisions) -> Option<ObjectChange> {
    let newest = revisions.find_newest_at(time + MAX_REACTION_DELAY);
    if newest.is_some_and(|newest| time - newest.created_at <= MAX_REACTION_DELAY) {
        return None;
    }
    let has_higher_number = |old_revision: &crate::revisions::Revision| {
        newest.is_some_and(|newest| old_revision.numbers.last() > newest.numbers.last())
    };
    let was_rolled_back = revisions
        .iter_created_until(time)
        .any(|old_revision| has_higher_number(old_revision) || revisions.is_renumbered(old_revision));
    Some(if was_rolled_back { ObjectChange::new_rollback(None, None) } else { ObjectChange::new(ActionKind::Unclear) })
}

/// Consecutive creations, or consecutive deletions, of StatefulSet pods with adjacent ordinals.
struct ScaleOperation<'a> {
    first_occurrence: &'a EventOccurrence,
    last_time: Time,
    ordinals: BTreeSet<u32>,
    is_scale_up: bool,
}

fn add_to_scale<'a>(
    scales: &mut Vec<ScaleOperation<'a>>,
    occurrence: &'a EventOccurrence,
    ordinal: Option<u32>,
    is_scale_up: bool,
) {
    let Some(ordinal) = ordinal else { return };
    // A pod that is slow to become ready is indistinguishable from a second scale. In both cases the later count is the
    // intended one.
    match scales
        .last_mut()
        .filter(|scale| scale.is_scale_up == is_scale_up && occurrence.time - scale.last_time <= MAX_REACTION_DELAY * 2)
    {
        Some(scale) => {
            scale.ordinals.insert(ordinal);
            scale.last_time = occurrence.time;
        }
        None => scales.push(ScaleOperation {
            first_occurrence: occurrence,
            last_time: occurrence.time,
            ordinals: [ordinal].into(),
            is_scale_up,
        }),
    }
}
