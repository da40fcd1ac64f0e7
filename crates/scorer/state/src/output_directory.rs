//! The layout of the scorer's output directory. Reports are at the top level, and data that cannot be regenerated is
//! under `state/`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use understudy_storage::{AppendOnlyLog, DirectoryLock, read_lines};

/// The scorer's `--out` directory.
#[derive(Debug, Clone)]
pub struct OutputDirectory(PathBuf);

impl OutputDirectory {
    pub const REVIEW_LOG: &str = "reviews.jsonl";
    pub const NOTE_LOG: &str = "notes.jsonl";
    pub const DEMOTION_LOG: &str = "demotions.jsonl";
    /// The log of notices that were already sent to the chat webhook.
    pub const SENT_NOTICE_LOG: &str = "announced.jsonl";

    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Returns an error unless `path` contains the results of an earlier run. Commands that read results use this, so
    /// that a mistyped path does not create a new directory.
    pub fn open_existing(path: &Path) -> Result<Self> {
        let directory = Self::new(path);
        // A failed first run leaves an empty database file.
        ensure!(
            directory.get_database_path().metadata().is_ok_and(|metadata| metadata.len() > 0)
                || directory.get_version_1_state_path().exists(),
            "{} contains no results; pass the --out directory of `scorer score`",
            path.display()
        );
        Ok(directory)
    }

    pub fn get_report_path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn get_database_path(&self) -> PathBuf {
        self.get_state_path().join("book.sqlite")
    }

    pub(crate) fn get_version_1_state_path(&self) -> PathBuf {
        self.get_state_path().join("book.jsonl.zst")
    }

    /// Deletes the files of format version 1. They are no longer updated once the database has replaced them.
    pub(crate) fn remove_version_1_files(&self) -> Result<()> {
        let files = [self.get_report_path("verdicts.jsonl"), self.get_version_1_state_path()];
        if files[1].exists() {
            files.iter().filter(|file| file.exists()).try_for_each(std::fs::remove_file)?;
        }
        Ok(())
    }

    fn get_state_path(&self) -> PathBuf {
        self.0.join("state")
    }

    /// Creates `state/` if it is missing, and locks it. Returns an error if another process holds the lock.
    pub fn acquire_lock(&self) -> Result<DirectoryLock> {
        Ok(DirectoryLock::acquire(&self.get_state_path())?)
    }

    /// Reads every entry of the log `state/<name>`. A corrupt line is an error, because skipping a demotion or a ruling
    /// would change the promotion status.
    pub fn read_log<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let mut entries = Vec::new();
        read_lines(&self.get_state_path().join(name), 0, |line| line.value.map(|entry| entries.push(entry)))?;
        Ok(entries)
    }

    /// Appends `entries` to the log `state/<name>`. `_lock` proves that the caller holds the directory's lock.
    pub fn append_log(&self, _lock: &DirectoryLock, name: &str, entries: &[impl Serialize]) -> Result<()> {
        let mut lines = Vec::new();
        entries.iter().for_each(|entry| understudy_storage::encode_line(entry, &mut lines));
        if !lines.is_empty() {
            AppendOnlyLog::open(&self.get_state_path().join(name))?.append_encoded(&lines)?;
        }
        Ok(())
    }
}
