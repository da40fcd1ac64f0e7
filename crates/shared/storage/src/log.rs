//! An append-only JSON Lines file that remains consistent after `kill -9` or a full disk.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::atomic::sync_parent_directory;
use crate::{Error, FileIdentity, encode_line};

#[derive(Debug)]
pub struct AppendOnlyLog {
    path: PathBuf,
    file: File,
    identity: FileIdentity,
    /// The offset after the last synced line.
    end_offset: u64,
    /// Whether the file may still contain part of a failed append.
    has_partial_write: bool,
}

impl AppendOnlyLog {
    /// Opens or creates the log, and truncates a partial last line. The caller must hold the directory's lock.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let try_open = || {
            let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
            let metadata = file.metadata()?;
            let (length, identity) = (metadata.len(), FileIdentity::new(path, &metadata));
            let end_offset = find_last_line_end(&file, length)?;
            if end_offset < length {
                tracing::warn!(path = %path.display(), bytes = length - end_offset, "truncated a partial last line");
                file.set_len(end_offset)?;
            }
            sync_parent_directory(path)?;
            Ok(Self { path: path.into(), file, identity, end_offset, has_partial_write: false })
        };
        try_open().map_err(Error::wrap_io("open", path))
    }

    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// Returns an error if the file was deleted, moved or truncated since it was opened.
    pub fn verify_file_identity(&self) -> Result<(), Error> {
        self.identity.verify(self.end_offset)
    }

    /// Appends `value` as one line, and syncs the file.
    pub fn append(&mut self, value: &impl Serialize) -> Result<(), Error> {
        let mut line = Vec::new();
        encode_line(value, &mut line);
        self.append_encoded(&line)
    }

    /// Appends `lines`, which must be complete encoded lines, and syncs once. After an error, none of them is committed
    /// and the log remains usable.
    pub fn append_encoded(&mut self, lines: &[u8]) -> Result<(), Error> {
        self.verify_file_identity()?;
        self.truncate_partial_write()?;
        let write_result = self.file.write_all(lines).and_then(|()| self.file.sync_data());
        match write_result {
            Ok(()) => self.end_offset += lines.len() as u64,
            Err(_) => self.has_partial_write = self.file.set_len(self.end_offset).is_err(),
        }
        write_result.map_err(Error::wrap_io("append to", &self.path))
    }

    /// Removes any bytes that a failed append left in the file.
    pub fn truncate_partial_write(&mut self) -> Result<(), Error> {
        if self.has_partial_write {
            self.file.set_len(self.end_offset).map_err(Error::wrap_io("repair", &self.path))?;
            self.has_partial_write = false;
        }
        Ok(())
    }
}

/// Returns the offset after the last newline before byte `end`, or 0 if there is none.
fn find_last_line_end(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = [0; 8192];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline_index) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline_index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
