//! Converts Kubernetes events into facts.

use chrono::{NaiveTime, TimeDelta};
use understudy_core::Time;

use super::coverage::FileCoverage;
use super::event::KubernetesEvent;
use super::message::classify_event;
use super::occurrence::OccurrenceKind;
use crate::fact::FactDetail;
use crate::fact_buffer::FactBuffer;
use crate::json::RawFields;
use crate::position::RecordPosition;
use crate::report::FileStats;

/// A repeated autoscaler event explains scales for at most this many days before its last occurrence.
const MAX_REPEAT_DAYS: usize = 400;

/// The state with which one worker thread reads events.
#[derive(Default)]
pub struct EventCollector {
    file_coverage: FileCoverage,
}

pub fn is_event(fields: &RawFields) -> bool {
    fields.contains_key("involvedObject") || fields.contains_key("regarding")
}

impl EventCollector {
    /// Returns the coverage of the current file and resets it.
    pub fn take_file_coverage(&mut self) -> FileCoverage {
        std::mem::take(&mut self.file_coverage)
    }

    /// Parses `json` and adds its occurrences to `facts`. Returns false if `json` is not an event.
    ///
    /// `log_entry_time` is the timestamp of the enclosing log entry, used if the event's own timestamps were removed.
    pub fn add_event(
        &mut self,
        json: &str,
        log_entry_time: Option<Time>,
        position: RecordPosition,
        facts: &mut FactBuffer,
        stats: &mut FileStats,
    ) -> bool {
        let Ok(event) = serde_json::from_str::<KubernetesEvent>(json) else { return false };
        stats.event_count += 1;
        let Some(last_time) = event.get_last_time().or(log_entry_time).or_else(|| event.get_creation_time()) else {
            stats.missing_timestamp_count += 1;
            return true;
        };
        self.file_coverage.add_event(&event, last_time);
        for (key, kind) in classify_event(&event, last_time) {
            let mut add_occurrence = |time, resource_version, kind| {
                facts.push(time, key.clone(), position, FactDetail::Event { resource_version, kind });
            };
            for (time, resource_version) in event.iter_timestamps(last_time) {
                match kind {
                    OccurrenceKind::Autoscaled { replica_count, until } => {
                        for (from, until) in split_at_midnight(time, until) {
                            add_occurrence(from, resource_version, OccurrenceKind::Autoscaled { replica_count, until });
                        }
                    }
                    _ => add_occurrence(time, resource_version, kind.clone()),
                }
            }
            if let (OccurrenceKind::Resized { .. }, Some((since, repeat_count))) = (&kind, event.get_untimed_repeats())
            {
                add_occurrence(last_time, 0, OccurrenceKind::ResizeRepeated { since, repeat_count });
            }
        }
        true
    }
}

/// Splits `from..=to` into one interval per UTC day, latest first, because actions are derived one day at a time.
fn split_at_midnight(from: Time, to: Time) -> impl Iterator<Item = (Time, Time)> {
    let build_interval = move |end: Time| (end.date_naive().and_time(NaiveTime::MIN).and_utc().max(from), end);
    let find_previous =
        move |&(start, _): &(Time, Time)| (start > from).then(|| build_interval(start - TimeDelta::nanoseconds(1)));
    std::iter::successors(Some(build_interval(to)), find_previous).take(MAX_REPEAT_DAYS)
}
