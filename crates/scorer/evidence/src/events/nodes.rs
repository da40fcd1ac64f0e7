//! Infers node cordons and drains, and distinguishes a drain's evictions from individual pod deletions.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::{ActionArguments, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::evidence::{ActorClass, EvidenceLocation};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drain::{
    DrainStep, MAX_DRAIN_DURATION, MAX_EVICTION_INTERVAL, NodeDrain, RemovalMethod, is_cordon_part_of_drain,
};
use understudy_core::target::Target;

use super::action_collector::ActionCollector;
use super::occurrence::{EventOccurrence, OccurrenceKind, OccurrencesByObject, slice_time_window};
use crate::key::ObjectKey;

/// A kubelet reports a cordon with its next node status update, which may be up to this long after the first eviction.
const MAX_NODE_STATUS_DELAY: TimeDelta = TimeDelta::seconds(15);

/// The removal of a pod that its controller did not request. Events do not show whether it was evicted or deleted.
pub struct PodRemoval<'a> {
    pub time: Time,
    pub origin: &'a EvidenceLocation,
    pub workload: Target,
    pub pod: &'a str,
    pub node: &'a str,
}

/// Adds the cordons, uncordons and drains of all nodes, and the `removals` that are not part of a drain.
pub(super) fn extract_actions(
    mut removals: Vec<PodRemoval>,
    occurrences_by_object: &OccurrencesByObject,
    action_collector: &mut ActionCollector,
) {
    // Both maps are keyed by node and cordon time.
    let (mut drains, mut first_removal_times) = (BTreeMap::new(), BTreeMap::new());
    removals.sort_by_key(|removal| removal.time);
    for PodRemoval { time, origin, workload, pod, node } in removals {
        let occurrences =
            occurrences_by_object.get(&ObjectKey::new("", Kind::Node, node)).map_or_default(Vec::as_slice);
        let drain_step = find_cordon_time(occurrences, time).map(|cordoned_at| {
            let drain = drains.entry((node, cordoned_at)).or_insert(NodeDrain::new(cordoned_at));
            (cordoned_at, drain.add_removal(time, RemovalMethod::Eviction))
        });
        match drain_step {
            Some((cordoned_at, DrainStep::First)) => _ = first_removal_times.insert((node, cordoned_at), time),
            Some((_, DrainStep::Subsequent)) => {}
            _ if is_node_disrupted(occurrences, time, MAX_EVICTION_INTERVAL) => {}
            Some((_, DrainStep::Delayed)) => {
                for target in [Target::new_node(node), workload] {
                    action_collector.add_action(time, origin, target, ObjectChange::new(ActionKind::Unclear));
                }
            }
            Some((_, DrainStep::Unrelated)) | None => {
                let arguments = ActionArguments { pod: Some(pod.into()), ..ActionArguments::default() };
                action_collector.add_action(
                    time,
                    origin,
                    workload,
                    ObjectChange::with_arguments(ActionKind::DeletePod, arguments),
                );
            }
        }
    }
    for (key, occurrences) in occurrences_by_object.iter().filter(|(key, _)| key.kind == Kind::Node) {
        extract_node_actions(key, occurrences, &first_removal_times, action_collector);
    }
}

/// Returns the time of the cordon that is in effect at `time`, if it is recent enough to indicate a drain.
fn find_cordon_time(occurrences: &[EventOccurrence], time: Time) -> Option<Time> {
    let recent_occurrences = slice_time_window(occurrences, time, MAX_DRAIN_DURATION, MAX_NODE_STATUS_DELAY);
    let latest = recent_occurrences.iter().rfind(|occurrence| {
matches!(occurrence.kind, OccurrenceKind::Cordoned(is_cordoned) if is_cordoned || occurrence.time < time)
})?;
    (latest.kind == OccurrenceKind::Cordoned(true)).then_some(latest.time)
}

/// Returns whether an autoscaler or a kubelet restart disrupted the node at `time` or up to `lookback` earlier.
fn is_node_disrupted(occurrences: &[EventOccurrence], time: Time, lookback: TimeDelta) -> bool {
    slice_time_window(occurrences, time, lookback, MAX_NODE_STATUS_DELAY)
        .iter()
        .any(|occurrence| occurrence.kind == OccurrenceKind::NodeDisrupted)
}

fn extract_node_actions(
    key: &ObjectKey,
    occurrences: &[EventOccurrence],
    first_removal_times: &BTreeMap<(&str, Time), Time>,
    action_collector: &mut ActionCollector,
) {
    for &EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. } in occurrences {
        let OccurrenceKind::Cordoned(is_cordoned) = *occurrence_kind else { continue };
        let drain_time = first_removal_times.get(&(&*key.name, time)).copied().filter(|_| is_cordoned);
        let cordon = drain_time
            .is_none_or(|drain_time| !is_cordon_part_of_drain(time, drain_time))
            .then_some((time, if is_cordoned { ActionKind::Cordon } else { ActionKind::Uncordon }));
        // A kubelet that starts on a cordoned node emits the cordon event again.
        let is_automated = is_node_disrupted(occurrences, time, MAX_NODE_STATUS_DELAY);
        for (time, kind) in cordon.into_iter().chain(drain_time.map(|drain_time| (drain_time, ActionKind::Drain))) {
            let action = action_collector.add_action(time, origin, key.to_target(), ObjectChange::new(kind));
            if is_automated {
                action.actor_class = ActorClass::Automation;
            }
        }
    }
}
