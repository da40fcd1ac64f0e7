//! The table of approval statistics for each gate tool. For a tool that is not triggered by alerts, these are the only
//! statistics.

use understudy_core::ledger::ToolWriteCounts;

use crate::{ReportData, formatting};

pub const COLUMNS: [&str; 7] =
    ["tool", "proposed", "refused by checks", "approved", "rejected", "applied", "approval rate"];

/// Returns one table row for each tool, with cells in the order of [`COLUMNS`].
pub fn format_rows(data: &ReportData) -> impl Iterator<Item = Vec<String>> {
    data.tools.iter().map(|(name, ToolWriteCounts { proposed, refused, approved, rejected, applied })| {
        let counts = [proposed, refused, approved, rejected, applied].map(ToString::to_string);
        let rate = formatting::format_ratio(*approved as usize, (approved + rejected) as usize);
        [name.clone()].into_iter().chain(counts).chain([rate]).collect()
    })
}
