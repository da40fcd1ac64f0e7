//! The cumulative totals exported as `agent_shadow_result_total`.
//!
//! Prometheus interprets any decrease as a counter reset. Each row is therefore counted once, with its verdict at that
//! time, and later revisions do not change the totals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Verdict, VerdictSummary};
use crate::Name;
use crate::action::ActionKind;

/// The maximum number of (cluster, agent) pairs with their own series. Cluster names come from unvalidated alert
/// labels, so their cardinality must be bounded.
const MAX_LABEL_PAIRS: usize = 500;
/// The cluster and agent label value for pairs beyond `MAX_LABEL_PAIRS`.
const OVERFLOW_LABEL: &str = "(others)";

/// Verdict counts, keyed by cluster and then by agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VerdictCounter(BTreeMap<Name, BTreeMap<Name, SeriesCounts>>);

/// The counts for one cluster and agent, keyed by action kind name and then by verdict.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeriesCounts(BTreeMap<Name, BTreeMap<Verdict, u64>>);

impl VerdictCounter {
    /// Creates the series of `row` if it is missing, so that it is exported as zero before its first increase.
    pub fn add_series(&mut self, row: &VerdictSummary) {
        if !self.has_series(row.cluster, row.agent) {
            let has_capacity = self.iter_series().count() < MAX_LABEL_PAIRS;
            let (cluster, agent) =
                if has_capacity { (row.cluster, row.agent) } else { (OVERFLOW_LABEL, OVERFLOW_LABEL) };
            self.0.entry(cluster.into()).or_default().entry(agent.into()).or_default();
        }
    }

    /// Adds `row` to the totals. The caller must pass each final row once, after [`VerdictCounter::add_series`].
    pub fn count_row(&mut self, row: &VerdictSummary) {
        let (cluster, agent) = self.get_label_pair(row);
        let counts = self.0.entry(cluster.into()).or_default().entry(agent.into()).or_default();
        let kind = ActionKind::get_name_or_none(row.get_action_kind());
        *counts.0.entry(kind.into()).or_default().entry(row.verdict).or_default() += 1;
    }

    fn has_series(&self, cluster: &str, agent: &str) -> bool {
        self.0.get(cluster).is_some_and(|agents| agents.contains_key(agent))
    }

    /// Returns the cluster and agent label values that `row` is counted under.
    pub fn get_label_pair<'a>(&self, row: &VerdictSummary<'a>) -> (&'a str, &'a str) {
        if self.has_series(row.cluster, row.agent) {
            (row.cluster, row.agent)
        } else {
            (OVERFLOW_LABEL, OVERFLOW_LABEL)
        }
    }

    /// Iterates over every (cluster, agent) series, including those with no counted rows yet.
    pub fn iter_series(&self) -> impl Iterator<Item = (&str, &str, &SeriesCounts)> {
        self.0
            .iter()
            .flat_map(|(cluster, agents)| agents.iter().map(move |(agent, counts)| (&**cluster, &**agent, counts)))
    }
}

impl SeriesCounts {
    pub fn get_count(&self, kind: Option<ActionKind>, verdict: Verdict) -> u64 {
        self.0
            .get(ActionKind::get_name_or_none(kind))
            .and_then(|totals| totals.get(&verdict))
            .copied()
            .unwrap_or_default()
    }
}
