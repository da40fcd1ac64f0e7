//! Classifies pull requests without a clone, using only their titles, paths and any available diffs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use understudy_config::gitops::GitopsConfig;
use understudy_core::action::{ActionArguments, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::target::Target;

use super::hunks::{DiffClassification, DiffHunks};
use super::pull_request::{ChangedFile, PullRequest};
use crate::ReadOutput;
use crate::ambiguity::{AmbiguityCounts, AmbiguityReason};
use crate::effects::{MergeEffect, is_outside_pod_template};
use crate::manifests::is_deployable;
use crate::scope::PathScope;

/// The number of files per pull request at which `gh pr list` truncates its output.
const MAX_LISTED_FILES: usize = 100;

/// Appends the actions and warnings of `pull_requests` to `output`, in merge order.
pub(super) fn read_pull_requests(mut pull_requests: Vec<PullRequest>, config: &GitopsConfig, output: &mut ReadOutput) {
    pull_requests.sort_by_key(|pull_request| pull_request.merge.merged_at);
    let mut classifier = PullRequestClassifier {
        scope: PathScope::new(config),
        is_branch_configured: config.branch.is_some(),
        replaced_images: HashMap::new(),
    };
    let mut ambiguities: BTreeMap<Arc<str>, AmbiguityCounts> = BTreeMap::new();
    for mut pull_request in pull_requests {
        let actions = pull_request.actions.take().unwrap_or_else(|| {
            pull_request.merge.build_actions(classifier.classify_pull_request(
                &pull_request,
                ambiguities.entry(pull_request.merge.origin.file.clone()).or_default(),
            ))
        });
        output.findings.actions.extend(actions);
    }
    for (file, ambiguities) in ambiguities {
        output.warnings.extend(ambiguities.format_warnings().map(|warning| (file.as_ref().into(), warning)));
    }
}

struct PullRequestClassifier {
    scope: PathScope,
    is_branch_configured: bool,
    /// The replaced images and tags of each file, oldest first.
    replaced_images: HashMap<String, Vec<String>>,
}

impl PullRequestClassifier {
    fn classify_pull_request(
        &mut self,
        pull_request: &PullRequest,
        ambiguities: &mut AmbiguityCounts,
    ) -> Vec<MergeEffect> {
        let listed_count = pull_request.files.len();
        let is_complete = pull_request
            .changed_file_count
            .map_or(listed_count != 0 && listed_count != MAX_LISTED_FILES, |count| count <= listed_count as u64);
        let mut effects = Vec::new();
        if !is_complete {
            ambiguities.record_ambiguity(AmbiguityReason::MissingContents, &format!("#{}", pull_request.number));
            effects.push(MergeEffect::new_unclear(Target::default()));
        }
        for file in pull_request.files.iter().filter(|file| !file.has_no_effect) {
            let path = [&file.path];
            let is_mapped = self.scope.find_workload(&path, None).is_some() && !file.path.ends_with(".md");
            if (is_deployable(&file.path) || is_mapped) && !self.scope.is_excluded(&path) {
                effects.extend(self.classify_file(pull_request, file, ambiguities));
            }
        }
        effects.sort_by_key(|effect| {
            (effect.change.kind != ActionKind::Unclear, effect.change.kind == ActionKind::Rollback)
        });
        effects
    }

    fn classify_file(
        &mut self,
        pull_request: &PullRequest,
        file: &ChangedFile,
        ambiguities: &mut AmbiguityCounts,
    ) -> Option<MergeEffect> {
        let (path, hunks) = ([&file.path], file.patch.as_deref().and_then(DiffHunks::parse));
        let find_metadata = |key| Some(hunks.as_ref()?.find_metadata_field(key)?.to_owned());
        let namespace = find_metadata("namespace").or_else(|| self.scope.find_namespace(&path));
        let workload = self.scope.find_workload(&path, None).or_else(|| find_metadata("name")).unwrap_or_default();
        let may_be_other_environment =
            self.scope.may_be_other_environment(&file.path, [namespace.as_deref().unwrap_or_default(), &workload]);
        let is_included = self.scope.is_included(&path);
        // A file outside `gitops.include` can be a base of an included path only if it is not specific to an
        // environment.
        if may_be_other_environment && !is_included {
            return None;
        }
        let is_deployed_branch = self.is_branch_configured
            || pull_request.base_branch.as_deref().is_none_or(|base| matches!(base, "main" | "master"));
        let ambiguity = match () {
            _ if namespace.is_none() => Some(AmbiguityReason::UnknownNamespace),
            _ if workload.is_empty() => Some(AmbiguityReason::UnknownWorkload),
            _ if may_be_other_environment || !is_included || !is_deployed_branch => {
                Some(AmbiguityReason::UnknownEnvironment)
            }
            _ => (hunks.is_none() && !pull_request.merge.is_revert).then_some(AmbiguityReason::MissingContents),
        };
        let target = Target { namespace: namespace.map(Into::into), workload: workload.into(), workload_kind: None };
        let classification = match hunks.map_or(DiffClassification::Unknown, |hunks| hunks.classify_change()) {
            DiffClassification::Unknown if is_non_workload_file_name(&file.path, &target.workload) => {
                DiffClassification::OutsidePodTemplate
            }
            classification => classification,
        };
        let (change, skips_revisions) = self.build_change(classification, pull_request, file)?;
        ambiguity.into_iter().for_each(|ambiguity| ambiguities.record_ambiguity(ambiguity, &file.path));
        Some(match ambiguity {
            None if change.kind != ActionKind::Unclear => {
                MergeEffect { is_inferred: true, skips_revisions, ..MergeEffect::new(target, change) }
            }
            _ => MergeEffect::new_unclear(target),
        })
    }

    /// Returns the change for `classification` and whether it is a rollback past the previous image. Returns `None` if
    /// nothing changed.
    fn build_change(
        &mut self,
        classification: DiffClassification,
        pull_request: &PullRequest,
        file: &ChangedFile,
    ) -> Option<(ObjectChange, bool)> {
        let mut skips_revisions = false;
        let change = match classification {
            DiffClassification::NoChange => return None,
            DiffClassification::Replicas { from, to } => ObjectChange::new_scale(Some(from), Some(to)),
            DiffClassification::Image { from, to, is_full_reference } => {
                let replaced_images = self.replaced_images.entry(file.path.clone()).or_default();
                let reverse_index = replaced_images.iter().rev().position(|image| image == to);
                replaced_images.push(from.into());
                skips_revisions = reverse_index.is_some_and(|reverse_index| reverse_index > 0);
                match pull_request.merge.is_revert || reverse_index.is_some() {
                    true => ObjectChange::new(ActionKind::Rollback),
                    false => {
                        let image = is_full_reference.then(|| to.into());
                        ObjectChange::with_arguments(
                            ActionKind::SetImage,
                            ActionArguments { image, ..ActionArguments::default() },
                        )
                    }
                }
            }
            DiffClassification::Resources | DiffClassification::Unknown if pull_request.merge.is_revert => {
                ObjectChange::new(ActionKind::Rollback)
            }
            DiffClassification::Resources => ObjectChange::new(ActionKind::SetResources),
            DiffClassification::OutsidePodTemplate | DiffClassification::Unknown => {
                ObjectChange::new(ActionKind::Unclear)
            }
        };
        Some((change, skips_revisions))
    }
}

/// Returns whether the file name in `path`, without `workload`, names a non-workload kind. This is true for `hpa.yaml`
/// and `web-configmap.yaml`, and false for `cart-service.yaml` if `workload` is `cart-service`.
fn is_non_workload_file_name(path: &str, workload: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.replacen(workload, "", 1).split(['-', '_', '.']).any(is_outside_pod_template)
}
