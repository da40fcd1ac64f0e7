//! Appends deliveries to the journal and records to `shadow.jsonl`, and keeps the caches derived from them consistent.

use std::collections::BTreeSet;
use std::{fs, thread};

use serde::Serialize;
use understudy_core::incident::{AlertDelivery, AlertEpisode, FiringState, IncidentRules};
use understudy_core::record::ShadowRecord;
use understudy_core::{Name, Time};
use understudy_storage::{AppendOnlyLog, DataDirectory, DirectoryLock, encode_line, read_line_at};

use crate::error::Error;
use crate::index::{IncidentIndex, IncidentLocator, LogOffsets};
use crate::pending_runs::{PendingRuns, RecordSummary};
use crate::usage::DailyUsage;

/// The delivery that opened an incident, and the agents that have a pending run for it.
#[derive(Debug, Serialize)]
pub struct OpenedIncident {
    #[serde(flatten)]
    pub delivery: AlertDelivery,
    pub agents: Vec<String>,
}

/// A record that is already serialized, so that the writer thread, on which webhooks wait, does not have to encode it.
#[derive(Debug)]
pub struct EncodedRecord {
    line: Vec<u8>,
    summary: RecordSummary,
}

impl From<ShadowRecord> for EncodedRecord {
    fn from(record: ShadowRecord) -> Self {
        let mut line = Vec::with_capacity(512);
        encode_line(&record, &mut line);
        let ShadowRecord { incident_id, agent, tokens, error, finished_at, .. } = record;
        Self { line, summary: RecordSummary { incident_id, agent, tokens, error, finished_at } }
    }
}

/// The journal, `shadow.jsonl` and their caches. It holds the data directory's lock until it is dropped.
#[derive(Debug)]
pub struct IncidentStore {
    directory: DataDirectory,
    agents: Vec<String>,
    journal: AppendOnlyLog,
    shadow: AppendOnlyLog,
    index: IncidentIndex,
    locator: IncidentLocator,
    pending_runs: PendingRuns,
    /// The number of lines appended to either log since the last [`IncidentStore::save_caches`].
    unsaved_line_count: usize,
    _lock: DirectoryLock,
}

impl IncidentStore {
    /// Opens the store and recovers from any crash. Each incident opened from now on gets a pending run for each of
    /// `agents`.
    pub fn open(directory: &DataDirectory, rules: IncidentRules, agents: Vec<String>) -> Result<Self, Error> {
        let _lock = DirectoryLock::acquire(directory.as_path())?;
        fs::create_dir_all(directory.get_cache_path())
            .map_err(understudy_storage::Error::wrap_io("create", &directory.get_cache_path()))?;
        let (journal, shadow) = (
            AppendOnlyLog::open(&directory.get_journal_path())?,
            AppendOnlyLog::open(&directory.get_shadow_log_path())?,
        );
        // Load the caches concurrently, because after a cache loss each of them reads the entire journal.
        let (pending_runs, index) = thread::scope(|scope| {
            let pending_runs = scope.spawn(|| PendingRuns::load(directory, journal.end_offset(), shadow.end_offset()));
            let index = IncidentIndex::open(directory, journal.end_offset(), rules);
            (pending_runs.join().expect("the thread that loads pending runs should not panic"), index)
        });
        let (pending_runs, index) = (pending_runs?, index?);
        let locator =
            index.open_locator(directory, LogOffsets { journal: journal.end_offset(), shadow: shadow.end_offset() })?;
        Ok(Self {
            directory: directory.clone(),
            agents,
            journal,
            shadow,
            index,
            locator,
            pending_runs,
            unsaved_line_count: 0,
            _lock,
        })
    }

    /// Returns the incidents that have pending runs, oldest first.
    pub fn list_pending_incidents(&self) -> Result<Vec<OpenedIncident>, Error> {
        let incidents = self.pending_runs.list_runs().into_iter().map(|run| {
            Ok(OpenedIncident {
                delivery: read_line_at(&self.directory.get_journal_path(), run.offset)?,
                agents: run.agents.clone(),
            })
        });
        incidents.collect()
    }

    pub fn get_usage(&self, agent: &str) -> DailyUsage {
        self.pending_runs.get_usage(agent)
    }

    /// Assigns each delivery to an incident, then appends and syncs either all of them or none. Returns the newly
    /// opened incidents.
    pub fn append_deliveries(&mut self, deliveries: Vec<AlertDelivery>) -> Result<Vec<OpenedIncident>, Error> {
        self.shadow.verify_file_identity()?;
        self.recover_from_failed_write()?;
        let delivery_count = deliveries.len();
        let incidents =
            self.assign_incidents_and_append(deliveries).inspect_err(|_| self.index.discard_unsaved_changes())?;
        self.unsaved_line_count += delivery_count;
        self.index.confirm_append(self.journal.end_offset());
        self.pending_runs.set_log_ends(self.get_log_ends());
        let add_pending_run = |(offset, incident): (u64, OpenedIncident)| {
            self.pending_runs.add_run(
                incident.delivery.incident_id.clone(),
                &incident.delivery.cluster,
                offset,
                incident.agents.clone(),
            );
            incident
        };
        Ok(incidents.into_iter().map(add_pending_run).collect())
    }

    /// Returns each newly opened incident with the byte offset of its journal line.
    fn assign_incidents_and_append(
        &mut self,
        deliveries: Vec<AlertDelivery>,
    ) -> Result<Vec<(u64, OpenedIncident)>, Error> {
        let (mut lines, mut incidents) = (Vec::with_capacity(deliveries.len() * 512), Vec::new());
        for mut delivery in deliveries {
            if !self.index.assign_incident(&mut delivery)? {
                encode_line(&delivery, &mut lines);
            } else {
                let offset = self.journal.end_offset() + lines.len() as u64;
                let incident = OpenedIncident { delivery, agents: self.agents.clone() };
                encode_line(&incident, &mut lines);
                incidents.push((offset, incident));
            }
        }
        self.journal.append_encoded(&lines)?;
        Ok(incidents)
    }

    /// Returns whether the alert of `resolution` has an unresolved episode.
    pub fn has_open_episode(&mut self, resolution: &AlertDelivery) -> Result<bool, Error> {
        self.recover_from_failed_write()?;
        let (history, rules) = self.index.load_history(resolution)?;
        let incident_id = history.find_incident(resolution, rules);
        let episode = incident_id.and_then(|id| history.get_episode(id, resolution.alert.compute_fingerprint()));
        Ok(episode.is_some_and(|episode| episode.get_resolution_time().is_none()))
    }

    /// Returns whether the incident opened by `first_delivery` still has a firing alert with the same alert name.
    pub fn is_firing(&mut self, first_delivery: &AlertDelivery, now: Time) -> Result<bool, Error> {
        self.recover_from_failed_write()?;
        let (history, rules) = self.index.load_history(first_delivery)?;
        Ok(history.get_firing_state(&first_delivery.incident_id, first_delivery.alert.get_name(), now, rules)
            == Some(FiringState::Firing))
    }

    /// Returns the episodes of the incident opened by `first_delivery`, sorted by fingerprint.
    pub(crate) fn list_episodes(&mut self, first_delivery: &AlertDelivery) -> Result<Vec<AlertEpisode>, Error> {
        self.recover_from_failed_write()?;
        Ok(self.index.load_history(first_delivery)?.0.list_episodes(&first_delivery.incident_id))
    }

    /// Returns the offsets up to which the logs are synced.
    pub(crate) fn get_log_ends(&self) -> LogOffsets {
        LogOffsets { journal: self.journal.end_offset(), shadow: self.shadow.end_offset() }
    }

    pub fn locator(&self) -> IncidentLocator {
        self.locator.clone()
    }

    /// Returns the cluster names of the opened incidents, up to [`MAX_CLUSTERS`](crate::MAX_CLUSTERS).
    pub fn get_clusters(&self) -> &BTreeSet<Name> {
        self.pending_runs.clusters()
    }

    /// Fails if either log was deleted, moved or truncated since it was opened.
    pub fn check_presence(&self) -> Result<(), Error> {
        Ok(self.journal.verify_file_identity().and_then(|()| self.shadow.verify_file_identity())?)
    }

    /// Truncates any partial append and replays the journal if the index is behind it, which happens only after a
    /// failed write.
    fn recover_from_failed_write(&mut self) -> Result<(), Error> {
        self.journal.truncate_partial_write()?;
        self.index.replay_journal(self.journal.end_offset())
    }

    /// Appends `records` to `shadow.jsonl` and syncs it. Drains `records` only on success.
    pub fn append_records(&mut self, records: &mut Vec<EncodedRecord>) -> Result<(), Error> {
        let lines: Vec<_> = records.iter().map(|record| record.line.as_slice()).collect();
        self.shadow.append_encoded(&lines.concat())?;
        self.unsaved_line_count += records.len();
        self.pending_runs.set_log_ends(self.get_log_ends());
        records.drain(..).for_each(|record| self.pending_runs.complete_run(record.summary));
        Ok(())
    }

    pub(crate) fn unsaved_line_count(&self) -> usize {
        self.unsaved_line_count
    }

    /// Saves the incident index and the pending runs. No data is lost if this fails or is never called, but the next
    /// start-up is slower.
    pub fn save_caches(&mut self) -> Result<(), Error> {
        // Ignore an error from the previous save, because this save writes its rows again.
        let _ = self.begin_cache_save();
        self.index.finish_save()
    }

    /// Starts [`IncidentStore::save_caches`] in the background. A returned error belongs to the previous save.
    pub(crate) fn begin_cache_save(&mut self) -> Result<(), Error> {
        self.unsaved_line_count = 0;
        let save_pending_runs = self.pending_runs.prepare_save(&self.directory);
        self.index.begin_save(|| Ok(save_pending_runs()?))
    }
}
