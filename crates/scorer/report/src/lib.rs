//! Renders verdicts and the promotion status as CSV, Prometheus metrics, terminal tables, Markdown and HTML.
//!
//! This crate makes no scoring decisions. Each module renders either [`ReportData`] or a batch of complete verdict
//! rows.

pub mod csv;
pub mod explain;
pub mod html;
pub mod markdown;
pub mod metrics;
pub mod terminal;

mod comparison;
mod formatting;
mod gate;
mod readiness;
mod summary;
mod totals;

use std::collections::BTreeMap;

use understudy_core::Time;
use understudy_core::ledger::ToolWriteCounts;
use understudy_core::promotion::{PromotionStatus, ThresholdChange};
use understudy_core::scoring::{VerdictCounter, VerdictSummary};

pub use crate::totals::ReportTotals;

/// The input of every report that aggregates over all incidents.
#[derive(Debug, Clone, Copy)]
pub struct ReportData<'a> {
    /// The verdict summaries, sorted by incident start time. The rows of one incident are adjacent.
    pub rows: &'a [VerdictSummary<'a>],
    pub totals: &'a ReportTotals<'a>,
    pub promotion_status: &'a PromotionStatus,
    pub counter: &'a VerdictCounter,
    /// The counts of write outcomes for each gate tool, with the tool's name.
    pub tools: &'a [(String, ToolWriteCounts)],
    pub threshold_changes: &'a [ThresholdChange],
    /// Warnings about alerts whose cluster name differs from their runner's.
    pub cluster_notices: &'a [String],
    /// Maps each cluster to the end of the latest interval that any evidence covers.
    pub covered_until: &'a BTreeMap<String, Time>,
}

impl<'a> ReportData<'a> {
    fn get_generation_time(&self) -> Time {
        self.promotion_status.generated_at
    }

    /// Returns the rows of the incidents that started in the last `days` days.
    fn get_recent_rows(&self, days: i64) -> &'a [VerdictSummary<'a>] {
        &self.rows[self
            .rows
            .partition_point(|row| row.started_at < self.get_generation_time() - chrono::TimeDelta::days(days))..]
    }
}
