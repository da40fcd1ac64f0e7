//! File naming, atomic writing and decoding for transcripts and golden cases.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use understudy_storage::FORMAT_VERSION;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// URL-encodes `name`, including dots, so that it is a safe path component and distinct names do not collide.
pub(crate) fn encode_file_name(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('.', "%2E")
}

/// Writes `content` to `directory/name` through a temporary file, so that a concurrent read, a killed process or a full
/// disk never exposes a partial file.
///
/// The temporary file is hidden and has a unique name. The storage crate's temporary file assumes a single writer, but
/// two agents can export a case for the same incident concurrently.
pub(crate) fn write_file_atomically(directory: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = directory.join(name);
    let write_file = || -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let temporary_file =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o644)).tempfile_in(directory)?;
        fs::write(&temporary_file, content)?;
        Ok(temporary_file.persist(&path).map(drop)?)
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))
}

/// Decodes one JSON object with a format version `v`. Fails if the input exceeds [`MAX_FILE_BYTES`] or `v` is newer
/// than [`FORMAT_VERSION`].
pub(crate) fn decode_versioned_json<T: DeserializeOwned>(file: impl Read) -> Result<T> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the file contains more than {} MiB", MAX_FILE_BYTES >> 20);
    let value: Value = serde_json::from_slice(&bytes)?;
    let version = value["v"].as_u64().context("the format version field `v` is missing")?;
    ensure!(version <= FORMAT_VERSION.into(), "format version {version} requires a newer release; upgrade");
    // Deserialize from `bytes` instead of `value` so that an error includes its line number.
    Ok(serde_json::from_slice(&bytes)?)
}
