//! Aggregates over all rows, which are computed once and shared by the reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use understudy_core::scoring::{Verdict, VerdictReason, VerdictSummary};

use crate::comparison::AgentComparison;
use crate::formatting;
use crate::summary::{self, AgentSummary, VerdictCounts};

#[derive(Debug)]
pub struct ReportTotals<'a> {
    pub(crate) agents: Vec<AgentSummary<'a>>,
    pub(crate) comparison: AgentComparison,
    /// The incident count and date range, such as "412 incidents from 2027-01-01 to 2027-02-28".
    pub(crate) scope: String,
    pub(crate) verdicts: VerdictCounts,
    /// The number of scored rows whose ground truth is inferred.
    pub(crate) inferred_count: usize,
    /// The number of unscored rows for each reason, in descending order of count.
    pub(crate) unscored: Vec<(VerdictReason, usize)>,
}

impl<'a> ReportTotals<'a> {
    pub fn from_rows(rows: &[VerdictSummary<'a>]) -> Self {
        let (mut verdicts, mut inferred_count, mut unscored) = (VerdictCounts::default(), 0, BTreeMap::new());
        for row in rows {
            verdicts.increment(row.verdict);
            inferred_count += usize::from(row.verdict.is_scored() && row.inferred);
            if row.verdict == Verdict::Unscored {
                *unscored.entry(row.why).or_default() += 1;
            }
        }
        let mut unscored = Vec::from_iter(unscored);
        unscored.sort_by_key(|&(_, count)| Reverse(count));
        let (agents, comparison) = (summary::summarize_by_agent(rows), AgentComparison::from_rows(rows));
        Self { agents, comparison, scope: format_scope(rows), verdicts, inferred_count, unscored }
    }

    /// Formats the counts of unscored rows, followed by the hint of the most frequent reason that has one.
    pub(crate) fn format_unscored_summary(&self) -> String {
        if self.unscored.is_empty() {
            return "Nothing was left unscored.".into();
        }
        let reason_counts: Vec<_> = self.unscored.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let hint = self
            .unscored
            .iter()
            .find_map(|(reason, _)| Some(format!(" To score more ({reason}): {}.", reason.get_remediation_hint()?)));
        format!(
            "Unscored: {} of {} ({}).{}",
            self.verdicts.get_count(Verdict::Unscored),
            formatting::format_count(
                Verdict::ALL.into_iter().map(|verdict| self.verdicts.get_count(verdict)).sum(),
                "row"
            ),
            reason_counts.join(", "),
            hint.unwrap_or_default()
        )
    }
}

fn format_scope(rows: &[VerdictSummary]) -> String {
    let count = formatting::format_count(rows.chunk_by(VerdictSummary::is_same_incident).count(), "incident");
    let get_date = |row: &VerdictSummary| row.started_at.date_naive();
    match rows.first().map(get_date).zip(rows.last().map(get_date)) {
        Some((first, last)) if first == last => format!("{count} on {first}"),
        Some((first, last)) => format!("{count} from {first} to {last}"),
        None => "No incidents yet".into(),
    }
}
