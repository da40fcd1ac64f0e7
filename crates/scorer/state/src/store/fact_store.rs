//! The only way in which facts enter the database. Each method also invalidates what the new facts can affect.

use std::path::{self, Path};

use anyhow::Result;
use indexmap::IndexMap;
use rayon::prelude::*;
use rusqlite::Connection;
use understudy_core::Time;
use understudy_core::evidence::{Coverage, EvidenceSource, Note, ObservedAction};
use understudy_core::incident::FiringState;
use understudy_core::scoring::{get_gap_threshold, is_more_complete};
use understudy_evidence::Fact;
use understudy_redact::{redact_note, redact_record};

use super::coverage_index::CoverageIndex;
use super::invalidation::Invalidation;
use super::sheets::NoteSheets;
use crate::database::actions::{ActorBasis, ReportedWrite};
use crate::database::changes::{self, EncodedFact};
use crate::database::incidents::{self, EncodedIncident, IncidentHeader};
use crate::database::notes::{self, SheetNote};
use crate::database::span::Span;
use crate::database::{Database, coverage, summary_tables};
use crate::metadata::RuleSettings;

pub struct FactStore {
    database: Database,
    settings: RuleSettings,
    coverage: CoverageIndex,
    sheets: NoteSheets,
    invalidation: Invalidation,
}

impl FactStore {
    pub fn open(database: Database, settings: RuleSettings) -> Result<Self> {
        let coverage = CoverageIndex::new(coverage::load_all(&database, &settings.scoring)?);
        let sheets = NoteSheets::new(notes::load_all(&database)?);
        Ok(Self { database, settings, coverage, sheets, invalidation: Invalidation::default() })
    }

    pub fn get_connection(&self) -> &Connection {
        &self.database
    }

    pub fn settings(&self) -> &RuleSettings {
        &self.settings
    }

    pub fn invalidation(&self) -> &Invalidation {
        &self.invalidation
    }

    pub fn invalidation_mut(&mut self) -> &mut Invalidation {
        &mut self.invalidation
    }

    pub fn into_database(self) -> Database {
        self.database
    }

    /// Returns the coverage of the canonical cluster `name`, including that of its aliases.
    pub fn list_coverage(&self, name: &str) -> Vec<Coverage> {
        self.coverage.merge_aliases(name, &self.settings)
    }

    pub fn list_effective_notes(&self) -> Vec<&SheetNote> {
        self.sheets.list_effective()
    }

    /// Adds `incident`, or merges it into the stored incident that has its cluster and id.
    pub fn add_incident(&mut self, incident: &EncodedIncident) -> Result<()> {
        let (cluster, incident_id) = (&incident.contents.incident.cluster, &incident.contents.incident.id);
        match incidents::find_header(&self.database, cluster, incident_id)? {
            None => {
                incident.save(&self.database, None)?;
                self.invalidation.add_span(incident.span);
                // The new incident hides one that is stored under an alias of its cluster.
                if !self.settings.incidents.cluster_aliases.is_empty() {
                    self.invalidation.add_incident_id(incident_id);
                }
            }
            // A record cannot change a journaled incident's row, unless it names another namespace.
            Some(stored)
                if stored.journaled
                    && !incident.contents.journaled
                    && stored.namespace.as_deref() == incident.get_namespace() =>
            {
                if incident.add_missing_records(&self.database, stored.id)? {
                    self.invalidation.add_span(stored.span);
                }
            }
            Some(stored) => self.merge_incident(incident, &stored)?,
        }
        Ok(())
    }

    fn merge_incident(&mut self, incident: &EncodedIncident, header: &IncidentHeader) -> Result<()> {
        let stored = incidents::load_incident(&self.database, header.id)?.decode()?.contents;
        let mut merged = stored.clone();
        // A record that is read again can correct its `resolved_at` in either direction.
        for record in &mut merged.records {
            let reread = incident.contents.records.iter().find(|reread| reread.agent == record.agent);
            record.resolved_at = reread.and_then(|reread| reread.resolved_at).or(record.resolved_at);
        }
        merged.merge(incident.contents.clone());
        let merged = EncodedIncident::new(merged, &self.settings);
        if merged.contents == stored {
            return Ok(());
        }
        merged.save(&self.database, Some(header.id))?;
        if merged.contents.get_target() != stored.get_target() {
            self.invalidation.add_span(merged.span);
        }
        // Other incidents depend only on the time that this one gained or lost.
        for [old, new] in [[header.span.start, merged.span.start], [header.span.end, merged.span.end]] {
            self.invalidation.add_span(Span { start: old.min(new), end: old.max(new) });
        }
        Ok(())
    }

    /// Adds `facts` to each of `clusters`.
    pub fn add_facts(&mut self, clusters: &[String], facts: Vec<Fact>) -> Result<()> {
        let facts: Vec<_> = facts.into_par_iter().map(EncodedFact::new).collect();
        for cluster in clusters {
            let mut first_changed_time = None::<Time>;
            for fact in &facts {
                if fact.save(&self.database, cluster)? {
                    first_changed_time = first_changed_time.into_iter().chain([fact.get_time()]).min();
                }
            }
            first_changed_time.inspect(|&time| self.invalidation.add_fact_time(cluster, time));
        }
        Ok(())
    }

    pub fn add_coverage(&mut self, cluster: &str, intervals: &[Coverage]) -> Result<()> {
        coverage::save_intervals(&self.database, cluster, intervals)?;
        for Coverage { source, from, to, .. } in self.coverage.add_intervals(cluster, intervals, &self.settings.scoring)
        {
            // The new interval may close a gap to an interval of another scope or of an alias.
            let gap_threshold = get_gap_threshold(source, &self.settings.scoring).to_std().unwrap_or_default();
            let span = Span::new(from, to).with_margin(gap_threshold);
            self.invalidation.add_span(span);
            if source == EvidenceSource::Audit {
                self.invalidation.add_fact_time(cluster, span.to_times().0);
            }
        }
        Ok(())
    }

    /// Adds `actions` to `cluster`, grouped into writes by their source and id.
    pub fn add_reported_actions(
        &mut self,
        cluster: &str,
        actions: impl IntoIterator<Item = (ObservedAction, ActorBasis)>,
    ) -> Result<()> {
        let mut writes = IndexMap::new();
        for (action, actor_basis) in actions {
            let write = writes
                .entry((action.source, action.id.clone()))
                .or_insert(ReportedWrite { actor_basis, actions: Vec::new() });
            write.actions.push(action);
        }
        for write in writes.into_values() {
            let stored = write.find_stored(&self.database, cluster)?;
            if stored.as_ref().is_none_or(|stored| should_replace(stored, &write)) {
                write.save(&self.database, cluster)?;
                stored.iter().chain([&write]).for_each(|changed| self.invalidation.add_span(changed.compute_span()));
            }
        }
        Ok(())
    }

    /// Replaces the notes of each sheet in `cluster`. Returns, for each sheet, the number of incidents that it no
    /// longer has a row for.
    pub fn replace_sheets(&mut self, cluster: &str, sheets: &[(impl AsRef<Path>, Vec<Note>)]) -> Result<Vec<usize>> {
        let (previous, mut removed_counts) = (self.sheets.clone(), Vec::new());
        for (path, notes) in sheets {
            let path = path.as_ref();
            let sheet = if path == "-" { path.into() } else { path::absolute(path)? };
            removed_counts.push(self.sheets.replace_sheet(cluster, &sheet.to_string_lossy(), notes));
        }
        for note in self.sheets.list_differences(&previous) {
            match (&note.incident_id, note.at) {
                (Some(incident_id), _) => self.invalidation.add_incident_id(incident_id),
                (None, Some(at)) => self.invalidation.add_span(Span::new(note.not_before.unwrap_or(at), at)),
                (None, None) => {}
            }
        }
        if !sheets.is_empty() {
            notes::replace_all(&self.database, self.sheets.as_rows())?;
        }
        Ok(removed_counts)
    }

    /// Declares the evidence complete for every incident of the canonical cluster `name` that has ended by `now`.
    pub fn assume_complete(&mut self, name: &str, now: Time) -> Result<()> {
        let (RuleSettings { incidents: incident_rules, scoring, .. }, mut firing_ids) = (&self.settings, Vec::new());
        for row in incidents::load_overlapping(&self.database, Span::new_open_ended(now), None)? {
            let incident = row.decode()?;
            let is_firing = incident.contents.compute_window(now, incident_rules, scoring).state == FiringState::Firing;
            firing_ids.extend(is_firing.then_some(incident.id));
        }
        for cluster in incident_rules.list_cluster_names(name) {
            incidents::assume_complete(&self.database, cluster, &firing_ids)?
                .into_iter()
                .for_each(|span| self.invalidation.add_span(span));
        }
        Ok(())
    }

    /// Discards every derived row, because the config or the build has changed. Stored records and notes are redacted
    /// under this build's rules, and each incident's span is recomputed.
    pub fn invalidate_everything(&mut self) -> Result<()> {
        self.database.enable_secure_delete()?;
        summary_tables::delete_derived_rows(&self.database)?;
        for (span, id) in incidents::list_overlapping(&self.database, Span::ALL_TIME)? {
            let stored = incidents::load_incident(&self.database, id)?.decode()?.contents;
            let mut redacted = stored.clone();
            redacted.records.iter_mut().for_each(redact_record);
            let redacted = EncodedIncident::new(redacted, &self.settings);
            if redacted.span != span || redacted.contents != stored {
                redacted.save(&self.database, Some(id))?;
            }
        }
        let mut rows = self.sheets.as_rows().to_vec();
        rows.iter_mut().for_each(|row| redact_note(&mut row.note));
        notes::replace_all(&self.database, &rows)?;
        self.sheets = NoteSheets::new(rows);

        self.invalidation.add_span(Span::ALL_TIME);
        for cluster in changes::list_clusters(&self.database)? {
            self.invalidation.add_fact_time(&cluster, Span::ALL_TIME.to_times().0);
        }
        Ok(())
    }
}

/// Returns whether `new` supersedes `stored`, an earlier report of the same write.
fn should_replace(stored: &ReportedWrite, new: &ReportedWrite) -> bool {
    let (stored_action, new_action) = (&stored.actions[0], &new.actions[0]);
    match new_action.source {
        _ if stored == new => false,
        // An earlier export lacks the outcome, and therefore the end time.
        EvidenceSource::Ledger => new_action.at > stored_action.at,
        // Reading the same input again applies a corrected `[gitops]` section. Another input may know less.
        EvidenceSource::Gitops => {
            stored_action.origin.file == new_action.origin.file || !is_more_complete(&stored.actions, &new.actions)
        }
        _ => !is_more_complete(&stored.actions, &new.actions),
    }
}
