//! The derived rows that the current run must recompute.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{NaiveDate, TimeDelta};
use understudy_core::Time;
use understudy_core::intervals::IntervalSet;
use understudy_evidence::Checkpoint;

use crate::database::span::Span;

/// Changes closer than this are treated as one interval, which bounds the number of queries.
const MERGE_DISTANCE: TimeDelta = TimeDelta::hours(12);

pub struct Invalidation {
    /// The intervals in which something that a verdict depends on has changed.
    intervals: IntervalSet,
    incident_ids: BTreeSet<String>,
    /// The first day whose actions must be derived again, by stored cluster name.
    first_days: BTreeMap<String, NaiveDate>,
}

impl Default for Invalidation {
    fn default() -> Self {
        Self {
            intervals: IntervalSet::with_gap_threshold(MERGE_DISTANCE),
            incident_ids: BTreeSet::new(),
            first_days: BTreeMap::new(),
        }
    }
}

impl Invalidation {
    /// Invalidates the verdicts that can depend on anything within `span`.
    pub fn add_span(&mut self, span: Span) {
        self.intervals.extend([span.to_times()]);
    }

    /// Invalidates the verdicts of the incidents with `incident_id`, in any cluster.
    pub fn add_incident_id(&mut self, incident_id: &str) {
        self.incident_ids.insert(incident_id.into());
    }

    /// Invalidates the actions of `cluster` that can depend on a fact at `time` or later.
    pub fn add_fact_time(&mut self, cluster: &str, time: Time) {
        let day = Checkpoint::get_first_affected_day(time);
        self.first_days.entry(cluster.into()).and_modify(|first_day| *first_day = day.min(*first_day)).or_insert(day);
    }

    /// Removes and returns the first invalid day of each cluster's actions.
    pub fn take_first_days(&mut self) -> BTreeMap<String, NaiveDate> {
        std::mem::take(&mut self.first_days)
    }

    pub fn iter_spans(&self) -> impl Iterator<Item = Span> {
        self.intervals.iter().map(|(from, to)| Span::new(from, to))
    }

    pub fn incident_ids(&self) -> &BTreeSet<String> {
        &self.incident_ids
    }
}
