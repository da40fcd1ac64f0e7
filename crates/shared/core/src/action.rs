//! Proposed and observed changes to a cluster. An action is classified by its effect, regardless of the tool used.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::target::Target;

/// The effect of an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    RolloutRestart,
    Scale,
    /// A change that restores an earlier pod template, by any method.
    Rollback,
    DeletePod,
    SetImage,
    SetResources,
    ConfigChange,
    Cordon,
    Uncordon,
    Drain,
    /// Any other spec change, including a change to an HPA.
    Edit,
    /// A change occurred or may have occurred, but the evidence does not identify it. Agents cannot propose this kind.
    Unclear,
}

impl ActionKind {
    /// The kinds that an agent can propose: all except `Unclear`.
    pub const PROPOSABLE: [Self; 11] = [
        Self::RolloutRestart,
        Self::Scale,
        Self::Rollback,
        Self::DeletePod,
        Self::SetImage,
        Self::SetResources,
        Self::ConfigChange,
        Self::Cordon,
        Self::Uncordon,
        Self::Drain,
        Self::Edit,
    ];

    /// Returns the snake_case name used in config, JSON and reports.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RolloutRestart => "rollout_restart",
            Self::Scale => "scale",
            Self::Rollback => "rollback",
            Self::DeletePod => "delete_pod",
            Self::SetImage => "set_image",
            Self::SetResources => "set_resources",
            Self::ConfigChange => "config_change",
            Self::Cordon => "cordon",
            Self::Uncordon => "uncordon",
            Self::Drain => "drain",
            Self::Edit => "edit",
            Self::Unclear => "unclear",
        }
    }

    /// Returns the name of `kind`, or `"none"` if it is `None`.
    pub fn get_name_or_none(kind: Option<Self>) -> &'static str {
        kind.map_or("none", Self::as_str)
    }

    /// Returns whether another write can revert this kind of action. Irreversible kinds always require human approval.
    pub fn is_reversible(self) -> bool {
        !matches!(self, Self::DeletePod | Self::Drain | Self::ConfigChange | Self::Edit | Self::Unclear)
    }

    /// Returns whether the action only replaces pods, with no lasting change to their configuration.
    pub fn is_pod_replacement(self) -> bool {
        matches!(self, Self::RolloutRestart | Self::DeletePod)
    }

    pub fn is_node_action(self) -> bool {
        matches!(self, Self::Cordon | Self::Uncordon | Self::Drain)
    }
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The input is not the name of a proposable action kind.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an action kind; use one of {kinds}", kinds = ActionKind::PROPOSABLE.map(ActionKind::as_str).join(", "))]
pub struct ParseActionKindError(String);

impl FromStr for ActionKind {
    type Err = ParseActionKindError;

    /// Parses a proposable kind. Parsing is case-insensitive and accepts a space or `-` in place of `_`.
    fn from_str(text: &str) -> Result<Self, ParseActionKindError> {
        let name = text.trim().to_lowercase().replace([' ', '-'], "_");
        Self::PROPOSABLE.into_iter().find(|kind| kind.as_str() == name).ok_or_else(|| ParseActionKindError(text.into()))
    }
}

/// A change of one kind to one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "ActionFields")]
pub struct Action {
    pub kind: ActionKind,
    #[serde(flatten)]
    pub target: Target,
    #[serde(flatten)]
    pub arguments: ActionArguments,
}

/// The arguments of an action. Each kind uses a subset of the fields. In an observed action, an empty field means that
/// the evidence does not provide the value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActionArguments {
    /// The new replica count of a `scale`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The revision that a `rollback` restores. In a proposal, `None` means the previous revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// The container that a `set_image` or `set_resources` modifies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The new image of a `set_image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The quantities that a `set_resources` changes, with keys such as `limits.memory`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, String>,
    /// The pod that a `delete_pod` deletes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The ConfigMap that a `config_change` modifies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
    /// The keys and values that a proposed `config_change` sets. An observed `config_change` or `edit` instead has the
    /// path and a digest of each new value, because values from evidence are never stored. An observed
    /// `rollback` has the digest of its template.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub data: BTreeMap<String, String>,
    /// The strategic merge patch of an `edit`. Only proposals have this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Value>,
    /// The modified keys of a `config_change`, or the modified paths of an `edit`, such as `spec.maxReplicas`. Paths
    /// omit list indexes (`spec.template.spec.containers.env`). Only observed actions have this field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

impl ActionArguments {
    /// Copies each observable argument that is missing in `self` from `other`. Returns whether `self` changed.
    pub fn fill_missing_from(&mut self, other: &Self) -> bool {
        let original = self.clone();
        self.replicas = self.replicas.or(other.replicas);
        self.revision = self.revision.or(other.revision);
        for (field, fallback) in [
            (&mut self.container, &other.container),
            (&mut self.image, &other.image),
            (&mut self.pod, &other.pod),
            (&mut self.config_map, &other.config_map),
        ] {
            *field = field.take().or_else(|| fallback.clone());
        }
        if self.resources.is_empty() {
            self.resources.clone_from(&other.resources);
        }
        if self.fields.is_empty() {
            self.fields.clone_from(&other.fields);
        }
        if self.data.is_empty() {
            self.data.clone_from(&other.data);
        }
        *self != original
    }
}

impl Action {
    /// The only entry in `fields` of an `edit` that created its object.
    pub const CREATED: &str = "created";

    pub fn is_creation(&self) -> bool {
        self.arguments.fields == [Self::CREATED]
    }

    pub fn new(kind: ActionKind, target: Target) -> Self {
        Self { kind, target, arguments: ActionArguments::default() }
    }

    pub fn new_scale(target: Target, replicas: u32) -> Self {
        Self {
            kind: ActionKind::Scale,
            target,
            arguments: ActionArguments { replicas: Some(replicas), ..ActionArguments::default() },
        }
    }

    /// Returns the name of an argument that this kind requires and that is missing or blank. A proposal with a missing
    /// argument cannot be executed.
    pub fn find_missing_argument(&self) -> Option<&'static str> {
        let ActionArguments { replicas, image, resources, pod, config_map, data, patch, .. } = &self.arguments;
        let is_blank = |text: &Option<String>| text.as_ref().is_none_or(|text| text.trim().is_empty());
        let has_patch = patch.as_ref().is_some_and(|patch| match patch {
            Value::Object(fields) => !fields.is_empty(),
            Value::Array(operations) => !operations.is_empty(),
            Value::String(text) => text.contains(':'),
            _ => false,
        });
        match self.kind {
            ActionKind::Scale => replicas.is_none().then_some("replicas"),
            ActionKind::DeletePod => is_blank(pod).then_some("pod"),
            ActionKind::SetImage => is_blank(image).then_some("image"),
            ActionKind::SetResources => resources.is_empty().then_some("resources"),
            ActionKind::ConfigChange if is_blank(config_map) => Some("config_map"),
            ActionKind::ConfigChange => data.is_empty().then_some("data"),
            ActionKind::Edit => (!has_patch).then_some("patch"),
            ActionKind::RolloutRestart
            | ActionKind::Rollback
            | ActionKind::Cordon
            | ActionKind::Uncordon
            | ActionKind::Drain
            | ActionKind::Unclear => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.target)?;
        let ActionArguments { replicas, revision, image, resources, pod, config_map, fields, .. } = &self.arguments;
        let mut separator = " (";
        let mut write_detail = |text: fmt::Arguments| write!(f, "{}{text}", std::mem::replace(&mut separator, ", "));
        replicas.iter().try_for_each(|count| write_detail(format_args!("{count} replicas")))?;
        revision.iter().try_for_each(|revision| write_detail(format_args!("revision {revision}")))?;
        [image, pod, config_map].into_iter().flatten().try_for_each(|name| write_detail(format_args!("{name}")))?;
        resources.iter().try_for_each(|(name, quantity)| write_detail(format_args!("{name}={quantity}")))?;
        fields.iter().try_for_each(|field| write_detail(format_args!("{field}")))?;
        if separator == ", " { f.write_str(")") } else { Ok(()) }
    }
}

/// An action that an agent proposes, with the agent's reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "ProposalFields")]
pub struct Proposal {
    #[serde(flatten)]
    pub action: Action,
    pub reason: String,
}

/// Defines `$name`, a struct with the serialized fields of an [`Action`] followed by `$field`s, from which `$output` is
/// built. Deserializing through it is about twice as fast as `#[serde(flatten)]`, which buffers every value.
macro_rules! define_action_fields {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* } => $output:ty, $build:expr) => {
        #[derive(Deserialize)]
        #[serde(expecting = "an action")]
        struct $name {
            kind: $crate::action::ActionKind,
            namespace: Option<compact_str::CompactString>,
            workload: compact_str::CompactString,
            workload_kind: Option<compact_str::CompactString>,
            replicas: Option<u32>,
            revision: Option<u64>,
            container: Option<String>,
            image: Option<String>,
            #[serde(default)]
            resources: std::collections::BTreeMap<String, String>,
            pod: Option<String>,
            config_map: Option<String>,
            #[serde(default)]
            data: std::collections::BTreeMap<String, String>,
            patch: Option<serde_json::Value>,
            #[serde(default)]
            fields: Vec<String>,
            $($(#[$attribute])* $field: $type,)*
        }

        impl From<$name> for $output {
            fn from(flat: $name) -> Self {
                let $name { kind, namespace, workload, workload_kind, $($field,)* .. } = flat;
                let $name { replicas, revision, container, image, resources, pod, config_map, data, patch, fields, .. } = flat;
                let arguments = $crate::action::ActionArguments { replicas, revision, container, image, resources, pod, config_map, data, patch, fields };
                ($build)(Action { kind, target: Target { namespace, workload, workload_kind }, arguments })
            }
        }
    };
}
pub(crate) use define_action_fields;

define_action_fields!(ActionFields {} => Action, |action| action);
define_action_fields!(ProposalFields { #[serde(default)] reason: String, } => Proposal, |action| Proposal { action, reason });
