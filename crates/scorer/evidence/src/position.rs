//! Record positions. Threads read batches out of order, so absolute line numbers are computed after each round of batches.

use std::sync::Arc;

use understudy_core::evidence::EvidenceLocation;

/// The position of a record in the input. Positions sort by file, then by line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition {
    pub file_index: u32,
    pub batch_index: u32,
    /// The 0-based line offset within the batch.
    pub line_offset: u32,
}

/// Stores each file's name and the first line number of each of its batches.
#[derive(Debug, Default)]
pub struct LineIndex(Vec<(Arc<str>, Vec<u64>)>);

impl LineIndex {
    pub fn get_next_file_index(&self) -> u32 {
        self.0.len() as u32
    }

    /// Registers the next file, whose batches follow with [`LineIndex::add_batches`].
    pub fn add_file(&mut self, file_name: &str) {
        self.0.push((file_name.into(), vec![1]));
    }

    /// Registers the next batches of the last file. `batch_line_counts` contains each batch's index and newline count,
    /// in any order.
    pub fn add_batches(&mut self, mut batch_line_counts: Vec<(u32, u32)>) {
        batch_line_counts.sort_unstable();
        let (_, first_lines) = self.0.last_mut().expect("`add_file` must be called first");
        for (_, line_count) in batch_line_counts {
            first_lines.push(first_lines[first_lines.len() - 1] + u64::from(line_count));
        }
    }

    /// Converts `position` into a file name and a 1-based line number, or line 0 if the batch is unknown.
    pub fn resolve_origin(&self, position: RecordPosition) -> EvidenceLocation {
        let (file, first_lines) = &self.0[position.file_index as usize];
        // A batch can be missing from the index if the file grew while it was being read.
        let line = first_lines
            .get(position.batch_index as usize)
            .map_or(0, |first_line| first_line + u64::from(position.line_offset));
        EvidenceLocation { file: file.clone(), line }
    }
}
