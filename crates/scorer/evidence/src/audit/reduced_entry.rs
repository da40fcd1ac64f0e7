//! The reduced forms of audit entries, as they are stored in facts. None of them depends on the config.

use serde::{Deserialize, Serialize};
use understudy_core::actor::{ActorRules, RequestIdentity};
use understudy_core::change::{MaskedPatch, ObjectSnapshot};
use understudy_core::evidence::ActorClass;
use understudy_core::target::Target;
use understudy_core::{Name, Time};

use super::route::{ApiVerb, Subresource};
use crate::key::ObjectKey;

/// A create, update, patch or delete request that may be an action.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteRequest {
    pub id: Box<str>,
    pub requester: Requester,
    pub tool: ClientTool,
    pub verb: ApiVerb,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subresource: Subresource,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: RequestOutcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_body: RequestBody,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_state: Option<ObjectState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Box<PodMetadata>>,
}

/// A truncated or corrupt audit entry that is or may be a write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DamagedEntry {
    /// The audit id, which the entry's `WriteRequest` also has, or a generated id if it was lost.
    pub id: Box<str>,
    /// `None` if the user was lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<Requester>,
    /// The earliest possible time, if the entry was timed by its neighbors. The fact's time is then the latest one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
}

impl DamagedEntry {
    /// Creates an entry about `object`. If `id` is empty, one is generated from `object` and the time range.
    pub(super) fn new(
        id: &str,
        object: &ObjectKey,
        requester: Option<Requester>,
        (not_before, time): (Option<Time>, Time),
    ) -> Self {
        let generate_id = || format!("damaged/{object}@{}..{time}", not_before.unwrap_or(time)).into();
        Self { id: if id.is_empty() { generate_id() } else { id.into() }, requester, not_before }
    }
}

/// The sender of a request, as the API server recorded it. Unknown fields are empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    pub user: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub impersonated_user: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user_agent: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_manager: Name,
}

impl Requester {
    /// Returns the name and the class of the actor under `rules`.
    pub fn classify_actor(&self, rules: &ActorRules) -> (&str, ActorClass) {
        let Self { user, impersonated_user, user_agent, field_manager } = self;
        rules.classify_request(RequestIdentity { user, impersonated_user, user_agent, field_manager })
    }
}

/// The API server's response to a write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestOutcome {
    #[default]
    Applied,
    DryRun,
    Rejected,
    /// The server returned a 5xx status, so the write may or may not have been applied.
    ServerError,
}

/// A controller's write to a ReplicaSet or ControllerRevision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RevisionWrite {
    pub name: Box<str>,
    pub is_creation: bool,
    /// The revision number, or `None` if the log has no body.
    pub number: Option<u64>,
}

/// The client that sent a request, detected from the field manager and user agent, so that no body is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientTool {
    /// `kubectl rollout restart`, `pause` or `resume`.
    KubectlRollout,
    /// `kubectl` without a field manager: `rollout undo`, `cordon` or `uncordon`.
    KubectlWithoutFieldManager,
    /// `kubectl annotate`, `kubectl label`, or an update of the last-applied annotation.
    KubectlMetadata,
    /// `kubectl apply --server-side`, which may send follow-up patches that migrate field ownership.
    KubectlServerSideApply,
    KubectlClientSideApply,
    /// Helm or a GitOps controller, which applies every object that it manages, whether changed or not.
    BulkApply,
    /// A built-in Kubernetes controller.
    ControlPlane,
    Other,
}

/// The parsed body of a write request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestBody {
    /// The body is not logged or was not parsed.
    #[default]
    Unknown,
    /// A complete object, from a create, replace or apply request.
    FullObject(ObjectSnapshot),
    Patch(MaskedPatch),
    /// The replica count written to the `scale` subresource.
    Replicas(u32),
    /// A write to an Argo Rollout's `status`: an abort, or else a promotion or a retry.
    RolloutStatus {
        is_abort: bool,
    },
    /// The label selector of a collection deletion, as `key=value,...`.
    LabelSelector(Box<str>),
}

/// The state of an object as returned by the API server.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ObjectState {
    /// `None` for a response from the `scale` subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<ObjectSnapshot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The value of `status.replicas`. In the response to a write, it is the pod count before the write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_replicas: Option<u32>,
    /// True if the response shows that the write changed nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unchanged: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PodMetadata {
    /// The workload that owns the pod, or `None` if the pod has no owner.
    pub owner: Option<Target>,
    pub node: Box<str>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
