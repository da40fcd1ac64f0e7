//! Reads the first-parent history of a branch.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use chrono::DateTime;
use gix::ObjectId;
use understudy_config::gitops::GitopsConfig;
use understudy_core::Time;
use understudy_core::evidence::EvidenceLocation;

use super::error::GitError;
use crate::merge::{Merge, is_revert_title};

/// The maximum number of commits of a merged branch that are traversed to find its first commit.
const MAX_BRANCH_COMMITS: usize = 250;

/// The first-parent commits of `branch` within `gitops.lookback`.
pub(super) struct BranchHistory {
    pub branch: String,
    /// The commits, oldest first. The first commit only provides the baseline state.
    pub commits: Vec<BranchCommit>,
    /// The time of the last fetch or clone, or the head commit's time if that is later or no fetch is recorded.
    pub synced_at: Time,
    pub is_shallow: bool,
}

pub(super) struct BranchCommit {
    pub tree: ObjectId,
    pub merge: Merge,
}

impl BranchCommit {
    /// Returns this commit's merge, preferring the timestamps and author of `pull_request`, which are more accurate.
    pub fn join_pull_request(&self, pull_request: Option<Merge>) -> Merge {
        let Some(pull_request) = pull_request else { return self.merge.clone() };
        let is_inferred = pull_request.opened_at.is_none() && self.merge.is_inferred;
        let opened_at = pull_request.opened_at.or(self.merge.opened_at);
        Merge { opened_at, is_inferred, is_revert: pull_request.is_revert || self.merge.is_revert, ..pull_request }
    }
}

impl BranchHistory {
    /// Reads the history of `config.branch`, or of the checked-out branch if that is unset. Returns `None` if the
    /// branch has no commit.
    pub fn read_from_clone(
        git: &gix::Repository,
        path: &Path,
        config: &GitopsConfig,
    ) -> Result<Option<Self>, GitError> {
        let current_branch = git.head_name()?.map(|name| name.shorten().to_string());
        let branch = config.branch.clone().or(current_branch).unwrap_or("HEAD".into());
        let Some(head) = find_head_commit(git, &branch)? else { return Ok(None) };
        let (head_id, head_time) = (head.id, convert_unix_time(head.time()?.seconds));
        let cutoff_seconds = head_time.timestamp().saturating_sub_unsigned(config.lookback.as_secs());
        let shallow_ids: HashSet<ObjectId> =
            git.shallow_commits()?.iter().flat_map(|ids| ids.iter().copied()).collect();

        let (mut commits, mut second_parents, mut first_parent_ids) = (Vec::new(), Vec::new(), HashSet::new());
        let mut next_id = Some(head_id);
        while let Some(id) = next_id.filter(|id| first_parent_ids.insert(*id)) {
            let git_object = git.find_commit(id)?;
            let commit = git_object.decode()?;
            let (merge, is_shallow_boundary) = (build_merge(id, &commit, path)?, shallow_ids.contains(&id));
            next_id = commit
                .parents()
                .next()
                .filter(|_| !is_shallow_boundary && merge.merged_at.timestamp() >= cutoff_seconds);
            second_parents.push(commit.parents().nth(1).filter(|_| !is_shallow_boundary));
            commits.push(BranchCommit { tree: commit.tree(), merge });
        }
        for (commit, second_parent) in commits.iter_mut().zip(second_parents) {
            if let Some(tip) = second_parent {
                apply_branch_metadata(git, tip, &first_parent_ids, &mut commit.merge)?;
            }
        }
        commits.reverse();
        // Make the times monotonic: a directly pushed commit cannot have reached the branch before its parent.
        let mut latest_time = Time::MIN_UTC;
        for BranchCommit { merge, .. } in &mut commits {
            merge.merged_at = merge.merged_at.max(latest_time);
            // Ignore times after `head_time`, so that one commit with clock skew does not shift all later commits.
            latest_time = if merge.merged_at <= head_time { merge.merged_at } else { latest_time };
        }
        let synced_at = find_last_fetch_time(git, head_id).map_or(head_time, |fetched_at| fetched_at.max(head_time));
        Ok(Some(Self { branch, commits, synced_at, is_shallow: !shallow_ids.is_empty() }))
    }
}

/// Returns the newer of the local and the `origin` head of `branch`, so that `git fetch` suffices to update a clone.
fn find_head_commit<'a>(git: &'a gix::Repository, branch: &str) -> Result<Option<gix::Commit<'a>>, GitError> {
    let names = match branch {
        "HEAD" => vec![branch.into()],
        _ => vec![format!("refs/heads/{branch}"), format!("refs/remotes/origin/{branch}")],
    };
    let mut heads = Vec::new();
    for name in names {
        if let Some(mut reference) = git.try_find_reference(name.as_str())? {
            let commit = reference.peel_to_commit()?;
            heads.push((commit.time()?.seconds, commit));
        }
    }
    Ok(heads.into_iter().max_by_key(|(time, _)| *time).map(|(_, commit)| commit))
}

fn build_merge(id: ObjectId, commit: &gix::objs::CommitRef, path: &Path) -> Result<Merge, GitError> {
    let message = String::from_utf8_lossy(commit.message);
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let subject = lines.next().unwrap_or_default();
    // A merge commit created by a forge has the pull request's title in its body.
    let title = if subject.starts_with("Merge ") { lines.next().unwrap_or(subject) } else { subject };
    let (author, id) = (commit.author()?, id.to_string());
    let (authored_at, committed_at) =
        (convert_unix_time(author.seconds()), convert_unix_time(commit.committer()?.seconds()));
    // A squash merge discards the original author dates, so the request time is unknown.
    let is_squashed = subject.ends_with(')') && subject.contains(" (#") && authored_at == committed_at;
    Ok(Merge {
        merged_at: committed_at,
        opened_at: Some(authored_at.min(committed_at)),
        author: author.name.to_string(),
        is_revert: is_revert_title(title),
        is_inferred: is_squashed,
        origin: EvidenceLocation { file: format!("{} commit {}", path.display(), &id[..12]).into(), line: 0 },
        id,
    })
}

/// Updates `merge` from the merged branch that ends at `tip`: `opened_at` becomes the earliest author date, `author`
/// becomes the first commit's author, and `is_revert` is set if every commit is a revert.
fn apply_branch_metadata(
    git: &gix::Repository,
    tip: ObjectId,
    first_parent_ids: &HashSet<ObjectId>,
    merge: &mut Merge,
) -> Result<(), GitError> {
    let (mut next_id, mut revert_flags) = (Some(tip), Vec::new());
    while let Some(id) = next_id.filter(|id| !first_parent_ids.contains(id) && revert_flags.len() < MAX_BRANCH_COMMITS)
    {
        // A shallow clone may not contain the first commits of the branch.
        let Some(git_object) = git.try_find_object(id)? else { break };
        let git_object = git_object.try_into_commit()?;
        let commit = git_object.decode()?;
        let author = commit.author()?;
        merge.opened_at = merge.opened_at.min(Some(convert_unix_time(author.seconds())));
        merge.author = author.name.to_string();
        revert_flags.push(is_revert_title(&String::from_utf8_lossy(commit.message)));
        next_id = commit.parents().next();
    }
    merge.is_revert |= !revert_flags.is_empty() && revert_flags.iter().all(|&is_revert| is_revert);
    Ok(())
}

/// Returns the time of the latest `git fetch` or `git clone` that found `head` on the remote.
fn find_last_fetch_time(git: &gix::Repository, head: ObjectId) -> Option<Time> {
    let (directory, head) = (git.git_dir(), head.to_string());
    let read_fetch_time = || {
        let path = directory.join("FETCH_HEAD");
        fs::read_to_string(&path).ok().filter(|text| text.contains(&head))?;
        Some(Time::from(fs::metadata(path).ok()?.modified().ok()?))
    };
    let read_clone_time = || {
        let log = fs::read_to_string(directory.join("logs/HEAD")).ok()?;
        let (entry, _) = log.split_once("\tclone:").filter(|(entry, _)| entry.contains(&head))?;
        Some(convert_unix_time(entry.rsplit(' ').nth(1)?.parse().ok()?))
    };
    read_fetch_time().max(read_clone_time())
}

/// Converts Unix `seconds` to a time. Git accepts any integer, so values outside the years 1970 to 9999 map to the
/// epoch.
fn convert_unix_time(seconds: i64) -> Time {
    DateTime::from_timestamp(seconds, 0).filter(|_| (0..253_402_300_800).contains(&seconds)).unwrap_or_default()
}
