//! The common model that every evidence source is converted to: observed actions, coverage intervals, links between
//! objects, and notes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::action::{Action, ActionKind, define_action_fields};
use crate::intervals::IntervalSet;
use crate::target::{ObjectRef, Target};
use crate::{Name, Time, time};

/// The data extracted from one or more evidence sources for one cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub actions: Vec<ObservedAction>,
    pub coverage: Vec<Coverage>,
    pub links: Vec<WorkloadLink>,
    pub notes: Vec<Note>,
}

/// The source of an observation. Variants are ordered from the strongest (highest precedence) to the weakest.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EvidenceSource {
    Review,
    /// The gate's record of its own writes.
    Ledger,
    Audit,
    Watcher,
    Gitops,
    Events,
    Notes,
}

/// The category of the actor that made a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActorClass {
    Human,
    /// A tool that acts for a human, such as Argo CD, Flux or a configured CI account. Its writes count as on-call's.
    Gitops,
    /// A controller, autoscaler or reloader. Its writes never count as on-call's.
    Automation,
    /// Understudy's gate, executing a proposal.
    Gate,
    /// Any other service account.
    Unknown,
}

/// The reason why a write request had no effect and is therefore not counted as an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoEffectReason {
    DryRun,
    Refused,
    NoChange,
    MetadataOnly,
}

/// A write to the cluster, as observed by one evidence source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "ObservedActionFields")]
pub struct ObservedAction {
    #[serde(with = "time")]
    pub at: Time,
    /// The action. Its target is the affected workload: a pod's owner, an HPA's scale target, or a ConfigMap's consumer
    /// (with one `ObservedAction` per consumer). If the workload is unknown, the target is the written object, with
    /// that object's kind. If the object is unknown too, `workload` is empty, which means any workload in the
    /// namespace, or in the cluster if `namespace` is `None`.
    #[serde(flatten)]
    pub action: Action,
    pub actor: Name,
    pub actor_class: ActorClass,
    pub source: EvidenceSource,
    /// An id of the write that is stable across exports from this source, so that overlapping input is deduplicated.
    pub id: String,
    /// The written object, if it differs from the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// The replica count before a `scale`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_replicas: Option<u32>,
    /// The revision that a `rollback` with no explicit revision would have restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<u64>,
    /// Whether a `rollback` restored a template older than the previous one. Only sources without revision numbers set
    /// this field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "further_back")]
    pub skips_previous_template: bool,
    /// The earliest possible time of the write, if the exact time is unknown. `at` is then the latest possible time.
    #[serde(skip_serializing_if = "Option::is_none", with = "time::option")]
    pub not_before: Option<Time>,
    /// The time at which the associated pull request was opened. It is `None` for a revert, which is never classified
    /// as a routine deploy.
    #[serde(skip_serializing_if = "Option::is_none", with = "time::option")]
    pub requested_at: Option<Time>,
    /// Whether the action kind or the actor was inferred and not directly recorded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
    /// Whether a GitOps controller made the write, and it only reverted another actor's change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reverts_drift: bool,
    /// The reason why the write had no effect, if any. Such writes are retained so that an incident's timeline can list
    /// them as ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "void")]
    pub no_effect_reason: Option<NoEffectReason>,
    pub origin: EvidenceLocation,
}

define_action_fields!(
    ObservedActionFields {
        #[serde(with = "time")] at: Time,
        actor: Name,
        actor_class: ActorClass,
        source: EvidenceSource,
        id: String,
        object: Option<ObjectRef>,
        previous_replicas: Option<u32>,
        previous_revision: Option<u64>,
        #[serde(default, rename = "further_back")] skips_previous_template: bool,
        #[serde(default, with = "time::option")] not_before: Option<Time>,
        #[serde(default, with = "time::option")] requested_at: Option<Time>,
        #[serde(default)] inferred: bool,
        #[serde(default)]
        reverts_drift: bool,
        #[serde(rename = "void")]
        no_effect_reason: Option<NoEffectReason>,
        origin: EvidenceLocation,
    } => ObservedAction,
    |action| ObservedAction {
        at, action, actor, actor_class, source, id, object, previous_replicas, previous_revision,
        skips_previous_template, not_before, requested_at, inferred, reverts_drift, no_effect_reason, origin,
    }
);

impl ObservedAction {
    /// Creates a directly recorded, effective write to the target itself at the exact time `at`.
    pub fn new(
        at: Time,
        action: Action,
        actor: &str,
        actor_class: ActorClass,
        source: EvidenceSource,
        id: String,
    ) -> Self {
        Self {
            at,
            action,
            actor: actor.into(),
            actor_class,
            source,
            id,
            object: None,
            previous_replicas: None,
            previous_revision: None,
            skips_previous_template: false,
            not_before: None,
            requested_at: None,
            inferred: false,
            reverts_drift: false,
            no_effect_reason: None,
            origin: EvidenceLocation::default(),
        }
    }

    /// Returns the earliest time at which the write can have occurred.
    pub fn get_earliest_time(&self) -> Time {
        self.not_before.unwrap_or(self.at)
    }

    /// Returns whether the workload that the write affects is unknown.
    pub fn has_unknown_workload(&self) -> bool {
        let target = &self.action.target;
        target.workload.is_empty()
            || target.get_kind().is_some_and(|kind| !kind.runs_pods() || self.action.is_creation())
    }

    /// Returns whether the write took effect and was made by a human or by a GitOps tool acting for one.
    pub fn is_effective_human_action(&self) -> bool {
        self.no_effect_reason.is_none() && matches!(self.actor_class, ActorClass::Human | ActorClass::Gitops)
    }
}

/// Formats the action as a line of an incident's timeline.
impl fmt::Display for ObservedAction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let actor = if self.actor.is_empty() { "somebody" } else { &self.actor };
        let inferred = if self.inferred { ", inferred" } else { "" };
        write!(f, "{actor}: {} [{}{inferred}{}]", self.action, self.source, self.origin)
    }
}

/// The file and line from which an observation or a note was read.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EvidenceLocation {
    pub file: Arc<str>,
    /// The 1-based line number, or 0 if the source has no lines, such as a Git history.
    pub line: u64,
}

/// Formats the location with a leading comma, or as an empty string if `file` is empty.
impl fmt::Display for EvidenceLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&*self.file, self.line) {
            ("", _) => Ok(()),
            (file, 0) => write!(f, ", {file}"),
            (file, line) => write!(f, ", {file}:{line}"),
        }
    }
}

/// A time interval during which `source` would have recorded any action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub source: EvidenceSource,
    pub from: Time,
    pub to: Time,
    /// The namespace that is covered. `None` means the entire cluster, including nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Whether the source omits some kinds of action, as Kubernetes events do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
}

impl Coverage {
    /// Converts each interval of `intervals` to the coverage of `source` in `namespace`.
    pub fn from_intervals(
        intervals: &IntervalSet,
        source: EvidenceSource,
        namespace: Option<&str>,
        inferred: bool,
    ) -> impl Iterator<Item = Self> {
        intervals.iter().map(move |(from, to)| Self {
            source,
            from,
            to,
            namespace: namespace.map(Into::into),
            inferred,
        })
    }
}

/// Associates an object with its workload in the same namespace. It resolves alerts that identify only an HPA.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadLink {
    pub object: ObjectRef,
    pub workload: Target,
}

/// On-call's statement of the action that fixed an incident. It identifies the incident either by `incident_id` or by
/// `target` and time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub incident_id: Option<String>,
    pub target: Option<Target>,
    /// The time of the action. For an imprecise time, such as a date alone, `at` is the latest possible time and
    /// `not_before` is the earliest.
    pub at: Option<Time>,
    pub not_before: Option<Time>,
    /// The reported action, or `None` if the note states that nobody acted. An empty `workload` means the incident's
    /// target.
    pub action: Option<Action>,
    pub author: String,
    pub origin: EvidenceLocation,
}

impl Note {
    /// Returns whether the note has a time and that time can fall within `from..=to`.
    pub fn overlaps_interval(&self, from: Time, to: Time) -> bool {
        self.at.is_some_and(|at| at >= from && self.not_before.unwrap_or(at) <= to)
    }

    /// Converts the note to an observed action. Returns `None` unless it has an action, a target and a time.
    pub fn to_standalone_action(&self) -> Option<ObservedAction> {
        self.to_incident_step(self.target.as_ref()?, self.at?, self.at?)
    }

    /// Converts the note to a step of an incident on `target` that lasted from `from` to `to`. If the note's action has
    /// a different target, the step's kind is `Unclear`. Returns `None` if the note has no action.
    pub fn to_incident_step(&self, target: &Target, from: Time, to: Time) -> Option<ObservedAction> {
        let noted_action = self.action.clone()?;
        let Target { namespace, workload, .. } = &noted_action.target;
        let is_same_workload = workload.is_empty()
            || (*workload == target.workload && (namespace.is_none() || *namespace == target.namespace));
        let applies_to_target = is_same_workload && noted_action.kind.is_node_action() == target.namespace.is_none();
        let action = if applies_to_target {
            Action { target: target.clone(), ..noted_action }
        } else {
            Action::new(ActionKind::Unclear, target.clone())
        };
        let at = self.at.map_or(to, |at| at.clamp(from, to));
        let step =
            ObservedAction::new(at, action, &self.author, ActorClass::Human, EvidenceSource::Notes, String::new());
        Some(ObservedAction { inferred: true, origin: self.origin.clone(), ..step })
    }
}
