//! Replays merges on one branch of a repository and reports their actions.

use std::collections::BTreeSet;

use understudy_config::gitops::GitopsConfig;
use understudy_core::Time;
use understudy_core::evidence::{Coverage, EvidenceSource, ObservedAction};

use crate::ambiguity::AmbiguityCounts;
use crate::effects::{self, WorkloadHistories};
use crate::manifests::{FileChanges, ManifestTree};
use crate::merge::Merge;
use crate::scope::PathScope;

/// The state of one branch: its files, the objects that they deploy, and each workload's history.
pub struct Repository {
    tree: ManifestTree,
    histories: WorkloadHistories,
    ambiguities: AmbiguityCounts,
}

impl Repository {
    /// Creates a repository with no files.
    pub fn new(config: &GitopsConfig, branch: &str) -> Self {
        Self {
            tree: ManifestTree::new(PathScope::new(config), branch),
            histories: WorkloadHistories::default(),
            ambiguities: AmbiguityCounts::default(),
        }
    }

    /// Applies `files` without reporting actions, for example to load the initial state. `None` deletes a path.
    pub fn apply_baseline(&mut self, files: FileChanges) {
        let diff = self.tree.update_files(files);
        effects::classify_diff(diff, false, &self.tree, &mut self.histories, &mut AmbiguityCounts::default());
    }

    /// Applies the `files` that `merge` changed and returns the resulting actions.
    pub fn apply_merge(&mut self, merge: &Merge, files: FileChanges) -> Vec<ObservedAction> {
        let diff = self.tree.update_files(files);
        let effects =
            effects::classify_diff(diff, merge.is_revert, &self.tree, &mut self.histories, &mut self.ambiguities);
        if effects.is_empty() { merge.build_no_effect_actions() } else { merge.build_actions(effects) }
    }

    /// Returns the namespaces in which the branch deploys a workload.
    pub fn collect_namespaces(&self) -> BTreeSet<String> {
        self.tree.collect_namespaces()
    }

    /// Returns warnings that name the configuration needed to classify the unclear changes.
    pub fn collect_warnings(&self) -> Vec<String> {
        let no_workload_warning =
            "the branch deploys no workload to a known namespace; check gitops.include and [[gitops.map]]";
        let no_workload_warning = self.collect_namespaces().is_empty().then(|| no_workload_warning.to_owned());
        self.ambiguities.format_warnings().chain(no_workload_warning).collect()
    }
}

/// Returns one coverage interval per namespace. Git provides no coverage for nodes or for namespaces that it does not
/// deploy to.
pub(crate) fn build_coverage(namespaces: BTreeSet<String>, from: Time, to: Time, is_inferred: bool) -> Vec<Coverage> {
    let build_interval = |namespace| Coverage {
        source: EvidenceSource::Gitops,
        from,
        to,
        namespace: Some(namespace),
        inferred: is_inferred,
    };
    namespaces.into_iter().map(build_interval).collect()
}
