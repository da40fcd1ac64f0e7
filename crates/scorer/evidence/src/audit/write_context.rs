//! Infers what a write changed from the controller writes that follow it.

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::ObjectChange;
use understudy_core::kubernetes::Kind;

use super::context::AuditContext;
use super::object_event::{ObjectEvent, ObjectEventKind, ObjectWrite};
use super::reduced_entry::{ClientTool, RequestBody, RevisionWrite};
use super::route::Subresource;
use crate::key::ObjectKey;
use crate::revisions::{WorkloadRevisions, build_rollback};

/// A controller normally reacts to a new spec within this time. An overloaded one reacts within `MAX_REACTION_DELAY`.
const NORMAL_REACTION_DELAY: TimeDelta = TimeDelta::seconds(5);
const MAX_REACTION_DELAY: TimeDelta = TimeDelta::seconds(30);
/// The maximum wait for the new ReplicaSet under the Recreate strategy, which first terminates the old pods.
const POD_TERMINATION_TIMEOUT: TimeDelta = TimeDelta::minutes(2);
/// The maximum time until a rollout scales down the old ReplicaSet.
const ROLLOUT_TIMEOUT: TimeDelta = TimeDelta::minutes(10);
/// The maximum time between the requests of a single command.
const MAX_FOLLOW_UP_DELAY: TimeDelta = TimeDelta::seconds(2);

/// The events before and after one write to an object.
pub struct WriteContext<'a> {
    pub key: &'a ObjectKey,
    pub time: Time,
    pub earlier_events: &'a [ObjectEvent<'a>],
    pub later_events: &'a [ObjectEvent<'a>],
    /// The highest revision number that the controller wrote before this write.
    pub max_revision_number: Option<u64>,
    pub revisions: WorkloadRevisions<'a>,
    pub audit_context: &'a AuditContext<'a>,
}

impl<'a> WriteContext<'a> {
    /// Iterates over the applied writes to the object that follow within `window`.
    pub fn iter_writes_within(&self, window: TimeDelta) -> impl Iterator<Item = &'a ObjectWrite<'a>> {
        self.later_events
            .iter()
            .take_while(move |event| event.time - self.time <= window)
            .filter_map(ObjectEvent::as_applied_write)
    }

    /// Iterates over the controller events that follow within `window`, stopping at the next command's write.
    fn iter_controller_events_within(&self, window: TimeDelta) -> impl Iterator<Item = &'a ObjectEvent<'a>> {
        let is_next_command = |event: &ObjectEvent| {
            event.as_applied_write().is_some_and(|write| !is_apply_follow_up(write, event.time - self.time))
        };
        let events_before_next_command = self
            .later_events
            .iter()
            .take_while(move |event| event.time - self.time <= window && !is_next_command(event));
        events_before_next_command.filter(|event| event.as_write().is_none())
    }

    fn iter_revision_writes_within(&self, window: TimeDelta) -> impl Iterator<Item = &'a RevisionWrite> {
        self.iter_controller_events_within(window).filter_map(|event| {
            if let ObjectEventKind::Revision(revision_write) = &event.kind { Some(&**revision_write) } else { None }
        })
    }

    pub fn has_controller_reaction(&self) -> bool {
        self.iter_controller_events_within(MAX_REACTION_DELAY).next().is_some()
    }

    pub fn iter_revision_writes(&self) -> impl Iterator<Item = &'a RevisionWrite> {
        self.iter_revision_writes_within(MAX_REACTION_DELAY)
    }

    /// Returns true if the controller did not react to `write`, although the log covers the reaction time and contains
    /// the controller's writes.
    pub fn is_ignored_by_controller(&self, write: &ObjectWrite) -> bool {
        // Pod health changes also cause status updates, so use a shorter window if ReplicaSet writes are logged.
        let status_window = match (self.has_replica_set_logging(), write.subresource) {
            (true, Subresource::Scale) => TimeDelta::zero(),
            (true, _) => NORMAL_REACTION_DELAY,
            (false, _) => MAX_REACTION_DELAY,
        };
        self.key.kind != Kind::Rollout
            && self.audit_context.controller_logged_kinds.contains(&self.key.kind)
            && self.audit_context.covered_intervals.contains(self.time, self.time + NORMAL_REACTION_DELAY)
            && self.iter_writes_within(MAX_FOLLOW_UP_DELAY).all(|write| is_apply_follow_up(write, TimeDelta::zero()))
            && self.iter_revision_writes().next().is_none()
            && self.iter_controller_events_within(status_window).next().is_none()
    }

    fn has_replica_set_logging(&self) -> bool {
        self.key.kind == Kind::Deployment && self.audit_context.controller_logged_kinds.contains(&Kind::ReplicaSet)
    }

    /// Returns the controller write that created a new revision, if any.
    pub fn find_created_revision(&self) -> Option<&'a RevisionWrite> {
        self.iter_revision_writes().next().and(
            self.iter_revision_writes_within(POD_TERMINATION_TIMEOUT).find(|revision_write| revision_write.is_creation),
        )
    }

    /// Returns true if `write` is known to have restored a template that the workload had before.
    pub fn is_template_reused(&self, write: &ObjectWrite) -> bool {
        matches!(&write.request_body, RequestBody::Patch(patch) if write.tool != ClientTool::BulkApply && is_rollout_undo(write, patch.replaces_template()))
            || self.find_renumbered_revision().is_some()
    }

    /// Returns the controller write that made an old revision current, if the log shows it unambiguously.
    fn find_renumbered_revision(&self) -> Option<&'a RevisionWrite> {
        let first_write = self.iter_revision_writes().next().filter(|_| self.find_created_revision().is_none())?;
        if matches!(self.key.kind, Kind::StatefulSet | Kind::DaemonSet) {
            return Some(first_write);
        }
        // The revision was renumbered if its number exceeds all earlier numbers in the log and is not its first number.
        let is_reused = self.revisions.find_by_name(&first_write.name)?.get_first_number() < first_write.number;
        let is_new_number = match self.max_revision_number {
            Some(max_number) => first_write.number > Some(max_number),
            None => self
                .iter_revision_writes_within(ROLLOUT_TIMEOUT)
                .any(|other_write| other_write.name != first_write.name),
        };
        (is_reused && is_new_number).then_some(first_write)
    }

    /// Returns the template changes that the controller's writes imply, or `None` if they imply none.
    /// `current_revision` is the name of the ReplicaSet that was current before the write.
    pub fn infer_template_changes(&self, current_revision: Option<&str>) -> Option<Vec<ObjectChange>> {
        if let Some(created_revision) = self.find_created_revision() {
            let inferred_changes = self
                .revisions
                .find_by_name(&created_revision.name)
                .map(|revision| self.revisions.infer_changes(revision));
            return Some(inferred_changes.filter(|changes| !changes.is_empty()).unwrap_or_else(build_unclear_changes));
        }
        let first_write = self.iter_revision_writes().next()?;
        let other_revision = self
            .iter_revision_writes_within(ROLLOUT_TIMEOUT)
            .find(|revision_write| revision_write.name != first_write.name)
            .map(|revision_write| &*revision_write.name);
        let revision = self.revisions.find_by_name(&first_write.name);
        let build_rollback_changes = || {
            vec![build_rollback(
                current_revision.or(other_revision).and_then(|name| self.revisions.find_by_name(name)),
                revision,
            )]
        };
        match revision {
            _ if self.find_renumbered_revision().is_some() => Some(build_rollback_changes()),
            _ if first_write.number.is_some()
                || current_revision.or(other_revision).is_none_or(|name| *name == *first_write.name) =>
            {
                None
            }
            // A delayed revision write may be the next step of a rollout that is already in progress.
            _ if self.iter_revision_writes_within(NORMAL_REACTION_DELAY).next().is_none() => {
                Some(build_unclear_changes())
            }
            Some(revision) => revision.is_reused().then(build_rollback_changes),
            // Scaling during a rollout also writes to two ReplicaSets.
            None => Some(build_unclear_changes()),
        }
    }
}

/// Returns true if `write`, sent `elapsed` after another write, may be one of the up to three follow-up patches with
/// which a server-side apply migrates field ownership.
pub fn is_apply_follow_up(write: &ObjectWrite, elapsed: TimeDelta) -> bool {
    matches!(write.tool, ClientTool::KubectlServerSideApply | ClientTool::KubectlMetadata | ClientTool::BulkApply)
        && elapsed <= MAX_FOLLOW_UP_DELAY
}

pub fn is_rollout_undo(write: &ObjectWrite, replaces_template: bool) -> bool {
    replaces_template && matches!(write.tool, ClientTool::KubectlWithoutFieldManager | ClientTool::KubectlRollout)
}

pub fn build_unclear_changes() -> Vec<ObjectChange> {
    vec![ObjectChange::new(ActionKind::Unclear)]
}
