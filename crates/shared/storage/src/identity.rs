//! Detects that a path no longer refers to the file that was opened. Writes to a deleted file succeed, but their data
//! is lost.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// The path, device and inode of an open file.
#[derive(Debug, Clone)]
pub struct FileIdentity {
    path: PathBuf,
    device_and_inode: (u64, u64),
}

impl FileIdentity {
    /// Records the identity of the file at `path`. `metadata` must come from the open file handle.
    pub fn new(path: &Path, metadata: &Metadata) -> Self {
        Self { path: path.into(), device_and_inode: (metadata.dev(), metadata.ino()) }
    }

    /// Returns [`Error::Removed`] unless the path refers to the same file and the file has at least `min_length` bytes.
    pub fn verify(&self, min_length: u64) -> Result<(), Error> {
        match self.path.metadata() {
            Ok(actual) if (actual.dev(), actual.ino()) == self.device_and_inode && actual.len() >= min_length => Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::wrap_io("find", &self.path)(error)),
            _ => Err(Error::Removed(self.path.clone())),
        }
    }
}
