//! The error type of file operations.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {operation} {}", path.display())]
    Io { operation: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is in use by another process; stop that process or use another directory", .0.display())]
    Locked(PathBuf),
    #[error("{} was deleted, moved or truncated while in use; restore it if you can, and restart", .0.display())]
    Removed(PathBuf),
    #[error("{}:{line}: corrupt line", path.display())]
    Corrupt { path: PathBuf, line: u64, source: serde_json::Error },
    #[error("{} has format version {version}, from a newer release; upgrade this program", path.display())]
    UnsupportedVersion { path: PathBuf, version: u32 },
}

impl Error {
    /// Returns a closure for `map_err` that adds the `operation` (a verb such as `read`) and the `path` to an I/O
    /// error.
    pub fn wrap_io(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { operation, path: path.into(), source }
    }
}
