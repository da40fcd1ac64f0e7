//! Determines whether the evidence covers a time interval, meaning that it would have recorded any action in it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use foldhash::HashMap;

use super::ScoringRules;
use crate::Time;
use crate::evidence::{Coverage, EvidenceSource};
use crate::intervals::IntervalSet;

/// How well the evidence covers an incident's window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CoverageLevel {
    Full,
    /// The window is covered only when sources that omit some kinds of action are included.
    Inferred,
    Incomplete,
}

/// Returns the shortest interval without entries that is a gap in the coverage of `source`.
pub fn get_gap_threshold(source: EvidenceSource, rules: &ScoringRules) -> TimeDelta {
    match source {
        EvidenceSource::Audit => TimeDelta::from_std(rules.audit_gap).unwrap_or(TimeDelta::MAX),
        EvidenceSource::Events => TimeDelta::minutes(10),
        _ => TimeDelta::zero(),
    }
}

/// Merges the `intervals` that have the same source and scope and are closer than the source's gap threshold. One
/// day's export ends shortly before the next day's begins, which is not a gap.
pub fn coalesce_coverage(intervals: impl IntoIterator<Item = Coverage>, rules: &ScoringRules) -> Vec<Coverage> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for Coverage { source, from, to, namespace, inferred } in intervals {
        series.entry((source, inferred, namespace)).or_default().push((from, to));
    }
    let mut coalesced = Vec::new();
    for ((source, inferred, namespace), mut intervals) in series {
        let mut set = IntervalSet::with_gap_threshold(get_gap_threshold(source, rules));
        intervals.sort();
        set.extend(intervals);
        coalesced.extend(Coverage::from_intervals(&set, source, namespace.as_deref(), inferred));
    }
    coalesced
}

/// A union of time intervals, each of which applies to one namespace or to the entire cluster.
#[derive(Debug, Default)]
pub(super) struct NamespaceIntervals {
    cluster_wide: IntervalSet,
    by_namespace: HashMap<String, IntervalSet>,
}

impl NamespaceIntervals {
    /// Builds the union of the `intervals` that satisfy `predicate`, regardless of their source.
    pub fn from_coverage(intervals: &[Coverage], predicate: impl Fn(&Coverage) -> bool) -> Self {
        let mut union = Self::default();
        for Coverage { from, to, namespace, .. } in intervals.iter().filter(|interval| predicate(interval)) {
            match namespace {
                Some(namespace) => union.by_namespace.entry(namespace.clone()).or_default().insert(*from, *to),
                None => union.cluster_wide.insert(*from, *to),
            }
        }
        union
    }

    /// Returns whether the cluster-wide intervals and those of `namespace` together cover all of `from..=to`.
    pub fn covers_interval(&self, namespace: Option<&str>, mut from: Time, to: Time) -> bool {
        let namespace_intervals = namespace.and_then(|namespace| self.by_namespace.get(namespace));
        loop {
            match self.cluster_wide.find_end(from).max(namespace_intervals.and_then(|set| set.find_end(from))) {
                Some(end) if end >= to => return true,
                Some(end) if end > from => from = end,
                _ => return false,
            }
        }
    }
}
