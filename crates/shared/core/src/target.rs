//! The target of an alert or an action: a workload or a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::kubernetes::Kind;

/// Identifies a workload or a node within a cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The namespace, or `None` for a node.
    #[serde(default)]
    pub namespace: Option<Name>,
    pub workload: Name,
    /// The Kubernetes kind, if known. It is never inferred from the format of a pod name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload_kind: Option<Name>,
}

impl Target {
    pub fn new(namespace: &str, workload: &str, kind: Option<&str>) -> Self {
        Self { namespace: Some(namespace.into()), workload: workload.into(), workload_kind: kind.map(Into::into) }
    }

    pub fn new_with_kind(namespace: &str, workload: &str, kind: Kind) -> Self {
        Self::new(namespace, workload, Some(kind.as_str()))
    }

    pub fn new_node(name: &str) -> Self {
        Self { namespace: None, workload: name.into(), workload_kind: Some(Kind::Node.as_str().into()) }
    }

    /// Returns the kind, or `None` if it is unknown or is not a [`Kind`].
    pub fn get_kind(&self) -> Option<Kind> {
        Kind::from_name(self.workload_kind.as_deref()?)
    }

    pub fn has_kind(&self, kind: Kind) -> bool {
        self.workload_kind.as_deref() == Some(kind.as_str())
    }

    /// Returns whether `self` and `other` can refer to the same object. Many labels provide no kind, so kinds are
    /// compared only if both are known.
    pub fn matches(&self, other: &Self) -> bool {
        let is_same_kind = match (&self.workload_kind, &other.workload_kind) {
            (Some(kind), Some(other_kind)) => kind.eq_ignore_ascii_case(other_kind),
            _ => true,
        };
        self.workload == other.workload && self.namespace == other.namespace && is_same_kind
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.workload),
            None => write!(f, "node {}", self.workload),
        }
    }
}

/// The kind and name of an object. Its namespace is that of the target or action that holds the reference.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub kind: Name,
    pub name: Name,
}

impl ObjectRef {
    pub fn new(kind: impl AsRef<str>, name: &str) -> Self {
        Self { kind: kind.as_ref().into(), name: name.into() }
    }
}

/// The target of an incident, with its state at the start of the incident.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "IncidentTargetFields")]
pub struct IncidentTarget {
    #[serde(flatten)]
    pub target: Target,
    pub found_by: TargetSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The digest of the target's spec. A digest stored under the legacy key `template` never matches, so the write
    /// requires human approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "spec")]
    pub spec_digest: Option<Box<str>>,
    /// The objects in the target's namespace that affect it, such as its pods, Services and Secrets. A write to any of them counts as an action on the target.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<ObjectRef>,
    /// `None` unless the runner found the target in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<Box<ResourceGraph>>,
}

/// What the runner learned about a target's surroundings, in addition to [`IncidentTarget::related`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceGraph {
    /// The workloads behind the Services that the target calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<Target>,
    /// The Services that the target calls in its own namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub called_services: Vec<Name>,
    /// The kinds whose objects were all examined, so that one that is not in `related` is known to be unrelated.
    pub listed_kinds: Vec<Name>,
}

impl IncidentTarget {
    pub fn get_dependencies(&self) -> &[Target] {
        self.graph.as_ref().map_or_default(|graph| graph.dependencies.as_slice())
    }
}

/// The serialized fields of an [`IncidentTarget`]. Deserializing them directly avoids the buffering of `flatten`.
#[derive(Deserialize)]
#[serde(expecting = "a target")]
struct IncidentTargetFields {
    namespace: Option<Name>,
    workload: Name,
    workload_kind: Option<Name>,
    #[serde(default)]
    found_by: TargetSource,
    replicas: Option<u32>,
    #[serde(alias = "template")]
    spec: Option<Box<str>>,
    #[serde(default)]
    related: Vec<ObjectRef>,
    graph: Option<Box<ResourceGraph>>,
}

impl From<IncidentTargetFields> for IncidentTarget {
    fn from(fields: IncidentTargetFields) -> Self {
        let IncidentTargetFields { namespace, workload, workload_kind, found_by, replicas, spec, related, graph } =
            fields;
        Self {
            target: Target { namespace, workload, workload_kind },
            found_by,
            replicas,
            spec_digest: spec,
            related,
            graph,
        }
    }
}

/// The source from which an incident's target was determined.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetSource {
    /// A label that names a Kubernetes object, such as `deployment` or `node`.
    #[default]
    Label,
    /// A `workload`, `app` or `service` label. These hold the workload name by convention only.
    AppLabel,
    /// Owner references or an HPA's `scaleTargetRef`, read from the cluster.
    Owner,
    /// The name of a pod, Job or ReplicaSet, with its generated suffix removed.
    PodName,
}
