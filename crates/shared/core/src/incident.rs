//! An incident is one problem on one target in one cluster, aggregated from the alert deliveries assigned to it.
//!
//! Merging a delivery only takes the minimum or maximum of each timestamp. It is therefore idempotent and commutative:
//! repeated, duplicated and reordered deliveries produce the same incident.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::alert::Alert;
use crate::labels::TargetLabels;
use crate::target::IncidentTarget;
use crate::{Name, Time, time};

/// The `[incidents]` config section.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IncidentRules {
    /// An alert that fires again within this duration of its end belongs to the same incident.
    #[serde(with = "humantime_serde")]
    pub flap_window: Duration,
    /// Different alerts on one target belong to the same incident if they start within this duration of each other.
    #[serde(with = "humantime_serde")]
    pub join_window: Duration,
    /// The timeout after the last firing delivery at which an incident closes. It is needed because a silenced alert
    /// never sends a resolution.
    #[serde(with = "humantime_serde")]
    pub give_up_after: Duration,
    /// The name of the label that holds an alert's cluster name.
    pub cluster_label: String,
    /// Maps each alias of a cluster, such as an external label or a previous name, to its canonical name.
    pub cluster_aliases: BTreeMap<Name, Name>,
    /// Maps a team's own labels to a target. The first matching entry applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub target_labels: Vec<TargetLabels>,
}

impl IncidentRules {
    /// Returns the canonical name for the alias `name`, or `name` itself if it is not an alias.
    pub fn resolve_cluster<'a>(&'a self, name: &'a str) -> &'a str {
        self.cluster_aliases.get(name).map_or(name, Name::as_str)
    }

    /// Returns the canonical cluster name `name`, followed by its aliases.
    pub fn list_cluster_names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let aliases = self
            .cluster_aliases
            .iter()
            .filter(move |(alias, canonical_name)| **canonical_name == name && **alias != name);
        [name].into_iter().chain(aliases.map(|(alias, _)| alias.as_str()))
    }

    /// Returns an error if `cluster_aliases` maps an alias to another alias, or if a `target_labels` entry is invalid.
    pub fn validate(&self) -> Result<(), String> {
        self.target_labels.iter().try_for_each(TargetLabels::validate)?;
        match self
            .cluster_aliases
            .iter()
            .find(|(_, canonical_name)| self.resolve_cluster(canonical_name) != **canonical_name)
        {
            Some((alias, canonical_name)) => Err(format!(
                "incidents.cluster_aliases maps `{alias}` to `{canonical_name}`, which is an alias itself; map it to `{}`",
                self.resolve_cluster(canonical_name)
            )),
            None => Ok(()),
        }
    }
}

impl Default for IncidentRules {
    fn default() -> Self {
        Self {
            flap_window: Duration::from_mins(20),
            join_window: Duration::from_mins(5),
            give_up_after: Duration::from_hours(24),
            cluster_label: "cluster".into(),
            cluster_aliases: BTreeMap::new(),
            target_labels: Vec::new(),
        }
    }
}

/// An entry of the alert journal: one alert from one webhook request, and the incident it is permanently assigned to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertDelivery {
    pub incident_id: Name,
    #[serde(with = "time")]
    pub received_at: Time,
    /// The cluster name. It is empty if neither the alert nor the config specifies one.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub cluster: Name,
    /// The target derived from the alert's labels, without querying the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<IncidentTarget>,
    pub alert: Alert,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: Name,
    pub cluster: Name,
    /// The name of the alert that opened the incident.
    pub alertname: Name,
    pub target: Option<IncidentTarget>,
    pub episodes: Vec<AlertEpisode>,
}

/// The aggregated timestamps of one label set within an incident, across all of its firing and resolved deliveries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertEpisode {
    pub fingerprint: u64,
    pub alertname: Name,
    #[serde(with = "time")]
    pub first_start: Time,
    #[serde(with = "time")]
    pub last_start: Time,
    #[serde(default, with = "time::option")]
    pub last_end: Option<Time>,
    /// The time at which the latest firing delivery was received.
    #[serde(default, with = "time::option")]
    pub firing_received: Option<Time>,
    /// The time at which the latest resolved delivery was received.
    #[serde(default, with = "time::option")]
    pub resolved_received: Option<Time>,
}

/// Whether an incident or a set of episodes has ended, and how.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FiringState {
    Firing,
    Resolved(Time),
    /// No delivery arrived within `give_up_after`, so the incident was closed at this time. This does not imply that
    /// the alert resolved.
    TimedOut(Time),
}

impl AlertEpisode {
    /// Alertmanager peers can send a duplicate `firing` shortly after `resolved`. A `firing` that arrives more than
    /// this long after `resolved` means that the alert is firing again.
    const MAX_DUPLICATE_DELAY: Duration = Duration::from_mins(5);

    /// Returns the end time of the episode, or `None` if it never resolved or has fired again since.
    pub fn get_resolution_time(&self) -> Option<Time> {
        let has_fired_again = (self.firing_received.zip(self.resolved_received))
            .is_some_and(|(firing, resolved)| firing > resolved + Self::MAX_DUPLICATE_DELAY);
        self.last_end.filter(|&end| end >= self.last_start && !has_fired_again)
    }

    /// Returns the latest time at which the alert was known to be firing.
    pub fn get_last_firing_time(&self) -> Time {
        self.firing_received.unwrap_or(self.last_start)
    }

    /// Extends the timestamps of `self` to include those of `other`, which must have the same fingerprint.
    pub fn merge(&mut self, other: &Self) {
        self.first_start = self.first_start.min(other.first_start);
        self.last_start = self.last_start.max(other.last_start);
        self.last_end = self.last_end.max(other.last_end);
        self.firing_received = self.firing_received.max(other.firing_received);
        self.resolved_received = self.resolved_received.max(other.resolved_received);
    }
}

impl From<&AlertDelivery> for AlertEpisode {
    fn from(AlertDelivery { alert, received_at, .. }: &AlertDelivery) -> Self {
        Self {
            fingerprint: alert.compute_fingerprint(),
            alertname: alert.get_name().into(),
            first_start: alert.starts_at,
            last_start: alert.starts_at,
            last_end: alert.ends_at,
            firing_received: alert.ends_at.is_none().then_some(*received_at),
            resolved_received: alert.ends_at.is_some().then_some(*received_at),
        }
    }
}

impl Incident {
    /// Creates the incident that `delivery` opens.
    pub fn from_delivery(delivery: AlertDelivery) -> Self {
        Self {
            episodes: vec![AlertEpisode::from(&delivery)],
            alertname: delivery.alert.get_name().into(),
            id: delivery.incident_id,
            cluster: delivery.cluster,
            target: delivery.target,
        }
    }

    /// Adds `episode` to the incident. Call [`Incident::merge_episodes`] after the last call, because keeping the list
    /// sorted on every call would take quadratic time.
    pub fn push_episode(&mut self, episode: AlertEpisode) {
        match self.episodes.binary_search_by_key(&episode.fingerprint, |existing| existing.fingerprint) {
            Ok(index) => self.episodes[index].merge(&episode),
            Err(_) => {
                if self.episodes.len() == self.episodes.capacity() {
                    self.merge_episodes();
                    self.episodes.reserve_exact(self.episodes.len());
                }
                self.episodes.push(episode);
            }
        }
    }

    /// Sorts `episodes` by fingerprint and merges those with equal fingerprints.
    pub fn merge_episodes(&mut self) {
        self.episodes.sort_by_key(|episode| episode.fingerprint);
        self.episodes.dedup_by(|next, existing| {
            (next.fingerprint == existing.fingerprint).then(|| existing.merge(next)).is_some()
        });
    }

    pub fn get_start_time(&self) -> Time {
        self.episodes.iter().map(|episode| episode.first_start).min().unwrap_or_default()
    }

    pub fn get_firing_state(&self, now: Time, rules: &IncidentRules) -> FiringState {
        compute_firing_state(&self.episodes, now, rules)
    }
}

/// Returns the combined state of `episodes` at `now`. It is `Resolved` only if every episode has resolved.
pub fn compute_firing_state<'a>(
    episodes: impl IntoIterator<Item = &'a AlertEpisode>,
    now: Time,
    rules: &IncidentRules,
) -> FiringState {
    let (mut last_end, mut last_firing_at) = (Time::default(), None);
    for episode in episodes {
        match episode.get_resolution_time() {
            Some(end) => last_end = last_end.max(end),
            None => last_firing_at = last_firing_at.max(Some(episode.get_last_firing_time())),
        }
    }
    match last_firing_at.map(|last_seen_at| last_seen_at + rules.give_up_after) {
        None => FiringState::Resolved(last_end),
        Some(closes_at) if closes_at <= now => FiringState::TimedOut(closes_at.max(last_end)),
        Some(_) => FiringState::Firing,
    }
}
