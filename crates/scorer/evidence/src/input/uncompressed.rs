//! Reads an uncompressed, line-delimited file in parallel. A batch is the lines that start in one fixed-size byte
//! range.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::batch::{BATCH_SIZE_BYTES, MAX_RECORD_BYTES, ProgressCallback, RecordBatch, build_record_size_error};

pub struct UncompressedReader<'a> {
    file: File,
    next_batch_index: AtomicUsize,
    progress: ProgressCallback<'a>,
}

impl<'a> UncompressedReader<'a> {
    pub fn new(file: File, progress: ProgressCallback<'a>) -> Self {
        Self { file, next_batch_index: AtomicUsize::new(0), progress }
    }

    /// Claims the next byte range and reads its lines into `batch`. Returns false at the end of the file.
    pub fn read_batch(&self, batch: &mut RecordBatch) -> io::Result<bool> {
        let index = self.next_batch_index.fetch_add(1, Ordering::Relaxed);
        // Read one byte before the range, to detect whether a line starts at the range's first byte.
        let lookbehind_bytes = usize::from(index > 0);
        let offset = index * BATCH_SIZE_BYTES - lookbehind_bytes;
        let mut filled_bytes = self.fill_buffer(offset, batch.reserve_slice(0, lookbehind_bytes + BATCH_SIZE_BYTES))?;
        if filled_bytes <= lookbehind_bytes {
            return Ok(false);
        }
        (self.progress)((filled_bytes - lookbehind_bytes) as u64);
        let start = if lookbehind_bytes == 0 {
            0
        } else {
            memchr::memchr(b'\n', &batch.buffer()[..filled_bytes])
                .map_or(filled_bytes, |newline_offset| newline_offset + 1)
        };
        let mut read_size = 4 << 10;
        while start < filled_bytes && batch.buffer()[filled_bytes - 1] != b'\n' {
            let bytes_read = self.fill_buffer(offset + filled_bytes, batch.reserve_slice(filled_bytes, read_size))?;
            filled_bytes += memchr::memchr(b'\n', &batch.buffer()[filled_bytes..filled_bytes + bytes_read])
                .map_or(bytes_read, |newline_offset| newline_offset + 1);
            read_size = BATCH_SIZE_BYTES.min(read_size * 2);
            match bytes_read {
                0 => break,
                _ if filled_bytes > BATCH_SIZE_BYTES + MAX_RECORD_BYTES => return Err(build_record_size_error()),
                _ => {}
            }
        }
        batch.set_lines(index, start..filled_bytes);
        Ok(true)
    }

    /// Reads from `offset` until `buffer` is full or the file ends. Returns the number of bytes read.
    fn fill_buffer(&self, offset: usize, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled_bytes = 0;
        while let bytes_read @ 1.. = self.file.read_at(&mut buffer[filled_bytes..], (offset + filled_bytes) as u64)? {
            filled_bytes += bytes_read;
        }
        Ok(filled_bytes)
    }
}
