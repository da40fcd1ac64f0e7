//! Parses a pull request and its changed files in the format of `gh`, the GitHub REST API or the GitLab REST API.

use serde_json::Value;
use understudy_core::Time;
use understudy_core::evidence::{EvidenceLocation, ObservedAction};

use crate::merge::{Merge, is_revert_title};

/// A merged GitHub pull request or GitLab merge request.
#[derive(Debug)]
pub struct PullRequest {
    pub number: u64,
    pub merge: Merge,
    /// The branch that the pull request was merged into.
    pub(super) base_branch: Option<String>,
    /// The last commit of the source branch.
    pub(super) head_commit: Option<String>,
    pub(super) files: Vec<ChangedFile>,
    /// The total number of changed files, which may exceed `files.len()`.
    pub(super) changed_file_count: Option<u64>,
    /// The classified actions, if the pull request was read from an export.
    pub(super) actions: Option<Vec<ObservedAction>>,
}

#[derive(Debug)]
pub(super) struct ChangedFile {
    pub path: String,
    pub patch: Option<String>,
    /// Whether the file was created, or renamed without modification.
    pub has_no_effect: bool,
    pub head_commit: Option<String>,
}

impl PullRequest {
    /// Parses a pull request from `value`. Returns `Ok(None)` if it is not merged.
    pub fn from_json(value: &Value) -> Result<Option<Self>, &'static str> {
        let state = find_first_string(value, &["/state"]).map(str::to_ascii_lowercase);
        let Some(merged_at) = find_first_string(value, &["/mergedAt", "/merged_at"]) else {
            let has_merge_time_key = ["mergedAt", "merged_at"].iter().any(|key| value.get(key).is_some());
            return match state.as_deref() {
                Some("open" | "opened" | "closed" | "locked") => Ok(None),
                None if has_merge_time_key => Ok(None),
                _ => Err("a pull request has no merge timestamp; add mergedAt to `gh pr list --json`"),
            };
        };
        let parse_time =
            |text: &str| text.parse::<Time>().map_err(|_| "a pull request timestamp is not in RFC 3339 format");
        let number = value["iid"]
            .as_u64()
            .or(value["number"].as_u64())
            .ok_or("a pull request has no integer `number` or `iid`")?;
        let commit = find_first_string(value, &["/mergeCommit/oid", "/merge_commit_sha", "/squash_commit_sha", "/sha"]);
        let url = find_first_string(value, &["/html_url", "/web_url", "/url"]);
        let author_pointers =
            ["/author/login", "/user/login", "/author/username", "/mergedBy/login", "/merge_user/username"];
        let opened_at = find_first_string(value, &["/createdAt", "/created_at"]).map(parse_time).transpose()?;
        let merge = Merge {
            id: commit.or(url).map_or_else(|| format!("#{number}"), Into::into),
            merged_at: parse_time(merged_at)?,
            opened_at,
            author: find_first_string(value, &author_pointers).unwrap_or("unknown").into(),
            is_revert: find_first_string(value, &["/title"]).is_some_and(is_revert_title),
            is_inferred: opened_at.is_none(),
            origin: EvidenceLocation { file: url.unwrap_or_default().into(), line: 0 },
        };
        let files = ["files", "changes", "diffs"].into_iter().filter_map(|key| value[key].as_array()).flatten();
        Ok(Some(Self {
            number,
            merge,
            base_branch: find_first_string(value, &["/baseRefName", "/base/ref", "/target_branch"]).map(Into::into),
            head_commit: find_first_string(value, &["/headRefOid", "/head/sha"]).map(Into::into),
            files: files.filter_map(ChangedFile::from_json).collect(),
            changed_file_count: value["changedFiles"].as_u64().or(value["changed_files"].as_u64()),
            actions: None,
        }))
    }
}

impl ChangedFile {
    pub fn from_json(value: &Value) -> Option<Self> {
        let patch = find_first_string(value, &["/patch", "/diff"]);
        let status = find_first_string(value, &["/status", "/changeType"]).unwrap_or_default().to_ascii_lowercase();
        let is_diff_omitted = value["collapsed"] == true || value["too_large"] == true;
        let is_rename_only = match status.as_str() {
            "renamed" => value["additions"] == 0 && value["deletions"] == 0,
            _ => value["renamed_file"] == true && patch.is_none() && !is_diff_omitted,
        };
        Some(Self {
            path: find_first_string(value, &["/filename", "/new_path", "/path"])?.into(),
            patch: patch.map(Into::into),
            has_no_effect: is_rename_only || status == "added" || value["new_file"] == true,
            head_commit: find_first_string(value, &["/contents_url"])
                .and_then(|url| Some(url.rsplit_once("ref=")?.1.into())),
        })
    }
}

/// Returns the first non-empty string that one of the JSON `pointers` selects in `value`.
fn find_first_string<'a>(value: &'a Value, pointers: &[&str]) -> Option<&'a str> {
    pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str().filter(|text| !text.is_empty()))
}
