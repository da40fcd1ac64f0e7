//! Groups the writes of one Helm upgrade, GitOps sync or `kubectl apply`, which writes a workload together with its
//! ConfigMaps, Secrets and HPA.

use chrono::TimeDelta;
use understudy_core::action::ActionKind;
use understudy_core::evidence::ObservedAction;
use understudy_core::kubernetes::Kind;

use super::object_event::{ObjectWrite, WriteEffect};
use super::reduced_entry::ClientTool;
use crate::key::ObjectKey;

const MAX_RELEASE_DURATION: TimeDelta = TimeDelta::seconds(60);
const MAX_APPLY_DURATION: TimeDelta = TimeDelta::seconds(10);

/// If `write` may have changed nothing, returns the maximum time between it and the other writes of its command.
pub fn get_ambiguity_window(key: &ObjectKey, write: &ObjectWrite, effect: &WriteEffect) -> Option<TimeDelta> {
    match write.tool {
        _ if key.is_workload() || effect.no_effect_reason.is_some() => None,
        ClientTool::BulkApply | ClientTool::KubectlServerSideApply if effect.changes[0].kind == ActionKind::Unclear => {
            Some(MAX_RELEASE_DURATION)
        }
        // A Secret's `stringData` never matches the stored object, so kubectl sends it on every apply.
        ClientTool::KubectlClientSideApply if key.kind == Kind::Secret => Some(MAX_APPLY_DURATION),
        _ => None,
    }
}

/// Resolves `ambiguous_actions` against `actions`.
///
/// If the same command also changed the workload, the ambiguous action is dropped and the related actions are marked as
/// inferred. Otherwise it is appended to `actions` unchanged.
pub fn merge_release_actions(actions: &mut Vec<ObservedAction>, ambiguous_actions: Vec<(ObservedAction, TimeDelta)>) {
    actions.sort_by_cached_key(|action| action.at);
    let mut unmatched_actions = Vec::new();
    for (write, window) in ambiguous_actions {
        // A restart does not explain the write, because restarts typically follow real configuration changes.
        let mut related_indices = find_related_actions(actions, &write, window);
        related_indices.retain(|&index| actions[index].action.kind != ActionKind::RolloutRestart);
        related_indices.iter().for_each(|&index| actions[index].inferred = true);
        unmatched_actions.extend(related_indices.is_empty().then_some(write));
    }
    // Drop a template's checksum update if the log also contains the configuration change that caused it.
    let is_config_change =
        |action: &ObservedAction| action.action.kind == ActionKind::ConfigChange && action.no_effect_reason.is_none();
    let is_checksum_update = |action: &ObservedAction| {
        let is_source = |index: usize| is_config_change(&actions[index]) && actions[index].object.is_some();
        is_config_change(action)
            && action.id.contains('#')
            && find_related_actions(actions, action, MAX_RELEASE_DURATION).into_iter().any(is_source)
    };
    let mut checksum_update_flags = actions.iter().map(is_checksum_update).collect::<Vec<_>>().into_iter();
    actions.retain(|_| checksum_update_flags.next() == Some(false));
    actions.extend(unmatched_actions);
}

/// Returns the indices of the effective actions that have the actor and target of `write` and are within `window` of
/// it. `actions` must be sorted by time.
fn find_related_actions(actions: &[ObservedAction], write: &ObservedAction, window: TimeDelta) -> Vec<usize> {
    let start_index = actions.partition_point(|action| action.at < write.at - window);
    let is_related = |candidate: &ObservedAction| {
        candidate.actor == write.actor
            && candidate.no_effect_reason.is_none()
            && candidate.action.target.matches(&write.action.target)
    };
    let nearby_indices = (start_index..actions.len()).take_while(|&index| actions[index].at <= write.at + window);
    nearby_indices.filter(|&index| is_related(&actions[index])).collect()
}
