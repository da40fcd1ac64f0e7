//! Keeps the histories of recently used subjects in memory, and loads the others from the database.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::Connection;
use understudy_core::grouping::{SubjectHistory, build_subject_key};
use understudy_core::incident::{AlertDelivery, IncidentRules};

use super::database::read_history;

/// A subject with at least this many episodes stays in memory after a save, because the time to reload it is
/// proportional to its episode count.
const MIN_RESIDENT_EPISODES: usize = 256;
/// When the resident subjects have more than this many episodes in total, the least recently used are evicted.
const MAX_RESIDENT_EPISODES: usize = 100_000;

#[derive(Debug)]
pub struct HistoryCache {
    reader: Connection,
    /// The histories, keyed by subject, each with the value of `save_count` at its last use.
    histories: HashMap<Arc<[u8]>, (SubjectHistory, u64)>,
    /// The number of saves started.
    save_count: u64,
}

impl HistoryCache {
    pub fn new(reader: Connection) -> Self {
        Self { reader, histories: HashMap::default(), save_count: 0 }
    }

    /// Returns the subject key of `delivery` and its history, which is loaded from the database if it is not cached.
    pub fn load_history(
        &mut self,
        delivery: &AlertDelivery,
        rules: &IncidentRules,
    ) -> rusqlite::Result<(Arc<[u8]>, &mut SubjectHistory)> {
        let entry = self.histories.entry(build_subject_key(delivery).into());
        let subject = entry.key().clone();
        let (history, last_used) = match entry {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((read_history(&self.reader, &subject, rules)?, 0)),
        };
        *last_used = self.save_count;
        Ok((subject, history))
    }

    pub fn clear(&mut self) {
        self.histories.clear();
    }

    /// Records that a save has started with all changes made so far.
    pub fn record_save_start(&mut self) {
        self.save_count += 1;
    }

    /// Evicts the histories that were not used since the last save started, except for recently used large ones. Call
    /// it only after a successful save, which guarantees that those histories are complete in the database.
    pub fn evict_saved_histories(&mut self) {
        let is_large = |history: &SubjectHistory| history.count_episodes() >= MIN_RESIDENT_EPISODES;
        let large_histories = self.histories.values().filter(|(history, _)| is_large(history));
        let mut last_uses: Vec<_> =
            large_histories.map(|(history, last_used)| (*last_used, history.count_episodes())).collect();
        last_uses.sort_unstable();
        let mut episode_count = 0;
        let retained = last_uses.iter().rev().take_while(|(_, count)| {
            let is_below_limit = episode_count < MAX_RESIDENT_EPISODES;
            episode_count += count;
            is_below_limit
        });
        let oldest_retained_use = retained.last().map_or(0, |(last_used, _)| *last_used);
        self.histories.retain(|_, (history, last_used)| {
            *last_used == self.save_count || (is_large(history) && *last_used >= oldest_retained_use)
        });
    }
}
