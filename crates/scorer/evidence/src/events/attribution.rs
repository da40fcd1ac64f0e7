//! Attributes actions to the autoscalers and GitOps controllers whose events explain them.

use std::collections::{BTreeSet, HashMap};

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::action::{ActionArguments, ActionKind};
use understudy_core::change::ObjectChange;
use understudy_core::evidence::{ActorClass, ObservedAction, WorkloadLink};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::affected_workloads::{find_config_consumers, find_scale_target};
use understudy_core::kubernetes::drift::{MAX_SELF_HEAL_DELAY, SyncOperation, is_self_heal};
use understudy_core::target::{ObjectRef, Target};

use super::action_collector::{ActionCollector, UNKNOWN_ACTOR};
use super::occurrence::{
    EventOccurrence, MAX_REACTION_DELAY, OccurrenceKind, OccurrencesByObject, TIMESTAMP_TOLERANCE,
};
use crate::key::ObjectKey;
use crate::revisions::RevisionCatalog;

/// The maximum time that a GitOps sync takes to apply all of its objects.
const MAX_SYNC_DURATION: TimeDelta = TimeDelta::seconds(60);

/// Maps each namespace to the indices of its actions, in time order.
struct NamespaceIndex(HashMap<String, Vec<usize>>);

impl NamespaceIndex {
    fn new(actions: &[ObservedAction]) -> Self {
        let mut indices: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, action) in actions.iter().enumerate() {
            indices.entry(action.action.target.namespace.clone().unwrap_or_default().into()).or_default().push(index);
        }
        Self(indices)
    }

    fn find_in_interval(&self, actions: &[ObservedAction], namespace: &str, from: Time, to: Time) -> Vec<usize> {
        let indices = self.0.get(namespace).map_or_default(Vec::as_slice);
        let start_index = indices.partition_point(|&index| actions[index].at < from);
        indices[start_index..].iter().copied().take_while(|&index| actions[index].at <= to).collect()
    }
}

/// Sets the actor of each action that a controller's events explain, and adds the actions that only those events show.
/// Returns a link for each HPA whose target workload is known.
pub(super) fn attribute_actions(
    occurrences_by_object: &OccurrencesByObject,
    workloads: &BTreeSet<&ObjectKey>,
    catalog: &RevisionCatalog,
    action_collector: &mut ActionCollector,
) -> Vec<WorkloadLink> {
    let (namespace_index, mut links) = (NamespaceIndex::new(action_collector.actions()), Vec::new());
    let find_hpa_target = |hpa_key: &ObjectKey| {
        let first_key = ObjectKey::new_lower_bound(&hpa_key.namespace);
        let namespace_workloads =
            workloads.range::<&ObjectKey, _>(&first_key..).take_while(|key| key.namespace == hpa_key.namespace);
        find_scale_target(&hpa_key.namespace, &hpa_key.name, None, namespace_workloads.map(|key| &*key.name))
    };
    for (key, occurrences) in occurrences_by_object
        .iter()
        .filter(|(key, _)| matches!(key.kind, Kind::HorizontalPodAutoscaler | Kind::ScaledObject))
    {
        let scale_target = attribute_to_autoscaler(
            key,
            find_hpa_target(key),
            occurrences,
            &namespace_index,
            action_collector.actions_mut(),
        );
        links.extend(
            scale_target
                .filter(|_| key.kind == Kind::HorizontalPodAutoscaler)
                .map(|workload| WorkloadLink { object: ObjectRef::new(key.kind, &key.name), workload }),
        );
    }
    for (key, occurrences) in occurrences_by_object {
        for (occurrence_index, &EventOccurrence { time, ref origin, kind: ref occurrence_kind, .. }) in
            occurrences.iter().enumerate()
        {
            let (actor, actor_class, change) = match occurrence_kind {
                OccurrenceKind::Synced { .. } if key.kind == Kind::Application => {
                    attribute_to_argo_cd_sync(
                        key,
                        &occurrences[..=occurrence_index],
                        &namespace_index,
                        action_collector.actions_mut(),
                    );
                    continue;
                }
                OccurrenceKind::RestartedBy(user) => {
                    (&**user, ActorClass::Human, ObjectChange::new(ActionKind::RolloutRestart))
                }
                OccurrenceKind::FluxConfigured => ("flux", ActorClass::Gitops, build_flux_change(key)),
                _ => continue,
            };
            let nearby_indices = namespace_index
                .find_in_interval(
                    action_collector.actions(),
                    &key.namespace,
                    time - MAX_SYNC_DURATION,
                    time + MAX_REACTION_DELAY,
                )
                .into_iter();
            let matching_indices: Vec<usize> = nearby_indices
                .filter(|&action_index| {
                    action_collector.actions()[action_index].action.target.matches(&key.to_target())
                })
                .collect();
            for &action_index in &matching_indices {
                attribute_action(&mut action_collector.actions_mut()[action_index], actor, actor_class, change.kind);
            }
            let targets = match key.kind {
                _ if !matching_indices.is_empty() => continue,
                Kind::HorizontalPodAutoscaler => find_hpa_target(key).into_iter().collect(),
                _ => find_config_targets(key, time, catalog),
            };
            for target in if targets.is_empty() { vec![key.to_target()] } else { targets } {
                let action = action_collector.add_action(time, origin, target, change.clone());
                action.object = (!action.action.target.has_kind(key.kind)).then(|| ObjectRef::new(key.kind, &key.name));
                attribute_action(action, actor, actor_class, change.kind);
            }
        }
    }
    links
}

/// Sets the actor of `action` unless it already has one. If the action was unclear, its kind also becomes `kind`.
fn attribute_action(action: &mut ObservedAction, actor: &str, actor_class: ActorClass, kind: ActionKind) {
    if action.actor == UNKNOWN_ACTOR {
        (action.actor, action.actor_class) = (actor.into(), actor_class);
        if action.action.kind == ActionKind::Unclear {
            action.action.kind = kind;
        }
    }
}

/// Attributes matching scale actions to the autoscaler `key`. Returns its target: `guessed_target` if set, or else the
/// only workload that was scaled to the reported replica count.
fn attribute_to_autoscaler(
    key: &ObjectKey,
    guessed_target: Option<Target>,
    occurrences: &[EventOccurrence],
    namespace_index: &NamespaceIndex,
    actions: &mut [ObservedAction],
) -> Option<Target> {
    let mut scale_target = guessed_target;
    for occurrence in occurrences {
        let OccurrenceKind::Autoscaled { replica_count, until } = occurrence.kind else { continue };
        // A repeated event records only its first and last times, so search the whole interval if the target is known.
        let until = if scale_target.is_some() { until } else { occurrence.time };
        let matches_rescale = |action: &ObservedAction| {
            let replicas = action.action.arguments.replicas;
            action.action.kind == ActionKind::Scale
                && scale_target.as_ref().map_or(replica_count.is_some() && replicas == replica_count, |candidate| {
                    candidate.matches(&action.action.target)
                })
                && replica_count.zip(replicas).is_none_or(|(replica_count, replicas)| replica_count == replicas)
        };
        let mut nearby_indices = namespace_index.find_in_interval(
            actions,
            &key.namespace,
            occurrence.time - TIMESTAMP_TOLERANCE,
            until + MAX_REACTION_DELAY,
        );
        nearby_indices.retain(|&candidate| matches_rescale(&actions[candidate]));
        if let (None, [only_index]) = (&scale_target, nearby_indices.as_slice()) {
            scale_target = Some(actions[*only_index].action.target.clone());
        }
        for &candidate in nearby_indices.iter().filter(|_| scale_target.is_some()) {
            attribute_action(&mut actions[candidate], &key.name, ActorClass::Automation, ActionKind::Scale);
        }
    }
    scale_target
}

/// Attributes the actions that follow the last element of `syncs` to its initiator. All actions in the namespace are
/// candidates, because Argo CD events do not list an application's workloads.
fn attribute_to_argo_cd_sync(
    key: &ObjectKey,
    syncs: &[EventOccurrence],
    namespace_index: &NamespaceIndex,
    actions: &mut [ObservedAction],
) {
    let Some((
        EventOccurrence { time, kind: OccurrenceKind::Synced { initiator, revision, is_rollback }, .. },
        earlier_syncs,
    )) = syncs.split_last()
    else {
        return;
    };
    let previous_sync = earlier_syncs.last().and_then(|previous| match &previous.kind {
        OccurrenceKind::Synced { initiator, revision, .. } => {
            Some(SyncOperation { is_automated: initiator.is_empty(), revision })
        }
        _ => None,
    });
    let is_self_heal = is_self_heal(SyncOperation { is_automated: initiator.is_empty(), revision }, previous_sync);
    for action_index in namespace_index.find_in_interval(actions, &key.namespace, *time, *time + MAX_SYNC_DURATION) {
        let target = &actions[action_index].action.target;
        let has_drifted = || {
            let earlier_indices = namespace_index.find_in_interval(
                actions,
                &key.namespace,
                *time - MAX_SELF_HEAL_DELAY,
                actions[action_index].at,
            );
            earlier_indices
                .into_iter()
                .any(|other_index| other_index < action_index && actions[other_index].action.target.matches(target))
        };
        let (actor, actor_class) = match &**initiator {
            _ if matches!(actions[action_index].action.kind, ActionKind::DeletePod)
                || is_self_heal && !has_drifted() =>
            {
                continue;
            }
            "" => ("argocd", if is_self_heal { ActorClass::Automation } else { ActorClass::Gitops }),
            user => (user, ActorClass::Human),
        };
        attribute_action(
            &mut actions[action_index],
            actor,
            actor_class,
            if *is_rollback { ActionKind::Rollback } else { ActionKind::Unclear },
        );
    }
}

fn build_flux_change(key: &ObjectKey) -> ObjectChange {
    let config_map = (key.kind == Kind::ConfigMap).then(|| key.name.to_string());
    match key.kind {
        Kind::ConfigMap | Kind::Secret => ObjectChange::with_arguments(
            ActionKind::ConfigChange,
            ActionArguments { config_map, ..ActionArguments::default() },
        ),
        Kind::HorizontalPodAutoscaler => ObjectChange::new(ActionKind::Edit),
        _ => ObjectChange::new(ActionKind::Unclear),
    }
}

/// Returns the workloads whose newest revision at `time` uses the ConfigMap or Secret `config_key`.
fn find_config_targets(config_key: &ObjectKey, time: Time, catalog: &RevisionCatalog) -> Vec<Target> {
    let object = ObjectRef::new(config_key.kind, &config_key.name);
    let find_template = |workload| catalog.get_revisions(workload).find_newest_at(time)?.template.as_ref();
    let workloads = catalog.iter_namespace_workloads(&config_key.namespace);
    find_config_consumers(&object, workloads.map(|workload| (workload, find_template(workload))))
        .map(ObjectKey::to_target)
        .collect()
}
