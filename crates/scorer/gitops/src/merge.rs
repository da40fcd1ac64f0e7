//! Describes an update of the deployed branch and converts its effects to observed actions.

use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{ActorClass, EvidenceLocation, EvidenceSource, NoEffectReason, ObservedAction};
use understudy_core::target::Target;

use crate::effects::MergeEffect;

/// A merged pull request or a directly pushed commit.
#[derive(Debug, Clone)]
pub struct Merge {
    /// The ID of the resulting head commit, which is the same in a clone and in the forge's API.
    pub id: String,
    pub merged_at: Time,
    /// The time when the pull request was opened or, failing that, the earliest author date.
    pub opened_at: Option<Time>,
    pub author: String,
    pub is_revert: bool,
    /// Whether the request time is unknown, in which case the change may be a routine deployment.
    pub is_inferred: bool,
    pub origin: EvidenceLocation,
}

impl Merge {
    /// Converts `effects` to observed actions, omitting duplicates.
    pub(crate) fn build_actions(&self, effects: Vec<MergeEffect>) -> Vec<ObservedAction> {
        let rollback_targets: Vec<_> = (effects.iter())
            .filter(|effect| effect.change.kind == ActionKind::Rollback)
            .map(|effect| effect.target.clone())
            .collect();
        let mut actions: Vec<ObservedAction> = Vec::with_capacity(effects.len());
        for MergeEffect { target, change, object, is_inferred, skips_revisions } in effects {
            let is_rollback = self.is_revert || rollback_targets.contains(&target);
            let observed = change.into_observed_action(target, |action: Action| ObservedAction {
                object,
                skips_previous_template: skips_revisions,
                // `not_before` marks an ambiguity, which a source that was watching the cluster can resolve.
                not_before: (action.kind == ActionKind::Unclear).then_some(self.merged_at),
                requested_at: self.opened_at.filter(|_| !is_rollback),
                inferred: is_inferred || (self.is_inferred && !is_rollback),
                origin: self.origin.clone(),
                ..ObservedAction::new(
                    self.merged_at,
                    action,
                    &self.author,
                    ActorClass::Gitops,
                    EvidenceSource::Gitops,
                    self.id.clone(),
                )
            });
            if !actions.iter().any(|existing| existing.action == observed.action) {
                actions.push(observed);
            }
        }
        actions
    }

    /// Returns a single no-op action for this merge. It supersedes an unclear action that an earlier run stored from
    /// less complete input.
    pub(crate) fn build_no_effect_actions(&self) -> Vec<ObservedAction> {
        let unclear_actions = self.build_actions(vec![MergeEffect::new_unclear(Target::default())]);
        unclear_actions
            .into_iter()
            .map(|observed| ObservedAction { no_effect_reason: Some(NoEffectReason::NoChange), ..observed })
            .collect()
    }
}

/// Returns whether `title` describes a revert. A revert of a revert reapplies the change, so it does not count.
pub(crate) fn is_revert_title(title: &str) -> bool {
    let title = title.to_lowercase();
    let mut remainder = title.trim_start();
    let mut revert_count = 0;
    while let Some(suffix) = remainder.strip_prefix("revert").filter(|suffix| suffix.starts_with([' ', ':', '(', '"']))
    {
        remainder = suffix.trim_start_matches([' ', ':', '"']);
        revert_count += 1;
    }
    revert_count % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::is_revert_title;

    #[test]
    fn title_is_revert_only_with_odd_revert_prefix_count() {
        for (title, expected) in [
            ("Revert \"Bump checkout\"", true),
            ("revert: bump checkout", true),
            ("revert(checkout): bump", true),
            ("Revert \"Revert \"Bump checkout\"\"", false),
            ("Reapply \"Bump checkout\"", false),
            ("Revert \"Reapply \"Bump checkout\"\"", true),
            ("Reverter gets more memory", false),
            ("Document how to revert a deploy", false),
        ] {
            assert_eq!(is_revert_title(title), expected, "{title}");
        }
    }
}
