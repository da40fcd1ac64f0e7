//! Distinguishes incidents in the runner's cluster from incidents in other clusters, which it must not investigate.

use std::collections::BTreeSet;

use understudy_config::Config;
use understudy_core::Name;
use understudy_core::cluster_name::describe_mismatch;
use understudy_core::incident::IncidentRules;
use understudy_intake::MAX_CLUSTERS;

pub struct ClusterFilter {
    /// The configured cluster name, or empty if there is none.
    runner_cluster: String,
    is_connected: bool,
    rules: IncidentRules,
    /// The cluster names seen in alerts, with aliases resolved.
    seen_clusters: BTreeSet<Name>,
}

impl ClusterFilter {
    /// `is_connected` is whether the runner has cluster credentials.
    pub fn new(config: &Config, is_connected: bool) -> Self {
        Self {
            runner_cluster: config.runner.cluster.clone(),
            is_connected,
            rules: config.incidents.clone(),
            seen_clusters: BTreeSet::new(),
        }
    }

    /// Records that an alert had the cluster name `cluster`.
    pub fn add_cluster(&mut self, cluster: &str) {
        let cluster = self.rules.resolve_cluster(cluster);
        if !cluster.is_empty() && self.seen_clusters.len() < MAX_CLUSTERS && !self.seen_clusters.contains(cluster) {
            self.seen_clusters.insert(cluster.into());
        }
    }

    /// Returns a message with a remediation hint if `cluster` may not be the runner's cluster, and `None` otherwise.
    ///
    /// A runner without a configured name assumes that a single name seen in alerts is its own, as it would be for a
    /// Prometheus external label. Once it has seen two names, it treats both as mismatches.
    pub fn find_mismatch(&self, cluster: &str) -> Option<String> {
        let cluster = self.rules.resolve_cluster(cluster);
        let is_match = match &*self.runner_cluster {
            "" => !self.is_connected || self.seen_clusters.len() <= 1,
            runner_cluster => cluster == runner_cluster,
        };
        (!is_match && !cluster.is_empty()).then(|| describe_mismatch(cluster, &self.runner_cluster))
    }

    pub fn list_clusters(&self) -> impl Iterator<Item = &str> {
        self.seen_clusters.iter().map(Name::as_str)
    }
}
