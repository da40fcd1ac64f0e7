//! The SQLite tables that store the episodes of the incident index.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row};
use understudy_core::Name;
use understudy_core::grouping::SubjectHistory;
use understudy_core::incident::{AlertEpisode, IncidentRules};

/// The SQLite VFS for single-process access. It needs no shared memory, which network volumes lack, and is safe because
/// the runner holds the data directory's lock.
const EXCLUSIVE_VFS_NAME: &str = "unix-excl";
/// The pragmas and the schema. A row's `id` is an incident id, optionally followed by a space and a fingerprint. An
/// incident is the merge of its rows, so a save writes only the episodes that changed.
///
/// Commits are not synced, because losing the latest saves in a power failure is harmless. A WAL checkpoint is synced
/// and delays the journal's own fsync while it runs, so `wal_autocheckpoint` is small.
const INIT_SQL: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 100;
    CREATE TABLE IF NOT EXISTS incidents (subject BLOB, id TEXT, episodes TEXT, PRIMARY KEY (subject, id)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS saved (id INTEGER PRIMARY KEY, journal_end INTEGER);
    INSERT OR IGNORE INTO saved VALUES (0, 0);";

/// The connection that performs all writes to the database.
pub type SharedConnection = Arc<Mutex<Connection>>;

/// One episode with its primary key.
#[derive(Debug)]
pub struct EpisodeRow {
    pub subject: Arc<[u8]>,
    pub incident_id: Name,
    pub episode: AlertEpisode,
}

impl EpisodeRow {
    fn get_key(&self) -> (&[u8], &str, u64) {
        (&self.subject, &self.incident_id, self.episode.fingerprint)
    }

    fn format_row_id(&self) -> String {
        format!("{} {:x}", self.incident_id, self.episode.fingerprint)
    }
}

/// Opens the database at `path`, and returns it with the journal offset that it covers. Replaces it with an empty one
/// if it cannot be opened or covers more than `journal_end` bytes.
pub fn open_or_recreate(path: &Path, journal_end: u64) -> rusqlite::Result<(Connection, u64)> {
    match open_database(path) {
        Ok((database, saved_end)) if saved_end <= journal_end => Ok((database, saved_end)),
        invalid_index => {
            drop(invalid_index);
            tracing::warn!("the incident index is unreadable or ahead of the journal; rebuilding it");
            for invalid_file in [&path.with_extension("sqlite-wal"), path] {
                // If the removal fails, `open_database` reports the underlying problem.
                let _ = fs::remove_file(invalid_file);
            }
            open_database(path)
        }
    }
}

/// Opens the database, creating the schema if needed, and returns it with the journal offset that it covers.
pub fn open_database(path: &Path) -> rusqlite::Result<(Connection, u64)> {
    let database = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), EXCLUSIVE_VFS_NAME)?;
    database.execute_batch(INIT_SQL)?;
    let saved_end: i64 = database.query_one("SELECT journal_end FROM saved", [], |row| row.get(0))?;
    Ok((database, saved_end.cast_unsigned()))
}

pub fn read_history(database: &Connection, subject: &[u8], rules: &IncidentRules) -> rusqlite::Result<SubjectHistory> {
    let mut history = SubjectHistory::default();
    let mut query = database.prepare_cached("SELECT episodes, id FROM incidents WHERE subject = ?")?;
    let mut rows = query.query([subject])?;
    while let Some(row) = rows.next()? {
        let incident_id = row.get_ref(1)?.as_str()?.split(' ').next().unwrap_or_default();
        for episode in parse_episodes(row)? {
            history.add_episode(incident_id, episode, rules);
        }
    }
    Ok(history)
}

/// Merges into each of `rows` the episode that is already saved under the same key.
pub fn add_saved_episodes(database: &Connection, rows: &mut Vec<EpisodeRow>) -> rusqlite::Result<()> {
    merge_duplicate_rows(rows);
    let mut query = database.prepare_cached("SELECT episodes FROM incidents WHERE subject = ? AND id = ?")?;
    for row in rows {
        let saved = query.query_one((&*row.subject, row.format_row_id()), parse_episodes).optional()?;
        saved.iter().flatten().for_each(|saved| row.episode.merge(saved));
    }
    Ok(())
}

/// Writes `rows`, and `journal_end` as the offset that the database covers, in one transaction.
pub fn save_rows(database: &mut Connection, rows: &mut Vec<EpisodeRow>, journal_end: u64) -> rusqlite::Result<()> {
    merge_duplicate_rows(rows);
    let transaction = database.transaction()?;
    let mut insert = transaction.prepare_cached("INSERT OR REPLACE INTO incidents VALUES (?, ?, ?)")?;
    for row in rows {
        let episodes = serde_json::to_string(&[&row.episode]).expect("an episode should serialize to JSON");
        insert.execute((&*row.subject, row.format_row_id(), episodes))?;
    }
    drop(insert);
    transaction.execute("UPDATE saved SET journal_end = ?", [journal_end.cast_signed()])?;
    transaction.commit()
}

/// Sorts `rows`, so that they are written in primary key order, and merges those with equal keys.
fn merge_duplicate_rows(rows: &mut Vec<EpisodeRow>) {
    rows.sort_unstable_by(|left, right| left.get_key().cmp(&right.get_key()));
    rows.dedup_by(|next, kept| (next.get_key() == kept.get_key()).then(|| kept.episode.merge(&next.episode)).is_some());
}

/// Parses the JSON array of episodes in the first column of `row`.
fn parse_episodes(row: &Row) -> rusqlite::Result<Vec<AlertEpisode>> {
    serde_json::from_str(row.get_ref(0)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
