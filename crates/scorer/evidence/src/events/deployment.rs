//! Distinguishes a Deployment's scales and rollbacks from the steps of its rollouts.
//!
//! During a rollout the current ReplicaSet only scales up, immediately after another has scaled down, and the others
//! only scale down. A step that does not match this pattern is a scale, or indicates that another ReplicaSet has become
//! current.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::ObjectChange;
use understudy_core::evidence::EvidenceLocation;

use super::action_collector::ActionCollector;
use super::occurrence::{EventOccurrence, MAX_REACTION_DELAY, OccurrenceKind, TIMESTAMP_TOLERANCE, slice_time_window};
use crate::key::ObjectKey;
use crate::revisions::{WorkloadRevisions, build_rollback};

/// The maximum time for new pods to become ready or for old pods to terminate.
const POD_TRANSITION_TIMEOUT: TimeDelta = TimeDelta::minutes(10);
/// The maximum wait for the new ReplicaSet to scale up under the Recreate strategy, which first terminates the old
/// pods.
const POD_TERMINATION_TIMEOUT: TimeDelta = TimeDelta::minutes(2);

/// One resize of a ReplicaSet.
#[derive(Clone, Copy)]
struct ResizeStep<'a> {
    time: Time,
    origin: &'a EvidenceLocation,
    replica_set_name: &'a str,
    from_replicas: Option<u32>,
    to_replicas: u32,
    is_scale_up: bool,
}

/// The state of one Deployment while its resize steps are replayed in time order.
struct DeploymentTracker<'a> {
    revisions: WorkloadRevisions<'a>,
    current_replica_set: Option<&'a str>,
    /// The latest revision that `adopt_newest_revision` has processed.
    adopted_revision: Option<&'a str>,
    replica_counts: BTreeMap<&'a str, u32>,
    /// The time of the last rollout step.
    last_progress_time: Option<Time>,
}

/// Adds the scales and rollbacks that the resizes in `occurrences` imply to `action_collector`.
pub(super) fn extract_actions(
    key: &ObjectKey,
    occurrences: &[EventOccurrence],
    revisions: WorkloadRevisions,
    action_collector: &mut ActionCollector,
) {
    let steps: Vec<ResizeStep> = (occurrences.iter())
        .filter_map(|&EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. }| match *occurrence_kind {
            OccurrenceKind::Resized { ref replica_set, from_replicas, to_replicas, is_scale_up } => Some(ResizeStep {
                time,
                origin,
                replica_set_name: replica_set,
                from_replicas,
                to_replicas,
                is_scale_up,
            }),
            _ => None,
        })
        .collect();
    let mut tracker = DeploymentTracker {
        revisions,
        current_replica_set: None,
        adopted_revision: None,
        replica_counts: BTreeMap::new(),
        last_progress_time: None,
    };
    for (index, step) in steps.iter().enumerate() {
        let step = ResizeStep {
            from_replicas: step.from_replicas.or(tracker.replica_counts.get(step.replica_set_name).copied()),
            ..*step
        };
        tracker.adopt_newest_revision(step, &steps[index..]);
        if let Some(change) = tracker.classify_step(step, &steps[index + 1..]) {
            action_collector.add_action(step.time, step.origin, key.to_target(), change);
        }
        tracker.replica_counts.insert(step.replica_set_name, step.to_replicas);
    }
}

/// Adds an unclear action for each resize with an unknown message format or an unrecorded time. Repeated resizes are
/// skipped if other events in their interval, such as `pod_occurrences`, provide the times.
pub(super) fn record_unclear_resizes(
    key: &ObjectKey,
    workload_occurrences: &[EventOccurrence],
    pod_occurrences: &[EventOccurrence],
    action_collector: &mut ActionCollector,
) {
    for &EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. } in workload_occurrences {
        let not_before = match *occurrence_kind {
            OccurrenceKind::UnparsedResize => None,
            OccurrenceKind::ResizeRepeated { since, repeat_count } if time - since > MAX_REACTION_DELAY * 2 => {
                let count_in_window = |occurrences| {
                    slice_time_window(occurrences, time, time - since - MAX_REACTION_DELAY, -MAX_REACTION_DELAY).len()
                };
                if count_in_window(workload_occurrences) >= repeat_count || count_in_window(pod_occurrences) > 0 {
                    continue;
                }
                Some(since)
            }
            _ => continue,
        };
        action_collector.add_action(time, origin, key.to_target(), ObjectChange::new(ActionKind::Unclear)).not_before =
            not_before;
    }
}

impl<'a> DeploymentTracker<'a> {
    /// Makes a newly created revision current. It adds no action, because that is inferred from the revision export.
    fn adopt_newest_revision(&mut self, step: ResizeStep<'a>, remaining_steps: &[ResizeStep]) {
        let is_just_created = |created_at: Time| (created_at - step.time).abs() <= MAX_REACTION_DELAY;
        let step_revision = self
            .revisions
            .find_by_name(step.replica_set_name)
            .filter(|step_revision| step_revision.created_at > step.time && is_just_created(step_revision.created_at));
        let Some(newest) = step_revision
            .or(self.revisions.find_newest_at(step.time))
            .filter(|revision| Some(&*revision.name) != self.adopted_revision)
        else {
            return;
        };
        let is_older = |adopted_name| {
            self.revisions.find_by_name(adopted_name).is_some_and(|revision| revision.created_at > newest.created_at)
        };
        if self.adopted_revision.is_some_and(is_older) {
            return;
        }
        self.adopted_revision = Some(&newest.name);
        if is_just_created(newest.created_at) {
            (self.current_replica_set, self.last_progress_time) = (self.adopted_revision, Some(step.time));
        } else if remaining_steps.iter().any(|step| *step.replica_set_name == *newest.name)
            || self.revisions.find_rollback_target(newest).is_none()
        {
            self.current_replica_set = self.adopted_revision;
        } else {
            // The revision was rolled back before the first exported event.
            self.current_replica_set = None;
        }
    }

    /// Returns the change that caused `step`, or `None` if `step` belongs to a rollout that is already recorded.
    fn classify_step(&mut self, step: ResizeStep<'a>, later_steps: &[ResizeStep<'a>]) -> Option<ObjectChange> {
        let iter_other_steps = |window| {
            later_steps
                .iter()
                .take_while(move |later_step| later_step.time - step.time <= window)
                .filter(move |later_step| later_step.replica_set_name != step.replica_set_name)
        };
        let was_empty = step.from_replicas.unwrap_or(0) == 0;
        let is_progressing =
            self.last_progress_time.is_some_and(|progress_time| step.time - progress_time <= TIMESTAMP_TOLERANCE);
        if self.current_replica_set.is_none() {
            let begins_rollout = step.is_scale_up
                && was_empty
                && iter_other_steps(POD_TRANSITION_TIMEOUT).any(|other_step| !other_step.is_scale_up);
            if begins_rollout {
                return Some(self.switch_replica_set(step.replica_set_name, step.time));
            }
            // The resized ReplicaSet is the current one, unless a rollout is in progress.
            let growing_step = iter_other_steps(TIMESTAMP_TOLERANCE)
                .find(|other_step| !step.is_scale_up && other_step.is_scale_up && other_step.from_replicas != Some(0));
            self.current_replica_set =
                Some(growing_step.map_or(step.replica_set_name, |other_step| other_step.replica_set_name));
            if step.is_scale_up && was_empty && self.revisions.find_by_name(step.replica_set_name).is_none() {
                // The Deployment may have been created, scaled from zero, or given a template that never becomes ready.
                return Some(ObjectChange::new(ActionKind::Unclear));
            }
        }
        match (self.current_replica_set == Some(step.replica_set_name), step.is_scale_up) {
            (false, false) => {
                self.last_progress_time = Some(step.time);
                None
            }
            // If one write changes both the replica count and the template, the old ReplicaSet is scaled first.
            (false, true)
                if was_empty
                    || iter_other_steps(TIMESTAMP_TOLERANCE).any(|later_step| {
                        Some(later_step.replica_set_name) == self.current_replica_set && !later_step.is_scale_up
                    }) =>
            {
                Some(self.switch_replica_set(step.replica_set_name, step.time))
            }
            (true, true) if is_progressing => None,
            (_, true) => Some(self.build_scale_change(step)),
            (true, false) => {
                let timeout = if step.to_replicas == 0 { POD_TERMINATION_TIMEOUT } else { TIMESTAMP_TOLERANCE };
                let next_step = later_steps.first().filter(|next_step| {
                    next_step.time - step.time <= timeout
                        && next_step.is_scale_up
                        && next_step.replica_set_name != step.replica_set_name
                });
                let is_emptied = step.to_replicas == 0
                    || later_steps
                        .iter()
                        .take_while(|later_step| later_step.time - step.time <= POD_TERMINATION_TIMEOUT)
                        .any(|later_step| {
                            later_step.replica_set_name == step.replica_set_name && later_step.to_replicas == 0
                        });
                if next_step.is_some_and(|next_step| next_step.from_replicas.unwrap_or(0) == 0 || is_emptied) {
                    return None;
                }
                match self.find_running_predecessor(step.replica_set_name, later_steps).filter(|_| {
                    is_emptied && iter_other_steps(TIMESTAMP_TOLERANCE).all(|other_step| other_step.to_replicas > 0)
                }) {
                    Some(old_replica_set) => Some(self.switch_replica_set(old_replica_set, step.time)),
                    None => Some(self.build_scale_change(step)),
                }
            }
        }
    }

    /// Returns an older ReplicaSet that still has pods because the rollout of `current` never completed.
    fn find_running_predecessor(&self, current: &str, later_steps: &[ResizeStep]) -> Option<&'a str> {
        let Some(current) = self.revisions.find_by_name(current) else {
            return self
                .replica_counts
                .iter()
                .find(|(name, replica_count)| **name != current && **replica_count > 0)
                .map(|(name, _)| *name);
        };
        let old_replica_set = &*self.revisions.find_rollback_target(current)?.name;
        let replica_count = self.replica_counts.get(old_replica_set).copied().or_else(|| {
            later_steps.iter().find(|later_step| later_step.replica_set_name == old_replica_set)?.from_replicas
        });
        (replica_count != Some(0)).then_some(old_replica_set)
    }

    /// Makes the ReplicaSet `name` current. Returns a rollback if it is a known ReplicaSet, and otherwise an unclear
    /// change.
    fn switch_replica_set(&mut self, name: &'a str, time: Time) -> ObjectChange {
        let (from, to) = (
            self.current_replica_set.and_then(|name| self.revisions.find_by_name(name)),
            self.revisions.find_by_name(name),
        );
        (self.current_replica_set, self.last_progress_time) = (Some(name), Some(time));
        if to.is_some() || self.replica_counts.contains_key(name) {
            build_rollback(from, to)
        } else {
            ObjectChange::new(ActionKind::Unclear)
        }
    }

    /// Builds the scale change for `step`. It omits the counts that are unknown because other ReplicaSets also have
    /// pods.
    fn build_scale_change(&self, step: ResizeStep) -> ObjectChange {
        let is_only_running = self
            .replica_counts
            .iter()
            .all(|(name, replica_count)| *name == step.replica_set_name || *replica_count == 0);
        if is_only_running || step.to_replicas == 0 {
            ObjectChange::new_scale(step.from_replicas.filter(|_| is_only_running), Some(step.to_replicas))
        } else {
            ObjectChange::new_scale(None, None)
        }
    }
}
