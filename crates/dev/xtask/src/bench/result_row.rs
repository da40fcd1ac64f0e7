//! Formats the result of a benchmark.

use std::fmt;

/// One row of the Markdown results table.
pub struct ResultRow {
    pub label: String,
    pub measured: String,
    pub baseline: String,
    pub target: String,
    pub is_target_met: bool,
}

impl fmt::Display for ResultRow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { label, measured, baseline, target, is_target_met } = self;
        write!(
            f,
            "| {label} | {measured} | {baseline} | {target} | {} |",
            if *is_target_met { "yes" } else { "**no**" }
        )
    }
}
