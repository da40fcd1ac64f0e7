//! The rules of Kubernetes that every evidence source, the agents and the gate share, with one rule in each file.
//!
//! The rules take small borrowed inputs, so that a typed API object and a lazily parsed audit entry can both supply
//! them.
//!
//! | Question | Module |
//! |---|---|
//! | Which kinds exist, and what are their API names? | [`Kind`] |
//! | Which workload does a pod, ReplicaSet or Job belong to? | [`owner`], or [`pod_name`] without metadata |
//! | Which objects does a workload or an HPA reference? | [`references`] |
//! | Which Services does a workload call? | [`service_hosts`] |
//! | Which workloads does a write to a ConfigMap, Secret or HPA affect? | [`affected_workloads`] |
//! | Which workload does a proposal on such an object apply to? | [`proposal_target`] |
//! | Does a GitOps controller's write carry a human's change? | [`drift`] |
//! | Which pod removals form one node drain? | [`drain`] |
//! | Which numbers and template does a revision have? | [`revision`] |
//! | How is a field addressed? | [`field_path`] to compare it, [`display_path`] to print it |
//! | Is a name valid? | [`names`] |

pub mod affected_workloads;
pub mod display_path;
pub mod drain;
pub mod drift;
pub mod field_path;
mod kind;
pub mod names;
pub mod owner;
pub mod pod_name;
pub mod proposal_target;
pub mod references;
pub mod revision;
pub mod service_hosts;

pub use kind::Kind;
