//! Renders the reports from the stored verdicts. Each file is replaced atomically, and none is ever read back.

mod aggregate_reports;
mod row_reports;
mod summaries;

pub use aggregate_reports::{AggregateInputs, AggregateOutput};
pub use row_reports::RowReports;
