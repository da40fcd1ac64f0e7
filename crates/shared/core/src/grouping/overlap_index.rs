//! An index of time intervals that supports overlap queries without a full scan.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use crate::Time;

/// Intervals are sorted by key, then by length class (the bit length of their duration in seconds), then by start time.
/// An interval that overlaps a query starts at most its class's maximum length before the query, so each class requires
/// one range lookup.
#[derive(Debug, Default)]
pub(super) struct OverlapIndex(BTreeSet<(u64, u32, Time, usize)>);

impl OverlapIndex {
    pub fn insert(&mut self, key: u64, (from, to): (Time, Time), value: usize) {
        self.0.insert((key, get_length_class(from, to), from, value));
    }

    pub fn remove(&mut self, key: u64, (from, to): (Time, Time), value: usize) {
        self.0.remove(&(key, get_length_class(from, to), from, value));
    }

    /// Returns the values of all intervals under `key` that overlap `from..=to`. The result can also include intervals
    /// that end shortly before `from`.
    pub fn find_overlap_candidates(&self, key: u64, from: Time, to: Time) -> impl Iterator<Item = usize> {
        let find_class = move |min_class: u32| {
            let next = self.0.range((key, min_class, Time::MIN_UTC, 0)..).next();
            next.filter(|entry| entry.0 == key).map(|entry| entry.1)
        };
        std::iter::successors(find_class(0), move |class| find_class(class + 1)).flat_map(move |class| {
            let earliest = from.checked_sub_signed(TimeDelta::seconds(1 << class)).unwrap_or(Time::MIN_UTC);
            self.0.range((key, class, earliest, 0)..=(key, class, to, usize::MAX)).map(|entry| entry.3)
        })
    }
}

fn get_length_class(from: Time, to: Time) -> u32 {
    u64::BITS - (to - from).num_seconds().unsigned_abs().leading_zeros()
}
