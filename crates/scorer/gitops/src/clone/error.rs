//! The errors of reading a Git clone.

use std::path::PathBuf;

pub(super) type GitError = Box<dyn std::error::Error + Send + Sync>;

/// An error reading a Git clone.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the Git clone {}; all blobs are required, so clone without --filter", path.display())]
    UnreadableClone { path: PathBuf, source: GitError },
    #[error("the Git clone {} has no commit on branch {branch}; fetch it, or correct gitops.branch", path.display())]
    BranchNotFound { path: PathBuf, branch: String },
}
