//! The ReplicaSets and ControllerRevisions of each workload, with their pod templates, numbers and creation times.

use std::collections::{BTreeMap, BTreeSet};

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::change::{ObjectChange, PodTemplate, TemplateHistory, classify_changes};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::pod_name::infer_deployment_name;
use understudy_core::kubernetes::revision::{get_template_keys, parse_revision_numbers};

use crate::json::RawFields;
use crate::key::ObjectKey;
use crate::metadata::{RawController, find_entry};

/// The number of revisions retained per workload, which is four times the default `revisionHistoryLimit`.
const MAX_REVISION_COUNT: usize = 40;

/// One ReplicaSet or ControllerRevision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Revision {
    pub name: Box<str>,
    pub created_at: Time,
    /// The known revision numbers. Each rollback to this revision assigns a new number. A ReplicaSet keeps its previous
    /// numbers in an annotation; a ControllerRevision does not.
    pub numbers: BTreeSet<u64>,
    pub template: Option<PodTemplate>,
}

/// The revisions of all workloads, keyed by workload.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RevisionCatalog(BTreeMap<ObjectKey, Vec<Revision>>);

/// The revisions of one workload, sorted by creation time.
#[derive(Debug, Clone, Copy, Default)]
pub struct WorkloadRevisions<'a>(&'a [Revision]);

impl Revision {
    /// Parses an element of `kubectl get rs,controllerrevisions -o json`. Returns `None` for an object of another kind.
    pub fn from_export(object: &RawFields) -> Option<(ObjectKey, Self)> {
        // The elements of a list from the API server have no `kind` field.
        let has_no_kind = !object.contains_key("kind") && object.contains_key("metadata");
        if !has_no_kind
            && !matches!(Kind::from_name(&object.get_string("kind")), Some(Kind::ReplicaSet | Kind::ControllerRevision))
        {
            return None;
        }
        let (workload, revision) =
            Self::from_object(object, None, |json| PodTemplate::from_json(serde_json::from_str(json).ok()?))?;
        (!revision.numbers.is_empty() || !has_no_kind).then_some((workload, revision))
    }

    /// Parses `object` into the key of its workload and a revision.
    ///
    /// `request_time` is the creation time of an object without a `creationTimestamp`, as in a create request.
    /// `template` parses the JSON of a pod template.
    pub fn from_object(
        object: &RawFields,
        request_time: Option<Time>,
        template: impl FnOnce(&str) -> Option<PodTemplate>,
    ) -> Option<(ObjectKey, Self)> {
        let metadata = object.get_object("metadata");
        let name = metadata.get_string("name");
        let (namespace, controller) = (metadata.get_string("namespace"), RawController::from_metadata(&metadata));
        let workload = match controller.as_ref().map(RawController::as_reference) {
            Some(controller)
                if let Some(kind) = controller.get_kind()
                    && kind.is_workload() =>
            {
                ObjectKey::new(&namespace, kind, controller.name)
            }
            _ => ObjectKey::new(&namespace, Kind::Deployment, infer_deployment_name(&name).unwrap_or(&name)),
        };
        let annotations = metadata.get_object("annotations");
        let numbers = parse_revision_numbers(object.get_number("revision"), |key| find_entry(&annotations, key));
        let (first_key, nested_keys) = get_template_keys(object.contains_key("data")).split_first()?;
        let template = nested_keys
            .iter()
            .fold(object.get_raw(first_key), |json, key| RawFields::parse(json?).get_raw(key))
            .and_then(template);
        let created_at = metadata.get_time("creationTimestamp").or(request_time.map(|time| time.trunc_subsecs(0)))?;
        Some((workload, Self { name: name.into(), created_at, numbers, template }))
    }

    pub fn get_first_number(&self) -> Option<u64> {
        self.numbers.first().copied()
    }

    pub fn is_reused(&self) -> bool {
        self.numbers.len() > 1
    }
}

impl RevisionCatalog {
    /// Inserts `revision`, or merges it into an existing revision with the same name and creation time.
    pub fn insert(&mut self, workload: &ObjectKey, revision: &Revision) {
        let revisions = self.0.entry(workload.clone()).or_default();
        match revisions.binary_search_by_key(&(revision.created_at, &revision.name), |existing| {
            (existing.created_at, &existing.name)
        }) {
            Ok(index) => {
                let existing = &mut revisions[index];
                existing.numbers.extend(&revision.numbers);
                existing.template = existing.template.take().or_else(|| revision.template.clone());
            }
            Err(index) => revisions.insert(index, revision.clone()),
        }
    }

    /// Retains the `MAX_REVISION_COUNT` newest revisions of each workload.
    pub fn remove_old_revisions(&mut self) {
        for revisions in self.0.values_mut() {
            revisions.drain(..revisions.len().saturating_sub(MAX_REVISION_COUNT));
        }
    }

    pub fn get_revisions(&self, workload: &ObjectKey) -> WorkloadRevisions<'_> {
        WorkloadRevisions(self.0.get(workload).map_or_default(Vec::as_slice))
    }

    pub fn iter_workloads(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.keys()
    }

    pub fn iter_namespace_workloads<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        self.0
            .range(ObjectKey::new_lower_bound(namespace)..)
            .map(|(key, _)| key)
            .take_while(move |key| &*key.namespace == namespace)
    }
}

impl<'a> WorkloadRevisions<'a> {
    /// Iterates over the revisions, oldest first.
    pub fn iter(self) -> impl Iterator<Item = &'a Revision> {
        self.0.iter()
    }

    pub fn find_by_name(self, name: &str) -> Option<&'a Revision> {
        self.0.iter().rfind(|revision| &*revision.name == name)
    }

    pub fn iter_created_until(self, time: Time) -> impl DoubleEndedIterator<Item = &'a Revision> {
        self.0[..self.0.partition_point(|revision| revision.created_at <= time)].iter()
    }

    /// Returns the newest revision created at or before `time`. Creation times have one-second resolution, so the
    /// revision number breaks ties.
    pub fn find_newest_at(self, time: Time) -> Option<&'a Revision> {
        self.iter_created_until(time).max_by_key(|revision| (revision.created_at, revision.get_first_number()))
    }

    /// Infers the changes that created `revision`. Returns an empty vector for the workload's initial revision.
    pub fn infer_changes(self, revision: &Revision) -> Vec<ObjectChange> {
        let other_revisions =
            || self.iter_created_until(revision.created_at).rev().filter(|other| other.name != revision.name);
        let number = revision.get_first_number();
        let numbered_predecessor =
            number.and_then(|number| other_revisions().find(|other| other.numbers.contains(&number.wrapping_sub(1))));
        // A ControllerRevision loses its first number when it is rolled back to, so fall back to creation order.
        let find_previous_by_time = || {
            other_revisions().next().filter(|other| other.get_first_number() > number || self.is_renumbered(revision))
        };
        match numbered_predecessor.filter(|_| !self.is_renumbered(revision)).or_else(find_previous_by_time) {
            None if number == Some(1) || other_revisions().next().is_none() && self.is_renumbered(revision) => {
                Vec::new()
            }
            Some(Revision { template: Some(old_template), .. }) if let Some(new_template) = &revision.template => {
                let mut history = TemplateHistory::default();
                for other in other_revisions().rev() {
                    other
                        .template
                        .iter()
                        .for_each(|template| history.insert_earlier_template(template, other.get_first_number()));
                }
                history.record_current_template(old_template, number.and_then(|number| number.checked_sub(1)));
                let changes = classify_changes(&old_template.clone().into(), &new_template.clone().into(), &history);
                if changes.is_empty() { vec![ObjectChange::new(ActionKind::Unclear)] } else { changes }
            }
            _ => vec![ObjectChange::new(ActionKind::Unclear)],
        }
    }

    /// Returns true if a revision created after `revision` has a lower number than all known numbers of `revision`.
    pub fn is_renumbered(self, revision: &Revision) -> bool {
        let has_lower_number = |other: &Revision| {
            other.get_first_number().is_some() && other.get_first_number() < revision.get_first_number()
        };
        self.0.iter().any(|other| other.created_at > revision.created_at && has_lower_number(other))
    }

    /// Returns the revision that the workload was rolled back to from `current`, if any.
    pub fn find_rollback_target(self, current: &Revision) -> Option<&'a Revision> {
        self.0.iter().find(|other| find_number_before_rollback(current, other).is_some())
    }
}

/// Builds the change for a rollback from `from` to `to`, including the revision numbers if they are known.
pub fn build_rollback(from: Option<&Revision>, to: Option<&Revision>) -> ObjectChange {
    let from_number = from.zip(to).and_then(|(from, to)| find_number_before_rollback(from, to));
    let revision =
        from_number.zip(to).and_then(|(from_number, to)| to.numbers.range(..from_number).next_back().copied());
    ObjectChange::new_rollback(revision, from_number.and_then(|from_number| from_number.checked_sub(1)))
}

/// Returns the number `n` of `from` for which `to` was renumbered to `n + 1`. The first number of `to` is not
/// considered.
fn find_number_before_rollback(from: &Revision, to: &Revision) -> Option<u64> {
    to.numbers.iter().skip(1).map(|number| number - 1).find(|from_number| from.numbers.contains(from_number))
}
