//! Accumulates the actions that are inferred from events.

use understudy_core::Time;
use understudy_core::change::ObjectChange;
use understudy_core::evidence::{ActorClass, EvidenceLocation, EvidenceSource, ObservedAction};
use understudy_core::target::Target;

/// The actor of an action that no controller's event explains.
pub const UNKNOWN_ACTOR: &str = "unnamed";

#[derive(Default)]
pub struct ActionCollector {
    actions: Vec<ObservedAction>,
}

impl ActionCollector {
    pub fn actions(&self) -> &[ObservedAction] {
        &self.actions
    }

    pub fn actions_mut(&mut self) -> &mut [ObservedAction] {
        &mut self.actions
    }

    pub fn into_actions(self) -> Vec<ObservedAction> {
        self.actions
    }

    /// Sorts the actions by time. One change produces the same action for each affected pod, so it also removes
    /// adjacent duplicates.
    pub fn sort_and_deduplicate(&mut self) {
        self.actions.sort_by_cached_key(|action| action.at);
        self.actions.dedup_by(|left, right| left.id == right.id && left.action.target == right.action.target);
    }

    /// Appends an inferred action for `change` and returns it, so that the caller can set further fields.
    pub fn add_action(
        &mut self,
        time: Time,
        origin: &EvidenceLocation,
        target: Target,
        change: ObjectChange,
    ) -> &mut ObservedAction {
        let (actor, actor_class) = if change.is_from_reloader {
            ("reloader", ActorClass::Automation)
        } else {
            (UNKNOWN_ACTOR, ActorClass::Human)
        };
        let detail =
            change.arguments.replicas.map(|replica_count| replica_count.to_string()).or(change.arguments.pod.clone());
        let id = format!("{target} {}@{}:{}", change.kind, time.timestamp(), detail.unwrap_or_default());
        self.actions.push_mut(change.into_observed_action(target, |action| ObservedAction {
            inferred: true,
            origin: origin.clone(),
            ..ObservedAction::new(time, action, actor, actor_class, EvidenceSource::Events, id)
        }))
    }
}
