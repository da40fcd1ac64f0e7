//! Compares the arguments of a proposed action and observed actions that have the same kind and target.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{ScoringRules, VerdictReason};
use crate::action::{Action, ActionArguments, ActionKind};
use crate::change::MaskedPatch;
use crate::evidence::{EvidenceSource, ObservedAction};
use crate::kubernetes::field_path::{are_paths_overlapping, collect_leaves};
use crate::quantity;

/// Compares `proposed` with the combined effect of the `steps` of the same kind, of which there must be at least one.
/// `replicas` is the replica count that the agent saw.
pub(super) fn compare_arguments(
    proposed: &Action,
    steps: &[ObservedAction],
    replicas: Option<u32>,
    rules: &ScoringRules,
) -> VerdictReason {
    let same_kind_steps: Vec<_> = steps.iter().filter(|step| step.action.kind == proposed.kind).collect();
    let (Some(first), Some(last)) = (same_kind_steps.first(), same_kind_steps.last()) else {
        return VerdictReason::OtherKind;
    };
    let (proposed_arguments, observed_arguments) = (&proposed.arguments, &last.action.arguments);
    let iter_arguments = || same_kind_steps.iter().map(|step| &step.action.arguments);
    let collect_fields =
        || iter_arguments().flat_map(|arguments| &arguments.fields).map(String::as_str).collect::<BTreeSet<_>>();
    let is_match = match proposed.kind {
        _ if proposed.find_missing_argument().is_some() => false,
        // Scaling to zero and back up from an unknown count may be a restart with no net change.
        ActionKind::Scale
            if replicas.or(first.previous_replicas).is_none()
                && first.action.arguments.replicas == Some(0)
                && observed_arguments.replicas != Some(0) =>
        {
            return VerdictReason::UnclearAction;
        }
        ActionKind::Scale => {
            return compare_replica_counts(
                proposed_arguments.replicas,
                replicas,
                observed_arguments.replicas,
                first.previous_replicas,
                rules,
            );
        }
        ActionKind::Rollback if last.skips_previous_template && observed_arguments.revision.is_none() => false,
        ActionKind::Rollback => {
            let restarts =
                steps.iter().filter(|step| step.action.kind == ActionKind::RolloutRestart && step.at < first.at);
            // A template gets a new revision number each time it is restored, and the agent saw the earliest.
            let has_last_template =
                |arguments: &&ActionArguments| !arguments.data.is_empty() && arguments.data == observed_arguments.data;
            let observed_revision = iter_arguments().find(has_last_template).unwrap_or(observed_arguments).revision;
            is_same_revision(
                proposed_arguments.revision,
                observed_revision,
                first.previous_revision,
                restarts.count() as u64,
            )
        }
        // These two kinds are defined entirely by their argument, so the row is unscored if the evidence lacks it.
        ActionKind::SetImage if observed_arguments.image.is_none() => return VerdictReason::UnclearAction,
        ActionKind::SetResources if observed_arguments.resources.is_empty() => return VerdictReason::UnclearAction,
        ActionKind::SetImage => {
            iter_arguments().all(|step| !are_known_and_different(&proposed_arguments.container, &step.container))
                && !are_known_and_different(&proposed_arguments.image, &observed_arguments.image)
        }
        ActionKind::SetResources => {
            let changed = iter_arguments().flat_map(|arguments| &arguments.resources).collect();
            iter_arguments().all(|step| !are_known_and_different(&proposed_arguments.container, &step.container))
                && are_resources_within_tolerance(proposed_arguments, &changed, rules)
        }
        ActionKind::DeletePod => {
            iter_arguments().any(|step| !are_known_and_different(&proposed_arguments.pod, &step.pod))
        }
        ActionKind::ConfigChange => {
            let keys = proposed_arguments.data.keys().map(String::as_str).collect::<BTreeSet<_>>();
            let has_same_keys = iter_arguments()
                .all(|step| !are_known_and_different(&proposed_arguments.config_map, &step.config_map))
                && (collect_fields().is_empty() || keys == collect_fields());
            if has_same_keys {
                return compare_values(proposed, &same_kind_steps);
            }
            false
        }
        ActionKind::Edit => {
            if proposed_arguments.patch.as_ref().is_some_and(|patch| has_same_field_paths(patch, &collect_fields())) {
                return compare_values(proposed, &same_kind_steps);
            }
            false
        }
        ActionKind::RolloutRestart | ActionKind::Cordon | ActionKind::Uncordon | ActionKind::Drain => true,
        ActionKind::Unclear => return VerdictReason::UnclearAction,
    };
    if is_match { VerdictReason::SameAction } else { VerdictReason::OtherArguments }
}

/// Compares the values that `proposed`, a `config_change` or an `edit`, sets with the last values that `steps` set.
fn compare_values(proposed: &Action, steps: &[&ObservedAction]) -> VerdictReason {
    let mut observed_digests = BTreeMap::new();
    for step in steps {
        let digests = match step.source {
            EvidenceSource::Review if has_unchecked_values(step) => return VerdictReason::SameAction,
            EvidenceSource::Review => compute_value_digests(&step.action),
            _ => step.action.arguments.data.clone(),
        };
        if digests.is_empty() {
            return VerdictReason::UnclearAction;
        }
        observed_digests.extend(digests);
    }
    // The runner redacts what may be a secret, such as a variable's value, before it records a proposal.
    let is_redacted =
        json!([proposed.arguments.data, proposed.arguments.patch]).to_string().contains(crate::record::REDACTED);
    match compute_value_digests(proposed) {
        digests if digests.is_empty() || is_redacted && digests.keys().eq(observed_digests.keys()) => {
            VerdictReason::UnclearAction
        }
        digests if digests == observed_digests => VerdictReason::SameAction,
        _ => VerdictReason::OtherArguments,
    }
}

/// Returns the digests that the evidence would have if `action`, which has plain values, were carried out.
pub(super) fn compute_value_digests(action: &Action) -> BTreeMap<String, String> {
    let ActionArguments { data, patch, .. } = &action.arguments;
    let body = if action.kind == ActionKind::Edit { patch.clone() } else { Some(json!({"data": data})) };
    let changes = body.and_then(MaskedPatch::from_body).map_or_default(|patch| patch.infer_changes());
    changes.into_iter().flat_map(|change| change.arguments.data).collect()
}

/// Returns whether `step` is a reviewer's ruling that on-call changed a config or a field, without the new values.
pub(super) fn has_unchecked_values(step: &ObservedAction) -> bool {
    step.source == EvidenceSource::Review
        && matches!(step.action.kind, ActionKind::ConfigChange | ActionKind::Edit)
        && step.action.arguments.data.is_empty()
        && step.action.arguments.patch.is_none()
}

/// Returns whether `left` and `right` are both `Some` and unequal.
pub(super) fn are_known_and_different<T: PartialEq>(left: &Option<T>, right: &Option<T>) -> bool {
    left.is_some() && right.is_some() && left != right
}

/// Compares two scale actions. Each direction is computed from that action's own starting count, because an autoscaler
/// may have changed the count between the agent's run and on-call's action.
fn compare_replica_counts(
    proposed: Option<u32>,
    proposed_start: Option<u32>,
    observed: Option<u32>,
    observed_start: Option<u32>,
    rules: &ScoringRules,
) -> VerdictReason {
    let Some(observed) = observed else { return VerdictReason::UnclearAction };
    let Some(proposed) = proposed else { return VerdictReason::OtherArguments };
    let proposed_direction = proposed_start.or(observed_start).map(|start| proposed.cmp(&start));
    let observed_direction = observed_start.or(proposed_start).map(|start| observed.cmp(&start));
    if proposed_direction != observed_direction
        || proposed_direction.is_some_and(|direction| direction.is_eq())
        || (proposed == 0) != (observed == 0)
    {
        VerdictReason::WrongScale
    } else if proposed.abs_diff(observed) <= rules.replica_tolerance {
        VerdictReason::SameAction
    } else {
        VerdictReason::OtherArguments
    }
}

/// Returns whether two rollbacks restore the same template. A `proposed` of `None` means the revision before the one
/// that the agent saw. Each later restart created another revision of the same template, so `observed` may be up to
/// `restart_count` lower than `previous`.
fn is_same_revision(proposed: Option<u64>, observed: Option<u64>, previous: Option<u64>, restart_count: u64) -> bool {
    match (proposed, observed, previous) {
        (None, Some(observed), Some(previous)) => {
            (previous.saturating_sub(restart_count)..=previous).contains(&observed)
        }
        _ => !are_known_and_different(&proposed, &observed),
    }
}

/// Returns whether `proposed` and `observed` change the same resources to values within `resource_tolerance`.
fn are_resources_within_tolerance(
    proposed: &ActionArguments,
    observed: &BTreeMap<&String, &String>,
    rules: &ScoringRules,
) -> bool {
    let is_within_tolerance =
        |left: &str, right: &str| match (quantity::parse_amount(left), quantity::parse_amount(right)) {
            (Some(left), Some(right)) => (left - right).abs() <= left.max(right) * rules.resource_tolerance,
            _ => left == right,
        };
    proposed.resources.len() == observed.len()
        && proposed
            .resources
            .iter()
            .all(|(name, value)| observed.get(name).is_some_and(|observed| is_within_tolerance(value, observed)))
}

/// Returns whether `patch` modifies all of the observed `fields` and no others. An empty `fields` matches any patch.
fn has_same_field_paths(patch: &Value, fields: &BTreeSet<&str>) -> bool {
    let paths: Vec<String> = collect_leaves("", patch).into_keys().map(|field_path| field_path.path).collect();
    // A strategic merge patch includes `name` to select a list element, not to modify it.
    let is_merge_key = |path: &str| path.ends_with(".name");
    fields.is_empty()
        || (fields.iter().all(|field| paths.iter().any(|path| are_paths_overlapping(path, field)))
            && paths
                .iter()
                .all(|path| is_merge_key(path) || fields.iter().any(|field| are_paths_overlapping(path, field))))
}
