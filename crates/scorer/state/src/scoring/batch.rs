//! Scores one loaded batch of incidents. It performs no I/O, and runs on the thread pool.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use rayon::prelude::*;
use understudy_core::evidence::{EvidenceSource, Findings, ObservedAction};
use understudy_core::promotion::DemotionIndex;
use understudy_core::scoring::{EvidenceTimeline, GroundTruth, Scorer, VerdictRow, is_more_complete};
use understudy_core::{Name, Time};

use crate::annotations::Annotations;
use crate::database::actions::{ActionRow, ReportedWrite};
use crate::database::incidents::{IncidentRow, StoredIncident};
use crate::database::json::decode_json;
use crate::database::span::Span;
use crate::database::summary_tables;
use crate::metadata::{RuleSettings, StateMetadata};
use crate::store::FactStore;

/// The incidents to score, with every incident and action that overlaps `span`.
pub struct ScoringBatch {
    pub span: Span,
    pub selected_ids: HashSet<i64>,
    /// The incidents that are duplicates under a cluster alias, and have no verdicts.
    pub hidden_ids: HashSet<i64>,
    pub incidents: Vec<IncidentRow>,
    pub derived_actions: Vec<ActionRow>,
    pub reported_writes: Vec<ActionRow>,
}

/// The inputs of scoring that all batches share.
pub struct ScoringContext<'a> {
    settings: &'a RuleSettings,
    now: Time,
    annotations: &'a Annotations,
    demotions: DemotionIndex<'a>,
    /// The coverage, links and sheet notes of each canonical cluster.
    clusters: BTreeMap<String, Findings>,
}

/// One incident with its verdict rows, which correspond by index to its records.
pub struct ScoredIncident<'a> {
    pub incident: &'a StoredIncident,
    pub rows: Vec<VerdictRow>,
    scorer: &'a Scorer<'a>,
    index: usize,
}

impl ScoredIncident<'_> {
    pub fn compute_ground_truth(&self) -> Option<GroundTruth<'_>> {
        self.scorer.compute_ground_truth(self.index)
    }
}

impl<'a> ScoringContext<'a> {
    pub fn load(store: &FactStore, metadata: &'a StateMetadata) -> Result<Self> {
        let StateMetadata { settings, now, annotations, incident_clusters, .. } = metadata;
        let mut links = summary_tables::load_links(store.get_connection())?;
        let mut clusters = BTreeMap::new();
        for name in settings.resolve_clusters(incident_clusters) {
            let findings = Findings {
                coverage: store.list_coverage(&name),
                links: links.remove(&name).unwrap_or_default(),
                ..Findings::default()
            };
            clusters.insert(name, findings);
        }
        for row in store.list_effective_notes() {
            clusters
                .get_mut(settings.incidents.resolve_cluster(&row.cluster))
                .into_iter()
                .for_each(|findings| findings.notes.push(row.note.clone()));
        }
        Ok(Self { settings, now: *now, annotations, demotions: DemotionIndex::new(&annotations.demotions), clusters })
    }

    pub fn demotions(&self) -> &DemotionIndex<'a> {
        &self.demotions
    }

    /// Scores the selected incidents of `batch` in parallel, and returns the result of `convert` for each, ordered by
    /// cluster and start time.
    pub fn score_batch<T: Send>(
        &self,
        batch: ScoringBatch,
        convert: impl Fn(ScoredIncident) -> T + Sync,
    ) -> Result<Vec<T>> {
        let ScoringBatch { span, selected_ids, hidden_ids, incidents, derived_actions, reported_writes } = batch;
        let visible_incidents = incidents.into_par_iter().filter(|row| !hidden_ids.contains(&row.id));
        let (incidents, actions_by_cluster) = rayon::join(
            || visible_incidents.map(IncidentRow::decode).collect::<Result<Vec<_>, _>>(),
            || self.decode_actions(derived_actions, reported_writes),
        );
        let (incidents, mut actions_by_cluster) = (incidents?, actions_by_cluster?);
        let mut incidents_by_cluster: BTreeMap<&str, HashMap<&str, &StoredIncident>> = BTreeMap::new();
        for stored in &incidents {
            let incident = &stored.contents.incident;
            incidents_by_cluster
                .entry(self.settings.incidents.resolve_cluster(&incident.cluster))
                .or_default()
                .insert(&incident.id, stored);
        }
        let mut results = Vec::with_capacity(selected_ids.len());
        for (cluster, incidents) in incidents_by_cluster {
            let Findings { coverage, links, notes, .. } = &self.clusters[cluster];
            let findings = Findings {
                actions: actions_by_cluster.remove(cluster).unwrap_or_default(),
                coverage: coverage
                    .iter()
                    .filter(|interval| Span::new(interval.from, interval.to).overlaps(span))
                    .cloned()
                    .collect(),
                links: links.clone(),
                notes: Vec::new(),
            };
            let notes = notes.iter().chain(self.annotations.list_effective_notes());
            let timeline = EvidenceTimeline::new(&findings, &self.settings.scoring).with_notes(notes);
            let contents = incidents.values().map(|stored| &stored.contents);
            let scorer =
                Scorer::new(contents, timeline, &self.annotations.reviews, self.settings.get_verdict_rules(), self.now);
            let mut selected: Vec<_> = (scorer.iter_incidents().enumerate())
                .map(|(index, (contents, window))| (window.from, index, incidents[&*contents.incident.id]))
                .filter(|(.., incident)| selected_ids.contains(&incident.id))
                .collect();
            selected.sort_unstable_by_key(|&(started_at, _, incident)| (started_at, &incident.contents.incident.id));
            results.par_extend(selected.into_par_iter().map(|(_, index, incident)| {
                let mut rows = scorer.score_incident(index);
                rows.iter_mut().for_each(|row| self.demotions.restore_recorded_danger(row));
                convert(ScoredIncident { incident, rows, scorer: &scorer, index })
            }));
        }
        Ok(results)
    }

    /// Returns the actions of each canonical cluster in time order, with each write once.
    fn decode_actions(
        &self,
        derived: Vec<ActionRow>,
        reported: Vec<ActionRow>,
    ) -> Result<HashMap<Name, Vec<ObservedAction>>> {
        let decode_derived = |row: ActionRow| Ok((row.cluster, decode_json::<ObservedAction>(&row.json)?));
        let derived: Vec<_> = derived.into_par_iter().map(decode_derived).collect::<Result<_>>()?;
        let decode_reported = |row: ActionRow| {
            let actions = decode_json::<ReportedWrite>(&row.json)?.into_classified_actions(&self.settings.actors);
            Ok((
                (
                    self.settings.incidents.resolve_cluster(&row.cluster).into(),
                    actions[0].source,
                    actions[0].id.clone(),
                ),
                actions,
            ))
        };
        let reported: Vec<_> = reported.into_par_iter().map(decode_reported).collect::<Result<_>>()?;

        // A write can be reported under two names of its cluster.
        let mut writes = IndexMap::<(Name, EvidenceSource, String), Vec<ObservedAction>>::new();
        for (key, actions) in reported {
            let known = writes.entry(key).or_default();
            if is_more_complete(&actions, known) {
                *known = actions;
            }
        }
        // A migrated write is superseded once its export is read again, unless that gives a less complete result.
        let has_migrated_writes =
            writes.keys().any(|(_, source, _)| matches!(source, EvidenceSource::Audit | EvidenceSource::Events));
        let mut actions_by_cluster = HashMap::<_, Vec<_>>::default();
        for (cluster, action) in derived {
            if has_migrated_writes
                && let Some(migrated) = writes.get_mut(&(cluster.clone(), action.source, action.id.clone()))
            {
                if is_more_complete(migrated, std::slice::from_ref(&action)) {
                    continue;
                }
                migrated.clear();
            }
            actions_by_cluster.entry(cluster).or_default().push(action);
        }
        for ((cluster, ..), actions) in writes {
            actions_by_cluster.entry(cluster).or_default().extend(actions);
        }
        actions_by_cluster.values_mut().for_each(|actions| actions.sort_by_cached_key(|action| action.at));
        Ok(actions_by_cluster)
    }
}
