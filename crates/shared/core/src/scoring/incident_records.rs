//! An incident with the shadow records of all agents, and the time window used to score it.

use std::mem::take;

use super::ScoringRules;
use crate::Time;
use crate::alert::Alert;
use crate::incident::{AlertDelivery, FiringState, Incident, IncidentRules};
use crate::record::ShadowRecord;
use crate::target::IncidentTarget;

/// An incident and at most one shadow record per agent.
#[derive(Debug, Clone, PartialEq)]
pub struct IncidentRecords {
    pub incident: Incident,
    /// The agents' records. Their `incident_id`, `cluster` and `alert` are cleared, because `incident` has them.
    pub records: Vec<ShadowRecord>,
    /// Whether the incident appears in an alert journal. If false, `incident` is derived from the records.
    pub journaled: bool,
    /// Whether `--assume-complete` declared the evidence for this incident complete.
    pub assumed_complete: bool,
}

/// The time interval in which actions are attributed to an incident.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IncidentWindow {
    pub from: Time,
    /// The end of the incident, or the current time while it is firing.
    pub to: Time,
    pub state: FiringState,
    /// Whether the end time is unknown, so that `to` is based on `assumed_window`.
    pub is_end_assumed: bool,
}

impl IncidentWindow {
    pub fn contains(&self, time: Time) -> bool {
        (self.from..=self.to).contains(&time)
    }

    /// Returns the lower bound on the time of an action that has no timestamp. It assumes that nobody responds within
    /// `clock_skew` of the start.
    pub fn get_earliest_response(&self, rules: &ScoringRules) -> Time {
        (self.from + rules.clock_skew).min(self.to)
    }
}

impl From<AlertDelivery> for IncidentRecords {
    fn from(delivery: AlertDelivery) -> Self {
        let incident = Incident::from_delivery(delivery);
        Self { incident, records: Vec::new(), journaled: true, assumed_complete: false }
    }
}

impl From<ShadowRecord> for IncidentRecords {
    fn from(mut record: ShadowRecord) -> Self {
        let first_delivery = AlertDelivery {
            incident_id: take(&mut record.incident_id),
            received_at: record.started_at,
            cluster: take(&mut record.cluster),
            target: record.target.is_none().then(|| crate::labels::find_target(&record.alert)).flatten(),
            alert: Alert {
                labels: take(&mut record.alert),
                annotations: Default::default(),
                starts_at: record.started_at,
                ends_at: None,
            },
        };
        Self { records: vec![record], journaled: false, ..first_delivery.into() }
    }
}

impl IncidentRecords {
    /// Merges `later`, which holds data about the same incident that was read later. Call [`Incident::merge_episodes`]
    /// after the last call.
    pub fn merge(&mut self, later: Self) {
        match (self.journaled, later.journaled) {
            (true, true) => later.incident.episodes.into_iter().for_each(|episode| self.incident.push_episode(episode)),
            (false, true) => (self.incident, self.journaled) = (later.incident, true),
            (false, false) if later.incident.get_start_time() < self.incident.get_start_time() => {
                self.incident = later.incident
            }
            (_, false) => {}
        }
        later.records.into_iter().for_each(|record| self.add_record(record));
    }

    /// Adds `record` unless its agent already has one, because a second record could have been written with knowledge
    /// of the outcome. A later record can only extend `resolved_at`.
    pub(super) fn add_record(&mut self, record: ShadowRecord) {
        match self.records.iter_mut().find(|existing| existing.agent == record.agent) {
            Some(existing) => existing.resolved_at = existing.resolved_at.max(record.resolved_at),
            None => {
                // Records are large and there are few agents, so spare capacity would dominate memory use.
                self.records.reserve_exact(1);
                self.records.push(record);
            }
        }
    }

    /// Returns the target that the runner resolved in the cluster, falling back to the target derived from labels.
    pub fn get_target(&self) -> Option<&IncidentTarget> {
        self.records.iter().find_map(|record| record.target.as_ref()).or(self.incident.target.as_ref())
    }

    /// Returns the incident's window as of `now`. An end time later than `now` is treated as still firing.
    pub fn compute_window(&self, now: Time, incident_rules: &IncidentRules, rules: &ScoringRules) -> IncidentWindow {
        let from = self.incident.get_start_time();
        let recorded_end = self.records.iter().filter_map(|record| record.resolved_at).max();
        let state = match self.journaled {
            true => self.incident.get_firing_state(now, incident_rules),
            false => FiringState::Resolved(recorded_end.unwrap_or(from + rules.assumed_window).max(from)),
        };
        let (to, state) = match state {
            FiringState::Resolved(at) | FiringState::TimedOut(at) if at <= now => (at, state),
            _ => (now.max(from), FiringState::Firing),
        };
        IncidentWindow { from, to, state, is_end_assumed: !self.journaled && recorded_end.is_none() }
    }
}
