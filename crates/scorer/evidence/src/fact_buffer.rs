//! Buffers the facts of one worker thread until their line numbers are known.

use understudy_core::Time;

use crate::fact::{Fact, FactDetail};
use crate::key::ObjectKey;
use crate::position::{LineIndex, RecordPosition};

#[derive(Default)]
pub struct FactBuffer(Vec<(Time, ObjectKey, RecordPosition, FactDetail)>);

impl FactBuffer {
    pub fn push(&mut self, time: Time, object: ObjectKey, position: RecordPosition, detail: FactDetail) {
        self.0.push((time, object, position, detail));
    }

    pub fn count_facts(&self) -> usize {
        self.0.len()
    }

    /// Returns true if any fact from `start_index` on is a write.
    pub fn has_write_from(&self, start_index: usize) -> bool {
        self.0[start_index..].iter().any(|(.., detail)| matches!(detail, FactDetail::Write(_)))
    }

    /// Removes and returns the facts. `line_index` must contain the batches that they were read from.
    pub fn drain_facts(&mut self, line_index: &LineIndex) -> impl Iterator<Item = Fact> {
        self.0.drain(..).map(|(time, object, position, detail)| Fact {
            time,
            object,
            origin: line_index.resolve_origin(position),
            detail,
        })
    }
}
