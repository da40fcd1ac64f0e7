//! The results of one namespace, before the pod removals of all namespaces are grouped into drains.

use understudy_core::evidence::{ObservedAction, WorkloadLink};

use super::drain::PodRemoval;

#[derive(Default)]
pub struct NamespaceFindings {
    pub actions: Vec<ObservedAction>,
    pub links: Vec<WorkloadLink>,
    pub removals: Vec<PodRemoval>,
}
