//! Computes the time intervals and namespaces that exported events cover.

use chrono::TimeDelta;
use understudy_core::Time;
use understudy_core::evidence::{Coverage, EvidenceSource};
use understudy_core::intervals::IntervalSet;
use understudy_core::scoring::{ScoringRules, get_gap_threshold};

use super::event::KubernetesEvent;
use super::reporters::ReporterClasses;

/// The API server's event retention. A list contains every event of the preceding hour, so shorter gaps are covered.
const EVENT_TTL: TimeDelta = TimeDelta::hours(1);

/// The coverage that one thread recorded for one file.
pub struct FileCoverage {
    intervals: IntervalSet,
    /// At most two distinct namespaces, which is enough to distinguish a single-namespace export from a cluster-wide
    /// one.
    namespaces: Vec<String>,
    has_normal_events: bool,
    reporter_classes: ReporterClasses,
}

impl Default for FileCoverage {
    fn default() -> Self {
        let gap_threshold = get_gap_threshold(EvidenceSource::Events, &ScoringRules::default());
        Self {
            intervals: IntervalSet::with_gap_threshold(gap_threshold),
            namespaces: Vec::new(),
            has_normal_events: false,
            reporter_classes: ReporterClasses::default(),
        }
    }
}

impl FileCoverage {
    pub(super) fn add_event(&mut self, event: &KubernetesEvent, last_time: Time) {
        self.intervals.insert(last_time, last_time);
        self.has_normal_events |= !event.is_warning();
        if !self.reporter_classes.has_all_classes() {
            self.reporter_classes.add_all(ReporterClasses::from_reporter(&event.get_reporter()));
        }
        if self.namespaces.len() < 2 && self.namespaces.iter().all(|existing| existing != event.get_namespace()) {
            self.namespaces.push(event.get_namespace().into());
        }
    }

    /// Merges the per-thread coverage of one file. Returns a warning instead if the file is filtered.
    pub fn merge_into_coverage(file_coverages: Vec<Self>, is_list: bool) -> Result<Vec<Coverage>, &'static str> {
        let mut merged = Self::default();
        if is_list {
            merged.intervals = IntervalSet::with_gap_threshold(EVENT_TTL);
        }
        for file_coverage in file_coverages {
            merged.intervals.extend(file_coverage.intervals.iter());
            merged.namespaces.extend(file_coverage.namespaces);
            merged.has_normal_events |= file_coverage.has_normal_events;
            merged.reporter_classes.add_all(file_coverage.reporter_classes);
        }
        merged.namespaces.dedup();
        let namespace = match merged.namespaces.as_slice() {
            [_, ..] if !merged.has_normal_events => {
                return Err("the file contains only events of type Warning; actions appear only in type Normal");
            }
            // A list spans one hour, in which a quiet cluster may have no events of a class.
            _ if !is_list && let Some(warning) = merged.reporter_classes.find_missing_class() => return Err(warning),
            [only_namespace] => Some(only_namespace.as_str()),
            _ => None,
        };
        Ok(Coverage::from_intervals(&merged.intervals, EvidenceSource::Events, namespace, true).collect())
    }
}
