//! Tracks the state of one object and computes the effect of each write on it.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::{ObjectChange, ObjectSnapshot, PodTemplate, TemplateHistory, classify_changes};
use understudy_core::evidence::{ActorClass, NoEffectReason};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drift::{DriftTracker, ObservedWrite, is_possible_remediation};

use super::infer::{infer_attempted_changes, infer_effect, is_metadata_only};
use super::object_event::{ObjectWrite, WriteEffect};
use super::reduced_entry::{ClientTool, ObjectState, RequestBody, RevisionWrite};
use super::route::{ApiVerb, Subresource};
use super::write_context::{WriteContext, build_unclear_changes};
use crate::revisions::WorkloadRevisions;

/// A deletion that is followed by a creation within this time is classified as a replacement.
const MAX_REPLACEMENT_DELAY: TimeDelta = TimeDelta::minutes(10);

/// The last known state of an object. Its serialized form is part of the state's format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrackedObject {
    /// The time of the last update of `snapshot`.
    as_of: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<ObjectSnapshot>,
    uid: Box<str>,
    /// The last observed generation, and the number of later writes that may have incremented it.
    generation: Option<(u64, u64)>,
    history: TemplateHistory,
    /// The last applied manifest and its field manager.
    #[serde(skip_serializing_if = "Option::is_none")]
    applied: Option<(ObjectSnapshot, Box<str>)>,
    #[serde(rename = "before_drift", skip_serializing_if = "DriftTracker::is_empty")]
    drift: DriftTracker,
    /// The name of the workload's current ReplicaSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_revision_number: Option<u64>,
    /// The time of the controller's last write to one of the workload's revisions.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision_written_at: Option<Time>,
}

impl TrackedObject {
    /// Returns the time of the last fact that changed this state.
    pub fn get_last_seen_time(&self) -> Time {
        self.revision_written_at.map_or(self.as_of, |time| time.max(self.as_of))
    }

    /// Returns the snapshot and the time from which it applies, if it is known.
    pub(super) fn get_state(&self) -> Option<(Time, &ObjectSnapshot)> {
        Some((self.as_of, self.snapshot.as_ref()?))
    }

    pub(super) fn max_revision_number(&self) -> Option<u64> {
        self.max_revision_number
    }

    fn get_template(&self) -> Option<&PodTemplate> {
        self.snapshot.as_ref()?.template.as_ref()
    }

    /// Updates the snapshot from a controller's status update, unless the update is outdated or out of order.
    pub(super) fn apply_status_update(&mut self, state: &ObjectState, context: &WriteContext) {
        let is_outdated = |(known_generation, _)| {
            state.uid == self.uid && state.generation.is_some_and(|generation| generation <= known_generation)
        };
        // With clock skew between API servers, a status update can have an earlier timestamp than the write that caused
        // it.
        let produced_generation = |write: &ObjectWrite| {
            write.response_state.as_ref().is_some_and(|response_state| {
                response_state.generation.is_some()
                    && response_state.generation == state.generation
                    && !response_state.is_unchanged
            })
        };
        if !self.generation.is_some_and(is_outdated)
            && !context.iter_writes_within(TimeDelta::seconds(1)).any(produced_generation)
        {
            self.set_snapshot(context.time, state.snapshot.clone(), Some(state));
        }
    }

    /// Records a controller's write to one of the workload's revisions.
    pub(super) fn apply_revision_write(
        &mut self,
        revision_write: &RevisionWrite,
        &WriteContext { time, revisions, .. }: &WriteContext,
    ) {
        self.max_revision_number = self.max_revision_number.max(revision_write.number);
        self.revision_written_at = Some(time);
        if revision_write.is_creation {
            self.revision = Some(revision_write.name.clone());
        }
        let template = revisions.find_by_name(&revision_write.name).and_then(|revision| revision.template.as_ref());
        if let Some(template) = template.filter(|revision_template| {
            self.get_template().is_some_and(|current_template| current_template.is_equivalent_to(revision_template))
        }) {
            self.history.record_current_template(template, revision_write.number);
        }
    }

    fn set_snapshot(&mut self, time: Time, snapshot: Option<ObjectSnapshot>, state: Option<&ObjectState>) {
        (self.as_of, self.snapshot) = (time, snapshot);
        match state.and_then(|state| Some((state, state.generation?))) {
            Some((state, generation)) => (self.uid, self.generation) = (state.uid.clone(), Some((generation, 0))),
            None => self.generation = self.generation.map(|(generation, write_count)| (generation, write_count + 1)),
        }
        if let Some(template) = self.get_template().cloned() {
            self.history.record_current_template(&template, None);
        }
    }

    /// Returns the snapshot immediately before `write`, or `None` if an unlogged write may have changed the object.
    fn get_snapshot_before(&self, write: &ObjectWrite, context: &WriteContext) -> Option<ObjectSnapshot> {
        let response_state = write
            .response_state
            .as_ref()
            .and_then(|response_state| Some((&response_state.uid, response_state.generation?)));
        let is_current = match response_state.zip(self.generation) {
            Some(((uid, new_generation), (known_generation, write_count))) => {
                *uid == self.uid
                    && new_generation
                        .checked_sub(known_generation)
                        .is_some_and(|increment| increment <= write_count + 1)
            }
            None => context.audit_context.covered_intervals.contains(self.as_of, context.time),
        };
        self.snapshot.clone().filter(|_| is_current)
    }

    fn get_last_applied(&self, write: &ObjectWrite) -> Option<&ObjectSnapshot> {
        self.applied
            .as_ref()
            .filter(|(_, manager)| **manager == **write.get_field_manager())
            .map(|(manifest, _)| manifest)
    }

    /// Returns the snapshot after `write`, from its response or by applying its request body to `before`.
    fn compute_snapshot_after(&self, before: Option<&ObjectSnapshot>, write: &ObjectWrite) -> Option<ObjectSnapshot> {
        write.response_state.as_ref().and_then(|response_state| response_state.snapshot.clone()).or_else(
            || match &write.request_body {
                _ if write.tool == ClientTool::KubectlMetadata => before.cloned(),
                RequestBody::FullObject(manifest) if write.verb == ApiVerb::Patch => {
                    Some(before?.apply_manifest(manifest, self.get_last_applied(write)))
                }
                RequestBody::FullObject(object) => Some(object.clone()),
                RequestBody::Patch(patch) => before?.apply_patch(patch),
                RequestBody::Replicas(replica_count) => Some(before?.with_replicas(Some(*replica_count))),
                RequestBody::Unknown if write.subresource == Subresource::Scale => Some(before?.with_replicas(None)),
                RequestBody::Unknown if write.tool != ClientTool::ControlPlane => None,
                _ => before.cloned(),
            },
        )
    }

    /// Updates the state with `write` and returns its effect, or `None` if it is not an action, such as a
    /// workload's creation.
    pub(super) fn apply_write(&mut self, write: &ObjectWrite, context: &WriteContext) -> Option<WriteEffect> {
        let before = self.get_snapshot_before(write, context);
        if write.is_unconfirmed && write.verb != ApiVerb::Create {
            if context.key.is_workload() && write.verb != ApiVerb::Delete && context.is_ignored_by_controller(write) {
                return Some(WriteEffect {
                    no_effect_reason: Some(NoEffectReason::Refused),
                    ..WriteEffect::new_inferred(infer_attempted_changes(context.key, write))
                });
            }
            self.set_snapshot(context.time, None, None);
            return Some(WriteEffect::new(build_unclear_changes()));
        }
        if write.verb == ApiVerb::Delete {
            let effect = self.classify_deletion(before, context);
            *self = Self { history: std::mem::take(&mut self.history), ..Self::default() };
            return (write.tool != ClientTool::ControlPlane).then_some(effect);
        }
        let mut after = self.compute_snapshot_after(before.as_ref(), write);

        if write.verb == ApiVerb::Create {
            after = after.or_else(|| (context.key.kind == Kind::Node).then(|| build_node_snapshot(false)));
            self.applied = after.clone().map(|manifest| (manifest, write.get_field_manager().as_str().into()));
            if let Some(template) = after.as_ref().and_then(|object| object.template.as_ref()) {
                self.history.record_current_template(template, Some(1));
            }
            self.set_snapshot(context.time, after, write.response_state.as_ref());
            return classify_creation(write, context);
        }

        self.load_revision_history(context.revisions, context.time);
        let mut effect = match (&before, &after, &write.request_body) {
            // An abort restores the stable template.
            (_, _, RequestBody::RolloutStatus { is_abort: true }) => {
                WriteEffect::new(vec![ObjectChange::new_rollback(None, None)])
            }
            (_, _, RequestBody::RolloutStatus { is_abort: false }) => {
                WriteEffect::new(vec![ObjectChange::new_edit("status")])
            }
            (Some(before), Some(after), _) if write.subresource != Subresource::Scale || after.replicas.is_some() => {
                self.diff_snapshots(before, after, write, context)
            }
            _ => infer_effect(write, before.as_ref(), self.revision.as_deref(), context),
        };
        if effect.changes.is_empty() {
            let no_effect_reason =
                if is_metadata_only(write) { NoEffectReason::MetadataOnly } else { NoEffectReason::NoChange };
            effect = WriteEffect {
                no_effect_reason: Some(no_effect_reason),
                changes: infer_attempted_changes(context.key, write),
                ..effect
            };
        }
        let last_change = effect.changes.last().filter(|_| effect.no_effect_reason.is_none());
        match last_change.map(|change| change.kind) {
            Some(kind @ (ActionKind::Cordon | ActionKind::Uncordon)) => {
                after = after.or_else(|| Some(build_node_snapshot(kind == ActionKind::Cordon)))
            }
            Some(ActionKind::Rollback) => {
                self.revision = context.iter_revision_writes().next().map(|revision_write| revision_write.name.clone())
            }
            None => after = after.or_else(|| before.clone()),
            _ => {}
        }

        if last_change.is_some() {
            let is_same_manifest = matches!(&write.request_body, RequestBody::FullObject(manifest) if Some(manifest) == self.get_last_applied(write));
            effect.actor_class_override = self.drift.record_write(ObservedWrite {
                actor_class: write.actor_class,
                changes: &effect.changes,
                before: before.as_ref(),
                after: after.as_ref(),
                is_same_manifest,
            });
            if is_possible_remediation(write.actor, &effect.changes) {
                effect.actor_class_override.get_or_insert(ActorClass::Unknown);
            }
        }
        if let (RequestBody::FullObject(manifest), ApiVerb::Patch) = (&write.request_body, write.verb)
            && write.tool != ClientTool::KubectlMetadata
        {
            self.applied = Some((manifest.clone(), write.get_field_manager().as_str().into()));
        }
        self.set_snapshot(context.time, after, write.response_state.as_ref());
        (write.tool != ClientTool::ControlPlane || write.subresource == Subresource::Scale).then_some(effect)
    }

    /// Adds the templates of up to 20 revisions created before `time` to `history`.
    fn load_revision_history(&mut self, revisions: WorkloadRevisions, time: Time) {
        // Creation times are truncated to seconds, so subtract 2 s to exclude a revision created by this write.
        for revision in revisions.iter_created_until(time - TimeDelta::seconds(2)).rev().take(20) {
            revision
                .template
                .iter()
                .for_each(|template| self.history.insert_earlier_template(template, revision.get_first_number()));
        }
    }

    fn diff_snapshots(
        &self,
        before: &ObjectSnapshot,
        after: &ObjectSnapshot,
        write: &ObjectWrite,
        context: &WriteContext,
    ) -> WriteEffect {
        let mut history = self.history.clone();
        if let Some(template) = after.template.as_ref().filter(|_| context.is_template_reused(write)) {
            history.insert_earlier_template(template, None);
        }
        WriteEffect::new(classify_changes(before, after, &history))
    }

    /// Classifies a deletion, comparing `before` with the new object if it is recreated within `MAX_REPLACEMENT_DELAY`.
    fn classify_deletion(&self, before: Option<ObjectSnapshot>, context: &WriteContext) -> WriteEffect {
        let is_config = context.key.kind.is_config();
        let build_default_change =
            || if is_config { ObjectChange::new(ActionKind::ConfigChange) } else { ObjectChange::new_edit("deleted") };
        let Some(creation) = context
            .iter_writes_within(MAX_REPLACEMENT_DELAY)
            .next()
            .filter(|next_write| next_write.verb == ApiVerb::Create)
        else {
            return WriteEffect::new(vec![build_default_change()]);
        };
        let after = creation.response_state.as_ref().and_then(|response_state| response_state.snapshot.clone());
        let after = after.or(if let RequestBody::FullObject(object) = &creation.request_body {
            Some(object.clone())
        } else {
            None
        });
        match before.zip(after).map(|(before, after)| classify_changes(&before, &after, &self.history)) {
            None if is_config => WriteEffect::new_inferred(vec![build_default_change()]),
            None => WriteEffect::new(build_unclear_changes()),
            Some(changes) if !changes.is_empty() => WriteEffect::new(changes),
            Some(_) if context.key.is_workload() => {
                WriteEffect::new(vec![ObjectChange::new(ActionKind::RolloutRestart)])
            }
            Some(_) => WriteEffect {
                no_effect_reason: Some(NoEffectReason::NoChange),
                ..WriteEffect::new(vec![build_default_change()])
            },
        }
    }
}

/// Returns the effect of a creation. The second half of a replacement has none, because its deletion has the effect.
fn classify_creation(write: &ObjectWrite, context: &WriteContext) -> Option<WriteEffect> {
    let mut recent_events =
        context.earlier_events.iter().rev().take_while(|event| context.time - event.time <= MAX_REPLACEMENT_DELAY);
    let is_replacement =
        recent_events.find_map(|event| event.as_applied_write()).is_some_and(|earlier| earlier.verb == ApiVerb::Delete);
    let kind = context.key.kind;
    (write.is_manual && !is_replacement && !kind.is_workload() && kind != Kind::Node)
        .then(|| WriteEffect::new(vec![ObjectChange::new_creation(kind)]))
}

fn build_node_snapshot(is_cordoned: bool) -> ObjectSnapshot {
    ObjectSnapshot::from_object(Kind::Node, &serde_json::json!({"spec": {"unschedulable": is_cordoned}}))
}
