//! Defines the output format of `scorer export prs`. It contains actions but no manifests, which may contain secrets.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::evidence::{EvidenceLocation, ObservedAction};

use super::pull_request::PullRequest;
use crate::Merge;

/// The pull requests merged into `branch` during an interval.
#[derive(Debug, Serialize, Deserialize)]
pub struct PullRequestExport {
    #[serde(rename = "v")]
    pub version: u32,
    pub branch: String,
    /// The start of the interval. The export contains every pull request merged between `from` and `to`.
    pub from: Time,
    pub to: Time,
    /// The namespaces that `branch` deploys to.
    pub namespaces: BTreeSet<String>,
    pub pull_requests: Vec<ExportedPullRequest>,
}

/// A merged pull request and its classified actions.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportedPullRequest {
    number: u64,
    url: String,
    commit: String,
    author: String,
    opened_at: Option<Time>,
    merged_at: Time,
    revert: bool,
    actions: Vec<ObservedAction>,
}

impl ExportedPullRequest {
    pub(crate) fn new(PullRequest { number, merge, .. }: PullRequest, actions: Vec<ObservedAction>) -> Self {
        let Merge { id: commit, merged_at, opened_at, author, is_revert: revert, origin, .. } = merge;
        Self { number, url: origin.file.to_string(), commit, author, opened_at, merged_at, revert, actions }
    }
}

impl PullRequestExport {
    pub const VERSION: u32 = 1;

    /// Drains the exported pull requests. Those without a URL use `origin` as their origin.
    pub(super) fn take_pull_requests(&mut self, origin: &EvidenceLocation) -> impl Iterator<Item = PullRequest> {
        let branch = &self.branch;
        self.pull_requests.drain(..).map(move |exported| {
            let ExportedPullRequest { number, url, commit: id, author, opened_at, merged_at, revert, actions } =
                exported;
            let origin = if url.is_empty() { origin.clone() } else { EvidenceLocation { file: url.into(), line: 0 } };
            let merge = Merge { id, merged_at, opened_at, author, is_revert: revert, is_inferred: false, origin };
            let (base_branch, actions) = (Some(branch.clone()), Some(actions));
            PullRequest {
                number,
                merge,
                base_branch,
                head_commit: None,
                files: Vec::new(),
                changed_file_count: None,
                actions,
            }
        })
    }
}
