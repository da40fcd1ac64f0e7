//! The merged coverage of every cluster, which is small enough to hold in memory.

use std::collections::BTreeMap;

use foldhash::HashMap;
use understudy_core::Time;
use understudy_core::evidence::{Coverage, EvidenceSource};
use understudy_core::scoring::{ScoringRules, coalesce_coverage};

use crate::metadata::RuleSettings;

/// The merged intervals of each stored cluster name.
pub struct CoverageIndex(BTreeMap<String, Vec<Coverage>>);

impl CoverageIndex {
    pub fn new(intervals_by_cluster: BTreeMap<String, Vec<Coverage>>) -> Self {
        Self(intervals_by_cluster)
    }

    /// Adds `intervals` to `cluster`, and returns intervals that contain all the time that is newly covered.
    pub fn add_intervals(&mut self, cluster: &str, intervals: &[Coverage], rules: &ScoringRules) -> Vec<Coverage> {
        let known = self.0.entry(cluster.into()).or_default();
        let merged = coalesce_coverage(known.iter().chain(intervals).cloned(), rules);
        let previous = std::mem::replace(known, merged);
        let ends_by_start: HashMap<_, _> =
            previous.iter().map(|old| (build_boundary_key(old, old.from), old.to)).collect();
        let starts_by_end: HashMap<_, _> =
            previous.iter().map(|old| (build_boundary_key(old, old.to), old.from)).collect();
        let trim_known_ends = |interval: &Coverage| {
            let from = ends_by_start.get(&build_boundary_key(interval, interval.from));
            let to = starts_by_end.get(&build_boundary_key(interval, interval.to));
            (from != Some(&interval.to)).then(|| Coverage {
                from: *from.unwrap_or(&interval.from),
                to: *to.unwrap_or(&interval.to),
                ..interval.clone()
            })
        };
        known.iter().filter_map(trim_known_ends).collect()
    }

    /// Returns the coverage of the canonical cluster `name`, including that of its aliases.
    pub fn merge_aliases(&self, name: &str, settings: &RuleSettings) -> Vec<Coverage> {
        let intervals = settings.incidents.list_cluster_names(name).filter_map(|name| self.0.get(name)).flatten();
        coalesce_coverage(intervals.cloned(), &settings.scoring)
    }
}

fn build_boundary_key(interval: &Coverage, time: Time) -> (EvidenceSource, Option<&str>, bool, Time) {
    (interval.source, interval.namespace.as_deref(), interval.inferred, time)
}
