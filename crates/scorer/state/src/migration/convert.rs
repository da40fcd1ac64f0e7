//! Writes the contents of an old state into the current tables.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use understudy_core::Time;
use understudy_core::actor::ActorRules;
use understudy_core::evidence::{EvidenceLocation, EvidenceSource, Findings, ObservedAction, WorkloadLink};
use understudy_core::scoring::IncidentRecords;
use understudy_evidence::{Fact, FactDetail, ObjectKey};

use super::legacy_types::{LegacyCluster, LegacyHeader, LegacyIncident, LegacyPartition, LegacyState};
use crate::database::actions::ActorBasis;
use crate::database::incidents::{self, EncodedIncident};
use crate::database::{Database, summary_tables};
use crate::derive::update_actions;
use crate::metadata::StateMetadata;
use crate::store::FactStore;

/// Stores `legacy_state` in the empty tables of `database`. The returned metadata has no rules digest, so the first run
/// redacts the records and computes every verdict.
pub fn convert_state(
    LegacyState { header, partitions }: LegacyState,
    database: Database,
) -> Result<(Database, StateMetadata)> {
    let LegacyHeader { now, settings, clusters, approvals, threshold_changes, counter, remarks, tools, mut cursors } =
        header;
    // Reading the watch logs again shows exactly which of their actors are field managers.
    cursors.values_mut().for_each(|cursors| cursors.watched_from = None);
    summary_tables::add_approvals(&database, &approvals)?;
    let mut store = FactStore::open(database, settings.clone())?;
    let mut metadata = StateMetadata {
        now,
        settings,
        annotations: remarks,
        tools,
        threshold_changes,
        counter,
        cursors,
        ..StateMetadata::default()
    };
    for (name, cluster) in clusters {
        metadata.assumed_complete_until.extend(cluster.assumed_complete_at.map(|time| (name.clone(), time)));
        add_cluster(&mut store, name, cluster)?;
    }
    for partition in partitions {
        for (cluster, LegacyPartition { cases, actions }) in partition? {
            metadata.incident_clusters.extend((!cases.is_empty()).then(|| cluster.clone()));
            cases.into_iter().try_for_each(|incident| add_incident(&mut store, incident))?;
            add_actions(&mut store, &cluster, actions)?;
        }
    }
    update_actions(&mut store, now)?;
    Ok((store.into_database(), metadata))
}

fn add_cluster(
    store: &mut FactStore,
    name: String,
    LegacyCluster { findings, memory, .. }: LegacyCluster,
) -> Result<()> {
    let Findings { actions, coverage, links, notes } = findings;
    add_actions(store, &name, actions)?;
    store.add_coverage(&name, &coverage)?;
    let mut notes_by_sheet = BTreeMap::<String, Vec<_>>::new();
    notes.into_iter().for_each(|note| notes_by_sheet.entry(note.origin.file.to_string()).or_default().push(note));
    store.replace_sheets(&name, &Vec::from_iter(notes_by_sheet))?;

    let build_fact = |time, object, detail| Fact { time, object, origin: EvidenceLocation::default(), detail };
    let mut facts = Vec::new();
    for WorkloadLink { object, workload } in links {
        let key = ObjectKey::parse(workload.namespace.as_deref().unwrap_or_default(), &object.kind, &object.name);
        facts.push(build_fact(
            Time::UNIX_EPOCH,
            key.context("a link has an unknown kind")?,
            FactDetail::ScaleTarget(workload.into()),
        ));
    }
    for (namespace, objects) in memory.namespaces {
        for (kind_and_name, object) in objects {
            let key = kind_and_name.split_once('/').and_then(|(kind, name)| ObjectKey::parse(&namespace, kind, name));
            facts.push(build_fact(
                object.get_last_seen_time(),
                key.context("an object has an unknown kind")?,
                FactDetail::Baseline(object.into()),
            ));
        }
    }
    store.add_facts(&[name], facts)
}

fn add_incident(
    store: &mut FactStore,
    LegacyIncident { incident, records, journaled, assumed_complete, counted }: LegacyIncident,
) -> Result<()> {
    let encoded =
        EncodedIncident::new(IncidentRecords { incident, records, journaled, assumed_complete }, store.settings());
    store.add_incident(&encoded)?;
    let IncidentRecords { incident, records, .. } = &encoded.contents;
    for record in counted.into_iter().filter_map(|index| records.get(index)) {
        incidents::mark_agent_counted(store.get_connection(), &incident.cluster, &incident.id, &record.agent)?;
    }
    Ok(())
}

fn add_actions(store: &mut FactStore, cluster: &str, actions: Vec<ObservedAction>) -> Result<()> {
    let rules = &store.settings().actors;
    let actions: Vec<_> = actions.into_iter().map(|action| (infer_actor_basis(&action, rules), action)).collect();
    store.add_reported_actions(cluster, actions.into_iter().map(|(basis, action)| (action, basis)))
}

/// Determines whether `[actors]` decided the class of `action`, by checking that the stored `rules` reproduce it. A
/// class that came from elsewhere, such as a reverted drift or the gate's user agent, stays fixed.
fn infer_actor_basis(action: &ObservedAction, rules: &ActorRules) -> ActorBasis {
    match action.source {
        EvidenceSource::Audit if rules.classify_user(&action.actor) == action.actor_class => ActorBasis::User,
        EvidenceSource::Watcher if rules.classify_field_manager(&action.actor) == action.actor_class => {
            ActorBasis::FieldManager
        }
        _ => ActorBasis::Fixed,
    }
}
