//! Computes the time intervals and namespaces that audit logs cover.
//!
//! An export does not state whether it was filtered. An unfiltered log is recognizable because it always contains
//! requests by system users, and requests outside application namespaces.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use understudy_core::evidence::{Coverage, EvidenceSource};
use understudy_core::intervals::IntervalSet;
use understudy_core::{Name, Time};

/// The namespaces in which the control plane and the kubelets renew their leases.
const SYSTEM_NAMESPACES: [&str; 2] = ["kube-system", "kube-node-lease"];

/// The coverage that one thread recorded for one file.
pub struct FileCoverage {
    gap_threshold: TimeDelta,
    intervals: IntervalSet,
    /// The intervals per namespace, recorded only while `is_cluster_wide` is false.
    namespace_intervals: BTreeMap<Name, IntervalSet>,
    is_cluster_wide: bool,
    /// True if any username starts with `system:`. Otherwise the file is filtered to human users and omits the writes
    /// that GitOps controllers made for them.
    has_system_users: bool,
}

impl FileCoverage {
    pub(super) fn new(gap_threshold: TimeDelta) -> Self {
        let intervals = IntervalSet::with_gap_threshold(gap_threshold);
        Self {
            gap_threshold,
            intervals,
            namespace_intervals: BTreeMap::new(),
            is_cluster_wide: false,
            has_system_users: false,
        }
    }

    /// Records that the file has an entry at `time`.
    pub(super) fn add_time(&mut self, time: Time) {
        self.intervals.insert(time, time);
    }

    /// Combines the per-thread coverage of one file. The resulting intervals can overlap.
    pub fn merge_into_coverage(file_coverages: Vec<Self>) -> Vec<Coverage> {
        let is_cluster_wide = file_coverages.iter().any(|file_coverage| file_coverage.is_cluster_wide);
        let inferred = !file_coverages.iter().any(|file_coverage| file_coverage.has_system_users);
        let mut coverage = Vec::new();
        for Self { intervals, namespace_intervals, .. } in &file_coverages {
            let mut add_scope = |namespace, set| {
                coverage.extend(Coverage::from_intervals(set, EvidenceSource::Audit, namespace, inferred))
            };
            match is_cluster_wide {
                true => add_scope(None, intervals),
                false => namespace_intervals.iter().for_each(|(namespace, set)| add_scope(Some(namespace), set)),
            }
        }
        coverage.sort_by_key(|interval| interval.from);
        coverage
    }

    /// Updates the file's scope from one entry. `user` and `uri` are bytes, because neither has to be decoded once the
    /// file is known to be cluster-wide.
    pub(super) fn add_entry(&mut self, time: Time, user: &[u8], uri: &[u8]) {
        self.has_system_users |= user.starts_with(b"system:");
        if self.is_cluster_wide {
            return;
        }
        match parse_namespace(&String::from_utf8_lossy(uri)).filter(|namespace| !SYSTEM_NAMESPACES.contains(namespace))
        {
            Some(namespace) => {
                let create_set = || IntervalSet::with_gap_threshold(self.gap_threshold);
                self.namespace_intervals.entry(namespace.into()).or_insert_with(create_set).insert(time, time)
            }
            None => self.is_cluster_wide = true,
        }
    }
}

/// Returns the namespace in `uri`. Slashes may be escaped as `\/`, because the prefilter does not unescape the URI.
fn parse_namespace(uri: &str) -> Option<&str> {
    let mut segments = uri.split('?').next()?.split('/').map(|segment| segment.trim_end_matches('\\'));
    segments.find(|segment| *segment == "namespaces").and(segments.next()).filter(|namespace| !namespace.is_empty())
}
