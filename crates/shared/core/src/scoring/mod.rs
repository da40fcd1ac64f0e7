//! Computes verdicts from incidents, proposals and evidence in four stages:
//!
//! 1. [`EvidenceTimeline`] merges the observations of all sources, so that each write appears once.
//! 2. [`GroundTruth`] determines on-call's actions in an incident, independently of any proposal.
//! 3. [`compare_proposal`] compares a proposal with the ground truth.
//! 4. [`Scorer`] determines whether the comparison is valid, and applies reviewers' rulings.

mod arguments;
mod compare;
mod counter;
mod coverage;
mod ground_truth;
mod incident_records;
mod keys;
mod merge;
mod relation;
mod review;
mod rules;
mod scorer;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod verdict;
mod verdict_row;

pub use compare::compare_proposal;
pub use counter::{SeriesCounts, VerdictCounter};
pub use coverage::{CoverageLevel, coalesce_coverage, get_gap_threshold};
pub use ground_truth::{GroundTruth, IgnoreReason};
pub use incident_records::{IncidentRecords, IncidentWindow};
pub use merge::{is_more_complete, merge_sources};
pub use review::{Review, Ruling};
pub use rules::ScoringRules;
pub use scorer::Scorer;
pub use summary::{RunStatus, VerdictSummary};
pub use timeline::EvidenceTimeline;
pub use verdict::{Verdict, VerdictFlag, VerdictReason};
pub use verdict_row::VerdictRow;
