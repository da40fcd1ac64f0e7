//! Distinguishes a GitOps controller's write that carries a human's change from one that only reverts drift.
//!
//! Drift is a change that another actor makes to an object that Git defines. A write reverts drift if it applies the
//! same desired state again, or if everything that it changes returns to its value before the drift.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::action::ActionKind;
use crate::change::{ObjectChange, ObjectSnapshot};
use crate::evidence::ActorClass;

/// The maximum time that a controller with self-healing enabled takes to revert drift.
pub const MAX_SELF_HEAL_DELAY: TimeDelta = TimeDelta::minutes(10);

/// A write that changed an object.
#[derive(Debug, Clone, Copy)]
pub struct ObservedWrite<'a> {
    pub actor_class: ActorClass,
    pub changes: &'a [ObjectChange],
    /// The state before the write, if it is known.
    pub before: Option<&'a ObjectSnapshot>,
    /// The state after the write, if it is known.
    pub after: Option<&'a ObjectSnapshot>,
    /// Whether the writer is known to have sent the same manifest as in its previous write.
    pub is_same_manifest: bool,
}

/// The drift of one object since a GitOps controller last changed it. Its serialized form is stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DriftTracker(Option<Box<Baseline>>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Baseline(
    /// The state before the first change other than a scale.
    Option<ObjectSnapshot>,
    /// The replica count before the first scale.
    Option<u32>,
    /// Whether the drift may be a deployment by a pipeline or an operator, which a human then reverts with a sync.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bool,
);

impl DriftTracker {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Records `write`. If it is a GitOps controller's reversion of drift, returns the class that replaces its actor's:
    /// `Automation`, or `Unknown` if a human may have requested it.
    pub fn record_write(&mut self, write: ObservedWrite) -> Option<ActorClass> {
        if write.actor_class != ActorClass::Gitops {
            self.record_drift(write);
            return None;
        }
        match self.0.take().filter(|baseline| baseline.is_restored_by(write)).as_deref() {
            _ if write.is_same_manifest => Some(ActorClass::Automation),
            Some(Baseline(.., true)) => Some(ActorClass::Unknown),
            Some(Baseline(.., false)) => Some(ActorClass::Automation),
            None => None,
        }
    }

    fn record_drift(&mut self, ObservedWrite { actor_class, changes, before, .. }: ObservedWrite) {
        let is_manual = matches!(actor_class, ActorClass::Human | ActorClass::Gate);
        let is_scale_only = changes.iter().all(is_scale);
        // Drift that the controller has tolerated, such as a reloader's annotation, will outlast the manual change.
        self.0.take_if(|baseline| is_manual && matches!(**baseline, Baseline(.., true)));
        let Baseline(snapshot, replicas, is_ambiguous) = &mut **self.0.get_or_insert_default();
        if snapshot.is_none() {
            let is_autoscaling = actor_class == ActorClass::Automation && is_scale_only;
            *is_ambiguous |= !is_manual && !is_autoscaling;
            *snapshot = before.filter(|_| !is_scale_only).cloned();
        }
        *replicas = replicas.or_else(|| changes.iter().find_map(|change| change.previous_replicas));
    }
}

impl Baseline {
    fn is_restored_by(&self, write: ObservedWrite) -> bool {
        let Self(snapshot, replicas, _) = self;
        let replicas = replicas.or_else(|| snapshot.as_ref()?.replicas);
        // The replica count is compared separately, because an autoscaler may own it.
        let are_other_fields_restored = (snapshot.as_ref().zip(write.after))
            .is_some_and(|(snapshot, after)| snapshot.with_replicas(None) == after.with_replicas(None));
        write.changes.iter().all(|change| match is_scale(change) {
            true => replicas.is_some() && change.arguments.replicas == replicas,
            false => are_other_fields_restored,
        })
    }
}

fn is_scale(change: &ObjectChange) -> bool {
    change.kind == ActionKind::Scale
}

/// Returns whether a write by the user or field manager `actor` may be Flux's own rollback of a failed Helm upgrade.
pub fn is_possible_remediation(actor: &str, changes: &[ObjectChange]) -> bool {
    actor.ends_with("helm-controller") && changes.iter().any(|change| change.kind == ActionKind::Rollback)
}

/// The sync of an entire application, for sources that see no object states.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SyncOperation<'a> {
    pub is_automated: bool,
    /// The Git revision that is applied.
    pub revision: &'a str,
}

/// Returns whether `sync` reverts drift. A controller automatically syncs one revision twice for no other reason.
pub fn is_self_heal(sync: SyncOperation, previous_sync: Option<SyncOperation>) -> bool {
    sync.is_automated && previous_sync == Some(sync)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::change::{TemplateHistory, classify_changes};
    use crate::evidence::ActorClass::{Automation, Gate, Gitops, Human, Unknown};
    use crate::kubernetes::Kind;

    fn build_snapshot(replicas: u32, image: &str) -> ObjectSnapshot {
        let template = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
        ObjectSnapshot::from_object(Kind::Deployment, &json!({"spec": {"replicas": replicas, "template": template}}))
    }

    /// Applies `writes` to a Deployment with 3 replicas of the image `a`, and returns the result of the last one.
    fn replay_writes(mut tracker: DriftTracker, writes: &[(ActorClass, u32, &str)]) -> Option<ActorClass> {
        let (mut before, mut result) = (build_snapshot(3, "a"), None);
        for &(actor_class, replicas, image) in writes {
            let after = build_snapshot(replicas, image);
            result = tracker.record_write(ObservedWrite {
                actor_class,
                changes: &classify_changes(&before, &after, &TemplateHistory::default()),
                before: Some(&before),
                after: Some(&after),
                is_same_manifest: false,
            });
            before = after;
        }
        result
    }

    #[test]
    fn gitops_write_reverts_drift_only_if_it_changes_nothing_else() {
        for (writes, expected) in [
            (vec![(Human, 5, "a"), (Gitops, 3, "a")], Some(Automation)),
            (vec![(Gate, 3, "b"), (Human, 3, "c"), (Gitops, 3, "a")], Some(Automation)),
            (vec![(Automation, 5, "a"), (Gitops, 3, "a")], Some(Automation)),
            (vec![(Human, 3, "b"), (Automation, 5, "b"), (Gitops, 5, "a")], Some(Automation)),
            (vec![(Automation, 3, "b"), (Human, 3, "c"), (Gitops, 3, "b")], Some(Automation)),
            (vec![(Unknown, 3, "b"), (Gitops, 3, "a")], Some(Unknown)),
            (vec![(Automation, 5, "a"), (Automation, 5, "b"), (Gitops, 5, "a")], Some(Unknown)),
            (vec![(Human, 5, "a"), (Gitops, 4, "a")], None),
            (vec![(Human, 5, "a"), (Gitops, 3, "b")], None),
            (vec![(Human, 3, "b"), (Gitops, 4, "a")], None),
            (vec![(Human, 3, "b"), (Human, 3, "a")], None),
            (vec![(Human, 3, "b"), (Gitops, 3, "c"), (Gitops, 3, "a")], None),
        ] {
            assert_eq!(replay_writes(DriftTracker::default(), &writes), expected, "{writes:?}");
        }
    }

    #[test]
    fn stored_baseline_round_trips() {
        let stored = json!([null, 2]);
        let tracker = DriftTracker::deserialize(&stored).unwrap();
        assert_eq!(json!(tracker), stored);
        assert_eq!(replay_writes(tracker, &[(Gitops, 2, "a")]), Some(Automation));
    }

    #[test]
    fn self_heal_is_second_automated_sync_of_same_revision() {
        let build_sync = |(is_automated, revision)| SyncOperation { is_automated, revision };
        for (sync, previous_sync, expected) in [
            ((true, "a"), Some((true, "a")), true),
            ((true, "b"), Some((true, "a")), false),
            ((false, "a"), Some((false, "a")), false),
            ((true, "a"), None, false),
        ] {
            assert_eq!(is_self_heal(build_sync(sync), previous_sync.map(build_sync)), expected, "{sync:?}");
        }
    }
}
