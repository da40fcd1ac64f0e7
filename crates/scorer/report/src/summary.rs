//! Counts verdicts by agent and action kind.

use std::collections::BTreeMap;

use foldhash::HashMap;
use understudy_core::action::ActionKind;
use understudy_core::scoring::{Verdict, VerdictSummary};

use crate::formatting;

/// The number of rows with each verdict.
#[derive(Debug, Clone, Copy, Default)]
pub struct VerdictCounts([usize; Verdict::ALL.len()]);

impl VerdictCounts {
    pub fn increment(&mut self, verdict: Verdict) {
        self.0[verdict as usize] += 1;
    }

    pub fn get_count(&self, verdict: Verdict) -> usize {
        self.0[verdict as usize]
    }

    pub fn count_scored(&self) -> usize {
        Verdict::SCORED.into_iter().map(|verdict| self.get_count(verdict)).sum()
    }

    /// Returns the fraction of scored rows that agree, or `None` if no row is scored.
    pub fn compute_agreement_rate(&self) -> Option<f64> {
        (self.count_scored() > 0).then(|| self.get_count(Verdict::Agree) as f64 / self.count_scored() as f64)
    }
}

/// The verdict counts of one version of one agent in one cluster.
#[derive(Debug, Default)]
pub struct AgentSummary<'a> {
    pub agent: &'a str,
    pub version: &'a str,
    pub cluster: &'a str,
    pub kinds: BTreeMap<ActionKind, VerdictCounts>,
    /// The rows in which neither the agent nor on-call has an action. These agreements are trivial and do not count
    /// towards promotion, so they are never added to `kinds`.
    pub no_action: VerdictCounts,
}

impl AgentSummary<'_> {
    pub fn format_title(&self) -> String {
        let cluster = if self.cluster.is_empty() { String::new() } else { format!(" in {}", self.cluster) };
        format!("{}@{}{cluster}", self.agent, self.version)
    }

    /// Returns the name and counts of each action kind, followed by `none` if it has any rows.
    pub fn list_counts_by_kind(&self) -> impl Iterator<Item = (&'static str, VerdictCounts)> {
        let no_action = self
            .no_action
            .0
            .iter()
            .any(|&count| count > 0)
            .then_some((ActionKind::get_name_or_none(None), self.no_action));
        self.kinds.iter().map(|(kind, verdict_counts)| (kind.as_str(), *verdict_counts)).chain(no_action)
    }

    /// Returns one table row for each action kind, with cells in the order of [`COLUMNS`].
    pub fn format_rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.list_counts_by_kind().map(|(kind, verdict_counts)| {
            let counts = Verdict::ALL.map(|verdict| verdict_counts.get_count(verdict).to_string());
            let rate = verdict_counts.compute_agreement_rate().filter(|_| kind != ActionKind::get_name_or_none(None));
            [kind.into()]
                .into_iter()
                .chain(counts)
                .chain([rate.map_or(formatting::UNKNOWN.into(), formatting::format_percent)])
                .collect()
        })
    }
}

pub const COLUMNS: [&str; 9] =
    ["action", "agree", "partial", "disagree", "overeager", "missed", "pending", "unscored", "agreement"];

/// Groups `rows` by agent, version and cluster. The result is sorted by agent, then cluster, then version.
pub fn summarize_by_agent<'a>(rows: &[VerdictSummary<'a>]) -> Vec<AgentSummary<'a>> {
    let mut summaries = HashMap::default();
    for row in rows {
        let key @ (agent, version, cluster) = (row.agent, row.agent_version, row.cluster);
        let summary =
            summaries.entry(key).or_insert_with(|| AgentSummary { agent, version, cluster, ..Default::default() });
        row.get_action_kind()
            .map_or(&mut summary.no_action, |kind| summary.kinds.entry(kind).or_default())
            .increment(row.verdict);
    }
    let mut summaries: Vec<_> = summaries.into_values().collect();
    summaries.sort_by_key(|summary| (summary.agent, summary.cluster, summary.version));
    summaries
}
