//! Indexes all incidents by subject, so that a repeated delivery is assigned to its incident however late it arrives.
//!
//! The index is stored in SQLite. Recently used subjects are cached in memory, and changes are saved in batches on a
//! background thread so that webhooks do not wait for them. The database stores the journal offset that it covers;
//! after a crash the journal is replayed from that offset.

mod cache;
mod database;
mod locator;

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use understudy_core::grouping::{SubjectHistory, build_subject_key};
use understudy_core::incident::{AlertDelivery, IncidentRules};
use understudy_storage::{DataDirectory, read_valid_lines};

use self::cache::HistoryCache;
use self::database::{EpisodeRow, SharedConnection, add_saved_episodes, save_rows};
pub use self::locator::{IncidentLocator, LogOffsets};
use crate::error::Error;

/// The number of deliveries between saves. This many can be replayed in milliseconds and fit in a few megabytes.
pub const DELIVERIES_PER_SAVE: usize = 4096;

#[derive(Debug)]
pub struct IncidentIndex {
    cache: HistoryCache,
    writer: SharedConnection,
    journal_path: PathBuf,
    /// The journal offset, in bytes, up to which deliveries are saved in the database.
    saved_end: u64,
    /// The journal offset, in bytes, up to which deliveries are either saved or held in memory.
    journal_end: u64,
    rules: IncidentRules,
    /// The episodes that the next save must write. The save thread sorts and deduplicates them.
    dirty_rows: Vec<EpisodeRow>,
    /// The save in progress, which returns the new `saved_end`, or its error and the rows to write again.
    save_thread: Option<JoinHandle<Result<u64, FailedSave>>>,
}

type FailedSave = (Error, Vec<EpisodeRow>);

impl IncidentIndex {
    /// Opens the index and replays the journal into it. Rebuilds the database if it cannot be opened or covers more
    /// than `journal_end` bytes.
    pub fn open(directory: &DataDirectory, journal_end: u64, rules: IncidentRules) -> Result<Self, Error> {
        let path = directory.get_cache_path().join("incidents-v1.sqlite");
        let (writer, saved_end) = database::open_or_recreate(&path, journal_end)?;
        let mut index = Self {
            cache: HistoryCache::new(database::open_database(&path)?.0),
            writer: Arc::new(writer.into()),
            journal_path: directory.get_journal_path(),
            saved_end,
            journal_end: saved_end,
            rules,
            dirty_rows: Vec::new(),
            save_thread: None,
        };
        index.save_backlog()?;
        index.replay_journal(journal_end)?;
        Ok(index)
    }

    /// Opens the lookup by incident id, which shares this index's database. `log_ends` are the lengths of the logs.
    pub fn open_locator(&self, directory: &DataDirectory, log_ends: LogOffsets) -> Result<IncidentLocator, Error> {
        IncidentLocator::open(self.writer.clone(), directory.clone(), log_ends)
    }

    /// Saves the unindexed journal lines in batches, except for the last partial batch. After a cache loss that is the
    /// entire journal. Each line already has its incident id, so the subjects' histories need not be loaded.
    fn save_backlog(&mut self) -> Result<(), Error> {
        let mut database = self.writer.lock().expect("the writer mutex should not be poisoned");
        let (mut result, mut rows) = (Ok(()), Vec::new());
        read_valid_lines(&self.journal_path, self.saved_end, |offset, delivery: AlertDelivery| {
            if result.is_ok() && rows.len() == 2 * DELIVERIES_PER_SAVE {
                result =
                    add_saved_episodes(&database, &mut rows).and_then(|()| save_rows(&mut database, &mut rows, offset));
                rows.clear();
                (self.saved_end, self.journal_end) = (offset, offset);
            }
            if result.is_ok() {
                let (subject, episode) = (build_subject_key(&delivery).into(), (&delivery).into());
                rows.push(EpisodeRow { subject, incident_id: delivery.incident_id, episode });
            }
        })?;
        Ok(result?)
    }

    /// Applies the journal lines that are not yet indexed, if `journal_length` shows that there are any.
    pub fn replay_journal(&mut self, journal_length: u64) -> Result<(), Error> {
        if self.journal_end == journal_length {
            return Ok(());
        }
        let mut result = Ok(());
        let end_offset = read_valid_lines(&self.journal_path, self.journal_end, |_, delivery: AlertDelivery| {
            if result.is_ok() {
                result = self.cache.load_history(&delivery, &self.rules).map(|(subject, history)| {
                    let episode = history.add_episode(&delivery.incident_id, (&delivery).into(), &self.rules);
                    self.dirty_rows.push(EpisodeRow { subject, incident_id: delivery.incident_id, episode });
                });
            }
        })?;
        result?;
        self.journal_end = end_offset;
        Ok(())
    }

    /// Sets `delivery.incident_id` to the matching incident, if there is one, and indexes the delivery. Returns whether
    /// it opens a new incident.
    pub fn assign_incident(&mut self, delivery: &mut AlertDelivery) -> Result<bool, Error> {
        let (subject, history) = self.cache.load_history(delivery, &self.rules)?;
        let existing_id = history.find_incident(delivery, &self.rules).cloned();
        let is_new = existing_id.map(|id| delivery.incident_id = id).is_none();
        let episode = history.add_episode(&delivery.incident_id, (&*delivery).into(), &self.rules);
        self.dirty_rows.push(EpisodeRow { subject, incident_id: delivery.incident_id.clone(), episode });
        Ok(is_new)
    }

    /// Records that the assigned deliveries were appended to the journal, which now ends at `journal_end`.
    pub fn confirm_append(&mut self, journal_end: u64) {
        self.journal_end = journal_end;
    }

    /// Returns the history of the subject of `delivery`, and the grouping rules.
    pub fn load_history(&mut self, delivery: &AlertDelivery) -> Result<(&SubjectHistory, &IncidentRules), Error> {
        Ok((self.cache.load_history(delivery, &self.rules)?.1, &self.rules))
    }

    /// Discards all in-memory changes. Call it when indexed deliveries could not be appended to the journal;
    /// [`IncidentIndex::replay_journal`] then restores those that were appended.
    pub fn discard_unsaved_changes(&mut self) {
        // If the save failed, `saved_end` is unchanged and more of the journal is replayed.
        let _ = self.finish_save();
        self.cache.clear();
        self.dirty_rows.clear();
        self.journal_end = self.saved_end;
    }

    /// Starts a save on a background thread, which then calls `after_save`. A returned error belongs to the previous
    /// save, whose rows this save writes again.
    pub fn begin_save(&mut self, after_save: impl FnOnce() -> Result<(), Error> + Send + 'static) -> Result<(), Error> {
        let previous_result = self.finish_save();
        self.cache.record_save_start();
        let (writer, mut rows, end_offset) = (self.writer.clone(), take(&mut self.dirty_rows), self.journal_end);
        self.save_thread = Some(thread::spawn(move || {
            let result =
                save_rows(&mut writer.lock().expect("the writer mutex should not be poisoned"), &mut rows, end_offset);
            result.map_err(Error::from).and_then(|()| after_save()).map(|()| end_offset).map_err(|error| (error, rows))
        }));
        previous_result
    }

    /// Waits for the save in progress, if there is one, and returns its result.
    pub fn finish_save(&mut self) -> Result<(), Error> {
        let Some(save_thread) = self.save_thread.take() else { return Ok(()) };
        match save_thread.join().expect("the save thread should not panic") {
            Ok(saved_end) => {
                self.saved_end = saved_end;
                self.cache.evict_saved_histories();
                Ok(())
            }
            Err((error, rows)) => {
                self.dirty_rows.extend(rows);
                Err(error)
            }
        }
    }
}

impl Drop for IncidentIndex {
    /// Waits for the save in progress, so that the database can be reopened immediately.
    fn drop(&mut self) {
        let _ = self.finish_save();
    }
}
