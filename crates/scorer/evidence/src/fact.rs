//! Facts: what one audit entry, event or exported object says about one object.
//!
//! A fact depends on neither the config nor any other record, and contains no secret values. The scorer stores facts,
//! and derives actions from them, so a late export or a changed `[actors]` section gives the same actions as a single
//! run over all input. The serialized form of [`FactDetail`] is part of the state's format.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use understudy_core::Time;
use understudy_core::digest::compute_digest;
use understudy_core::evidence::EvidenceLocation;
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;

use crate::audit::{DamagedEntry, ObjectState, RequestBody, Requester, RevisionWrite, TrackedObject, WriteRequest};
use crate::events::OccurrenceKind;
use crate::key::ObjectKey;
use crate::revisions::Revision;

/// One observation of one object at one time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fact {
    pub time: Time,
    pub object: ObjectKey,
    pub origin: EvidenceLocation,
    pub detail: FactDetail,
}

/// What was observed. The variant's snake_case name is the fact's operation.
#[derive(Debug, Clone, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FactDetail {
    /// A client requested a write to the object.
    Write(Box<WriteRequest>),
    /// The object's controller updated its status. The state is `None` if the log has no usable body.
    Status(Option<Box<ObjectState>>),
    /// The workload's controller wrote to one of its ReplicaSets or ControllerRevisions.
    RevisionWrite(Box<RevisionWrite>),
    /// The workload had this revision, according to an audit log.
    Revision(Box<Revision>),
    /// The workload had this revision, according to an export of ReplicaSets. The fact's time is its creation time.
    ExportedRevision(Box<Revision>),
    /// The kubelet on the named node deleted the pod after it terminated.
    PodTerminated(Box<str>),
    /// A client listed the pods of the node, as `kubectl drain` does.
    PodListing(Box<Requester>),
    /// A Kubernetes event occurred. `resource_version` orders the occurrences that share a timestamp.
    Event { resource_version: u64, kind: OccurrenceKind },
    /// The object had this state and template history, derived from audit entries that are not stored.
    Baseline(Box<TrackedObject>),
    /// The HPA scaled this workload, derived from evidence that is not stored.
    ScaleTarget(Box<Target>),
    /// A damaged audit entry is or may be a write to the object. If the URI was lost, the object is a node with no name.
    DamagedEntry(Box<DamagedEntry>),
}

impl Fact {
    /// Returns the authenticated user of the request, for the facts that record one.
    pub fn get_user(&self) -> Option<&str> {
        match &self.detail {
            FactDetail::Write(write) => Some(&write.requester.user),
            FactDetail::PodListing(requester) => Some(&requester.user),
            FactDetail::DamagedEntry(entry) => Some(&entry.requester.as_ref()?.user),
            _ => None,
        }
    }

    /// Computes a key that is equal for the facts of one UTC day that say the same thing. Only one of them needs to be
    /// stored: the one with the lowest [`Fact::compute_rank`], time and origin.
    pub fn compute_key(&self) -> i64 {
        let time = self.time.timestamp_nanos_opt().unwrap_or_default();
        let mut text = format!("{} {} ", self.object, <&str>::from(&self.detail));
        match &self.detail {
            FactDetail::Write(write) => write!(text, "{time} {}", write.id),
            FactDetail::DamagedEntry(entry) => write!(text, "{time} {}", entry.id),
            FactDetail::Status(Some(state)) if let Some(generation) = state.generation => {
                write!(text, "{} {generation}", state.uid)
            }
            FactDetail::Status(state) if self.object.kind == Kind::HorizontalPodAutoscaler => {
                write!(text, "{}", state.is_some())
            }
            FactDetail::RevisionWrite(write) => write!(text, "{time} {}", write.name),
            FactDetail::Revision(revision) | FactDetail::ExportedRevision(revision) => {
                write!(text, "{} {}", revision.name, serde_json::json!([revision.created_at, revision.numbers]))
            }
            FactDetail::PodListing(requester) => write!(text, "{time} {}", requester.user),
            FactDetail::Event { kind: OccurrenceKind::Exists, .. } => Ok(()),
            FactDetail::Event { kind, .. } => write!(text, "{time} {}", serde_json::json!(kind)),
            FactDetail::Status(_)
            | FactDetail::PodTerminated(_)
            | FactDetail::Baseline(_)
            | FactDetail::ScaleTarget(_) => write!(text, "{time}"),
        }
        .expect("writing to a String cannot fail");
        compute_digest(text).cast_signed()
    }

    /// Orders the facts that have the same key, with the preferred one first. Exports at different audit levels contain
    /// the same write with more or fewer bodies.
    pub fn compute_rank(&self) -> i64 {
        match &self.detail {
            FactDetail::Write(write) => {
                2 * i64::from(write.response_state.is_none())
                    + i64::from(matches!(write.request_body, RequestBody::Unknown))
            }
            FactDetail::Status(state) => state.is_none().into(),
            FactDetail::DamagedEntry(entry) => entry.requester.is_none().into(),
            FactDetail::RevisionWrite(write) => write.number.is_none().into(),
            FactDetail::Revision(revision) | FactDetail::ExportedRevision(revision) => {
                revision.template.is_none().into()
            }
            FactDetail::Event { kind: OccurrenceKind::Exists, .. } => 0,
            FactDetail::Event { resource_version, .. } => resource_version.cast_signed(),
            FactDetail::PodTerminated(_)
            | FactDetail::PodListing(_)
            | FactDetail::Baseline(_)
            | FactDetail::ScaleTarget(_) => 0,
        }
    }
}
