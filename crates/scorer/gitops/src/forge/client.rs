//! Implements the GitHub and GitLab API calls that `scorer export prs` needs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use reqwest::blocking::Response;
use serde_json::Value;
use understudy_config::SecretSource;
use understudy_core::Time;

use super::api::ApiClient;
use crate::pull_requests::PullRequest;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
}
use ForgeKind::{GitHub, GitLab};

/// A client for one repository on GitHub or GitLab.
pub struct ForgeClient {
    kind: ForgeKind,
    client: ApiClient,
}

impl ForgeClient {
    /// Creates a client for the repository `name`, using `api_url` or else the public server. Reads the token from the
    /// environment. `on_warning` receives a message before each delay that the server requests.
    pub fn new(kind: ForgeKind, name: &str, api_url: Option<Url>, on_warning: fn(String)) -> Result<Self> {
        let name = name.trim_matches('/').trim_end_matches(".git");
        let parts: Vec<&str> = name.split('/').collect();
        let is_valid_name = !name.contains(':') && (kind == GitLab || parts.len() == 2);
        ensure!(
            is_valid_name,
            "expected a repository name like acme/gitops; pass a self-hosted server's URL as --api-url"
        );
        let (public_url, prefix, project, token_variables) = match kind {
            GitHub => (
                "https://api.github.com",
                "api/v3",
                [&["repos"], &parts[..]].concat(),
                &["GITHUB_TOKEN", "GH_TOKEN"][..],
            ),
            GitLab => ("https://gitlab.com", "api/v4", vec!["projects", name], &["GITLAB_TOKEN"][..]),
        };
        let mut base_url = api_url.map_or_else(|| public_url.parse(), Ok)?;
        let is_api_url = base_url.path().contains("/api/")
            || (kind == GitHub && base_url.domain().is_some_and(|host| host.starts_with("api.")));
        (base_url.path_segments_mut().map_err(|()| anyhow!("--api-url must begin with https://"))?)
            .pop_if_empty()
            .extend(prefix.split('/').filter(|_| !is_api_url))
            .extend(project);
        let token =
            SecretSource::find_variable(token_variables.iter().copied()).map(|source| source.read()).transpose()?;
        Ok(Self { kind, client: ApiClient::new(base_url, token.as_deref(), token_variables[0], on_warning)? })
    }

    pub(super) fn fetch_default_branch(&self) -> Result<String> {
        let project = self.client.get_json(&[], &[])?;
        Ok(project["default_branch"]
            .as_str()
            .context("the repository has no default branch; set gitops.branch")?
            .into())
    }

    /// Returns the pull requests merged into `branch` at or after `since`, in merge order.
    pub(super) fn list_merged_pull_requests(&self, branch: &str, since: Time) -> Result<Vec<PullRequest>> {
        let since_text = since.to_rfc3339();
        let (collection, query) = match self.kind {
            GitHub => {
                ("pulls", vec![("state", "closed"), ("base", branch), ("sort", "updated"), ("direction", "desc")])
            }
            GitLab => (
                "merge_requests",
                vec![
                    ("state", "merged"),
                    ("target_branch", branch),
                    ("order_by", "updated_at"),
                    ("updated_after", &since_text),
                ],
            ),
        };
        // Neither API can filter by merge time. A merge sets `updated_at`, so that field bounds the pagination.
        let is_older = |pull_request: &Value| {
            pull_request["updated_at"]
                .as_str()
                .and_then(|updated_at| updated_at.parse().ok())
                .is_some_and(|updated_at: Time| updated_at < since)
        };
        let mut pull_requests = BTreeMap::new();
        for item in self.client.get_all_pages(&[collection], &query, is_older)? {
            let pull_request = PullRequest::from_json(&item)
                .map_err(anyhow::Error::msg)?
                .filter(|pull_request| pull_request.merge.merged_at >= since);
            pull_requests.extend(
                pull_request.map(|pull_request| ((pull_request.merge.merged_at, pull_request.number), pull_request)),
            );
        }
        Ok(pull_requests.into_values().collect())
    }

    /// Returns the head commit of the branch immediately before `pull_request` was merged. A rebase merge adds several
    /// commits, which are recognized by their unchanged messages and author dates.
    pub(super) fn find_base_commit(&self, pull_request: &PullRequest, known_head: Option<&str>) -> Result<String> {
        let fetch_commit = |id: &str| match self.kind {
            GitHub => self.client.get_json(&["git", "commits", id], &[]),
            GitLab => self.client.get_json(&["repository", "commits", id], &[]),
        };
        let merge_commit = fetch_commit(&pull_request.merge.id)?;
        let mut base_commit = get_parent_id(&merge_commit, 0).context("the merge commit has no parent")?;
        if get_parent_id(&merge_commit, 1).is_some() || known_head == Some(&base_commit) {
            return Ok(base_commit);
        }
        let collection = if self.kind == GitHub { "pulls" } else { "merge_requests" };
        let branch_commits =
            self.client.get_all_pages(&[collection, &pull_request.number.to_string(), "commits"], &[], |_| false)?;
        for _ in 1..branch_commits.len() {
            let candidate = fetch_commit(&base_commit)?;
            match get_parent_id(&candidate, 0).filter(|_| {
                branch_commits.iter().any(|commit| get_commit_identity(commit) == get_commit_identity(&candidate))
            }) {
                Some(parent) => base_commit = parent,
                None => break,
            }
        }
        Ok(base_commit)
    }

    /// Returns the paths that differ between `from` and `to`, each with whether it exists at `to`. Returns `None` if
    /// the list may be incomplete.
    pub(super) fn compare_commits(&self, from: &str, to: &str) -> Result<Option<BTreeMap<String, bool>>> {
        let (response, [files_key, old_path_key, new_path_key]) = match self.kind {
            GitHub => (
                self.client.get_json(&["compare", &format!("{from}...{to}")], &[])?,
                ["files", "previous_filename", "filename"],
            ),
            GitLab => {
                let query = [("from", from), ("to", to), ("straight", "true")];
                (self.client.get_json(&["repository", "compare"], &query)?, ["diffs", "old_path", "new_path"])
            }
        };
        // GitHub compares from the merge base, which equals `from` only if `to` is ahead of it.
        let is_complete = response["compare_timeout"] != true && (self.kind == GitLab || response["status"] == "ahead");
        let Some(files) = response[files_key].as_array().filter(|_| is_complete) else { return Ok(None) };
        let is_renamed = |file: &&Value| file["status"] == "renamed" || file["renamed_file"] == true;
        let is_present = |file: &Value| file["status"] != "removed" && file["deleted_file"] != true;
        let renamed_paths =
            files.iter().filter(is_renamed).filter_map(|file| Some((file[old_path_key].as_str()?.into(), false)));
        Ok(Some(
            renamed_paths
                .chain(files.iter().filter_map(|file| Some((file[new_path_key].as_str()?.into(), is_present(file)))))
                .collect(),
        ))
    }

    pub(super) fn fetch_file(&self, path: &str, commit: &str) -> Result<Response> {
        let route = match self.kind {
            GitHub => ["contents"].into_iter().chain(path.split('/')).collect(),
            GitLab => vec!["repository", "files", path, "raw"],
        };
        self.client.send_get(&route, &[("ref", commit)], "application/vnd.github.raw, */*")
    }

    /// Downloads all files at `commit` as a gzip-compressed tar archive.
    pub(super) fn fetch_archive(&self, commit: &str) -> Result<Response> {
        match self.kind {
            GitHub => self.client.download_archive(&["tarball", commit], &[]),
            GitLab => self.client.download_archive(&["repository", "archive.tar.gz"], &[("sha", commit)]),
        }
    }
}

fn get_parent_id(commit: &Value, index: usize) -> Option<String> {
    commit["parents"][index]["sha"].as_str().or(commit["parent_ids"][index].as_str()).map(Into::into)
}

/// Returns the message and author date of `commit`, which a rebase preserves.
fn get_commit_identity(commit: &Value) -> (Option<&str>, Option<Time>) {
    let commit = commit.get("commit").unwrap_or(commit);
    let authored_at = commit["author"]["date"].as_str().or(commit["authored_date"].as_str());
    (commit["message"].as_str().map(str::trim), authored_at.and_then(|date| date.parse().ok()))
}
