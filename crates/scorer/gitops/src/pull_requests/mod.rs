//! Reads pull requests saved by `gh`, a forge's REST API or `scorer export prs`.

mod export;
mod hunks;
mod index;
mod pull_request;
mod record;
mod without_clone;

pub use export::{ExportedPullRequest, PullRequestExport};
pub(crate) use index::PullRequestIndex;
pub(crate) use pull_request::PullRequest;
pub use record::ForgeRecord;
