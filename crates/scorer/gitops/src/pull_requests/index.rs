//! Joins saved pull requests with their changed files, and indexes them by merge ID.

use std::collections::{BTreeMap, HashMap};

use understudy_config::gitops::GitopsConfig;
use understudy_core::evidence::EvidenceLocation;

use super::export::PullRequestExport;
use super::pull_request::{ChangedFile, PullRequest};
use super::record::{ForgeRecord, RecordContent};
use super::without_clone;
use crate::merge::Merge;
use crate::read_output::ReadOutput;
use crate::repository::build_coverage;

/// The merged pull requests that have not yet been matched to a clone's commit, by merge ID.
#[derive(Default)]
pub(crate) struct PullRequestIndex {
    pull_requests: BTreeMap<String, PullRequest>,
    exports: Vec<PullRequestExport>,
}

impl PullRequestIndex {
    pub fn from_records(records: Vec<(EvidenceLocation, ForgeRecord)>, output: &mut ReadOutput) -> Self {
        let (mut pull_request_index, mut files, mut unmerged_by_file) = (Self::default(), Vec::new(), BTreeMap::new());
        for (origin, ForgeRecord(content)) in records {
            match content {
                RecordContent::Merged(mut pull_request) => {
                    unmerged_by_file.insert(origin.file.clone(), false);
                    pull_request.merge.origin = origin;
                    pull_request_index.insert_pull_request(*pull_request);
                }
                RecordContent::Unmerged => drop(unmerged_by_file.entry(origin.file).or_insert(true)),
                RecordContent::File(file) => files.push((origin, file)),
                RecordContent::Export(mut export) => {
                    export
                        .take_pull_requests(&origin)
                        .for_each(|pull_request| pull_request_index.insert_pull_request(pull_request));
                    pull_request_index.exports.push(export);
                }
            }
        }
        for (file, _) in unmerged_by_file.into_iter().filter(|(_, is_all_unmerged)| *is_all_unmerged) {
            let warning = "the file contains no merged pull request; list them with `--state merged`";
            output.warnings.push((file.as_ref().into(), warning.into()));
        }
        pull_request_index.attach_files(files, output);
        pull_request_index
    }

    /// Inserts `pull_request`. If its merge ID is already present, the more complete record is retained.
    fn insert_pull_request(&mut self, pull_request: PullRequest) {
        let rank_completeness = |pull_request: &PullRequest| {
            (pull_request.actions.is_some(), pull_request.files.len(), pull_request.merge.opened_at.is_some())
        };
        if self
            .pull_requests
            .get(&pull_request.merge.id)
            .is_none_or(|existing| rank_completeness(existing) < rank_completeness(&pull_request))
        {
            self.pull_requests.insert(pull_request.merge.id.clone(), pull_request);
        }
    }

    /// Attaches each of `files` to its pull request. GitHub file records identify it by head commit. GitLab records
    /// have no identifier, so the input file's name must start with the number.
    fn attach_files(&mut self, files: Vec<(EvidenceLocation, ChangedFile)>, output: &mut ReadOutput) {
        let mut owners: HashMap<String, Vec<String>> = HashMap::new();
        for (id, pull_request) in &self.pull_requests {
            for key in pull_request.head_commit.iter().cloned().chain([pull_request.number.to_string()]) {
                owners.entry(key).or_default().push(id.clone());
            }
        }
        for (origin, file) in files {
            let head_owners = file.head_commit.as_ref().and_then(|head| owners.get(head));
            let owner =
                head_owners.or_else(|| owners.get(parse_leading_number(&origin.file)?)).filter(|ids| ids.len() == 1);
            if let Some(pull_request) = owner.and_then(|ids| self.pull_requests.get_mut(&ids[0])) {
                pull_request.files.retain(|existing| existing.path != file.path);
                pull_request.files.push(file);
                continue;
            }
            let warning = "the file lists changed files that match no pull request in the input; \
                          add the merged pull request list, and prefix this file's name with the pull request number";
            let warning = (origin.file.as_ref().into(), warning.to_owned());
            if output.warnings.last() != Some(&warning) {
                output.warnings.push(warning);
            }
        }
    }

    /// Removes the pull request whose merge commit is `commit` and returns its merge.
    pub fn take_merge(&mut self, commit: &str) -> Option<Merge> {
        self.pull_requests.remove(commit).map(|pull_request| pull_request.merge)
    }

    pub fn retain_base_branch(&mut self, deployed_branch: &str) {
        self.pull_requests.retain(|_, pull_request| {
            deployed_branch == "HEAD" || pull_request.base_branch.as_ref().is_none_or(|base| base == deployed_branch)
        });
    }

    /// Classifies the remaining pull requests and appends their actions and the exports' coverage to `output`.
    pub fn read_without_clone(mut self, config: &GitopsConfig, output: &mut ReadOutput) {
        config.branch.iter().for_each(|branch| self.retain_base_branch(branch));
        for PullRequestExport { namespaces, from, to, .. } in self.exports.into_iter().filter(|_| config.complete) {
            // The coverage is marked as inferred because an export omits commits pushed without a pull request.
            output.findings.coverage.extend(build_coverage(namespaces, from, to, true));
        }
        without_clone::read_pull_requests(self.pull_requests.into_values().collect(), config, output);
    }
}

/// Returns the number at the start of the file name in `path`, as in `42.json`, `42-diffs.json` or `mr-42.json`.
fn parse_leading_number(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?;
    let name = ["mr", "pr"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    name.trim_start_matches(['-', '_']).split(|character: char| !character.is_ascii_digit()).next()
}
