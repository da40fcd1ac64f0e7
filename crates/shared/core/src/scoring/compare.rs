//! Compares a proposal with on-call's actions.

use super::{ScoringRules, VerdictReason, arguments};
use crate::action::{Action, ActionKind};
use crate::evidence::ObservedAction;

/// Returns the verdict reason for `proposed`, where `None` is the null proposal. `steps` are on-call's actions on the
/// target and its dependencies in time order, and `replicas` is the replica count that the agent saw.
pub fn compare_proposal(
    proposed: Option<&Action>,
    steps: &[ObservedAction],
    replicas: Option<u32>,
    rules: &ScoringRules,
) -> VerdictReason {
    let (proposed, last) = match (proposed, steps.last()) {
        (None, None) => return VerdictReason::BothNothing,
        (Some(_), None) => return VerdictReason::NobodyActed,
        (_, Some(last)) if last.action.kind == ActionKind::Unclear => return VerdictReason::UnclearAction,
        (None, Some(_)) => return VerdictReason::ProposedNothing,
        (Some(proposed), Some(last)) => (proposed, &last.action),
    };
    if steps.iter().any(|step| !proposed.target.matches(&step.action.target)) {
        let target_steps =
            Vec::from_iter(steps.iter().filter(|step| proposed.target.matches(&step.action.target)).cloned());
        return match compare_proposal(Some(proposed), &target_steps, replicas, rules) {
            VerdictReason::NobodyActed => VerdictReason::WrongTarget,
            VerdictReason::SameAction => VerdictReason::OneOfSeveralSteps,
            verdict_reason => verdict_reason,
        };
    }
    let iter_step_kinds = || steps.iter().map(|step| step.action.kind);
    if !iter_step_kinds().any(|kind| kind == proposed.kind) {
        let is_similar = proposed.kind.is_pod_replacement() && iter_step_kinds().any(ActionKind::is_pod_replacement);
        return if is_similar { VerdictReason::SimilarAction } else { VerdictReason::OtherKind };
    }
    let mut residual_kinds = iter_step_kinds().filter(|&kind| has_residual_effect(kind, last.kind));
    match arguments::compare_arguments(proposed, steps, replicas, rules) {
        VerdictReason::SameAction if proposed.kind != last.kind => VerdictReason::OneOfSeveralSteps,
        VerdictReason::SameAction if residual_kinds.clone().any(|kind| kind != ActionKind::Unclear) => {
            VerdictReason::OneOfSeveralSteps
        }
        VerdictReason::SameAction if residual_kinds.next().is_some() => VerdictReason::UnclearAction,
        verdict_reason => verdict_reason,
    }
}

/// Returns whether a step of kind `earlier` has a lasting effect that a step of kind `last` alone would not have.
fn has_residual_effect(earlier: ActionKind, last: ActionKind) -> bool {
    earlier != last && !earlier.is_pod_replacement() && (earlier, last) != (ActionKind::Cordon, ActionKind::Drain)
}
