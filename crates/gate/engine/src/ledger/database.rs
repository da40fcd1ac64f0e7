//! The ledger file: its schema, its lock and the durability of its transactions.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;
use understudy_core::ledger::WriteStatus;
use understudy_core::promotion::Demotion;
use understudy_storage::{DirectoryLock, FileIdentity};

use super::transaction::LedgerTransaction;
use crate::error::Error;
use crate::tool::WriteOutcome;
use crate::write::WriteRecord;

const SCHEMA_VERSION: u32 = 1;

/// Creates the schema. The gate holds the directory lock, so it can use exclusive locking mode, in which WAL needs no
/// shared memory. Network volumes do not support shared memory.
const SCHEMA_SQL: &str = "
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS events (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, caller TEXT, line TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS calls ON events (caller, at) WHERE caller IS NOT NULL;
    CREATE TABLE IF NOT EXISTS writes (key TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        bucket TEXT NOT NULL, subject TEXT NOT NULL, expires_at INTEGER NOT NULL, wrote_at INTEGER, json TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS by_fingerprint ON writes (fingerprint);
    CREATE INDEX IF NOT EXISTS by_status ON writes (status);
    CREATE INDEX IF NOT EXISTS by_bucket ON writes (bucket, wrote_at) WHERE wrote_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS by_subject ON writes (subject, wrote_at) WHERE wrote_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS approvals (class TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS approvals_by_class ON approvals (class);
    CREATE TABLE IF NOT EXISTS demotions (class TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS demotions_by_class ON demotions (class);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);";

/// A handle to the open ledger. The directory stays locked until the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Ledger(Arc<LedgerFile>);

struct LedgerFile {
    connection: Mutex<Connection>,
    identity: FileIdentity,
    _lock: DirectoryLock,
}

/// The durability of a commit. Both levels survive a process crash.
#[derive(Clone, Copy)]
pub(crate) enum Durability {
    /// `PRAGMA synchronous = NORMAL`: the commit may be lost on power loss. Never use it to authorize
    /// [`Tool::apply_write`](crate::Tool::apply_write).
    Normal,
    /// `PRAGMA synchronous = FULL`: this commit and all earlier ones are on disk when the call returns.
    Full,
}

impl Ledger {
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let lock = DirectoryLock::acquire(directory)?;
        let path = directory.join("ledger.sqlite");
        // The file contains unmasked arguments and undo calls. SQLite creates its journal with the same mode.
        let open_result = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        let metadata = open_result
            .and_then(|file| file.metadata())
            .map_err(|error| Error::Unavailable(format!("cannot open {}: {error}", path.display())))?;
        let connection = Connection::open(&path)?;
        connection.set_prepared_statement_cache_capacity(32);
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > SCHEMA_VERSION {
            return Err(understudy_storage::Error::UnsupportedVersion { path, version }.into());
        }
        connection.execute_batch(SCHEMA_SQL)?;
        connection.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        let identity = FileIdentity::new(&path, &metadata);
        Ok(Self(Arc::new(LedgerFile { connection: Mutex::new(connection), identity, _lock: lock })))
    }

    pub fn check_presence(&self) -> Result<(), Error> {
        Ok(self.0.identity.verify(0)?)
    }

    /// Runs `operation` in a transaction on a blocking thread. Transactions are serialized, and an error rolls the
    /// transaction back.
    pub async fn run_transaction<T: Send + 'static>(
        &self,
        durability: Durability,
        operation: impl FnOnce(&LedgerTransaction) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ledger = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            // A poisoned lock is safe to use, because the panic rolled back its transaction.
            let mut connection = ledger.0.connection.lock().unwrap_or_else(PoisonError::into_inner);
            // Writes to a deleted file still succeed, which would lose the record of an attempt.
            if matches!(durability, Durability::Full) {
                ledger.check_presence()?;
            }
            connection.pragma_update(
                None,
                "synchronous",
                if matches!(durability, Durability::Full) { "FULL" } else { "NORMAL" },
            )?;
            let transaction = LedgerTransaction::begin(&mut connection)?;
            let result = operation(&transaction)?;
            transaction.commit()?;
            Ok(result)
        });
        task.await.map_err(|error| Error::Unavailable(format!("the ledger transaction was interrupted: {error}")))?
    }

    /// Loads the write with `key`. Its arguments and its undo call are not masked.
    pub async fn load_write(&self, key: &str) -> Result<WriteRecord, Error> {
        let key = key.to_owned();
        self.run_transaction(Durability::Normal, move |transaction| transaction.load_write(&key)).await
    }

    /// Records `outcome` for the attempt during which `attempted_write` was loaded. Does nothing if that attempt's
    /// outcome is already resolved or a newer attempt has started.
    pub async fn record_outcome(
        &self,
        attempted_write: &WriteRecord,
        outcome: WriteOutcome,
    ) -> Result<WriteRecord, Error> {
        let (key, attempted_at) = (attempted_write.get_key().to_owned(), attempted_write.attempted_at);
        let record_status = move |transaction: &LedgerTransaction| {
            let mut write = transaction.load_write(&key)?;
            if write.attempted_at == attempted_at
                && matches!(write.status, WriteStatus::Executing | WriteStatus::Unknown)
            {
                transaction.record_status(&mut write, outcome.status, outcome.detail)?;
                tracing::info!(key, tool = write.tool, status = %write.status, "{}", write.detail);
            }
            Ok(write)
        };
        self.run_transaction(Durability::Full, record_status).await
    }

    pub async fn record_demotion(&self, demotion: Demotion) -> Result<(), Error> {
        self.run_transaction(Durability::Full, |transaction| transaction.record_demotion(demotion)).await
    }
}
