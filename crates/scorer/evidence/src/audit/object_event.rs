//! The events that are replayed for one object, with their actors classified, and the effect of a write.

use std::ops::Deref;

use understudy_core::action::Action;
use understudy_core::actor::ActorRules;
use understudy_core::change::ObjectChange;
use understudy_core::evidence::{ActorClass, EvidenceLocation, EvidenceSource, NoEffectReason, ObservedAction};
use understudy_core::kubernetes::Kind;
use understudy_core::target::{ObjectRef, Target};
use understudy_core::{Name, Time};

use super::reduced_entry::{ClientTool, ObjectState, RequestBody, RequestOutcome, RevisionWrite, WriteRequest};
use super::route::{ApiVerb, Subresource, is_tracked_kind};
use crate::key::ObjectKey;

/// An audit fact about one object.
#[derive(Debug)]
pub struct ObjectEvent<'a> {
    pub time: Time,
    pub kind: ObjectEventKind<'a>,
}

/// The variants correspond to those of `FactDetail`.
#[derive(Debug)]
pub enum ObjectEventKind<'a> {
    Write(ObjectWrite<'a>),
    Status(Option<&'a ObjectState>),
    Revision(&'a RevisionWrite),
    PodTerminated(&'a str),
}

/// A write request, with the properties that depend on `[actors]`.
#[derive(Debug)]
pub struct ObjectWrite<'a> {
    request: &'a WriteRequest,
    origin: &'a EvidenceLocation,
    pub actor: &'a str,
    pub actor_class: ActorClass,
    pub tool: ClientTool,
    /// Set if the request was a dry run or was rejected.
    pub no_effect_reason: Option<NoEffectReason>,
    /// True if the write may or may not have been applied.
    pub is_unconfirmed: bool,
    /// True if a person or the gate sent the write on its own, and not as part of a release.
    pub is_manual: bool,
}

impl Deref for ObjectWrite<'_> {
    type Target = WriteRequest;

    fn deref(&self) -> &WriteRequest {
        self.request
    }
}

impl<'a> ObjectWrite<'a> {
    /// Classifies `request`, a write to `key`. Returns `None` if it is routine for its actor and cannot be an action.
    pub fn from_request(
        key: &ObjectKey,
        request: &'a WriteRequest,
        origin: &'a EvidenceLocation,
        rules: &ActorRules,
    ) -> Option<Self> {
        let (actor, actor_class) = request.requester.classify_actor(rules);
        let is_automation = actor_class == ActorClass::Automation;
        let tool = match request.tool {
            ClientTool::KubectlClientSideApply | ClientTool::Other if actor_class == ActorClass::Gitops => {
                ClientTool::BulkApply
            }
            ClientTool::ControlPlane if !is_automation => ClientTool::Other,
            tool => tool,
        };
        let no_effect_reason = match request.outcome {
            RequestOutcome::Applied => None,
            RequestOutcome::DryRun => Some(NoEffectReason::DryRun),
            RequestOutcome::Rejected => Some(NoEffectReason::Refused),
            RequestOutcome::ServerError => is_automation.then_some(NoEffectReason::Refused),
        };
        let has_no_bodies = request.request_body == RequestBody::Unknown && request.response_state.is_none();
        let is_manual = matches!(actor_class, ActorClass::Human | ActorClass::Gate) && tool != ClientTool::BulkApply;
        let is_relevant = match key.kind {
            _ if is_automation && (no_effect_reason.is_some() || request.subresource == Subresource::Status) => false,
            Kind::ConfigMap => !(is_automation && has_no_bodies && request.verb != ApiVerb::Delete),
            Kind::Secret if request.verb == ApiVerb::Create => is_manual,
            Kind::Secret => !is_automation,
            Kind::Pod if request.subresource == Subresource::Exec => is_manual,
            kind if is_tracked_kind(kind) || kind == Kind::Pod => true,
            _ => is_manual,
        };
        let is_unconfirmed = request.outcome == RequestOutcome::ServerError;
        is_relevant.then_some(Self {
            request,
            origin,
            actor,
            actor_class,
            tool,
            no_effect_reason,
            is_unconfirmed,
            is_manual,
        })
    }

    pub fn get_field_manager(&self) -> &'a Name {
        &self.request.requester.field_manager
    }
}

/// The classified result of a write.
#[derive(Debug, Default)]
pub struct WriteEffect {
    /// The changes that the write made or, if `no_effect_reason` is set, attempted.
    pub changes: Vec<ObjectChange>,
    pub no_effect_reason: Option<NoEffectReason>,
    pub inferred: bool,
    /// The class that replaces the actor's, if a GitOps controller reverted drift or may have acted alone.
    pub actor_class_override: Option<ActorClass>,
}

impl<'a> ObjectEvent<'a> {
    pub fn as_write(&self) -> Option<&ObjectWrite<'a>> {
        if let ObjectEventKind::Write(write) = &self.kind { Some(write) } else { None }
    }

    /// Returns the write unless it was a dry run or was rejected.
    pub fn as_applied_write(&self) -> Option<&ObjectWrite<'a>> {
        self.as_write().filter(|write| write.no_effect_reason.is_none())
    }
}

impl WriteEffect {
    pub fn new(changes: Vec<ObjectChange>) -> Self {
        Self { changes, ..Self::default() }
    }

    pub fn new_inferred(changes: Vec<ObjectChange>) -> Self {
        Self { inferred: true, ..Self::new(changes) }
    }

    /// Builds one action per change. `object_key` is the written object, and `target` is the workload that it affects.
    pub fn to_actions(
        &self,
        time: Time,
        write: &ObjectWrite,
        object_key: &ObjectKey,
        target: &Target,
    ) -> Vec<ObservedAction> {
        // Drop no-effect writes by automation, because operators write the same state repeatedly.
        if self.no_effect_reason.is_some() && matches!(write.actor_class, ActorClass::Automation | ActorClass::Unknown)
        {
            return Vec::new();
        }
        let build_action = |(index, change): (usize, &ObjectChange)| {
            let is_last = index + 1 == self.changes.len();
            let id = if is_last { write.id.to_string() } else { format!("{}#{}", write.id, change.kind) };
            let is_reloader = change.is_from_reloader && write.actor_class == ActorClass::Unknown;
            let actor_class = if is_reloader {
                ActorClass::Automation
            } else {
                self.actor_class_override.unwrap_or(write.actor_class)
            };
            let is_target = target.has_kind(object_key.kind) && *target.workload == *object_key.name;
            change.clone().into_observed_action(target.clone(), |action: Action| ObservedAction {
                object: (!is_target && !object_key.name.is_empty())
                    .then(|| ObjectRef::new(object_key.kind, &object_key.name)),
                inferred: self.inferred,
                reverts_drift: self.actor_class_override == Some(ActorClass::Automation),
                no_effect_reason: self.no_effect_reason,
                origin: write.origin.clone(),
                ..ObservedAction::new(time, action, write.actor, actor_class, EvidenceSource::Audit, id)
            })
        };
        self.changes.iter().enumerate().map(build_action).collect()
    }
}
