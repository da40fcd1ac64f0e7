//! Derives the actions in one window of audit facts, and carries object states to the next window.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use understudy_core::actor::ActorRules;
use understudy_core::evidence::{ActorClass, Findings};
use understudy_core::intervals::IntervalSet;
use understudy_core::kubernetes::Kind;
use understudy_core::{Name, Time};

use super::context::AuditContext;
use super::damage_index::DamageIndex;
use super::drain::{NodePodListing, classify_pod_removals};
use super::namespace::{NamespaceInput, TrackedObjects, extract_actions};
use super::object_event::{ObjectEvent, ObjectEventKind, ObjectWrite};
use crate::fact::{Fact, FactDetail};
use crate::revisions::RevisionCatalog;

/// The last known state of a cluster's workloads, HPAs, nodes and ConfigMaps, by namespace.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AuditState(BTreeMap<Name, TrackedObjects>);

impl AuditState {
    /// Returns the actions and links in `facts`, and advances the object states to `save_time`. `facts` must be in time
    /// order, and must start at the previous call's `save_time`.
    pub fn derive_findings(
        &mut self,
        facts: &[Fact],
        rules: &ActorRules,
        covered_intervals: &IntervalSet,
        catalog: &RevisionCatalog,
        save_time: Time,
    ) -> Findings {
        let (mut controller_logged_kinds, mut listings) = (BTreeSet::new(), Vec::new());
        let mut facts_by_namespace: HashMap<&Name, Vec<&Fact>> = HashMap::default();
        let damage_index = DamageIndex::new(facts);
        for fact in facts.iter().filter(|fact| !damage_index.is_superseded(fact)) {
            match &fact.detail {
                FactDetail::PodListing(requester) => {
                    if let (actor, ActorClass::Human | ActorClass::Gate) = requester.classify_actor(rules) {
                        listings.push(NodePodListing {
                            time: fact.time,
                            actor: actor.into(),
                            node: (*fact.object.name).into(),
                        });
                    }
                    continue;
                }
                FactDetail::Status(_) => _ = controller_logged_kinds.insert(fact.object.kind),
                FactDetail::RevisionWrite(_) if fact.object.kind == Kind::Deployment => {
                    _ = controller_logged_kinds.insert(Kind::ReplicaSet)
                }
                FactDetail::Write(_)
                | FactDetail::RevisionWrite(_)
                | FactDetail::PodTerminated(_)
                | FactDetail::Baseline(_) => {}
                FactDetail::Revision(_)
                | FactDetail::ExportedRevision(_)
                | FactDetail::Event { .. }
                | FactDetail::DamagedEntry(_)
                | FactDetail::ScaleTarget(_) => continue,
            }
            facts_by_namespace.entry(&fact.object.namespace).or_default().push(fact);
        }
        for &namespace in facts_by_namespace.keys() {
            self.0.entry(namespace.clone()).or_default();
        }
        let context = AuditContext { covered_intervals, controller_logged_kinds, catalog, save_time };
        let namespaces: Vec<_> = (self.0.iter_mut())
            .filter_map(|(namespace, objects)| Some((namespace, facts_by_namespace.remove(namespace)?, objects)))
            .collect();
        let results: Vec<_> = (namespaces.into_par_iter())
            .map(|(namespace, facts, objects)| {
                extract_actions(namespace, group_by_object(&facts, rules), objects, &context)
            })
            .collect();

        let (mut findings, mut removals) = (Findings::default(), Vec::new());
        findings.actions.reserve_exact(results.iter().map(|result| result.actions.len() + result.removals.len()).sum());
        for result in results {
            findings.actions.extend(result.actions);
            findings.links.extend(result.links);
            removals.extend(result.removals);
        }
        classify_pod_removals(removals, listings, &mut findings.actions);
        damage_index.complete_actions(&mut findings.actions, rules);
        findings
    }

    /// Removes the objects that no fact has referenced since `cutoff`, in case their deletion was not logged.
    pub fn remove_expired(&mut self, cutoff: Time) {
        self.0.retain(|_, objects| {
            objects.retain(|_, object| object.get_last_seen_time() >= cutoff);
            !objects.is_empty()
        });
    }
}

fn group_by_object<'a>(facts: &[&'a Fact], rules: &ActorRules) -> NamespaceInput<'a> {
    let mut input = NamespaceInput::default();
    for Fact { time, object, origin, detail } in facts {
        let kind = match detail {
            FactDetail::Write(request)
                if let Some(write) = ObjectWrite::from_request(object, request, origin, rules) =>
            {
                ObjectEventKind::Write(write)
            }
            FactDetail::Status(state) => ObjectEventKind::Status(state.as_deref()),
            FactDetail::RevisionWrite(write) => ObjectEventKind::Revision(write),
            FactDetail::PodTerminated(node) => ObjectEventKind::PodTerminated(node),
            FactDetail::Baseline(baseline) => {
                input.baselines.insert(object, (*time, baseline));
                input.events_by_object.entry(object).or_default();
                continue;
            }
            _ => continue,
        };
        input.events_by_object.entry(object).or_default().push(ObjectEvent { time: *time, kind });
    }
    input
}
