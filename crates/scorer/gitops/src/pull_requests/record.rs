//! Detects whether a JSON object is a pull request, a changed file or an export, and parses it.

use serde::Deserialize;
use serde_json::Value;

use super::export::PullRequestExport;
use super::pull_request::{ChangedFile, PullRequest};

/// A parsed pull request, changed file or `scorer export prs` document.
#[derive(Debug)]
pub struct ForgeRecord(pub(super) RecordContent);

#[derive(Debug)]
pub(super) enum RecordContent {
    Merged(Box<PullRequest>),
    Unmerged,
    File(ChangedFile),
    Export(PullRequestExport),
}

impl ForgeRecord {
    /// Parses `value`. Returns `None` unless it is a pull request, a changed file or an export. Error messages include
    /// the remedy.
    pub fn from_json(value: &Value) -> Option<Result<Self, &'static str>> {
        let has_any_key = |keys: &[&str]| keys.iter().any(|key| value.get(key).is_some());
        let content = if value["pull_requests"].is_array() && has_any_key(&["namespaces"]) {
            match PullRequestExport::deserialize(value) {
                Ok(export) if export.version <= PullRequestExport::VERSION => Ok(RecordContent::Export(export)),
                _ => Err("the pull request export is corrupt or has a newer format version; rerun `scorer export prs`"),
            }
        } else if has_any_key(&["number", "iid"])
            && has_any_key(&["mergedAt", "merged_at", "headRefName", "head", "source_branch", "title"])
        {
            PullRequest::from_json(value).map(|pull_request| {
                pull_request.map_or(RecordContent::Unmerged, |pull_request| RecordContent::Merged(pull_request.into()))
            })
        } else if has_any_key(&["filename"]) && has_any_key(&["additions"])
            || has_any_key(&["new_path"]) && has_any_key(&["old_path"])
        {
            Ok(RecordContent::File(ChangedFile::from_json(value)?))
        } else {
            return None;
        };
        Some(content.map(Self))
    }
}
