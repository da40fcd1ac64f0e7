//! Extracts actions from a Git clone by replaying the first-parent history of the deployed branch.

mod error;
mod files;
mod history;

use std::path::Path;
use std::sync::mpsc;
use std::thread;

use gix::ObjectId;
use rayon::prelude::*;
use understudy_config::gitops::GitopsConfig;

use crate::manifests::FileChanges;
use crate::pull_requests::PullRequestIndex;
use crate::read_output::ReadOutput;
use crate::repository::{Repository, build_coverage};
pub use error::Error;
use error::GitError;
use history::BranchHistory;

/// The number of commits whose files are loaded and parsed in parallel while the previous batch is applied in order.
const COMMITS_PER_BATCH: usize = 512;

/// Returns whether `path` is a Git work tree or a bare repository.
pub fn is_clone(path: &Path) -> bool {
    path.join(".git").exists() || (path.join("HEAD").is_file() && path.join("objects").is_dir())
}

/// Appends the actions, coverage and warnings of the clone at `path` to `output`. Removes the pull requests that match
/// its commits from `pull_request_index`.
pub(crate) fn read_clone(
    path: &Path,
    pull_request_index: &mut PullRequestIndex,
    config: &GitopsConfig,
    output: &mut ReadOutput,
) -> Result<(), Error> {
    let to_unreadable_error = |source| Error::UnreadableClone { path: path.into(), source };
    let git = open_repository(path).map_err(to_unreadable_error)?;
    let Some(branch_history) = BranchHistory::read_from_clone(&git, path, config).map_err(to_unreadable_error)? else {
        return Err(Error::BranchNotFound {
            path: path.into(),
            branch: config.branch.clone().unwrap_or("HEAD".into()),
        });
    };
    let mut repository = Repository::new(config, &branch_history.branch);
    let trees: Vec<Option<ObjectId>> =
        [None].into_iter().chain(branch_history.commits.iter().map(|commit| Some(commit.tree))).collect();
    let batches = (0..branch_history.commits.len())
        .step_by(COMMITS_PER_BATCH)
        .map(|start_index| &trees[start_index..trees.len().min(start_index + COMMITS_PER_BATCH + 1)]);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(1);
        scope.spawn(move || {
            batches.map(|trees| diff_consecutive_trees(path, trees)).all(|batch| sender.send(batch).is_ok())
        });
        let mut commits = branch_history.commits.iter().enumerate();
        for batch in receiver {
            for (files, (index, commit)) in batch.map_err(to_unreadable_error)?.into_iter().zip(&mut commits) {
                match index {
                    0 => repository.apply_baseline(files),
                    _ => {
                        let merge = commit.join_pull_request(pull_request_index.take_merge(&commit.merge.id));
                        output.findings.actions.extend(repository.apply_merge(&merge, files));
                    }
                }
            }
        }
        Ok(())
    })?;
    pull_request_index.retain_base_branch(&branch_history.branch);
    if config.complete {
        let from = branch_history.commits[0].merge.merged_at;
        output.findings.coverage.extend(build_coverage(
            repository.collect_namespaces(),
            from,
            branch_history.synced_at,
            false,
        ));
    }
    let shallow_warning = (branch_history.is_shallow && branch_history.commits.len() == 1)
        .then(|| "the clone is shallow and contains only one commit; run `git fetch --unshallow`".to_owned());
    output
        .warnings
        .extend(shallow_warning.into_iter().chain(repository.collect_warnings()).map(|warning| (path.into(), warning)));
    output.commit_counts.push((path.into(), branch_history.commits.len() as u64));
    Ok(())
}

/// Opens the repository in isolated mode, which ignores the user's Git configuration and environment variables.
fn open_repository(path: &Path) -> Result<gix::Repository, GitError> {
    let mut git = gix::open_opts(path, gix::open::Options::isolated())?;
    git.object_cache_size(8 << 20);
    Ok(git)
}

/// Returns the changed files for each pair of consecutive `trees`.
fn diff_consecutive_trees(path: &Path, trees: &[Option<ObjectId>]) -> Result<Vec<FileChanges>, GitError> {
    let pairs: Vec<_> = trees.windows(2).collect();
    // Adjacent commits share most objects, so each thread processes a contiguous chunk with its own object cache.
    let chunk_results = pairs.par_chunks(pairs.len().div_ceil(rayon::current_num_threads())).map(|chunk| {
        let git = open_repository(path)?;
        chunk.iter().map(|pair| files::diff_trees(&git, pair[0], pair[1])).collect::<Result<Vec<_>, _>>()
    });
    Ok(chunk_results.collect::<Result<Vec<_>, GitError>>()?.into_iter().flatten().collect())
}
