//! The buffer of records that every input reader fills, and its size limits.

use std::io;
use std::ops::Range;

/// The batch size is small enough for a batch to stay in the CPU cache between reading and scanning.
pub(super) const BATCH_SIZE_BYTES: usize = 256 << 10;

/// The record size limit is ten times the largest request that an API server accepts.
pub(super) const MAX_RECORD_BYTES: usize = 32 << 20;

/// A callback that receives the number of input bytes consumed since its previous call.
pub type ProgressCallback<'a> = &'a (dyn Fn(u64) + Sync);

/// A reusable buffer that holds complete records.
#[derive(Default)]
pub struct RecordBatch {
    /// The 0-based index of the batch in its file.
    index: usize,
    /// True if the records are elements of an array in a single JSON document.
    is_in_list: bool,
    buffer: Vec<u8>,
    text_range: Range<usize>,
    /// The byte range of each record, or `None` if each line is a record.
    record_ranges: Option<Vec<Range<usize>>>,
}

impl RecordBatch {
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn is_in_list(&self) -> bool {
        self.is_in_list
    }

    /// Returns the bytes that hold the batch's records.
    pub(super) fn get_text(&self) -> &[u8] {
        &self.buffer[self.text_range.clone()]
    }

    pub(super) fn buffer(&self) -> &[u8] {
        &self.buffer
    }

    /// Makes this the batch at `index`, with one record on each line of the buffer's `text_range`.
    pub(super) fn set_lines(&mut self, index: usize, text_range: Range<usize>) {
        (self.index, self.text_range, self.record_ranges, self.is_in_list) = (index, text_range, None, false);
    }

    /// Replaces the lines of the batch with the records at `record_ranges` of its text.
    pub(super) fn set_record_ranges(&mut self, record_ranges: Vec<Range<usize>>, is_in_list: bool) {
        (self.record_ranges, self.is_in_list) = (Some(record_ranges), is_in_list);
    }

    /// Calls `visit` with each record and the number of newlines before it. Returns the batch's total newline count.
    pub fn for_each_record(&self, mut visit: impl FnMut(&[u8], u32)) -> u32 {
        let text = self.get_text();
        let (mut start, mut newline_count) = (0, 0);
        let Some(record_ranges) = &self.record_ranges else {
            for end in memchr::memchr_iter(b'\n', text) {
                visit(&text[start..end], newline_count);
                (start, newline_count) = (end + 1, newline_count + 1);
            }
            visit(&text[start..], newline_count);
            return newline_count;
        };
        let count_newlines = |range: Range<usize>| memchr::memchr_iter(b'\n', &text[range]).count() as u32;
        for record_range in record_ranges {
            newline_count += count_newlines(start..record_range.start);
            start = record_range.start;
            visit(&text[record_range.clone()], newline_count);
        }
        newline_count + count_newlines(start..text.len())
    }

    /// Returns `length` bytes of the buffer from `start`, growing it if needed. It never shrinks, to avoid zeroing it
    /// again.
    pub(super) fn reserve_slice(&mut self, start: usize, length: usize) -> &mut [u8] {
        self.buffer.resize(self.buffer.len().max(start + length), 0);
        &mut self.buffer[start..start + length]
    }
}

pub(super) fn build_record_size_error() -> io::Error {
    io::Error::other(format!(
        "a line or record exceeds the {} MiB limit; check that the file is a Kubernetes export",
        MAX_RECORD_BYTES >> 20
    ))
}
