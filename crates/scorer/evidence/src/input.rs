//! Splits an input file into batches of records that multiple threads can process concurrently.

mod batch;
mod splitter;
mod stream;
mod uncompressed;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Mutex;

pub use self::batch::{ProgressCallback, RecordBatch};
use self::stream::StreamReader;
use self::uncompressed::UncompressedReader;
use crate::clusters::ClusterSet;

/// A thread-safe reader of record batches from one file or from standard input.
pub struct InputReader<'a> {
    /// The first bytes of the input, decompressed and decoded to UTF-8. They are used to detect the format.
    head: Vec<u8>,
    source: BatchSource<'a>,
}

enum BatchSource<'a> {
    /// An uncompressed, line-delimited file, which threads read without locking.
    Uncompressed(UncompressedReader<'a>),
    Stream(Box<Mutex<StreamReader<'a>>>),
}

impl<'a> InputReader<'a> {
    /// Opens `path`, or standard input if `path` is `-`, and detects its compression, encoding and record layout.
    pub fn open(path: &Path, progress: ProgressCallback<'a>) -> io::Result<Self> {
        let file = (path != Path::new("-")).then(|| File::open(path)).transpose()?;
        let mut byte_reader: Box<dyn Read + Send> = match &file {
            Some(file) => Box::new(file.try_clone()?),
            None => Box::new(io::stdin()),
        };
        let mut magic = Vec::new();
        byte_reader.by_ref().take(4).read_to_end(&mut magic)?;
        let is_uncompressed = !stream::needs_decoding(&magic);
        let mut stream = StreamReader::new(&magic.clone(), Cursor::new(magic).chain(byte_reader), progress)?;
        let head = stream.peek_head()?;
        let source = match file {
            _ if !is_line_delimited(&head) => BatchSource::Stream(Box::new(stream.with_splitter().into())),
            Some(file) if is_uncompressed && file.metadata()?.is_file() => {
                BatchSource::Uncompressed(UncompressedReader::new(file, progress))
            }
            _ => BatchSource::Stream(Box::new(stream.into())),
        };
        Ok(Self { head, source })
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Reads the next batch into `batch`. Returns false at the end of input.
    pub fn read_batch(&self, batch: &mut RecordBatch) -> io::Result<bool> {
        match &self.source {
            BatchSource::Uncompressed(file_reader) => file_reader.read_batch(batch),
            BatchSource::Stream(stream) => stream.lock().expect("stream mutex is not poisoned").read_batch(batch),
        }
    }

    /// Reads the entire input, for formats that are not scanned record by record. Fails if it exceeds `max_bytes`.
    pub fn read_to_end(&self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let (mut text, mut batch) = (Vec::new(), RecordBatch::default());
        if let BatchSource::Stream(stream) = &self.source {
            stream.lock().expect("stream mutex is not poisoned").disable_splitter();
        }
        while self.read_batch(&mut batch)? {
            text.extend_from_slice(batch.get_text());
            if text.len() > max_bytes {
                return Err(io::Error::other(format!("the file exceeds its format's {} MiB limit", max_bytes >> 20)));
            }
        }
        Ok(text)
    }

    /// Adds the clusters that the input names outside of its records to `clusters`.
    pub fn collect_clusters(&self, clusters: &mut ClusterSet) {
        if let BatchSource::Stream(stream) = &self.source
            && let Some(stream_clusters) = stream.lock().expect("stream mutex is not poisoned").get_clusters()
        {
            clusters.add_all(stream_clusters);
        }
    }

    /// Returns true if the input is compressed and is truncated or corrupt. The data before the error was still read.
    pub fn is_truncated(&self) -> bool {
        matches!(&self.source, BatchSource::Stream(stream) if stream.lock().expect("stream mutex is not poisoned").is_truncated())
    }
}

/// Returns true if `head` has one record per line, as opposed to indented JSON or a single document.
///
/// The first 20 lines are checked, because the leading lines may be malformed.
fn is_line_delimited(head: &[u8]) -> bool {
    let is_record = |line: &[u8]| {
        let line = line.trim_ascii_end();
        line.first().is_some_and(|first_byte| !first_byte.is_ascii_whitespace())
            && line.contains(&b'{')
            && (line.ends_with(b"}") || line.ends_with(b"}]"))
    };
    let complete_lines = &head[..memchr::memrchr(b'\n', head).unwrap_or(0)];
    !head.trim_ascii_start().starts_with(b"[") && complete_lines.split(|&byte| byte == b'\n').take(20).any(is_record)
}
