//! Atomic file replacement: a reader sees either the old contents or the complete new contents.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use crate::Error;

/// The new contents of a file, which replace the old ones only at [`FileReplacement::commit`].
///
/// The caller must hold the directory's lock, so a fixed temporary file name is safe. The next replacement overwrites a
/// temporary file that a crash left behind.
pub struct FileReplacement {
    path: PathBuf,
    temporary_path: PathBuf,
    file: BufWriter<File>,
}

impl FileReplacement {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let temporary_path = path.with_added_extension("draft");
        let file = File::create(&temporary_path).map_err(Error::wrap_io("write", path))?;
        Ok(Self { path: path.into(), temporary_path, file: BufWriter::with_capacity(1 << 16, file) })
    }

    /// Appends the output of `write` to the new contents.
    pub fn append(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), Error> {
        write(&mut self.file).map_err(Error::wrap_io("write", &self.path))
    }

    /// Syncs the new contents to disk and renames them over the old file.
    pub fn commit(self) -> Result<(), Error> {
        let try_commit = || {
            self.file.into_inner()?.sync_data()?;
            fs::rename(&self.temporary_path, &self.path)?;
            sync_parent_directory(&self.path)
        };
        try_commit().map_err(Error::wrap_io("write", &self.path))
    }
}

/// Atomically replaces `path` with the output of `write`. The caller must hold the directory's lock.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), Error> {
    let mut replacement = FileReplacement::create(path)?;
    replacement.append(write)?;
    replacement.commit()
}

/// Syncs the parent directory of `path`. Until then, a created or renamed file may not survive a power loss.
pub(crate) fn sync_parent_directory(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()
}
