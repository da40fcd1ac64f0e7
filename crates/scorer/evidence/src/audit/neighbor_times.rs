//! Bounds the time of a record by the timestamps of the audit entries before and after it in its file.
//!
//! Each thread tracks neighbors only within a batch. Batch boundaries depend only on the input, so the merged result is
//! the same for any number of threads.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use understudy_core::Time;

use crate::position::RecordPosition;

/// The assumed maximum distance between the first or last record of a file and its only neighbor. It equals the default
/// `audit_gap`, above which the interval to the next file is not covered.
const FILE_BOUNDARY_MARGIN: TimeDelta = TimeDelta::minutes(10);
/// The prefilter truncates timestamps to this resolution.
const TIMESTAMP_RESOLUTION: TimeDelta = TimeDelta::seconds(1);

/// The records without a timestamp that one thread has read from one file.
pub struct NeighborTimes<T> {
    /// The index, first timestamp and last timestamp of each batch that has a timestamp.
    batches: Vec<(u32, Time, Time)>,
    records: Vec<UntimedRecord<T>>,
    /// The number of leading `records` that were added before the last timestamp.
    visited_count: usize,
}

struct UntimedRecord<T> {
    position: RecordPosition,
    value: T,
    previous_time: Option<Time>,
    next_time: Option<Time>,
}

impl<T> Default for NeighborTimes<T> {
    fn default() -> Self {
        Self { batches: Vec::new(), records: Vec::new(), visited_count: 0 }
    }
}

impl<T: PartialEq> NeighborTimes<T> {
    /// Records that the entry at `position` has the timestamp `time`.
    pub fn add_time(&mut self, position: RecordPosition, time: Time) {
        match self.batches.last_mut() {
            Some((batch_index, _, last_time)) if *batch_index == position.batch_index => *last_time = time,
            _ => self.batches.push((position.batch_index, time, time)),
        }
        for record in &mut self.records[self.visited_count..] {
            record.next_time = (record.position.batch_index == position.batch_index).then_some(time);
        }
        self.visited_count = self.records.len();
    }

    /// Adds the record at `position`, unless it repeats the previous record with no timestamp between them.
    pub fn add_record(&mut self, position: RecordPosition, value: T) {
        let is_repeat = self.records[self.visited_count..]
            .last()
            .is_some_and(|last| last.position.batch_index == position.batch_index && last.value == value);
        if !is_repeat {
            let batch = self.batches.last().filter(|(batch_index, ..)| *batch_index == position.batch_index);
            let previous_time = batch.map(|&(.., last_time)| last_time);
            self.records.push(UntimedRecord { position, value, previous_time, next_time: None });
        }
    }

    /// Merges the per-thread records of one file, and returns them in file order with their earliest and latest possible
    /// times. The result is empty if the file has no timestamp.
    pub fn resolve_times(per_thread: Vec<Self>) -> Vec<(RecordPosition, T, (Time, Time))> {
        let (mut batches, mut records) = (BTreeMap::new(), Vec::new());
        for neighbor_times in per_thread {
            batches.extend(neighbor_times.batches.into_iter().map(|(index, first, last)| (index, (first, last))));
            records.extend(neighbor_times.records);
        }
        records.sort_by_key(|record| record.position);
        let resolve_record = |UntimedRecord { position, value, previous_time, next_time }| {
            let index = position.batch_index;
            let previous_time = previous_time.or_else(|| batches.range(..index).next_back().map(|(_, times)| times.1));
            let next_time = next_time.or_else(|| batches.range(index + 1..).next().map(|(_, times)| times.0));
            // A file may be sorted newest first.
            let bounds = match (previous_time, next_time) {
                (Some(previous), Some(next)) => (previous.min(next), previous.max(next) + TIMESTAMP_RESOLUTION),
                _ => previous_time
                    .or(next_time)
                    .map(|time| (time - FILE_BOUNDARY_MARGIN, time + FILE_BOUNDARY_MARGIN))?,
            };
            Some((position, value, bounds))
        };
        records.into_iter().filter_map(resolve_record).collect()
    }
}
