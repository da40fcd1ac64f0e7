//! Reads input that must be read sequentially: compressed, UTF-16, piped, or JSON that is not line-delimited.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::batch::{BATCH_SIZE_BYTES, MAX_RECORD_BYTES, ProgressCallback, RecordBatch, build_record_size_error};
use super::splitter::RecordSplitter;
use crate::clusters::ClusterSet;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Guards against decompression bombs. Real audit logs have a compression ratio of about 30.
const MAX_COMPRESSION_RATIO: u64 = 1000;

pub struct StreamReader<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    is_compressed: bool,
    is_truncated: bool,
    is_at_eof: bool,
    /// The number of raw input bytes read. `reported_bytes` of them have been reported to `progress`, and they decoded
    /// to `decoded_bytes`.
    consumed_bytes: Arc<AtomicU64>,
    reported_bytes: u64,
    decoded_bytes: u64,
    progress: ProgressCallback<'a>,
    /// The start of the record that was incomplete at the end of the previous batch.
    partial_record: Vec<u8>,
    splitter: Option<RecordSplitter>,
    batch_count: usize,
}

/// Returns true if `magic` starts with a gzip or zstd signature or a UTF-16 byte order mark.
pub fn needs_decoding(magic: &[u8]) -> bool {
    [GZIP_MAGIC, ZSTD_MAGIC, b"\xff\xfe", b"\xfe\xff"].iter().any(|prefix| magic.starts_with(prefix))
}

impl<'a> StreamReader<'a> {
    pub fn new(magic: &[u8], byte_reader: impl Read + Send + 'a, progress: ProgressCallback<'a>) -> io::Result<Self> {
        let consumed_bytes = Arc::new(AtomicU64::new(0));
        let byte_reader = CountingReader(byte_reader, consumed_bytes.clone());
        let (decompressor, is_compressed): (Box<dyn Read + Send>, _) = match magic {
            _ if magic.starts_with(GZIP_MAGIC) => (Box::new(MultiGzDecoder::new(byte_reader)), true),
            ZSTD_MAGIC => (Box::new(zstd::Decoder::new(byte_reader)?), true),
            _ => (Box::new(byte_reader), false),
        };
        Ok(Self {
            decoder: Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decompressor)),
            is_compressed,
            is_truncated: false,
            is_at_eof: false,
            consumed_bytes,
            reported_bytes: 0,
            decoded_bytes: 0,
            progress,
            partial_record: Vec::new(),
            splitter: None,
            batch_count: 0,
        })
    }

    /// Returns the first decoded bytes. The first batch also contains them.
    pub fn peek_head(&mut self) -> io::Result<Vec<u8>> {
        let mut head = vec![0; BATCH_SIZE_BYTES];
        let filled_bytes = self.fill_buffer(&mut head)?;
        head.truncate(filled_bytes);
        self.partial_record.clone_from(&head);
        Ok(head)
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    pub fn get_clusters(&self) -> Option<&ClusterSet> {
        self.splitter.as_ref().map(|splitter| &splitter.clusters)
    }

    pub fn with_splitter(self) -> Self {
        Self { splitter: Some(RecordSplitter::default()), ..self }
    }

    pub fn disable_splitter(&mut self) {
        self.splitter = None;
    }

    /// Reads the next complete records into `batch`. Returns false at the end of input.
    pub fn read_batch(&mut self, batch: &mut RecordBatch) -> io::Result<bool> {
        let (mut filled_bytes, mut record_ranges) = (self.partial_record.len(), Vec::new());
        batch.reserve_slice(0, filled_bytes).copy_from_slice(&self.partial_record);
        let end = loop {
            let searched_bytes = filled_bytes;
            filled_bytes += self.fill_buffer(batch.reserve_slice(filled_bytes, BATCH_SIZE_BYTES))?;
            let text = &batch.buffer()[..filled_bytes];
            let end = match &mut self.splitter {
                Some(splitter) => splitter.split_records(text, self.is_at_eof, &mut record_ranges),
                None if self.is_at_eof => filled_bytes,
                None => memchr::memrchr(b'\n', &text[searched_bytes..])
                    .map_or(0, |newline_offset| searched_bytes + newline_offset + 1),
            };
            match end {
                0 if filled_bytes > BATCH_SIZE_BYTES + MAX_RECORD_BYTES => return Err(build_record_size_error()),
                0 if !self.is_at_eof => {}
                _ => break end,
            }
        };
        self.partial_record.clear();
        self.partial_record.extend_from_slice(&batch.buffer()[end..filled_bytes]);
        let has_records = end > 0 || !record_ranges.is_empty();
        batch.set_lines(self.batch_count, 0..end);
        if let Some(splitter) = &self.splitter {
            batch.set_record_ranges(record_ranges, splitter.has_list);
        }
        self.batch_count += 1;

        let consumed_bytes = self.consumed_bytes.load(Ordering::Relaxed);
        (self.progress)(consumed_bytes - std::mem::replace(&mut self.reported_bytes, consumed_bytes));
        if self.decoded_bytes > (256 << 20).max(consumed_bytes * MAX_COMPRESSION_RATIO) {
            return Err(io::Error::other(format!(
                "the compression ratio exceeds {MAX_COMPRESSION_RATIO}:1; if the file is a valid log, decompress it first"
            )));
        }
        Ok(has_records)
    }

    /// Reads until `buffer` is full or the input ends, and returns the number of bytes read. A decompression error ends
    /// the input and sets `is_truncated`.
    fn fill_buffer(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled_bytes = 0;
        while !self.is_at_eof && filled_bytes < buffer.len() {
            match self.decoder.read(&mut buffer[filled_bytes..]) {
                Ok(0) => self.is_at_eof = true,
                Ok(bytes_read) => filled_bytes += bytes_read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if self.is_compressed && error.raw_os_error().is_none() => {
                    (self.is_at_eof, self.is_truncated) = (true, true);
                }
                Err(error) => return Err(error),
            }
        }
        self.decoded_bytes += filled_bytes as u64;
        Ok(filled_bytes)
    }
}

/// A reader that adds the number of bytes it reads to a shared counter.
struct CountingReader<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes_read = self.0.read(buffer)?;
        self.1.fetch_add(bytes_read as u64, Ordering::Relaxed);
        Ok(bytes_read)
    }
}
