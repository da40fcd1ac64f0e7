//! The union of time intervals, which every kind of coverage is built on.

use chrono::TimeDelta;
use rangemap::RangeSet;

use crate::Time;

/// A set of closed time intervals, in which intervals that overlap or are less than a gap threshold apart are merged.
/// The result does not depend on the order of insertion.
#[derive(Debug, Clone, PartialEq)]
pub struct IntervalSet {
    /// Each range ends `padding` after its interval, so that the `RangeSet` merges intervals that are close enough.
    ranges: RangeSet<Time>,
    padding: TimeDelta,
}

impl Default for IntervalSet {
    /// Creates a set that merges only intervals that overlap or touch.
    fn default() -> Self {
        Self::with_gap_threshold(TimeDelta::zero())
    }
}

impl IntervalSet {
    /// Creates a set that also merges intervals that are less than `gap_threshold` apart.
    pub fn with_gap_threshold(gap_threshold: TimeDelta) -> Self {
        const RESOLUTION: TimeDelta = TimeDelta::nanoseconds(1);
        Self {
            ranges: RangeSet::new(),
            padding: (gap_threshold - RESOLUTION).clamp(RESOLUTION, TimeDelta::days(36_500)),
        }
    }

    /// Adds `from..=to`. An interval whose `to` precedes `from` is ignored.
    pub fn insert(&mut self, from: Time, to: Time) {
        if from <= to && !self.contains(from, to) {
            self.ranges.insert(from..to + self.padding);
        }
    }

    /// Returns the end of the interval that contains `time`, if any.
    pub fn find_end(&self, time: Time) -> Option<Time> {
        self.ranges.get(&time).map(|range| range.end - self.padding).filter(|&end| end >= time)
    }

    /// Returns whether a single interval contains all of `from..=to`.
    pub fn contains(&self, from: Time, to: Time) -> bool {
        self.find_end(from.min(to)).is_some_and(|end| end >= to)
    }

    /// Returns whether any interval has a point in `from..=to`.
    pub fn overlaps(&self, from: Time, to: Time) -> bool {
        self.ranges.overlapping(from..to + TimeDelta::nanoseconds(1)).any(|range| range.end - self.padding >= from)
    }

    /// Iterates over the merged intervals in time order.
    pub fn iter(&self) -> impl Iterator<Item = (Time, Time)> {
        self.ranges.iter().map(|range| (range.start, range.end - self.padding))
    }
}

impl Extend<(Time, Time)> for IntervalSet {
    fn extend<I: IntoIterator<Item = (Time, Time)>>(&mut self, intervals: I) {
        // Input is usually sorted, and merging each run of close intervals first saves most tree operations.
        let mut run: Option<(Time, Time)> = None;
        for (from, to) in intervals.into_iter().filter(|(from, to)| from <= to) {
            match &mut run {
                Some((start, end)) if from >= *start && from - *end <= self.padding => *end = to.max(*end),
                _ => run.replace((from, to)).into_iter().for_each(|(start, end)| self.insert(start, end)),
            }
        }
        run.into_iter().for_each(|(start, end)| self.insert(start, end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_time(minute: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::minutes(minute)
    }

    #[test]
    fn queries_match_brute_force_for_any_insertion_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let gap_minutes = random.i64(0..6);
            let intervals: Vec<_> = (0..6).map(|_| random.i64(0..50)).collect();
            let mut intervals: Vec<_> = intervals.into_iter().map(|from| (from, from + random.i64(0..4))).collect();
            let mut set = IntervalSet::with_gap_threshold(TimeDelta::minutes(gap_minutes));
            set.extend(intervals.iter().map(|&(from, to)| (to_time(from), to_time(to))));

            intervals.sort_unstable();
            intervals.dedup_by(|next, merged| {
                (next.0 - merged.1 < gap_minutes.max(1)).then(|| merged.1 = merged.1.max(next.1)).is_some()
            });
            assert!(set.iter().eq(intervals.iter().map(|&(from, to)| (to_time(from), to_time(to)))), "{intervals:?}");
            for (from, to) in (0..55).flat_map(|from| [(from, from), (from, from + 3)]) {
                let is_contained = intervals.iter().any(|&(start, end)| start <= from && to <= end);
                let has_overlap = intervals.iter().any(|&(start, end)| start <= to && from <= end);
                assert_eq!(set.contains(to_time(from), to_time(to)), is_contained, "{from}..={to} in {intervals:?}");
                assert_eq!(set.overlaps(to_time(from), to_time(to)), has_overlap, "{from}..={to} in {intervals:?}");
            }
        }
    }
}
