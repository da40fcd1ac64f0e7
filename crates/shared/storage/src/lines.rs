//! Encodes and reads versioned JSON Lines files. Each line is one object whose last field, `v`, is its format version.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use bstr::io::BufReadExt;
use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// The format version that this release writes, and the highest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// Appends `value` to `buffer` as one line. Panics if `value` does not serialize as a JSON object.
pub fn encode_line(value: &impl Serialize, buffer: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct VersionedValue<T> {
        #[serde(flatten)]
        value: T,
        v: u32,
    }
    serde_json::to_writer(&mut *buffer, &VersionedValue { value, v: FORMAT_VERSION })
        .expect("a stored type must serialize as a JSON object");
    buffer.push(b'\n');
}

/// The contents of one line, with its position in the file.
#[derive(Debug)]
pub struct JsonLine<T> {
    /// The 1-based line number, relative to the offset at which reading started.
    pub number: u64,
    /// The file offset of the line's first byte.
    pub offset: u64,
    pub value: T,
}

/// Returns a predicate that tests whether an unparsed line contains `text` as a JSON string. This is much faster than
/// parsing the line.
pub fn build_string_matcher(text: &str) -> impl Fn(&[u8]) -> bool + use<> {
    let finder = Finder::new(&serde_json::Value::from(text).to_string()).into_owned();
    move |line| finder.find(line).is_some()
}

impl JsonLine<&[u8]> {
    /// Parses the line as JSON. `path` is used only in the error.
    pub fn parse<T: DeserializeOwned>(&self, path: &Path) -> Result<T, Error> {
        // Validating the entire line as UTF-8 once is faster than validating each string in it.
        let value = str::from_utf8(self.value).map_err(serde::de::Error::custom).and_then(serde_json::from_str);
        value.map_err(|source| Error::Corrupt { path: path.into(), line: self.number, source })
    }
}

/// Calls `visit` for every complete line from byte `offset` on, and returns the offset after the last one. A missing
/// file is treated as empty. A last line without a newline is ignored, because it is still being written.
///
/// A line that cannot be parsed is passed to `visit` as an [`Error::Corrupt`]. `visit` stops the read by returning an
/// error.
pub fn read_lines<T: DeserializeOwned>(
    path: &Path,
    offset: u64,
    mut visit: impl FnMut(JsonLine<Result<T, Error>>) -> Result<(), Error>,
) -> Result<u64, Error> {
    read_raw_lines(path, offset, |line| {
        visit(JsonLine { number: line.number, offset: line.offset, value: line.parse(path) })
    })
}

/// Like [`read_lines`], but passes each line unparsed, so that the caller can parse it on another thread.
pub fn read_raw_lines(
    path: &Path,
    offset: u64,
    visit: impl FnMut(JsonLine<&[u8]>) -> Result<(), Error>,
) -> Result<u64, Error> {
    let open_at_offset = || File::open(path).and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
    split_lines(open_at_offset(), path, offset, visit)
}

/// Calls `visit` for every complete line of `file`, which must yield the contents of `path` from byte `offset` on.
/// Returns [`Error::UnsupportedVersion`] for a line whose version is above [`FORMAT_VERSION`].
pub(crate) fn split_lines(
    file: io::Result<impl Read>,
    path: &Path,
    mut offset: u64,
    mut visit: impl FnMut(JsonLine<&[u8]>) -> Result<(), Error>,
) -> Result<u64, Error> {
    let mut file = match file {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(offset),
        open_result => BufReader::with_capacity(1 << 16, open_result.map_err(Error::wrap_io("read", path))?),
    };
    let (mut number, mut visit_result) = (0, Ok(()));
    let read_result = file.for_byte_line_with_terminator(|value| {
        if !value.ends_with(b"\n") {
            return Ok(false);
        }
        number += 1;
        visit_result = match parse_format_version(value) {
            Some(version) if version > FORMAT_VERSION => Err(Error::UnsupportedVersion { path: path.into(), version }),
            _ => visit(JsonLine { number, offset, value }),
        };
        offset += value.len() as u64;
        Ok(visit_result.is_ok())
    });
    read_result.map_err(Error::wrap_io("read", path)).and(visit_result).map(|()| offset)
}

/// Like [`read_lines`], but passes each line's offset and value to `visit`. Corrupt lines are logged and skipped.
pub fn read_valid_lines<T: DeserializeOwned>(
    path: &Path,
    offset: u64,
    mut visit: impl FnMut(u64, T),
) -> Result<u64, Error> {
    read_lines(path, offset, |JsonLine { offset, value, .. }| {
        match value {
            Ok(value) => visit(offset, value),
            Err(_) => tracing::warn!(path = %path.display(), offset, "skipped a corrupt line"),
        }
        Ok(())
    })
}

/// Parses the line that starts at byte `offset`, as reported by [`read_lines`].
pub fn read_line_at<T: DeserializeOwned>(path: &Path, offset: u64) -> Result<T, Error> {
    let try_read = || {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(T::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(file)))?)
    };
    try_read().map_err(Error::wrap_io("read", path))
}

/// Returns the line's `v` field. That field is written last, so that it can be read without parsing the line twice.
fn parse_format_version(line: &[u8]) -> Option<u32> {
    let last_field = line.strip_suffix(b"}\n")?.rsplit(|&byte| byte == b',').next()?;
    str::from_utf8(last_field.strip_prefix(b"\"v\":")?).ok()?.parse().ok()
}
