//! Replays the merged pull requests of a branch to determine the actions of each one.

use anyhow::{Context, Result};
use chrono::{SubsecRound, Utc};
use understudy_config::gitops::GitopsConfig;
use understudy_core::Time;

use super::checkout::RemoteCheckout;
use super::client::ForgeClient;
use crate::pull_requests::{ExportedPullRequest, PullRequestExport};
use crate::repository::Repository;

/// Returns the export of the pull requests merged at or after `since`, and warnings about unclear changes.
pub fn export_pull_requests(
    forge: &ForgeClient,
    config: &GitopsConfig,
    since: Time,
) -> Result<(PullRequestExport, Vec<String>)> {
    let to = Utc::now().trunc_subsecs(0);
    let branch = config.branch.clone().map_or_else(|| forge.fetch_default_branch(), Ok)?;
    let merged_pull_requests = forge.list_merged_pull_requests(&branch, since)?;

    let (mut repository, mut checkout) = (Repository::new(config, &branch), RemoteCheckout::new(forge));
    if merged_pull_requests.is_empty() {
        repository.apply_baseline(checkout.switch_to_commit(&branch)?);
    }
    let mut pull_requests = Vec::new();
    for pull_request in merged_pull_requests {
        let mut replay_merge = || {
            let base_commit = forge.find_base_commit(&pull_request, checkout.commit())?;
            repository.apply_baseline(checkout.switch_to_commit(&base_commit)?);
            anyhow::Ok(repository.apply_merge(&pull_request.merge, checkout.switch_to_commit(&pull_request.merge.id)?))
        };
        let actions = replay_merge().with_context(|| format!("cannot fetch pull request {}", pull_request.number))?;
        pull_requests.push(ExportedPullRequest::new(pull_request, actions));
    }
    let namespaces = repository.collect_namespaces();
    let export =
        PullRequestExport { version: PullRequestExport::VERSION, branch, from: since, to, namespaces, pull_requests };
    Ok((export, repository.collect_warnings()))
}
