//! Reads exported Kubernetes Events, and infers actions from them and from ReplicaSets and ControllerRevisions.
//!
//! Events record what controllers did (`message`), and the causing action is inferred from that: for a Deployment from
//! the resizes of its ReplicaSets (`deployment`), for a StatefulSet or DaemonSet from its pods (`pod_set`), and for
//! pods and nodes from kubelet events (`pods`, `nodes`). Events name no actor, so an action that no autoscaler,
//! reloader or GitOps controller explains is attributed to a human and marked as inferred (`attribution`).

mod action_collector;
mod attribution;
mod collector;
mod coverage;
mod deployment;
mod event;
mod message;
mod nodes;
mod occurrence;
mod pod_set;
mod pods;
mod reporters;
mod window;

pub use self::collector::{EventCollector, is_event};
pub use self::coverage::FileCoverage;
pub use self::occurrence::OccurrenceKind;
pub use self::window::EventState;
