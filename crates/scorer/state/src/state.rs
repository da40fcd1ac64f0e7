//! The interface that the scorer's commands use.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::ledger::LedgerSummary;
use understudy_core::promotion::{Demotion, PromotionStatus, ThresholdChange, find_rejection_demotions};
use understudy_core::scoring::{GroundTruth, IncidentRecords, VerdictRow};
use understudy_evidence::FileReport;
use understudy_storage::{DirectoryLock, replace_file};

use crate::annotations::Annotations;
use crate::database::span::Span;
use crate::database::{explain_error, incidents, summary_tables};
use crate::derive::update_actions;
use crate::import::{self, InputPath};
use crate::metadata::{RuleSettings, StateMetadata};
use crate::migration::{self, Access};
use crate::output_directory::OutputDirectory;
use crate::pipeline::run_concurrently;
use crate::reports::{AggregateInputs, AggregateOutput, RowReports};
use crate::scoring::{self, BatchLoader, IncidentKey, ScoredIncident, ScoringContext};
use crate::store::FactStore;

/// Identifies the rules of this build. See `build.rs`.
const RULES_DIGEST: &str = env!("RULES_DIGEST");

/// An open state. Its changes are discarded unless [`ScorerState::publish_reports`] succeeds.
pub struct ScorerState {
    directory: OutputDirectory,
    store: FactStore,
    metadata: StateMetadata,
}

pub struct PublishOutput {
    pub promotion_status: PromotionStatus,
    pub demotions: Vec<Demotion>,
    /// The summary for the terminal.
    pub overview: Vec<u8>,
    /// The new rows of the incident that was passed to `publish_reports`.
    pub rows: Vec<VerdictRow>,
}

impl ScorerState {
    /// Begins a run under `config` as of `now`. The state is created if `directory` has none.
    pub fn begin_run(directory: &OutputDirectory, _lock: &DirectoryLock, config: &Config, now: Time) -> Result<Self> {
        Self::open(directory, Access::Write, Some((RuleSettings::from_config(config), now)))
    }

    /// Opens the state for a ruling or a note, with the config and the time of the latest run.
    pub fn resume_last_run(directory: &OutputDirectory, _lock: &DirectoryLock) -> Result<Self> {
        let mut state = Self::open(directory, Access::Write, None)?;
        state.update(|store, metadata| update_actions(store, metadata.now))?;
        Ok(state)
    }

    /// Opens the state as the latest run left it. This needs no lock, and works while another process writes.
    pub fn open_read_only(directory: &OutputDirectory) -> Result<Self> {
        Self::open(directory, Access::Read, None)
    }

    fn open(directory: &OutputDirectory, access: Access, run: Option<(RuleSettings, Time)>) -> Result<Self> {
        let try_open = || {
            let (database, mut metadata) = migration::open_current_format(directory, access)?;
            let (settings, now) = run.unwrap_or_else(|| (metadata.settings.clone(), metadata.now));
            let mut store = FactStore::open(database, settings.clone())?;
            let has_same_rules =
                metadata.rules_digest == RULES_DIGEST && settings.has_same_verdicts(&metadata.settings);
            if access == Access::Write && !has_same_rules {
                store.invalidate_everything()?;
            }
            // Time alone changes the verdicts of the incidents that are firing, may flap, or are not counted yet.
            let settling_time = settings.incidents.flap_window.max(settings.scoring.count_after);
            let elapsed = if now < metadata.now { Span::ALL_TIME } else { Span::new(metadata.now, now) };
            store.invalidation_mut().add_span(Span { end: elapsed.end, ..elapsed.with_margin(settling_time) });
            if !metadata.incident_clusters.is_empty() {
                metadata.threshold_changes.extend(ThresholdChange::from_configs(&metadata.settings, &settings, now));
            }
            (metadata.settings, metadata.now, metadata.rules_digest) = (settings, now, RULES_DIGEST.into());
            Ok(Self { directory: directory.clone(), store, metadata })
        };
        try_open().map_err(|error| explain_error(&directory.get_database_path(), error))
    }

    /// Runs `change`, and adds the database's path and the remedy to a database error.
    fn update<T>(&mut self, change: impl FnOnce(&mut FactStore, &mut StateMetadata) -> Result<T>) -> Result<T> {
        change(&mut self.store, &mut self.metadata)
            .map_err(|error| explain_error(&self.directory.get_database_path(), error))
    }

    pub fn get_last_run_time(&self) -> Time {
        self.metadata.now
    }

    /// Stores the incidents in `inputs`. Returns the canonical names of the clusters that have incidents in them.
    pub fn read_shadow_inputs(&mut self, inputs: &[InputPath], warn: &dyn Fn(String)) -> Result<BTreeSet<String>> {
        self.update(|store, metadata| import::read_shadow_inputs(store, metadata, inputs, warn))
    }

    /// Stores the evidence in `inputs`. `clusters` are the clusters of this run's incidents.
    pub fn read_evidence(
        &mut self,
        inputs: &[InputPath],
        clusters: &BTreeSet<String>,
        config: &Config,
        progress: &(dyn Fn(u64) + Sync),
        warn: &dyn Fn(String),
    ) -> Result<Vec<FileReport>> {
        self.update(|store, metadata| {
            let stored_clusters = metadata.settings.resolve_clusters(&metadata.incident_clusters);
            import::read_evidence(
                store,
                inputs,
                if clusters.is_empty() { &stored_clusters } else { clusters },
                config,
                progress,
                warn,
            )
        })
    }

    /// Declares the evidence complete for every incident of `clusters` that has ended.
    pub fn assume_complete(&mut self, clusters: &BTreeSet<String>) -> Result<()> {
        self.update(|store, StateMetadata { assumed_complete_until, now, .. }| {
            assumed_complete_until.extend(clusters.iter().map(|cluster| (cluster.clone(), *now)));
            clusters.iter().try_for_each(|cluster| store.assume_complete(cluster, *now))
        })
    }

    /// Stores `summaries`, one for each gate.
    pub fn add_ledgers(&mut self, summaries: Vec<LedgerSummary>, lock: &DirectoryLock) -> Result<()> {
        let directory = self.directory.clone();
        self.update(|store, metadata| import::add_ledgers(store, metadata, summaries, &directory, lock))
    }

    /// Returns the one incident whose id is, or else begins with, `prefix`.
    pub fn find_incident(&mut self, prefix: &str, cluster: Option<&str>) -> Result<IncidentKey> {
        self.update(|store, _| scoring::find_incident(store, prefix, cluster))
    }

    pub fn score_incident(&mut self, incident: &IncidentKey) -> Result<Vec<VerdictRow>> {
        Ok(self.score_incidents(vec![incident.row()], |scored| scored.rows)?.concat())
    }

    /// Returns the result of `render` for the records, the ground truth and the rows of `incident`.
    pub fn explain_incident<T: Send>(
        &mut self,
        incident: &IncidentKey,
        render: impl Fn(&IncidentRecords, Option<&GroundTruth>, &[VerdictRow]) -> T + Sync,
    ) -> Result<T> {
        let explain = |scored: ScoredIncident| {
            render(&scored.incident.contents, scored.compute_ground_truth().as_ref(), &scored.rows)
        };
        Ok(self
            .score_incidents(vec![incident.row()], explain)?
            .pop()
            .expect("`find_incident` returns only incidents that are scored"))
    }

    /// Returns the rows of the incidents that had not ended before `since`, in the order of their start.
    pub fn score_incidents_since(&mut self, since: Time) -> Result<Vec<VerdictRow>> {
        let incidents = self
            .update(|store, _| Ok(incidents::list_overlapping(store.get_connection(), Span::new_open_ended(since))?))?;
        let mut rows = self.score_incidents(incidents, |scored| scored.rows)?.concat();
        rows.sort_by_key(|row| row.started_at);
        Ok(rows)
    }

    /// Scores `incidents` without storing the result.
    fn score_incidents<T: Send>(
        &mut self,
        incidents: Vec<(Span, i64)>,
        convert: impl Fn(ScoredIncident) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.update(|store, metadata| {
            let (loader, context) =
                (BatchLoader::new(store, &metadata.annotations.reviews), ScoringContext::load(store, metadata)?);
            let mut results = Vec::new();
            for batch in loader.load_batches(incidents) {
                results.extend(context.score_batch(batch?, &convert)?);
            }
            Ok(results)
        })
    }

    /// Recomputes what this run invalidated, commits the state and writes every report.
    pub fn publish_reports(mut self, lock: &DirectoryLock, incident: Option<&IncidentKey>) -> Result<PublishOutput> {
        let directory = self.directory.clone();
        let demotions = self.update(|store, metadata| {
            let annotations = Annotations::read(&directory, &metadata.settings.incidents)?;
            annotations
                .list_changed_incident_ids(&metadata.annotations)
                .for_each(|id| store.invalidation_mut().add_incident_id(id));
            metadata.annotations = annotations;
            update_actions(store, metadata.now)?;
            scoring::update_verdicts(store, metadata)
        })?;
        let rows = incident.map_or(Ok(Vec::new()), |incident| self.score_incident(incident))?;
        let output = self
            .commit_and_render(demotions, lock)
            .map_err(|error| explain_error(&directory.get_database_path(), error))?;
        Ok(PublishOutput { rows, ..output })
    }

    /// Records `demotions` and those that rejections cause, then commits the state and writes the reports.
    fn commit_and_render(self, demotions: Vec<Demotion>, lock: &DirectoryLock) -> Result<PublishOutput> {
        let covered_until = &self.find_coverage_ends();
        let Self { directory, store, mut metadata } = self;
        let (StateMetadata { annotations, settings, now, .. }, database) = (&mut metadata, store.into_database());
        let mut approvals = summary_tables::load_approvals(&database)?;
        approvals.iter_mut().for_each(|approval| {
            approval.class.cluster = settings.incidents.resolve_cluster(&approval.class.cluster).into()
        });
        annotations.add_demotions(demotions, &directory, lock)?;
        annotations.add_demotions(
            find_rejection_demotions(&approvals, &annotations.demotions, &settings.promotion),
            &directory,
            lock,
        )?;

        let (row_reports, mut summaries) = RowReports::render(&database, &directory, &settings.scoring, *now)?;
        let write_reports = || {
            let inputs = AggregateInputs {
                rows: &summaries.take_summaries(),
                metadata: &metadata,
                approvals: &approvals,
                covered_until,
            };
            inputs.write_reports(row_reports, &directory)
        };
        let commit_state =
            || summary_tables::save_metadata(&database, &metadata).map_err(Into::into).and_then(|()| database.commit());
        let (report_result, commit_result) = run_concurrently(write_reports, commit_state);
        let AggregateOutput { promotion_status, metrics, overview } = commit_result.and(report_result)?;
        // The metrics are last, because the counter would decrease if they were published and the commit failed.
        replace_file(&directory.get_report_path("metrics.prom"), |file| file.write_all(metrics.as_bytes()))?;
        directory.remove_version_1_files()?;
        Ok(PublishOutput { promotion_status, demotions: metadata.annotations.demotions, overview, rows: Vec::new() })
    }

    /// Returns the end of the latest interval that any evidence covers, for each cluster that has incidents.
    fn find_coverage_ends(&self) -> BTreeMap<String, Time> {
        let StateMetadata { settings, incident_clusters, assumed_complete_until, now, .. } = &self.metadata;
        let find_end = |cluster: &str| {
            let assumed_ends = settings
                .incidents
                .list_cluster_names(cluster)
                .filter_map(|name| assumed_complete_until.get(name).copied());
            self.store.list_coverage(cluster).iter().map(|interval| interval.to.min(*now)).chain(assumed_ends).max()
        };
        settings
            .resolve_clusters(incident_clusters)
            .into_iter()
            .map(|cluster| (cluster.clone(), find_end(&cluster).unwrap_or_default()))
            .collect()
    }
}
