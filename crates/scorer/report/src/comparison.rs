//! Compares the agents with each other and with two trivial baselines: always do nothing, and always restart.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use understudy_core::scoring::{Verdict, VerdictSummary};

use crate::formatting::{self, UNKNOWN};

/// Agreement on the shared incidents, which are those that every active agent was scored on.
#[derive(Debug, Default)]
pub struct AgentComparison {
    /// The number of shared incidents in which on-call acted.
    pub action_count: usize,
    /// The number of shared incidents in which nobody acted.
    pub no_action_count: usize,
    pub entries: Vec<ComparisonEntry>,
    pub time_to_fix: String,
}

/// The results of one agent or baseline. The strings are formatted for display.
#[derive(Debug, Default)]
pub struct ComparisonEntry {
    pub name: String,
    pub is_baseline: bool,
    pub agreed_action_count: usize,
    pub agreed_no_action_count: usize,
    pub mean_tokens: String,
    pub mean_cost: String,
    pub time_to_proposal: String,
}

/// An agent is compared only if it was scored within this period before the latest scored incident. Including a retired
/// agent would only shrink the set of shared incidents.
const MAX_AGENT_INACTIVITY: TimeDelta = TimeDelta::days(30);

impl AgentComparison {
    pub fn from_rows(rows: &[VerdictSummary]) -> Self {
        let iter_latest_first = || rows.iter().rev().filter(|row| row.verdict.is_scored());
        let since = iter_latest_first().next().map(|row| row.started_at - MAX_AGENT_INACTIVITY);
        let recent_rows = iter_latest_first().take_while(|row| Some(row.started_at) >= since);
        let agents: BTreeSet<_> = recent_rows.map(|row| row.agent).collect();
        // For each agent, collect its rows of the incidents that every agent was scored on.
        let mut shared_rows = vec![Vec::<&VerdictSummary>::new(); agents.len()];
        for rows in rows.chunk_by(VerdictSummary::is_same_incident) {
            let agent_rows =
                agents.iter().map(|&agent| rows.iter().find(|row| row.agent == agent && row.verdict.is_scored()));
            if agent_rows.clone().all(|row| row.is_some()) {
                shared_rows.iter_mut().zip(agent_rows).for_each(|(rows, row)| rows.extend(row));
            }
        }
        let incidents = shared_rows.first().map_or_default(Vec::as_slice);
        let action_count = incidents.iter().filter(|row| row.human_kind.is_some()).count();
        let no_action_count = incidents.len() - action_count;
        let restart_count = incidents.iter().filter(|row| row.restart_agrees).count();
        let baselines = [("Always do nothing", 0, no_action_count), ("Always restart", restart_count, 0)];
        let baselines = baselines.map(|(name, agreed_action_count, agreed_no_action_count)| ComparisonEntry {
            name: name.into(),
            is_baseline: true,
            agreed_action_count,
            agreed_no_action_count,
            ..ComparisonEntry::default()
        });
        let entries = agents
            .iter()
            .zip(&shared_rows)
            .map(|(name, rows)| build_agent_entry(name, rows))
            .chain(baselines)
            .collect();
        let time_to_fix = format_median_duration(incidents.iter().filter_map(|row| row.seconds_to_fix));
        Self { action_count, no_action_count, entries, time_to_fix }
    }

    /// Formats `entry` as the cells of a table row, in the order of [`COLUMNS`].
    pub fn format_cells(&self, entry: &ComparisonEntry) -> [String; 7] {
        let ComparisonEntry {
            name,
            agreed_action_count,
            agreed_no_action_count,
            mean_tokens,
            mean_cost,
            time_to_proposal,
            ..
        } = entry;
        [
            name.clone(),
            formatting::format_ratio(*agreed_action_count, self.action_count),
            formatting::format_ratio(*agreed_no_action_count, self.no_action_count),
            formatting::format_ratio(
                agreed_action_count + agreed_no_action_count,
                self.action_count + self.no_action_count,
            ),
            mean_tokens.clone(),
            mean_cost.clone(),
            time_to_proposal.clone(),
        ]
    }

    pub fn format_caption(&self) -> String {
        let incident_count = formatting::format_count(self.action_count + self.no_action_count, "incident");
        let fix_clause = if self.action_count > 0 {
            format!(", with a median time to fix of {}", self.time_to_fix)
        } else {
            String::new()
        };
        format!(
            "Agreement on the {incident_count} that every agent was scored on. On-call acted in {}{fix_clause}.",
            self.action_count
        )
    }
}

pub const COLUMNS: [&str; 7] = [
    "agent",
    "when on-call acted",
    "when nobody did",
    "overall",
    "tokens each",
    "cost each",
    "median time to proposal",
];

fn build_agent_entry(name: &str, rows: &[&VerdictSummary]) -> ComparisonEntry {
    let iter_agreed = || rows.iter().filter(|row| row.verdict == Verdict::Agree);
    ComparisonEntry {
        name: name.into(),
        is_baseline: false,
        agreed_action_count: iter_agreed().filter(|row| row.human_kind.is_some()).count(),
        agreed_no_action_count: iter_agreed().filter(|row| row.human_kind.is_none()).count(),
        mean_tokens: format_mean(rows.iter().filter_map(|row| Some(row.tokens? as f64)), 0),
        mean_cost: format_mean(rows.iter().filter_map(|row| row.cost), 4),
        time_to_proposal: format_median_duration(rows.iter().filter_map(|row| row.seconds_to_proposal)),
    }
}

/// Formats the mean of `values`, or returns [`UNKNOWN`] if there are none.
fn format_mean(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    if count == 0.0 { UNKNOWN.into() } else { format!("{:.decimals$}", sum / count) }
}

/// Formats the median of `seconds` as a duration, or returns [`UNKNOWN`] if there are no values.
fn format_median_duration(seconds: impl Iterator<Item = u32>) -> String {
    let mut durations: Vec<_> = seconds.collect();
    let middle = durations.len() / 2;
    if durations.is_empty() {
        UNKNOWN.into()
    } else {
        formatting::format_duration(*durations.select_nth_unstable(middle).1)
    }
}
