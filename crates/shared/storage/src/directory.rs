//! The layout of a runner's data directory, and the lock that restricts a directory to one writer.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::Error;

/// The runner's `--data` directory.
#[derive(Debug, Clone)]
pub struct DataDirectory(PathBuf);

impl DataDirectory {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Returns the path of the journal, which has one `Delivery` per line.
    pub fn get_journal_path(&self) -> PathBuf {
        self.0.join("alerts.jsonl")
    }

    /// Returns the path of the shadow log, which has one `Record` per line.
    pub fn get_shadow_log_path(&self) -> PathBuf {
        self.0.join("shadow.jsonl")
    }

    /// Returns the path of the watch log's directory, which has one file per day.
    pub fn get_watch_log_path(&self) -> PathBuf {
        self.0.join("watcher")
    }

    /// Returns the path of the cache directory. Missing cache files are rebuilt from the journal and `shadow.jsonl`.
    pub fn get_cache_path(&self) -> PathBuf {
        self.0.join("cache")
    }
}

/// The name of a marker file that exists in the scorer's output directory while the scorer pushes its metrics. The
/// runner does not serve those metrics while the file exists, because every count would be doubled.
pub const METRICS_PUSHED_FILE_NAME: &str = "metrics.pushed";

/// An exclusive lock on a directory's `.lock` file. It is released on drop or when the process exits, even if the
/// process is killed.
#[derive(Debug)]
pub struct DirectoryLock {
    _file: File,
}

impl DirectoryLock {
    /// Creates `directory` if it is missing, and locks it. Returns [`Error::Locked`] instead of blocking if another
    /// process holds the lock.
    pub fn acquire(directory: &Path) -> Result<Self, Error> {
        fs::create_dir_all(directory).map_err(Error::wrap_io("create", directory))?;
        let path = directory.join(".lock");
        let file = File::create(&path).map_err(Error::wrap_io("create", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.into())),
            Err(TryLockError::Error(error)) => Err(Error::wrap_io("lock", &path)(error)),
        }
    }
}
