//! The occurrences of events, which are the input of all inference from events.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::evidence::EvidenceLocation;

use crate::key::ObjectKey;

/// Events this close together are treated as simultaneous. Their timestamps have one-second resolution and come from
/// different clocks.
pub const TIMESTAMP_TOLERANCE: TimeDelta = TimeDelta::seconds(2);
/// The maximum time that one controller takes to react to another.
pub const MAX_REACTION_DELAY: TimeDelta = TimeDelta::seconds(5);

/// A single occurrence of a possibly repeated event.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventOccurrence {
    pub time: Time,
    /// Orders the occurrences that share a timestamp.
    pub resource_version: u64,
    pub origin: EvidenceLocation,
    pub kind: OccurrenceKind,
}

/// Occurrences keyed by their workload, node or HPA. Pod events are keyed by the workload's name and `Kind::Pod`.
pub type OccurrencesByObject = BTreeMap<ObjectKey, Vec<EventOccurrence>>;

/// What an event reports. Its serialized form is part of the state's format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OccurrenceKind {
    /// The event shows only that the object exists.
    Exists,
    /// A ReplicaSet was scaled. `from_replicas` is `None` for old Kubernetes versions, which omit it.
    Resized {
        replica_set: Box<str>,
        from_replicas: Option<u32>,
        to_replicas: u32,
        is_scale_up: bool,
    },
    /// A ReplicaSet was scaled, but the message format is unknown.
    UnparsedResize,
    /// A resize was repeated `repeat_count` times between `since` and this occurrence, at unrecorded times.
    ResizeRepeated {
        since: Time,
        repeat_count: usize,
    },
    /// The workload's controller created the pod.
    PodCreated(Box<str>),
    PodDeleted(Box<str>),
    PodScheduled(Box<str>),
    /// The kubelet stopped the pod because it was deleted.
    PodStopped {
        pod: Box<str>,
        node: Box<str>,
    },
    /// The cluster or an autoscaler evicted the pod.
    PodEvicted(Box<str>),
    Cordoned(bool),
    /// An autoscaler is removing the node, or its kubelet is restarting.
    NodeDisrupted,
    /// An autoscaler scaled its target, possibly several times until `until`.
    Autoscaled {
        replica_count: Option<u32>,
        until: Time,
    },
    /// Argo CD started to sync an application to the key's namespace. `initiator` is empty for an automated sync.
    Synced {
        initiator: Box<str>,
        revision: Box<str>,
        is_rollback: bool,
    },
    RestartedBy(Box<str>),
    /// Flux changed the object.
    FluxConfigured,
}

/// Returns the sorted `occurrences` from `time - before` to `time + after`, inclusive.
pub fn slice_time_window(
    occurrences: &[EventOccurrence],
    time: Time,
    before: TimeDelta,
    after: TimeDelta,
) -> &[EventOccurrence] {
    let start_index = occurrences.partition_point(|occurrence| occurrence.time < time - before);
    &occurrences[start_index..occurrences.partition_point(|occurrence| occurrence.time <= time + after)]
}
