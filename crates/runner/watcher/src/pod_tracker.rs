//! Classifies pod deletions. A deletion records no field manager, so it is attributed to a human only when every
//! automatic cause is ruled out.
//!
//! Evidence of the cause arrives on other watches in no fixed order, so each deletion is classified after
//! `CLASSIFICATION_DELAY`.

use std::collections::{HashMap, VecDeque};

use chrono::TimeDelta;
use serde_json::Value;
use understudy_core::Time;
use understudy_core::action::{ActionArguments, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::digest::compute_digest;
use understudy_core::evidence::ActorClass::{Automation, Human, Unknown};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drain::{DrainStep, NodeDrain, RemovalMethod};
use understudy_core::target::{ObjectRef, Target};
use understudy_kube_read::{ClusterObject, iter_items};

use crate::object::{find_true_condition, read_count, read_string};
use crate::observations::{Actor, ObservationBuffer, WriteMetadata};

const CLASSIFICATION_DELAY: TimeDelta = TimeDelta::seconds(3);
/// A rollout that has deleted no pod for this long is considered finished or stalled.
const INACTIVITY_TIMEOUT: TimeDelta = TimeDelta::minutes(10);

/// A 64-bit digest of a `uid`, which needs about a fifth of the memory of the string.
type UidDigest = u64;

#[derive(Default)]
pub struct PodTracker {
    pods: HashMap<UidDigest, PodState>,
    /// The number of pods of each controller that are neither completed nor terminating.
    live_pod_counts: HashMap<UidDigest, u32>,
    controllers: HashMap<UidDigest, ControllerState>,
    nodes: HashMap<String, NodeState>,
    /// When each `SuccessfulDelete` event was received, keyed by controller and pod name.
    controller_deletions: HashMap<(UidDigest, String), Time>,
    pending_deletions: VecDeque<PodDeletion>,
}

struct PodState {
    first_seen_at: Time,
    /// The controller whose entry in `live_pod_counts` includes this pod.
    counted_by: Option<UidDigest>,
}

/// The tracked state of a ReplicaSet, StatefulSet or DaemonSet.
struct ControllerState {
    workload: Target,
    /// The desired replica count. For a DaemonSet, it is `status.desiredNumberScheduled`.
    replicas: u32,
    /// The replica count and the time of the last scale-down. The count may have been raised since.
    last_scale_down: Option<(u32, Time)>,
    /// Whether the controller replaces its own pods when its template changes. This is false for a ReplicaSet.
    has_rolling_update: bool,
    is_rolling_out: bool,
    template_changed_at: Option<Time>,
    /// When the controller's template last changed or it last deleted a pod.
    last_active_at: Option<Time>,
}

struct NodeState {
    cordoned_by: Option<Actor>,
    /// Whether a node autoscaler has tainted the node for removal.
    is_marked_for_removal: bool,
    /// The latest drain since the node was cordoned.
    drain: Option<NodeDrain>,
}

struct PodDeletion {
    deleted_at: Time,
    pod: Target,
    first_seen_at: Time,
    /// The UID digest of the pod's controller, and its kind if that is known.
    owner: Option<(UidDigest, Option<Kind>)>,
    /// The workload according to the pod's own metadata, for when its controller is not tracked.
    inferred_workload: Target,
    /// The number of live pods of the owning controller, including this pod.
    live_pod_count: u32,
    is_during_rollout: bool,
    node_name: String,
    phase: String,
    /// The reason of the pod's `DisruptionTarget` condition, or empty if it has none.
    disruption_reason: String,
}

enum DeletionCause {
    /// The deletion is a consequence of another change, or was made by the control plane.
    Automatic,
    Eviction,
    /// Every automatic cause is ruled out, so a human deleted the pod.
    Manual,
    Ambiguous,
}

impl PodTracker {
    /// Updates the live pod counts, and queues a deletion for classification if a tracked pod is terminating or
    /// deleted.
    pub fn update_pod(&mut self, object: &ClusterObject, is_deleted: bool, now: Time) {
        let (id, phase) = (compute_digest(object.get_uid()), read_string(&object["status"]["phase"]));
        let owner =
            object.find_controller_reference().map(|owner| (compute_digest(&owner.uid), Kind::from_name(&owner.kind)));
        let live_pod_count =
            owner.as_ref().and_then(|(owner, _)| self.live_pod_counts.get(owner)).copied().unwrap_or(0);
        let previous = self.pods.remove(&id);
        if let Some(owner) = previous.as_ref().and_then(|pod| pod.counted_by) {
            self.adjust_live_pod_count(owner, -1);
        }
        if !is_deleted && !object.is_terminating() {
            let counted_by = owner.map(|(owner, _)| owner).filter(|_| !matches!(phase, "Failed" | "Succeeded"));
            counted_by.inspect(|&owner| self.adjust_live_pod_count(owner, 1));
            self.pods.insert(id, PodState { first_seen_at: previous.map_or(now, |pod| pod.first_seen_at), counted_by });
        } else if let Some(PodState { first_seen_at, .. }) = previous {
            self.pending_deletions.push_back(PodDeletion {
                deleted_at: now,
                pod: object.to_target(),
                inferred_workload: object.infer_pod_workload(),
                first_seen_at,
                live_pod_count,
                is_during_rollout: owner
                    .as_ref()
                    .and_then(|(id, _)| self.controllers.get(id))
                    .is_some_and(|entry| entry.is_rolling_out),
                owner,
                node_name: read_string(&object["spec"]["nodeName"]).into(),
                phase: phase.into(),
                disruption_reason: find_true_condition(object, "DisruptionTarget")
                    .map_or("", |entry| read_string(&entry["reason"]))
                    .into(),
            });
        }
    }

    fn adjust_live_pod_count(&mut self, owner: UidDigest, delta: i32) {
        match self.live_pod_counts.remove(&owner).unwrap_or(0).saturating_add_signed(delta) {
            0 => {}
            live_pod_count => drop(self.live_pod_counts.insert(owner, live_pod_count)),
        }
    }

    /// Updates the state of a controller, and returns whether its replica count changed.
    pub fn update_controller(&mut self, object: &ClusterObject, now: Time) -> bool {
        let (id, spec, status) = (compute_digest(object.get_uid()), &object["spec"], &object["status"]);
        let (kind, workload) = (object.get_kind(), object.get_parent_or_self());
        let replicas = read_count(if kind == Some(Kind::DaemonSet) {
            &status["desiredNumberScheduled"]
        } else {
            &spec["replicas"]
        });
        let has_rolling_update = kind != Some(Kind::ReplicaSet) && spec["updateStrategy"]["type"] != "OnDelete";
        let has_outdated_pods = read_count(&status["updatedReplicas"]) < read_count(&status["replicas"])
            || read_count(&status["updatedNumberScheduled"]) < read_count(&status["currentNumberScheduled"]);
        let previous = self.controllers.remove(&id);
        let previous_replicas = previous.as_ref().map_or(0, |previous| previous.replicas);
        let (last_scale_down, template_changed_at, last_active_at) = previous.map_or((None, None, None), |previous| {
            (previous.last_scale_down, previous.template_changed_at, previous.last_active_at)
        });
        let last_scale_down = (replicas < previous_replicas).then_some((replicas, now)).or(last_scale_down);
        let is_rolling_out = has_rolling_update && has_outdated_pods;
        self.controllers.insert(
            id,
            ControllerState {
                workload,
                replicas,
                last_scale_down,
                has_rolling_update,
                is_rolling_out,
                template_changed_at,
                last_active_at,
            },
        );
        replicas != previous_replicas
    }

    pub fn mark_template_changed(&mut self, workload: &ClusterObject, now: Time) {
        if let Some(controller) = self.controllers.get_mut(&compute_digest(workload.get_uid())) {
            (controller.template_changed_at, controller.last_active_at) = (Some(now), Some(now));
        }
    }

    pub fn update_node(&mut self, object: &ClusterObject, cordoned_by: Option<Actor>) {
        let name = object.get_name();
        let is_removal_taint =
            |key: &str| key == "ToBeDeletedByClusterAutoscaler" || key.starts_with("karpenter.sh/disrupt");
        let is_marked_for_removal =
            iter_items(&object["spec"]["taints"]).any(|taint| is_removal_taint(read_string(&taint["key"])));
        let drain = self.nodes.get(name).and_then(|node| node.drain).filter(|_| cordoned_by.is_some());
        self.nodes.insert(name.into(), NodeState { cordoned_by, is_marked_for_removal, drain });
    }

    pub fn remove_object(&mut self, object: &ClusterObject) {
        self.controllers.remove(&compute_digest(object.get_uid()));
        if object.get_kind() == Some(Kind::Node) {
            self.nodes.remove(object.get_name());
        }
    }

    /// Records a controller's `SuccessfulDelete` event, whose message is "Deleted pod: NAME" or "delete Pod NAME in
    /// StatefulSet OWNER successful".
    pub fn record_deletion_event(&mut self, event: &Value, now: Time) {
        let is_before_name = |word: &str| word.trim_end_matches(':').eq_ignore_ascii_case("pod");
        if let Some(name) = read_string(&event["message"]).split(' ').skip_while(|word| !is_before_name(word)).nth(1) {
            self.controller_deletions
                .insert((compute_digest(read_string(&event["involvedObject"]["uid"])), name.into()), now);
        }
    }

    pub fn get_oldest_pending_deletion_time(&self) -> Option<Time> {
        self.pending_deletions.front().map(|deletion| deletion.deleted_at)
    }

    /// Classifies and records the deletions that are at least `CLASSIFICATION_DELAY` old at `now`.
    pub fn resolve_due_deletions(&mut self, now: Time, observations: &mut ObservationBuffer) {
        while let Some(deletion) =
            self.pending_deletions.pop_front_if(|deletion| now - deletion.deleted_at >= CLASSIFICATION_DELAY)
        {
            let cause = self.classify_deletion(&deletion);
            self.record_deletion(&deletion, cause, observations);
        }
        // A StatefulSet reuses pod names, so expire old events before they can match a later deletion.
        self.controller_deletions.retain(|_, received_at| now - *received_at < CLASSIFICATION_DELAY * 2);
    }

    /// Classifies all pending deletions at the end of a session. Evidence of an automatic cause may have been missed,
    /// so `Manual` is downgraded to `Ambiguous`.
    pub fn flush_pending_deletions(&mut self, observations: &mut ObservationBuffer) {
        while let Some(deletion) = self.pending_deletions.pop_front() {
            let cause = self.classify_deletion(&deletion);
            self.record_deletion(
                &deletion,
                if matches!(cause, DeletionCause::Manual) { DeletionCause::Ambiguous } else { cause },
                observations,
            );
        }
    }

    fn classify_deletion(&mut self, deletion: &PodDeletion) -> DeletionCause {
        let is_node_deleted =
            !deletion.node_name.is_empty() && !self.nodes.is_empty() && !self.nodes.contains_key(&deletion.node_name);
        match deletion.disruption_reason.as_str() {
            _ if deletion.phase == "Succeeded" || is_node_deleted => return DeletionCause::Automatic,
            "EvictionByEvictionAPI" => return DeletionCause::Eviction,
            // The kubelet terminates a pod but leaves its object, which a human or the garbage collector deletes.
            "" | "TerminationByKubelet" => {}
            // The remaining reasons are preemption, taint-based eviction and garbage collection.
            _ => return DeletionCause::Automatic,
        }
        let Some((id, owner_kind)) = &deletion.owner else { return DeletionCause::Ambiguous };
        let has_controller_event =
            self.controller_deletions.remove(&(*id, deletion.pod.workload.to_string())).is_some();
        let Some(controller) = self.controllers.get_mut(id) else {
            let is_tracked_kind = matches!(owner_kind, Some(Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet));
            return if has_controller_event || is_tracked_kind {
                DeletionCause::Automatic
            } else {
                DeletionCause::Ambiguous
            };
        };
        let recent_scale_down = controller
            .last_scale_down
            .filter(|&(_, scaled_at)| deletion.deleted_at - scaled_at < CLASSIFICATION_DELAY)
            .map(|(replicas, _)| replicas);
        let is_surplus = deletion.live_pod_count > controller.replicas
            || recent_scale_down.is_some_and(|desired| deletion.live_pod_count > desired);
        let is_replaced = controller.has_rolling_update
            && controller.template_changed_at.is_some_and(|changed_at| deletion.first_seen_at <= changed_at)
            && controller.last_active_at.is_some_and(|active_at| deletion.deleted_at - active_at < INACTIVITY_TIMEOUT);
        if has_controller_event || is_surplus || is_replaced {
            controller.last_active_at = Some(deletion.deleted_at);
            DeletionCause::Automatic
        } else if deletion.is_during_rollout || deletion.phase == "Failed" {
            DeletionCause::Ambiguous
        } else {
            DeletionCause::Manual
        }
    }

    fn record_deletion(&mut self, deletion: &PodDeletion, cause: DeletionCause, observations: &mut ObservationBuffer) {
        let PodDeletion { deleted_at, pod, owner, .. } = deletion;
        let controller = owner.and_then(|(id, _)| self.controllers.get(&id));
        let workload = controller.map_or(&deletion.inferred_workload, |controller| &controller.workload).clone();
        match cause {
            DeletionCause::Automatic => {}
            DeletionCause::Ambiguous => observations.record_unclear_change(
                workload,
                &format!("whoever deleted {}", pod.workload),
                Unknown,
                *deleted_at,
                *deleted_at,
            ),
            DeletionCause::Manual => {
                let arguments = ActionArguments { pod: Some(pod.workload.to_string()), ..ActionArguments::default() };
                let (actor, object) =
                    (&Actor::new_inferred("unnamed", Human), Some(ObjectRef::new(Kind::Pod, &pod.workload)));
                observations.record_change(
                    workload,
                    ObjectChange::with_arguments(ActionKind::DeletePod, arguments),
                    &WriteMetadata { actor, at: *deleted_at, not_before: None, object },
                );
            }
            DeletionCause::Eviction => {
                let node = self.nodes.get_mut(&deletion.node_name);
                let is_automated = node.as_ref().is_some_and(|node| {
                    node.is_marked_for_removal
                        || node.cordoned_by.as_ref().is_some_and(|actor| actor.class == Automation)
                });
                let draining_person =
                    node.as_ref().and_then(|node| node.cordoned_by.clone()).filter(|actor| actor.class == Human);
                if let Some(NodeState { cordoned_by: Some(actor), drain, .. }) = node
                    && let Some(kind) = classify_eviction(drain, *deleted_at)
                {
                    let write = WriteMetadata { actor, at: *deleted_at, not_before: None, object: None };
                    observations.record_change(Target::new_node(&deletion.node_name), ObjectChange::new(kind), &write);
                }
                // A person's drain is also an action on each workload whose pods it moves.
                if let Some(actor) = &draining_person {
                    let write = WriteMetadata {
                        actor,
                        at: *deleted_at,
                        not_before: None,
                        object: Some(ObjectRef::new(Kind::Pod, &pod.workload)),
                    };
                    observations.record_change(workload, ObjectChange::new(ActionKind::Drain), &write);
                } else if !is_automated {
                    observations.record_unclear_change(
                        workload,
                        &format!("whoever evicted {}", pod.workload),
                        Unknown,
                        *deleted_at,
                        *deleted_at,
                    );
                }
            }
        }
    }
}

/// Adds an eviction from a cordoned node to `drain`, and returns the kind of action on the node that it implies. The
/// watcher does not see a drain's pod listing, so an eviction that continues no drain indicates a new one.
fn classify_eviction(drain: &mut Option<NodeDrain>, time: Time) -> Option<ActionKind> {
    match drain.get_or_insert(NodeDrain::new(time)).add_removal(time, RemovalMethod::Eviction) {
        DrainStep::First => Some(ActionKind::Drain),
        DrainStep::Subsequent => None,
        DrainStep::Delayed => Some(ActionKind::Unclear),
        DrainStep::Unrelated => {
            *drain = None;
            classify_eviction(drain, time)
        }
    }
}
