//! The incident index's secondary key, which maps an incident id to byte offsets in the two logs.
//!
//! Only the gate looks incidents up by id, and ids are random, so inserting them rewrites pages all over the table. The
//! table is therefore updated by lookups and not by intake, and costs nothing in a runner without a gate.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;
use understudy_core::Name;
use understudy_core::incident::AlertDelivery;
use understudy_core::record::ShadowRecord;
use understudy_storage::{DataDirectory, read_line_at, read_valid_lines};

use super::database::SharedConnection;
use crate::error::Error;

/// The maximum number of lines per transaction, which bounds memory use and the time for which a save has to wait.
const LINES_PER_TRANSACTION: usize = 1 << 16;

/// `delivery_offset` locates the incident's first journal line, and `record_offset` the record that supplies its
/// target. `located` holds the log offsets up to which `locations` is complete.
const INIT_SQL: &str = "
    CREATE TABLE IF NOT EXISTS locations (
        id TEXT PRIMARY KEY, delivery_offset INTEGER, record_offset INTEGER, has_baseline INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS located (id INTEGER PRIMARY KEY, journal_end INTEGER, shadow_end INTEGER);
    INSERT OR IGNORE INTO located VALUES (0, 0, 0);";

/// The statements that apply one log to the table.
struct LogStatements {
    /// Takes the fields of a [`LocatedLine`] as parameters.
    apply_line: &'static str,
    set_end: &'static str,
}

const JOURNAL_STATEMENTS: LogStatements = LogStatements {
    apply_line: "INSERT OR IGNORE INTO locations VALUES (?1, ?2, NULL, ?3)",
    set_end: "UPDATE located SET journal_end = ?",
};
/// The first record with a `spec` is kept as the gate's baseline, because a later one may include on-call's change.
const SHADOW_STATEMENTS: LogStatements = LogStatements {
    apply_line: "UPDATE locations SET record_offset = ?2, has_baseline = ?3 WHERE id = ?1 AND NOT has_baseline",
    set_end: "UPDATE located SET shadow_end = ?",
};

/// An incident id, the byte offset of a line, and whether the line has the target's `spec`.
type LocatedLine = (Name, u64, bool);

/// A byte offset in each of the two logs.
#[derive(Debug, Clone, Copy)]
pub struct LogOffsets {
    pub journal: u64,
    pub shadow: u64,
}

/// Finds the log lines of an incident. It can be used from any thread.
#[derive(Debug, Clone)]
pub struct IncidentLocator {
    database: SharedConnection,
    directory: DataDirectory,
    /// Serializes updates, so that concurrent lookups do not read the same lines.
    update_lock: Arc<Mutex<()>>,
}

impl IncidentLocator {
    /// Creates the tables if needed. Clears them if they cover more than `log_ends`, which means that a log was replaced.
    pub(super) fn open(
        database: SharedConnection,
        directory: DataDirectory,
        log_ends: LogOffsets,
    ) -> Result<Self, Error> {
        let locator = Self { database, directory, update_lock: Arc::default() };
        locator.lock_database().execute_batch(INIT_SQL)?;
        let located_ends = locator.read_located_ends()?;
        if located_ends.journal > log_ends.journal || located_ends.shadow > log_ends.shadow {
            let reset_sql = "BEGIN; DELETE FROM locations; UPDATE located SET journal_end = 0, shadow_end = 0; COMMIT";
            locator.lock_database().execute_batch(reset_sql)?;
        }
        Ok(locator)
    }

    /// Returns the delivery that opened `incident_id` and the record that supplies its target, or `None` if the incident
    /// is unknown. It first indexes the logs up to `log_ends`, which must be synced, so it may block for a long time.
    pub(crate) fn find_lines(
        &self,
        incident_id: &str,
        log_ends: LogOffsets,
    ) -> Result<Option<(AlertDelivery, Option<ShadowRecord>)>, Error> {
        self.update_locations(log_ends)?;
        let offsets: Option<(i64, Option<i64>)> = (self.lock_database())
            .prepare_cached("SELECT delivery_offset, record_offset FROM locations WHERE id = ?")?
            .query_one([incident_id], |row| row.try_into())
            .optional()?;
        let Some((delivery_offset, record_offset)) = offsets else { return Ok(None) };
        let delivery = read_line_at(&self.directory.get_journal_path(), delivery_offset.cast_unsigned())?;
        let record =
            record_offset.map(|offset| read_line_at(&self.directory.get_shadow_log_path(), offset.cast_unsigned()));
        Ok(Some((delivery, record.transpose()?)))
    }

    fn update_locations(&self, log_ends: LogOffsets) -> Result<(), Error> {
        let _guard = self.update_lock.lock().unwrap_or_else(PoisonError::into_inner);
        let located_ends = self.read_located_ends()?;
        // Apply the journal first, because a record only updates the row of its incident.
        self.apply_log(
            &self.directory.get_journal_path(),
            located_ends.journal..log_ends.journal,
            &JOURNAL_STATEMENTS,
            |offset, delivery: AlertDelivery| Some((delivery.incident_id, offset, false)),
        )?;
        self.apply_log(
            &self.directory.get_shadow_log_path(),
            located_ends.shadow..log_ends.shadow,
            &SHADOW_STATEMENTS,
            |offset, record: ShadowRecord| Some((record.incident_id, offset, record.target?.spec_digest.is_some())),
        )
    }

    /// Applies the lines of `path` that start in `byte_range` and for which `locate_line` returns a value.
    fn apply_log<T: DeserializeOwned>(
        &self,
        path: &Path,
        byte_range: Range<u64>,
        statements: &LogStatements,
        locate_line: impl Fn(u64, T) -> Option<LocatedLine>,
    ) -> Result<(), Error> {
        if byte_range.is_empty() {
            return Ok(());
        }
        let (mut result, mut lines) = (Ok(()), Vec::new());
        read_valid_lines(path, byte_range.start, |offset, value| {
            if result.is_ok() && byte_range.contains(&offset) {
                if lines.len() == LINES_PER_TRANSACTION {
                    result = self.commit_lines(&mut lines, statements, offset);
                }
                lines.extend(locate_line(offset, value));
            }
        })?;
        Ok(result.and_then(|()| self.commit_lines(&mut lines, statements, byte_range.end))?)
    }

    /// Applies and drains `lines`, and stores `end_offset` as the offset up to which their log is applied.
    fn commit_lines(
        &self,
        lines: &mut Vec<LocatedLine>,
        statements: &LogStatements,
        end_offset: u64,
    ) -> rusqlite::Result<()> {
        // This sorts by primary key, and keeps the lines of one incident in log order.
        lines.sort_unstable();
        let mut database = self.lock_database();
        let transaction = database.transaction()?;
        let mut apply_line = transaction.prepare_cached(statements.apply_line)?;
        for (incident_id, offset, has_baseline) in lines.drain(..) {
            apply_line.execute((&*incident_id, offset.cast_signed(), has_baseline))?;
        }
        drop(apply_line);
        transaction.execute(statements.set_end, [end_offset.cast_signed()])?;
        transaction.commit()
    }

    fn read_located_ends(&self) -> rusqlite::Result<LogOffsets> {
        let (journal, shadow): (i64, i64) =
            self.lock_database().query_one("SELECT journal_end, shadow_end FROM located", [], |row| row.try_into())?;
        Ok(LogOffsets { journal: journal.cast_unsigned(), shadow: shadow.cast_unsigned() })
    }

    fn lock_database(&self) -> MutexGuard<'_, Connection> {
        self.database.lock().expect("the writer mutex should not be poisoned")
    }
}
