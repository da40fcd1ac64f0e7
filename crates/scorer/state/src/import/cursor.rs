//! Reads the lines that were appended to a runner's file since the last run.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use understudy_storage::{JsonLine, read_raw_lines};

use super::incident_batch::check_record_size;
use crate::metadata::FileCursor;
use crate::pipeline::run_concurrently;

/// The size above which a batch of lines is parsed and stored.
const BATCH_SIZE_BYTES: usize = 512 << 10;

#[derive(Default)]
struct LineBatch {
    text: Vec<u8>,
    line_ranges: Vec<Range<usize>>,
}

impl LineBatch {
    fn push(&mut self, line: &[u8]) {
        self.line_ranges.push(self.text.len()..self.text.len() + line.len());
        self.text.extend_from_slice(line);
    }

    /// Parses and converts each line, and empties the batch. A corrupt or oversized line yields `None`.
    fn parse_lines<L: DeserializeOwned, T: Send>(&mut self, convert: impl Fn(L) -> T + Sync) -> Vec<Option<T>> {
        let parse_line = |line: &[u8]| {
            check_record_size(line.len()).ok()?;
            serde_json::from_str(str::from_utf8(line).ok()?).ok().map(&convert)
        };
        let values = self.line_ranges.par_drain(..).map(|range| parse_line(&self.text[range])).collect();
        self.text.clear();
        values
    }
}

/// Reads the lines of `path` from `cursor` on that start before byte `end`, and advances `cursor`.
///
/// On the thread pool, each line passes through `convert_line` and each batch through `prepare_batch`. Meanwhile
/// `save_batch` receives the previous batch. Returns a warning if any lines were skipped as corrupt or oversized.
pub fn read_new_lines<L: DeserializeOwned, T: Send, B: Send + Default>(
    cursor: &mut FileCursor,
    path: &Path,
    end: u64,
    convert_line: impl Fn(L) -> T + Sync,
    prepare_batch: impl Fn(&mut dyn Iterator<Item = T>) -> B + Sync,
    mut save_batch: impl FnMut(B) -> Result<()>,
) -> Result<Option<String>> {
    if read_tail_bytes(path, cursor.offset) != cursor.tail {
        *cursor = FileCursor::default();
    }
    let (mut batch, mut skipped_lines, mut first_unread_offset) = (LineBatch::default(), Vec::new(), None);
    let mut prepared = Ok(B::default());
    let mut process_batch = |batch: &mut LineBatch| {
        let Ok(previous) = &mut prepared else { return *batch = LineBatch::default() };
        let parse_batch = || {
            let values = batch.parse_lines(&convert_line);
            let line_numbers = (cursor.line_count + 1..).zip(&values);
            skipped_lines.extend(line_numbers.filter(|(_, value)| value.is_none()).map(|(line_number, _)| line_number));
            cursor.line_count += values.len() as u64;
            prepare_batch(&mut values.into_iter().flatten())
        };
        let (next, save_result) = run_concurrently(parse_batch, || save_batch(std::mem::take(previous)));
        prepared = save_result.map(|()| next);
    };
    let last_line_end = read_raw_lines(path, cursor.offset, |JsonLine { offset, value, .. }| {
        if offset < end {
            batch.push(value)
        } else {
            _ = first_unread_offset.get_or_insert(offset)
        }
        if batch.text.len() >= BATCH_SIZE_BYTES {
            process_batch(&mut batch);
        }
        Ok(())
    })?;
    process_batch(&mut batch);
    save_batch(prepared?)?;
    cursor.offset = first_unread_offset.unwrap_or(last_line_end);
    cursor.tail = read_tail_bytes(path, cursor.offset);
    Ok(skipped_lines.first().map(|first_line| {
        format!(
            "{}:{first_line}: skipped a line that is corrupt or over 4 MiB ({} in all)",
            path.display(),
            skipped_lines.len()
        )
    }))
}

/// Returns up to 2048 bytes that precede `offset` in `path`, or an empty string if they cannot be read.
fn read_tail_bytes(path: &Path, offset: u64) -> String {
    let mut bytes = vec![0; offset.min(2048) as usize];
    let start = offset - bytes.len() as u64;
    let read_result = File::open(path).and_then(|file| file.read_exact_at(&mut bytes, start));
    read_result.map_or_default(|()| String::from_utf8_lossy_owned(bytes))
}
