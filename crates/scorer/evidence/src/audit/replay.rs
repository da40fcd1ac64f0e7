//! Replays the events of one object in time order.

use understudy_core::Time;
use understudy_core::change::ObjectSnapshot;

use super::context::AuditContext;
use super::infer::infer_attempted_changes;
use super::object_event::{ObjectEvent, ObjectEventKind, ObjectWrite, WriteEffect};
use super::route::ApiVerb;
use super::tracked_object::TrackedObject;
use super::write_context::WriteContext;
use crate::key::ObjectKey;

/// The write effects and state history of one object.
#[derive(Default)]
pub struct ReplayResult<'a> {
    pub effects: Vec<(Time, &'a ObjectWrite<'a>, WriteEffect)>,
    /// Each distinct snapshot of the object, with the time from which it applies.
    pub states: Vec<(Time, ObjectSnapshot)>,
    /// The state at `save_time`, or `None` if the object was deleted or its state is unknown.
    pub saved_object: Option<TrackedObject>,
}

/// Sorts `events` by time. Removes duplicates from overlapping input, and repeated status updates of one generation.
pub fn sort_and_deduplicate(events: &mut Vec<ObjectEvent>) {
    fn get_deduplication_key<'a>(event: &'a ObjectEvent) -> (Time, u8, &'a str) {
        match &event.kind {
            ObjectEventKind::Write(write) => (event.time, 0, &write.id),
            ObjectEventKind::Revision(revision_write) => (event.time, 1, &revision_write.name),
            ObjectEventKind::Status(_) => (event.time, 2, ""),
            ObjectEventKind::PodTerminated(_) => (event.time, 3, ""),
        }
    }
    // The sort is stable, and facts are ordered with the most complete copy first.
    events.sort_by(|left, right| get_deduplication_key(left).cmp(&get_deduplication_key(right)));
    events.dedup_by(|a, b| get_deduplication_key(a) == get_deduplication_key(b));
    let mut seen_generations = std::collections::HashSet::new();
    events.retain(|event| match event.kind {
        ObjectEventKind::Status(Some(state)) => {
            state.generation.is_none_or(|generation| seen_generations.insert((&*state.uid, generation)))
        }
        _ => true,
    });
}

/// Replays the sorted `events` of the object `key`, starting from `initial_object`. `baseline` replaces the state at its
/// time, unless the events have already produced a state that is as recent.
pub fn replay_events<'a>(
    key: &ObjectKey,
    events: &'a [ObjectEvent<'a>],
    initial_object: Option<TrackedObject>,
    mut baseline: Option<(Time, &TrackedObject)>,
    audit_context: &AuditContext,
) -> ReplayResult<'a> {
    let (mut tracked_object, mut replay_result) = (initial_object.unwrap_or_default(), ReplayResult::default());
    let (revisions, mut exists, mut saved_object) = (audit_context.catalog.get_revisions(key), true, None);
    let mut apply_baseline = |tracked_object: &mut TrackedObject, until: Time| {
        if let Some((time, baseline)) = baseline.take_if(|(time, _)| *time < until)
            && tracked_object.get_state().is_none_or(|(as_of, _)| as_of < time)
        {
            tracked_object.clone_from(baseline);
        }
    };
    for (index, event) in events.iter().enumerate() {
        if event.time >= audit_context.save_time && saved_object.is_none() {
            apply_baseline(&mut tracked_object, audit_context.save_time);
            saved_object = Some(exists.then(|| tracked_object.clone()));
        }
        apply_baseline(&mut tracked_object, event.time);
        replay_result.record_state(&tracked_object);
        let context = WriteContext {
            key,
            time: event.time,
            earlier_events: &events[..index],
            later_events: &events[index + 1..],
            max_revision_number: tracked_object.max_revision_number(),
            revisions,
            audit_context,
        };
        match &event.kind {
            ObjectEventKind::Status(Some(state)) => tracked_object.apply_status_update(state, &context),
            ObjectEventKind::Revision(revision_write) => tracked_object.apply_revision_write(revision_write, &context),
            ObjectEventKind::Write(write) if write.no_effect_reason.is_some() => {
                let effect = WriteEffect {
                    no_effect_reason: write.no_effect_reason,
                    ..WriteEffect::new(infer_attempted_changes(key, write))
                };
                replay_result.effects.extend((write.verb != ApiVerb::Create).then_some((event.time, write, effect)));
            }
            ObjectEventKind::Write(write) => {
                exists = write.verb != ApiVerb::Delete;
                replay_result
                    .effects
                    .extend(tracked_object.apply_write(write, &context).map(|effect| (event.time, write, effect)));
            }
            ObjectEventKind::Status(None) | ObjectEventKind::PodTerminated(_) => {}
        }
    }
    apply_baseline(&mut tracked_object, audit_context.save_time);
    replay_result.record_state(&tracked_object);
    replay_result.saved_object = saved_object
        .unwrap_or_else(|| exists.then_some(tracked_object))
        .filter(|object| *object != TrackedObject::default());
    replay_result
}

impl ReplayResult<'_> {
    /// Appends the snapshot of `tracked_object` to `states` if it differs from the last one.
    fn record_state(&mut self, tracked_object: &TrackedObject) {
        if let Some((time, snapshot)) = tracked_object.get_state()
            && self.states.last().is_none_or(|(_, last_snapshot)| last_snapshot != snapshot)
        {
            self.states.push((time, snapshot.clone()));
        }
    }
}
