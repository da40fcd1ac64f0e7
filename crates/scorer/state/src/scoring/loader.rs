//! Splits a set of incidents into batches, and loads each batch with everything that its verdicts depend on.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use understudy_core::scoring::{Review, Ruling};
use understudy_core::target::IncidentTarget;

use super::batch::ScoringBatch;
use crate::database::json::encode_json;
use crate::database::span::Span;
use crate::database::{actions, incidents};
use crate::store::FactStore;

/// Bounds the memory that scoring uses. It is smaller in tests, so that they cross batch boundaries.
const MAX_BATCH_SIZE: usize = if cfg!(test) { 3 } else { 1000 };
/// Incidents further apart than this are in different batches, so that the time between them is not loaded.
const MAX_BATCH_GAP: Duration = Duration::from_hours(7 * 24);

pub struct BatchLoader<'a> {
    store: &'a FactStore,
    reviews: &'a [Review],
    /// The spans of the notes that are matched to an incident by time.
    note_spans: Vec<Span>,
}

impl<'a> BatchLoader<'a> {
    pub fn new(store: &'a FactStore, reviews: &'a [Review]) -> Self {
        let notes =
            store.list_effective_notes().into_iter().map(|row| &row.note).filter(|note| note.incident_id.is_none());
        let note_spans = notes.filter_map(|note| Some(Span::new(note.not_before.or(note.at)?, note.at?))).collect();
        Self { store, reviews, note_spans }
    }

    /// Extends `span` by everything that can interact with something inside it.
    ///
    /// An action or a note with an imprecise time connects the incidents and writes at its two ends. Two rounds are
    /// needed, because such an action can be merged with another source's, which a second imprecise one has amended.
    pub fn extend_to_dependencies(&self, mut span: Span) -> Result<Span> {
        let rules = &self.store.settings().scoring;
        let margin = rules.lead_time + rules.sync_lag + 2 * rules.clock_skew;
        for _ in 0..2 {
            let padded = span.with_margin(margin);
            span = actions::extend_to_imprecise_actions(self.store.get_connection(), padded)?;
            span = self
                .note_spans
                .iter()
                .filter(|note| note.overlaps(padded))
                .fold(span, |span, &note| span.extend_to(note));
        }
        Ok(span.with_margin(margin))
    }

    /// Loads `incidents`, given by span and row id, one batch at a time.
    pub fn load_batches(&self, mut incidents: Vec<(Span, i64)>) -> impl Iterator<Item = Result<ScoringBatch>> {
        incidents.sort_unstable();
        incidents.dedup();
        // One chronic alert would make its batch load months of history, so those are batched separately.
        let (long_incidents, short_incidents): (Vec<_>, Vec<_>) =
            incidents.into_iter().partition(|(span, _)| span.is_long());
        let groups = short_incidents.chunk_by(|(left, _), (right, _)| left.with_margin(MAX_BATCH_GAP).overlaps(*right));
        let batches: Vec<_> = groups
            .chain([&long_incidents[..]])
            .flat_map(|group| group.chunks(MAX_BATCH_SIZE))
            .map(<[_]>::to_vec)
            .collect();
        batches.into_iter().map(|batch| self.load_batch(&batch))
    }

    fn load_batch(&self, selected: &[(Span, i64)]) -> Result<ScoringBatch> {
        let connection = self.store.get_connection();
        let selected_span = selected.iter().fold(selected[0].0, |span, &(other, _)| span.extend_to(other));
        let span = self.extend_to_dependencies(selected_span)?;
        let namespaces = selected[0].0.is_long().then(|| self.encode_namespaces(selected)).transpose()?;
        let incidents = incidents::load_overlapping(connection, span, namespaces.as_deref())?;
        let [derived_actions, reported_writes] = actions::load_overlapping(connection, span, namespaces.as_deref())?;
        let (selected_ids, hidden_ids) = (selected.iter().map(|&(_, id)| id).collect(), self.find_hidden_ids(span)?);
        Ok(ScoringBatch { span, selected_ids, hidden_ids, incidents, derived_actions, reported_writes })
    }

    /// Returns, as a JSON array, the namespaces of the targets, dependencies, proposals and rulings of the `selected` incidents.
    fn encode_namespaces(&self, selected: &[(Span, i64)]) -> Result<String> {
        let mut namespaces = BTreeSet::new();
        for &(_, id) in selected {
            let contents = incidents::load_incident(self.store.get_connection(), id)?.decode()?.contents;
            let proposed_targets =
                contents.records.iter().filter_map(|record| Some(&record.get_proposal()?.action.target));
            let ruled_targets = self.reviews.iter().filter_map(|review| match &review.ruling {
                Ruling::TrueAction(Some(action)) if review.incident_id == contents.incident.id => Some(&action.target),
                _ => None,
            });
            let targets = proposed_targets
                .chain(ruled_targets)
                .chain(contents.get_target().map(|incident_target| &incident_target.target))
                .chain(contents.get_target().into_iter().flat_map(IncidentTarget::get_dependencies));
            namespaces.extend(targets.filter_map(|target| target.namespace.clone()));
        }
        Ok(encode_json(&namespaces))
    }

    /// Returns the incidents in `span` that are also stored under a preferred name of their cluster.
    fn find_hidden_ids(&self, span: Span) -> Result<HashSet<i64>> {
        let (rules, mut hidden_ids) = (&self.store.settings().incidents, HashSet::default());
        for (alias, canonical_name) in &rules.cluster_aliases {
            for preferred_name in rules.list_cluster_names(canonical_name).take_while(|name| name != alias) {
                hidden_ids.extend(incidents::list_duplicates(
                    self.store.get_connection(),
                    span,
                    alias,
                    preferred_name,
                )?);
            }
        }
        Ok(hidden_ids)
    }
}
