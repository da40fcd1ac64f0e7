//! Extracts actions from a GitOps repository and its pull requests.
//!
//! A [`Repository`] holds the files of one branch and the objects that they deploy (`manifests`). Applying a [`Merge`]
//! updates the files, and the changed objects are classified as actions (`effects`). Merges come from a clone's history
//! or, for `scorer export prs`, from a forge's API ([`forge`]). Saved pull request lists contain no manifests: they
//! supply timestamps and authors for a clone's commits, or are classified from titles, paths and diffs if no clone
//! contains them (`pull_requests`).

mod ambiguity;
mod clone;
mod effects;
pub mod forge;
mod manifests;
mod merge;
mod pull_requests;
mod read_output;
mod repository;
mod scope;

use std::path::PathBuf;

use understudy_config::gitops::GitopsConfig;
use understudy_core::evidence::EvidenceLocation;

pub use clone::{Error, is_clone};
pub use manifests::{FileChanges, RepositoryFile};
pub use merge::Merge;
pub use pull_requests::{ExportedPullRequest, ForgeRecord, PullRequestExport};
pub use read_output::ReadOutput;
pub use repository::Repository;

/// Extracts actions from `clone_paths` and the saved pull request `records`, sorted by time.
///
/// Both are read together so that a pull request and its commit are not reported twice.
pub fn read_actions(
    clone_paths: &[PathBuf],
    records: Vec<(EvidenceLocation, ForgeRecord)>,
    config: &GitopsConfig,
) -> Result<ReadOutput, Error> {
    let mut output = ReadOutput::default();
    let mut pull_request_index = pull_requests::PullRequestIndex::from_records(records, &mut output);
    for path in clone_paths {
        clone::read_clone(path, &mut pull_request_index, config, &mut output)?;
    }
    pull_request_index.read_without_clone(config, &mut output);
    output.findings.actions.sort_by_key(|observed| observed.at);
    Ok(output)
}
