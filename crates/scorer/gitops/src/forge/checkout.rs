//! Tracks a repository's files from commit to commit through the forge's API. Nothing is written to disk.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;

use super::client::ForgeClient;
use crate::manifests::{FileChanges, RepositoryFile};

/// Above this number of changed files, one archive download is cheaper than a request per file. It is also below the
/// size, 300 or more, at which forges truncate their file lists.
const MAX_FETCHED_FILES: usize = 60;

pub struct RemoteCheckout<'a> {
    forge: &'a ForgeClient,
    commit: Option<String>,
    /// The content hash of each file at `commit`, by path.
    file_hashes: HashMap<String, u64>,
    hasher: RandomState,
}

impl<'a> RemoteCheckout<'a> {
    pub fn new(forge: &'a ForgeClient) -> Self {
        Self { forge, commit: None, file_hashes: HashMap::new(), hasher: RandomState::new() }
    }

    pub fn commit(&self) -> Option<&str> {
        self.commit.as_deref()
    }

    /// Makes `commit` the current commit and returns the files that differ from the previous one.
    pub fn switch_to_commit(&mut self, commit: &str) -> Result<FileChanges> {
        let paths = match self.commit.replace(commit.into()) {
            Some(from) if from == commit => return Ok(Vec::new()),
            Some(from) => self.forge.compare_commits(&from, commit)?.filter(|paths| paths.len() <= MAX_FETCHED_FILES),
            None => None,
        };
        let Some(paths) = paths else {
            return self.unpack_archive(commit).context("cannot read the repository's archive");
        };
        let mut changes = Vec::new();
        for (path, exists) in paths {
            let previous_hash = self.file_hashes.remove(&path);
            match exists {
                true => {
                    self.update_file(path.clone(), previous_hash, self.forge.fetch_file(&path, commit)?, &mut changes)?
                }
                false => changes.push((path, None)),
            }
        }
        Ok(changes)
    }

    fn unpack_archive(&mut self, commit: &str) -> Result<FileChanges> {
        let (mut previous_hashes, mut changes) = (std::mem::take(&mut self.file_hashes), Vec::new());
        let mut archive = tar::Archive::new(MultiGzDecoder::new(self.forge.fetch_archive(commit)?));
        for entry in archive.entries()? {
            let entry = entry?;
            // Strip the archive's single top-level directory, which is named after the commit.
            let path = String::from_utf8_lossy(&entry.path_bytes()).split_once('/').map(|(_, path)| path.to_owned());
            if let Some(path) = path.filter(|_| entry.header().entry_type().is_file()) {
                let previous_hash = previous_hashes.remove(&path);
                self.update_file(path, previous_hash, entry, &mut changes)?;
            }
        }
        changes.extend(previous_hashes.into_keys().map(|path| (path, None)));
        Ok(changes)
    }

    /// Stores the hash of `content`, and appends the file to `changes` if that hash differs from `previous_hash`.
    fn update_file(
        &mut self,
        path: String,
        previous_hash: Option<u64>,
        content: impl Read,
        changes: &mut FileChanges,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        content.take(RepositoryFile::MAX_PARSED_BYTES + 1).read_to_end(&mut bytes)?;
        let hash = self.hasher.hash_one(&bytes);
        self.file_hashes.insert(path.clone(), hash);
        if previous_hash != Some(hash) {
            let file = if RepositoryFile::is_parsable_path(&path) {
                RepositoryFile::parse(&bytes)
            } else {
                RepositoryFile::from_version(hash)
            };
            changes.push((path, Some(file)));
        }
        Ok(())
    }
}
