//! The findings and warnings that reading clones and pull requests produces.

use std::path::PathBuf;

use understudy_core::evidence::Findings;

/// The result of [`read_actions`](crate::read_actions).
#[derive(Debug, Default)]
pub struct ReadOutput {
    pub findings: Findings,
    /// The path of each clone and the number of commits read from it.
    pub commit_counts: Vec<(PathBuf, u64)>,
    /// The path of a clone or input file, and a warning about it that includes the remedy.
    pub warnings: Vec<(PathBuf, String)>,
}
