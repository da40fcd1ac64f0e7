//! Buffers observed actions until they are written to the watch log.

use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::evidence::{ActorClass, EvidenceSource, ObservedAction};
use understudy_core::target::{ObjectRef, Target};
use understudy_storage::WatchLogEntry;

#[derive(Debug, Clone)]
pub struct Actor {
    pub name: String,
    pub class: ActorClass,
    /// Whether `name` is a field manager and `class` comes only from the `[actors]` rules.
    pub is_field_manager: bool,
    /// Whether the actor is a GitOps controller that is reverting drift.
    pub reverts_drift: bool,
}

impl Actor {
    /// Creates an actor that is inferred from context and not from a field manager.
    pub fn new_inferred(name: &str, class: ActorClass) -> Self {
        Self { name: name.into(), class, is_field_manager: false, reverts_drift: false }
    }
}

/// The actor, time and object of an observed write.
#[derive(Debug)]
pub struct WriteMetadata<'a> {
    pub actor: &'a Actor,
    pub at: Time,
    pub not_before: Option<Time>,
    /// The object that was written, if it differs from the action's target.
    pub object: Option<ObjectRef>,
}

#[derive(Debug, Default)]
pub struct ObservationBuffer(Vec<WatchLogEntry>);

impl ObservationBuffer {
    pub fn record_change(&mut self, target: Target, change: ObjectChange, write: &WriteMetadata) {
        let WriteMetadata { actor, at, not_before, .. } = *write;
        let object = write.object.as_ref().map_or_else(
            || match target.get_kind() {
                // A Service often has the name of its workload.
                Some(kind) if !kind.runs_pods() => format!("{kind}/{target}"),
                _ => target.to_string(),
            },
            |object| object.name.to_string(),
        );
        let id = format!("{}/{object}/{}", at.timestamp_micros(), change.kind);
        let build_observed =
            |action: Action| ObservedAction::new(at, action, &actor.name, actor.class, EvidenceSource::Watcher, id);
        // Watch events never identify a user, so the actor is always inferred.
        let observed = ObservedAction {
            not_before,
            object: write.object.clone(),
            inferred: true,
            reverts_drift: actor.reverts_drift,
            ..change.into_observed_action(target, build_observed)
        };
        self.0.push(WatchLogEntry::Action { observed: observed.into(), by_manager: actor.is_field_manager });
    }

    /// Records that an unclear action may have affected `target` between `from` and `to`. An audit log that covers that
    /// interval supersedes it.
    pub fn record_unclear_change(
        &mut self,
        target: Target,
        description: &str,
        class: ActorClass,
        from: Time,
        to: Time,
    ) {
        let write = WriteMetadata {
            actor: &Actor::new_inferred(description, class),
            at: to,
            not_before: Some(from.min(to)),
            object: None,
        };
        self.record_change(target, ObjectChange::new(ActionKind::Unclear), &write);
    }

    pub fn take_entries(&mut self) -> Vec<WatchLogEntry> {
        std::mem::take(&mut self.0)
    }
}
