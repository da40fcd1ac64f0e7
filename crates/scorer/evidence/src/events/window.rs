//! Infers the actions in one window of event facts, and carries recent occurrences to the next window.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::evidence::Findings;
use understudy_core::intervals::IntervalSet;
use understudy_core::kubernetes::Kind;

use super::action_collector::ActionCollector;
use super::occurrence::{EventOccurrence, MAX_REACTION_DELAY, OccurrenceKind, OccurrencesByObject};
use super::{attribution, deployment, pod_set, pods};
use crate::fact::{Fact, FactDetail};
use crate::key::ObjectKey;
use crate::revisions::RevisionCatalog;

/// The number of occurrences carried per object. It spans the last rollout, which shows the current ReplicaSet.
const MAX_CARRIED_OCCURRENCES: usize = 32;

/// The latest occurrences of each workload and Argo CD application before the current window.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EventState(OccurrencesByObject);

impl EventState {
    /// Returns the actions and links in `facts`, and saves the occurrences before `save_time`. `facts` must be in time
    /// order, and must start at the previous call's `save_time`. The result can repeat actions of earlier windows.
    pub fn derive_findings(
        &mut self,
        facts: &[Fact],
        audit_intervals: &IntervalSet,
        catalog: &RevisionCatalog,
        save_time: Time,
    ) -> Findings {
        let mut action_collector = ActionCollector::default();
        infer_revision_actions(facts, audit_intervals, catalog, &mut action_collector);
        let occurrences_by_object = self.group_occurrences(facts);
        if occurrences_by_object.is_empty() && action_collector.actions().is_empty() {
            return Findings::default();
        }
        let keys = occurrences_by_object.keys().chain(self.0.keys());
        let workloads: BTreeSet<&ObjectKey> =
            keys.filter(|key| key.is_workload()).chain(catalog.iter_workloads()).collect();
        for (key, occurrences) in occurrences_by_object.iter().filter(|(key, _)| key.is_workload()) {
            let (revisions, pod_occurrences) =
                (catalog.get_revisions(key), pods::get_pod_occurrences(key, &occurrences_by_object));
            match key.kind {
                Kind::Deployment | Kind::Rollout => {
                    deployment::extract_actions(key, occurrences, revisions, &mut action_collector);
                    deployment::record_unclear_resizes(key, occurrences, pod_occurrences, &mut action_collector);
                }
                _ => pod_set::extract_actions(key, occurrences, pod_occurrences, revisions, &mut action_collector),
            }
        }
        pods::extract_actions(&occurrences_by_object, &workloads, &mut action_collector);
        action_collector.sort_and_deduplicate();
        let links = attribution::attribute_actions(&occurrences_by_object, &workloads, catalog, &mut action_collector);

        for (key, mut occurrences) in
            occurrences_by_object.into_iter().filter(|(key, _)| key.is_workload() || key.kind == Kind::Application)
        {
            occurrences.retain(|occurrence| occurrence.time < save_time);
            self.0.insert(key, occurrences.split_off(occurrences.len().saturating_sub(MAX_CARRIED_OCCURRENCES)));
        }
        Findings { actions: action_collector.into_actions(), links, ..Findings::default() }
    }

    /// Removes the objects that have had no occurrence since `cutoff`.
    pub fn remove_expired(&mut self, cutoff: Time) {
        self.0.retain(|_, occurrences| occurrences.last().is_some_and(|occurrence| occurrence.time >= cutoff));
    }

    /// Returns the sorted occurrences of each object in `facts`, preceded by its carried occurrences.
    fn group_occurrences(&self, facts: &[Fact]) -> OccurrencesByObject {
        let mut occurrences_by_object = foldhash::HashMap::<_, Vec<_>>::default();
        for Fact { time, object, origin, detail } in facts {
            let FactDetail::Event { resource_version, kind } = detail else { continue };
            let occurrences =
                occurrences_by_object.entry(object).or_insert_with(|| self.0.get(object).cloned().unwrap_or_default());
            // A watch emits an event again on each repetition, and exports may overlap.
            let is_duplicate = (occurrences.iter().rev().take_while(|earlier| earlier.time == *time))
                .any(|earlier| earlier.kind == *kind);
            if *kind != OccurrenceKind::Exists && !is_duplicate {
                occurrences.push(EventOccurrence {
                    time: *time,
                    resource_version: *resource_version,
                    origin: origin.clone(),
                    kind: kind.clone(),
                });
            }
        }
        occurrences_by_object.into_iter().map(|(key, occurrences)| (key.clone(), occurrences)).collect()
    }
}

/// Adds the changes that created each exported revision. Revisions that an audit log covers are skipped, because it
/// already has the write and its actor.
fn infer_revision_actions(
    facts: &[Fact],
    audit_intervals: &IntervalSet,
    catalog: &RevisionCatalog,
    action_collector: &mut ActionCollector,
) {
    let mut seen_revisions = BTreeSet::new();
    for Fact { time, object, origin, detail } in facts {
        if let FactDetail::ExportedRevision(exported) = detail
            && !audit_intervals.overlaps(*time, *time + MAX_REACTION_DELAY)
            && seen_revisions.insert((object, &exported.name, time))
        {
            let revisions = catalog.get_revisions(object);
            let merged = revisions.iter_created_until(*time).rfind(|revision| revision.name == exported.name);
            for change in revisions.infer_changes(merged.unwrap_or(exported)) {
                action_collector.add_action(*time, origin, object.to_target(), change);
            }
        }
    }
}
