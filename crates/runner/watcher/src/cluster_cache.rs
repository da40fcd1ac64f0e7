//! Caches the state of the cluster and converts each object update into observations. It performs no I/O, and takes the
//! current time as a parameter.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::actor::ActorRules;
use understudy_core::change::{self, ObjectChange, ObjectSnapshot, PodTemplate, TemplateHistory};
use understudy_core::evidence::ActorClass::{self, Automation, Gitops, Human, Unknown};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::affected_workloads::{find_config_consumers, is_unreferenced_config_write_relevant};
use understudy_core::kubernetes::drift::{DriftTracker, ObservedWrite, is_possible_remediation};
use understudy_core::kubernetes::pod_name::infer_workload_name;
use understudy_core::kubernetes::revision::get_revision_template;
use understudy_core::target::{ObjectRef, Target};
use understudy_kube_read::ClusterObject;
use understudy_storage::WatchLogEntry;

use crate::managed_fields::{ManagedFields, WriteAuthor};
use crate::object::{compute_annotations_digest, find_true_condition, read_count};
use crate::observations::{Actor, ObservationBuffer, WriteMetadata};
use crate::pod_edits::PodEditDetector;
use crate::pod_tracker::PodTracker;

/// If an update arrives more than this long after its `managedFields` time, it was delayed or the clocks are skewed.
const MAX_UPDATE_LATENCY: TimeDelta = TimeDelta::seconds(5);

pub struct ClusterCache {
    actors: ActorRules,
    /// The cached objects, sorted so that the objects of one namespace are contiguous.
    objects: BTreeMap<Target, CachedObject>,
    /// Each workload's template history and latest revision number, held here until the workload itself is listed.
    histories: HashMap<Target, (TemplateHistory, Option<u64>)>,
    pod_tracker: PodTracker,
    pod_edits: PodEditDetector,
    observations: ObservationBuffer,
}

pub struct CachedObject {
    snapshot: ObjectSnapshot,
    managed_fields: ManagedFields,
    history: TemplateHistory,
    /// Stays empty unless a GitOps controller manages the object.
    drift: DriftTracker,
    is_aborted: bool,
    /// The digest of a Service's or an Ingress's annotations, which configure its controller.
    annotations_digest: u32,
}

impl CachedObject {
    pub fn snapshot(&self) -> &ObjectSnapshot {
        &self.snapshot
    }

    pub fn managed_fields(&self) -> &ManagedFields {
        &self.managed_fields
    }
}

impl ClusterCache {
    pub fn new(actors: ActorRules) -> Self {
        let (objects, histories) = (BTreeMap::new(), HashMap::new());
        Self {
            actors,
            objects,
            histories,
            pod_tracker: PodTracker::default(),
            pod_edits: PodEditDetector::default(),
            observations: ObservationBuffer::default(),
        }
    }

    pub fn iter_objects(&self) -> impl Iterator<Item = (&Target, &CachedObject)> {
        self.objects.iter()
    }

    /// Adds an object from a list response as initial state, without recording an action.
    pub fn add_listed_object(&mut self, object: &ClusterObject, now: Time) {
        let Some(kind) = object.get_kind() else { return };
        match kind {
            Kind::Pod => self.update_pod(object, false, now),
            Kind::Job => {}
            Kind::ControllerRevision => self.record_revision(object),
            Kind::ReplicaSet => {
                self.record_revision(object);
                // Most ReplicaSets are old revisions with no replicas, which is also the default for an untracked one.
                if read_count(&object["spec"]["replicas"]) > 0 {
                    self.pod_tracker.update_controller(object, now);
                }
            }
            _ => {
                self.insert_object(object);
                self.update_pod_tracker(object, now);
            }
        }
    }

    /// Applies a watch event and records the actions that it implies.
    pub fn apply_update(&mut self, object: &ClusterObject, is_deleted: bool, now: Time) {
        let Some(kind) = object.get_kind() else { return };
        match (kind, is_deleted) {
            (Kind::Pod, _) => self.update_pod(object, is_deleted, now),
            // A Job has an empty status only in the event of its creation.
            (Kind::Job, false) if object["status"].as_object().is_none_or(|status| status.is_empty()) => {
                let actor = self.find_last_writer(object);
                if is_unreferenced_config_write_relevant(actor.class) {
                    let write = WriteMetadata { actor: &actor, at: now, not_before: None, object: None };
                    let owner = object.get_parent_or_self();
                    self.observations.record_change(owner, ObjectChange::new_creation(kind), &write);
                }
            }
            (Kind::Event, true) | (Kind::Job, false) => {}
            (Kind::Event, false) => self.pod_tracker.record_deletion_event(object, now),
            // On-call usually resolves a failed Job's alert by deleting the Job, but the TTL controller deletes Jobs
            // too.
            (Kind::Job, true) if find_true_condition(object, "Complete").is_none() => {
                let owner = object.get_parent_or_self();
                self.observations.record_unclear_change(owner, "whoever deleted the Job", Unknown, now, now);
            }
            (Kind::Job | Kind::ReplicaSet, true) => self.pod_tracker.remove_object(object),
            (Kind::ReplicaSet, false) => {
                let owner = object.get_parent_or_self();
                // Check the owner's kind too, because a Deployment's update can arrive after its ReplicaSet's.
                let is_watched = owner.has_kind(Kind::Deployment) || self.objects.contains_key(&owner);
                if self.pod_tracker.update_controller(object, now) && !is_watched {
                    self.observations.record_unclear_change(owner, "whoever resized its ReplicaSet", Unknown, now, now);
                }
            }
            (_, true) => {
                let object_key = object.to_target();
                for affected in self
                    .find_affected_targets(&object_key)
                    .into_iter()
                    .filter(|candidate| !candidate.has_kind(Kind::ConfigMap))
                {
                    self.observations.record_unclear_change(
                        affected,
                        &format!("whoever deleted the {kind}"),
                        Unknown,
                        now,
                        now,
                    );
                }
                self.objects.remove(&object_key);
                self.pod_tracker.remove_object(object);
            }
            (_, false) => {
                self.detect_changes(object, now);
                self.update_pod_tracker(object, now);
            }
        }
    }

    /// Records that an unclear action may have affected `target` between `from` and `to`.
    pub fn record_unclear_change(
        &mut self,
        target: Target,
        description: &str,
        class: ActorClass,
        from: Time,
        to: Time,
    ) {
        self.observations.record_unclear_change(target, description, class, from, to);
    }

    /// Removes and returns the observations that have been recorded since the last call.
    pub fn take_observations(&mut self) -> Vec<WatchLogEntry> {
        self.observations.take_entries()
    }

    /// Classifies the pod deletions whose classification delay has elapsed at `now`.
    pub fn resolve_due_deletions(&mut self, now: Time) {
        self.pod_tracker.resolve_due_deletions(now, &mut self.observations);
    }

    pub fn get_oldest_pending_deletion_time(&self) -> Option<Time> {
        self.pod_tracker.get_oldest_pending_deletion_time()
    }

    pub fn flush_pending_deletions(&mut self) {
        self.pod_tracker.flush_pending_deletions(&mut self.observations);
    }

    /// Returns the workloads that a write to `object_key` affects: those that use a ConfigMap, or an HPA's scale
    /// target. Returns `object_key` itself if there are none.
    pub fn find_affected_targets(&self, object_key: &Target) -> Vec<Target> {
        let namespace = object_key.namespace.as_deref().unwrap_or_default();
        let affected: Vec<Target> = if object_key.has_kind(Kind::ConfigMap) {
            let config_map = ObjectRef::new(Kind::ConfigMap, &object_key.workload);
            let templates = self
                .iter_namespace_objects(namespace)
                .map(|(workload, cached)| (workload, cached.snapshot.template.as_ref()));
            find_config_consumers(&config_map, templates).cloned().collect()
        } else {
            let hpa = self.objects.get(object_key).filter(|_| object_key.has_kind(Kind::HorizontalPodAutoscaler));
            hpa.and_then(|hpa| hpa.snapshot.get_scale_target(namespace)).into_iter().collect()
        };
        if affected.is_empty() { vec![object_key.clone()] } else { affected }
    }

    /// Returns the actor for the field manager `manager`, classified by the `[actors]` rules.
    pub fn classify_manager(&self, manager: &str) -> Actor {
        Actor {
            name: manager.into(),
            class: self.actors.classify_field_manager(manager),
            is_field_manager: true,
            reverts_drift: false,
        }
    }

    /// Returns the actor whose `managedFields` entry is the newest.
    fn find_last_writer(&self, object: &ClusterObject) -> Actor {
        let entries = object.iter_managed_fields().filter(|entry| !entry.is_status());
        match entries.max_by_key(|entry| entry.get_time()) {
            Some(entry) => self.classify_manager(entry.get_manager()),
            None => Actor::new_inferred("unnamed", Unknown),
        }
    }

    fn update_pod(&mut self, pod: &ClusterObject, is_deleted: bool, now: Time) {
        self.pod_tracker.update_pod(pod, is_deleted, now);
        let Some(kind) = self.pod_edits.update_pod(pod, is_deleted) else { return };
        // The last writer of a released pod is its controller, and not whoever changed its labels.
        let (actor, workload) = match pod.find_controller() {
            Some(_) => (self.find_last_writer(pod), pod.infer_pod_workload()),
            None => {
                let name = infer_workload_name(pod.get_name());
                (
                    Actor::new_inferred("whoever edited the pod", Human),
                    Target::new(pod.get_namespace().unwrap_or_default(), name, None),
                )
            }
        };
        let write = WriteMetadata {
            actor: &actor,
            at: now,
            not_before: None,
            object: Some(ObjectRef::new(Kind::Pod, pod.get_name())),
        };
        self.observations.record_change(workload, ObjectChange::new(kind), &write);
    }

    fn iter_namespace_objects(&self, namespace: &str) -> impl Iterator<Item = (&Target, &CachedObject)> {
        let objects = self.objects.range(Target::new(namespace, "", None)..);
        objects.take_while(move |(target, _)| target.namespace.as_deref() == Some(namespace))
    }

    /// Adds the pod template of a ReplicaSet or ControllerRevision to its owner's history.
    fn record_revision(&mut self, revision_object: &ClusterObject) {
        let template = PodTemplate::from_json(get_revision_template(revision_object).clone());
        let Some((owner, template)) = revision_object.find_parent().zip(template) else { return };
        let ((history, latest_revision), revision_number) =
            (self.histories.entry(owner).or_default(), revision_object.find_revision_number());
        if revision_number > *latest_revision {
            *latest_revision = revision_number;
            history.record_current_template(&template, revision_number);
        } else {
            history.insert_earlier_template(&template, revision_number);
        }
    }

    /// Caches `object` and returns the entry that it replaces.
    fn insert_object(&mut self, object: &ClusterObject) -> Option<CachedObject> {
        let (object_key, snapshot) = (object.to_target(), ObjectSnapshot::from_object(object.get_kind(), object));
        let before = self.objects.remove(&object_key);
        let mut history = match &before {
            Some(before) => before.history.clone(),
            None => self.histories.remove(&object_key).unwrap_or_default().0,
        };
        if let Some(template) = &snapshot.template {
            // A workload created during the session has no revision annotation yet, so default to revision 1.
            history.record_current_template(
                template,
                (history == TemplateHistory::default()).then(|| object.find_revision_number().unwrap_or(1)),
            );
        }
        let drift = before.as_ref().map_or_default(|before| before.drift.clone());
        let (managed_fields, is_aborted) = (ManagedFields::from_object(object), object["status"]["abort"] == true);
        let annotations_digest = compute_annotations_digest(object);
        self.objects.insert(
            object_key,
            CachedObject { snapshot, managed_fields, history, drift, is_aborted, annotations_digest },
        );
        before
    }

    fn update_pod_tracker(&mut self, object: &ClusterObject, now: Time) {
        match object.get_kind() {
            Some(Kind::StatefulSet | Kind::DaemonSet) => drop(self.pod_tracker.update_controller(object, now)),
            Some(Kind::Node) => {
                let cordoned_by =
                    (object["spec"]["unschedulable"] == true).then(|| {
                        match ManagedFields::from_object(object).find_cordon_manager() {
                            Some(manager) => self.classify_manager(manager),
                            None => Actor::new_inferred("whoever cordoned the node", Unknown),
                        }
                    });
                self.pod_tracker.update_node(object, cordoned_by);
            }
            _ => {}
        }
    }

    /// Caches `object` and records how it differs from the previously cached state.
    fn detect_changes(&mut self, object: &ClusterObject, now: Time) {
        let object_key = object.to_target();
        let Some(before) = self.insert_object(object) else { return self.handle_creation(object, now) };
        let after = &self.objects[&object_key];
        if after.is_aborted && !before.is_aborted {
            self.observations.record_unclear_change(
                object_key.clone(),
                "whoever aborted the Rollout",
                Unknown,
                now,
                now,
            );
        }
        let mut changes = change::classify_changes(&before.snapshot, &after.snapshot, &before.history);
        changes.extend(
            (before.annotations_digest != after.annotations_digest).then(|| ObjectChange::new_edit("metadata")),
        );
        if changes.is_empty() {
            return;
        }
        let (mut actor, written_at) = self.infer_actor(&object_key, &before, after, &changes);
        let has_gitops = before
            .managed_fields
            .iter_manager_names()
            .any(|manager| self.actors.classify_field_manager(manager) == Gitops);
        if has_gitops || actor.class == Gitops {
            let CachedObject { snapshot, drift, .. } =
                self.objects.get_mut(&object_key).expect("the object was inserted above");
            let write = ObservedWrite {
                actor_class: actor.class,
                changes: &changes,
                before: Some(&before.snapshot),
                after: Some(snapshot),
                is_same_manifest: false,
            };
            if let Some(class) = drift.record_write(write) {
                actor = Actor {
                    reverts_drift: true,
                    ..Actor::new_inferred(&format!("{} undoing drift", actor.name), class)
                };
            } else if is_possible_remediation(&actor.name, &changes) {
                actor = Actor::new_inferred(&actor.name, Unknown);
            }
        }
        if changes.iter().any(|change| change.kind != ActionKind::Scale) {
            self.pod_tracker.mark_template_changed(object, now);
        }
        let not_before = written_at.filter(|&time| now - time > MAX_UPDATE_LATENCY);
        self.record_changes(&object_key, changes, WriteMetadata { actor: &actor, at: now, not_before, object: None });
    }

    /// Records the creation of an object that is not a workload or a node. Controllers create such objects routinely, so
    /// theirs count only if it is a ConfigMap that a workload already references.
    fn handle_creation(&mut self, object: &ClusterObject, now: Time) {
        let Some(kind) = object.get_kind().filter(|kind| !kind.runs_pods()) else { return };
        let actor = self.find_last_writer(object);
        if kind == Kind::ConfigMap || is_unreferenced_config_write_relevant(actor.class) {
            let write = WriteMetadata { actor: &actor, at: now, not_before: None, object: None };
            self.record_changes(&object.to_target(), vec![ObjectChange::new_creation(kind)], write);
        }
    }

    /// Returns the actor that made `changes`, and the time of the write if `managedFields` has it.
    fn infer_actor(
        &self,
        object_key: &Target,
        before: &CachedObject,
        after: &CachedObject,
        changes: &[ObjectChange],
    ) -> (Actor, Option<Time>) {
        let is_replicas_only = changes.iter().all(|change| change.kind == ActionKind::Scale);
        let class = match after.managed_fields.infer_author(&before.managed_fields, is_replicas_only) {
            WriteAuthor::Manager(manager, _)
                if changes.iter().all(|change| change.is_from_reloader)
                    && self.classify_manager(manager).class == Unknown =>
            {
                return (Actor::new_inferred(manager, Automation), None);
            }
            WriteAuthor::Manager(manager, time) => return (self.classify_manager(manager), time),
            // Scaling to zero through `/scale` removes the field, so no manager is recorded. An HPA never scales to
            // zero, but KEDA does.
            _ if is_replicas_only && after.snapshot.replicas == Some(0) => {
                if self.is_scaled_by_keda(object_key) {
                    Unknown
                } else {
                    Human
                }
            }
            WriteAuthor::RemovedFrom(manager) if matches!(self.classify_manager(manager).class, Human | Gitops) => {
                Human
            }
            WriteAuthor::RemovedFrom(_) | WriteAuthor::Unknown => Unknown,
        };
        (Actor::new_inferred("unnamed", class), None)
    }

    fn is_scaled_by_keda(&self, workload: &Target) -> bool {
        let namespace = workload.namespace.as_deref().unwrap_or_default();
        let scales_workload = |hpa: &CachedObject| {
            hpa.snapshot.get_scale_target(namespace).is_some_and(|candidate| candidate.matches(workload))
        };
        let is_managed_by_keda =
            |hpa: &CachedObject| hpa.managed_fields.iter_manager_names().any(|manager| manager.starts_with("keda"));
        self.iter_namespace_objects(namespace).any(|(candidate, hpa)| {
            candidate.has_kind(Kind::HorizontalPodAutoscaler) && is_managed_by_keda(hpa) && scales_workload(hpa)
        })
    }

    fn record_changes(&mut self, object_key: &Target, changes: Vec<ObjectChange>, mut write: WriteMetadata) {
        for affected in self.find_affected_targets(object_key) {
            if affected.has_kind(Kind::ConfigMap) && !is_unreferenced_config_write_relevant(write.actor.class) {
                continue;
            }
            let kind = object_key.workload_kind.as_deref().unwrap_or_default();
            write.object = (affected != *object_key).then(|| ObjectRef::new(kind, &object_key.workload));
            for mut change in changes.iter().cloned() {
                if object_key.has_kind(Kind::ConfigMap) {
                    change.arguments.config_map = Some(object_key.workload.to_string());
                }
                self.observations.record_change(affected.clone(), change, &write);
            }
        }
    }
}
