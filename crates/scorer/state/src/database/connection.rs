//! Opens and commits the database. A run is one transaction, so a crash or a full disk leaves the previous state.

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use super::background_sync::BackgroundSync;

pub const FORMAT_VERSION: u32 = 3;

/// A connection with an open transaction, which is rolled back on drop.
pub struct Database {
    connection: Connection,
    /// The format version that the file had when it was opened, which is 0 for a new file.
    version: u32,
    /// Present during the first run. It is declared after `connection`, so that it is dropped after it.
    background_sync: Option<BackgroundSync>,
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Database {
    /// Opens or creates `path`. Reads see the file as it was at this time, whatever another process commits later.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_mins(1))?;
        connection.set_prepared_statement_cache_capacity(64);
        // A reader on a read-only mount cannot create the WAL files, so closing must not delete them.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // In a container, no directory for temporary files may be writable.
        connection
            .execute_batch("PRAGMA temp_store = MEMORY; PRAGMA page_size = 16384; PRAGMA cache_size = -16000; BEGIN")?;
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(version <= FORMAT_VERSION, "{} is from a newer release; upgrade this program", path.display());
        Ok(Self { connection, version, background_sync: None })
    }

    pub fn open_in_memory() -> Result<Self> {
        Self::open(Path::new(":memory:"))
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn create_tables(&mut self) -> Result<()> {
        let path = self.path().filter(|path| !path.is_empty());
        self.background_sync = path.map(|path| BackgroundSync::start(path.as_ref())).transpose()?;
        self.execute_batch(include_str!("schema.sql"))?;
        Ok(self.pragma_update(None, "user_version", FORMAT_VERSION)?)
    }

    /// Makes SQLite overwrite deleted content, which otherwise remains in the file's free pages.
    pub fn enable_secure_delete(&self) -> Result<()> {
        Ok(self.pragma_update(None, "secure_delete", true)?)
    }

    /// Commits the transaction.
    ///
    /// The file is switched to WAL mode, in which other processes can read while a run writes, only after its first
    /// commit. The first run writes the most, and in WAL mode it would write everything twice.
    pub fn commit(self) -> Result<()> {
        self.execute_batch("COMMIT")?;
        // An open reader makes these steps fail or wait. They are optional, and the next run repeats them.
        self.busy_timeout(Duration::from_millis(200))?;
        match self.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version; PRAGMA wal_checkpoint(TRUNCATE)") {
            Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Adds `path` and the remedy to `error` if the database caused it.
pub fn explain_error(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let Some(code) = error.downcast_ref::<rusqlite::Error>().map(rusqlite::Error::sqlite_error_code) else {
        return error;
    };
    let path = path.display();
    error.context(match code {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::DatabaseBusy) => {
            format!("cannot write or open {path}; check the free space and the permissions of its directory")
        }
        _ => format!("cannot read the scorer's state {path} (if it is damaged, restore it from a backup, or remove it and score all exports again)"),
    })
}
