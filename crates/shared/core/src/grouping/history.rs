//! Indexes all incidents with one subject key, so that assigning an alert to an incident takes logarithmic time.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::overlap_index::OverlapIndex;
use crate::alert::Alert;
use crate::incident::{AlertDelivery, AlertEpisode, FiringState, IncidentRules, compute_firing_state};
use crate::{Name, Time};

/// Identifies the episodes with one alertname in one incident: the alertname hash and the incident index.
type GroupKey = (u64, usize);

/// The incidents and episodes that share one subject key (see [`build_subject_key`](super::build_subject_key)).
#[derive(Debug, Default)]
pub struct SubjectHistory(EpisodeStorage);

/// Most subjects have one episode, which is stored inline because building an [`EpisodeIndex`] takes nine allocations.
#[derive(Debug, Default)]
enum EpisodeStorage {
    #[default]
    Empty,
    /// The incident id and its episode.
    Single(Name, AlertEpisode),
    Indexed(Box<EpisodeIndex>),
}

/// The episodes of one subject, with the indexes that find the candidate incidents for an alert.
#[derive(Debug, Default)]
struct EpisodeIndex {
    /// The id and start time of each incident.
    incidents: Vec<(Name, Time)>,
    indexes_by_id: HashMap<Name, usize>,
    indexes_by_start: BTreeSet<(Time, usize)>,
    /// The episodes, keyed by incident index and fingerprint.
    episodes: HashMap<(usize, u64), AlertEpisode>,
    groups: HashMap<GroupKey, EpisodeGroup>,
    /// One entry per episode: its group, whether it is unresolved, its end time (or last firing time if unresolved),
    /// and its fingerprint.
    episode_ends: BTreeSet<(GroupKey, bool, Time, u64)>,
    /// The time extent of each group, keyed by alertname hash.
    extents: OverlapIndex,
    /// One entry per group with an unresolved episode: its alertname hash, its closing time and its incident index.
    open_groups: BTreeSet<(u64, Time, usize)>,
}

/// The aggregated timestamps of the episodes that share a [`GroupKey`].
#[derive(Debug, Clone, Copy)]
struct EpisodeGroup {
    first_start: Time,
    /// The maximum of all start and end times in the group.
    latest_time: Time,
    /// The time at which `give_up_after` closes the group, or `None` if all of its episodes have resolved.
    closes_at: Option<Time>,
}

impl EpisodeGroup {
    fn get_extent(&self) -> (Time, Time) {
        (self.first_start, self.closes_at.map_or(self.latest_time, |closes_at| closes_at.max(self.latest_time)))
    }
}

/// The rule that matches an alert to an incident. Variants are ordered from the strongest to the weakest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MatchStrength {
    Repeat,
    /// The label sets are equal. Start times may differ, because Alertmanager's `startsAt` can change within one
    /// episode.
    SameLabels,
    SameName,
    StartedTogether,
}

/// The properties of one incident that determine whether a given alert belongs to it.
struct IncidentCandidate<'a> {
    id: &'a Name,
    started_at: Time,
    /// The incident's episode with the alert's fingerprint.
    matching_episode: Option<&'a AlertEpisode>,
    /// The first start time and the state of the incident's episodes with the alert's name.
    matching_group: Option<(Time, FiringState)>,
}

impl SubjectHistory {
    pub fn count_episodes(&self) -> usize {
        match &self.0 {
            EpisodeStorage::Empty => 0,
            EpisodeStorage::Single(..) => 1,
            EpisodeStorage::Indexed(index) => index.episodes.len(),
        }
    }

    pub fn get_episode(&self, incident_id: &str, fingerprint: u64) -> Option<&AlertEpisode> {
        match &self.0 {
            EpisodeStorage::Empty => None,
            EpisodeStorage::Single(id, episode) => {
                (*id == incident_id && episode.fingerprint == fingerprint).then_some(episode)
            }
            EpisodeStorage::Indexed(index) => {
                index.episodes.get(&(*index.indexes_by_id.get(incident_id)?, fingerprint))
            }
        }
    }

    /// Returns the episodes of the incident `incident_id`, sorted by fingerprint. It scans all of the subject's episodes.
    pub fn list_episodes(&self, incident_id: &str) -> Vec<AlertEpisode> {
        match &self.0 {
            EpisodeStorage::Empty => Vec::new(),
            EpisodeStorage::Single(id, episode) => Vec::from_iter((*id == incident_id).then(|| episode.clone())),
            EpisodeStorage::Indexed(index) => index.list_episodes(incident_id),
        }
    }

    /// Returns the state at `now` of the alerts named `alertname` in the incident `incident_id`, or `None` if there are
    /// no such alerts.
    pub fn get_firing_state(
        &self,
        incident_id: &str,
        alertname: &str,
        now: Time,
        rules: &IncidentRules,
    ) -> Option<FiringState> {
        match &self.0 {
            EpisodeStorage::Empty => None,
            EpisodeStorage::Single(id, episode) => (*id == incident_id && episode.alertname == alertname)
                .then(|| compute_firing_state([episode], now, rules)),
            EpisodeStorage::Indexed(index) => {
                let key = (hash_name(alertname), *index.indexes_by_id.get(incident_id)?);
                index.groups.contains_key(&key).then(|| index.get_group_state(key, now, rules))
            }
        }
    }

    /// Returns the id of the incident that `delivery` belongs to, or `None` if it opens a new incident.
    pub fn find_incident(&self, delivery: &AlertDelivery, rules: &IncidentRules) -> Option<&Name> {
        match &self.0 {
            EpisodeStorage::Empty => None,
            EpisodeStorage::Single(id, episode) => {
                let group_state = self.get_firing_state(id, delivery.alert.get_name(), delivery.received_at, rules);
                let candidate = IncidentCandidate {
                    id,
                    started_at: episode.first_start,
                    matching_episode: self.get_episode(id, delivery.alert.compute_fingerprint()),
                    matching_group: group_state.map(|state| (episode.first_start, state)),
                };
                candidate.match_delivery(delivery, rules).map(|_| id)
            }
            EpisodeStorage::Indexed(index) => index.find_incident(delivery, rules),
        }
    }

    /// Merges `episode` into the incident `incident_id`, creating the incident if needed. Returns the merged episode.
    pub fn add_episode(&mut self, incident_id: &str, episode: AlertEpisode, rules: &IncidentRules) -> AlertEpisode {
        match &mut self.0 {
            EpisodeStorage::Empty => {
                self.0 = EpisodeStorage::Single(incident_id.into(), episode.clone());
                episode
            }
            EpisodeStorage::Single(id, existing)
                if *id == incident_id && existing.fingerprint == episode.fingerprint =>
            {
                existing.merge(&episode);
                existing.clone()
            }
            EpisodeStorage::Single(id, existing) => {
                let mut index = Box::<EpisodeIndex>::default();
                index.add_episode(id, existing.clone(), rules);
                self.0 = EpisodeStorage::Indexed(index);
                self.add_episode(incident_id, episode, rules)
            }
            EpisodeStorage::Indexed(index) => index.add_episode(incident_id, episode, rules).clone(),
        }
    }
}

impl EpisodeIndex {
    fn list_episodes(&self, incident_id: &str) -> Vec<AlertEpisode> {
        let index = self.indexes_by_id.get(incident_id);
        let entries = self.episodes.iter().filter(|((incident_index, _), _)| Some(incident_index) == index);
        let mut episodes: Vec<_> = entries.map(|(_, episode)| episode.clone()).collect();
        episodes.sort_unstable_by_key(|episode| episode.fingerprint);
        episodes
    }

    fn find_incident(&self, delivery: &AlertDelivery, rules: &IncidentRules) -> Option<&Name> {
        let (name_hash, start) = (hash_name(delivery.alert.get_name()), delivery.alert.starts_at);
        let end = delivery.alert.ends_at.map_or(start, |end| end.max(start));
        let open_groups =
            self.open_groups.range((name_hash, delivery.received_at, 0)..=(name_hash, Time::MAX_UTC, usize::MAX));
        let started_together =
            self.indexes_by_start.range((start - rules.join_window, 0)..=(start + rules.join_window, usize::MAX));
        let candidates =
            (self.extents.find_overlap_candidates(name_hash, start - rules.flap_window, end + rules.flap_window))
                .chain(open_groups.map(|entry| entry.2))
                .chain(started_together.map(|entry| entry.1))
                .chain(self.indexes_by_id.get(&delivery.incident_id).copied());
        self.select_incident(candidates, delivery, rules)
    }

    fn add_episode(&mut self, incident_id: &str, mut episode: AlertEpisode, rules: &IncidentRules) -> &AlertEpisode {
        let index = self.record_start(incident_id, episode.first_start);
        let (key, fingerprint) = ((hash_name(&episode.alertname), index), episode.fingerprint);
        let build_end_entry = |episode: &AlertEpisode| match episode.get_resolution_time() {
            Some(end) => (key, false, end, fingerprint),
            None => (key, true, episode.get_last_firing_time(), fingerprint),
        };
        if let Some(existing) = self.episodes.get(&(index, fingerprint)) {
            self.episode_ends.remove(&build_end_entry(existing));
            episode.merge(existing);
        }
        self.episode_ends.insert(build_end_entry(&episode));
        self.update_group(key, &episode, rules);
        self.episodes.entry((index, fingerprint)).insert_entry(episode).into_mut()
    }

    /// Creates the incident `incident_id`, or lowers its start time to `start` if that is earlier. Returns its index.
    fn record_start(&mut self, incident_id: &str, start: Time) -> usize {
        let index = *self.indexes_by_id.entry(incident_id.into()).or_insert(self.incidents.len());
        match self.incidents.get_mut(index) {
            Some((_, existing)) if *existing <= start => return index,
            Some((_, existing)) => _ = self.indexes_by_start.remove(&(std::mem::replace(existing, start), index)),
            None => self.incidents.push((incident_id.into(), start)),
        }
        self.indexes_by_start.insert((start, index));
        index
    }

    fn update_group(&mut self, key @ (name_hash, index): GroupKey, episode: &AlertEpisode, rules: &IncidentRules) {
        let closes_at = self.find_last_end(key, true).map(|(last_firing_at, _)| last_firing_at + rules.give_up_after);
        let latest_time = episode.last_end.map_or(episode.last_start, |end| end.max(episode.last_start));
        let mut group = EpisodeGroup { first_start: episode.first_start, latest_time, closes_at };
        if let Some(existing) = self.groups.get(&key) {
            self.extents.remove(name_hash, existing.get_extent(), index);
            existing.closes_at.map(|closes_at| self.open_groups.remove(&(name_hash, closes_at, index)));
            group.first_start = group.first_start.min(existing.first_start);
            group.latest_time = group.latest_time.max(existing.latest_time);
        }
        self.extents.insert(name_hash, group.get_extent(), index);
        self.open_groups.extend(closes_at.map(|closes_at| (name_hash, closes_at, index)));
        self.groups.insert(key, group);
    }

    /// Returns the time and fingerprint of the group's latest unresolved episode if `is_unresolved` is true, or of its
    /// latest resolved episode otherwise.
    fn find_last_end(&self, key: GroupKey, is_unresolved: bool) -> Option<(Time, u64)> {
        let range = (key, is_unresolved, Time::MIN_UTC, 0)..=(key, is_unresolved, Time::MAX_UTC, u64::MAX);
        self.episode_ends.range(range).next_back().map(|&(_, _, time, fingerprint)| (time, fingerprint))
    }

    fn get_group_state(&self, key: GroupKey, now: Time, rules: &IncidentRules) -> FiringState {
        let last_ends = [false, true].into_iter().filter_map(|is_unresolved| self.find_last_end(key, is_unresolved));
        compute_firing_state(last_ends.map(|(_, fingerprint)| &self.episodes[&(key.1, fingerprint)]), now, rules)
    }

    /// Returns the id of the best match for `delivery` among the incidents at `indexes`. Candidates are ranked by match
    /// strength, then by the nearest start time, then by the later start time.
    fn select_incident(
        &self,
        indexes: impl Iterator<Item = usize>,
        delivery: &AlertDelivery,
        rules: &IncidentRules,
    ) -> Option<&Name> {
        let (name_hash, fingerprint) = (hash_name(delivery.alert.get_name()), delivery.alert.compute_fingerprint());
        let matches = indexes.filter_map(|index| {
            let ((id, started_at), key) = (&self.incidents[index], (name_hash, index));
            let summarize_group =
                |group: &EpisodeGroup| (group.first_start, self.get_group_state(key, delivery.received_at, rules));
            let candidate = IncidentCandidate {
                id,
                started_at: *started_at,
                matching_episode: self.episodes.get(&(index, fingerprint)),
                matching_group: self.groups.get(&key).map(summarize_group),
            };
            let distance = (*started_at - delivery.alert.starts_at).abs();
            Some((candidate.match_delivery(delivery, rules)?, distance, Reverse((started_at, id))))
        });
        matches.min().map(|(_, _, Reverse((_, id)))| id)
    }
}

impl IncidentCandidate<'_> {
    /// Returns the strongest rule that matches `delivery` to this incident, or `None` if no rule does.
    fn match_delivery(&self, delivery: &AlertDelivery, rules: &IncidentRules) -> Option<MatchStrength> {
        let start = delivery.alert.starts_at;
        if self.matching_episode.is_some_and(|episode| (episode.first_start..=episode.last_start).contains(&start)) {
            Some(MatchStrength::Repeat)
        } else if *self.id == delivery.incident_id || self.continues_group(&delivery.alert, rules) {
            Some(if self.matching_episode.is_some() { MatchStrength::SameLabels } else { MatchStrength::SameName })
        } else {
            let distance = (self.started_at - start).abs().to_std().ok()?;
            (distance <= rules.join_window).then_some(MatchStrength::StartedTogether)
        }
    }

    /// Returns whether `alert` overlaps the episodes of `matching_group` or is less than `flap_window` from them.
    fn continues_group(&self, alert: &Alert, rules: &IncidentRules) -> bool {
        let Some((first_start, state)) = self.matching_group else { return false };
        let reaches_group = |time: Time| time + rules.flap_window > first_start;
        match state {
            FiringState::Firing => alert.ends_at.is_none_or(reaches_group),
            // A firing alert that started long before the group may be a delayed delivery, and must not reopen the
            // closed incident.
            FiringState::Resolved(end) | FiringState::TimedOut(end) => {
                alert.starts_at < end + rules.flap_window && reaches_group(alert.ends_at.unwrap_or(alert.starts_at))
            }
        }
    }
}

fn hash_name(alertname: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one(alertname)
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::grouping::build_delivery;

    #[test]
    fn inline_and_indexed_lookups_match_linear_scan() {
        let (mut random, rules) = (fastrand::Rng::with_seed(11), IncidentRules::default());
        let build_time = |minutes| "2027-01-02T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::minutes(minutes);
        let mut joined_count = 0;
        // The short histories exercise `EpisodeStorage::Single`.
        let shapes = [[(100, 80), (2_000, 80), (20_000, 80)].repeat(20), [(30, 3), (100, 3)].repeat(500)].concat();
        for (range_minutes, delivery_count) in shapes {
            let (mut history, mut reference) = (SubjectHistory::default(), EpisodeIndex::default());
            for _ in 0..delivery_count {
                let (name, pod) = (["Down", "Slow", "Full"][random.usize(..3)], format!("web-{}", random.u8(..3)));
                let labels = [("alertname", name), ("namespace", "shop"), ("pod", &pod)];
                let start = random.i64(0..range_minutes) / 7 * 7;
                let end = (random.u8(..4) > 0).then(|| start + (1 << random.u8(..9)) - 1);
                let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
                let alert = Alert {
                    labels,
                    annotations: [].into(),
                    starts_at: build_time(start),
                    ends_at: end.map(build_time),
                };
                let delay = if random.bool() { 0 } else { random.i64(-range_minutes..range_minutes) };
                let delivery = build_delivery(alert, build_time(end.unwrap_or(start) + delay), "", &rules);

                let id = history.find_incident(&delivery, &rules).cloned();
                assert_eq!(id.as_ref(), reference.select_incident(0..reference.incidents.len(), &delivery, &rules));
                joined_count += usize::from(id.is_some());
                let id = id.unwrap_or(delivery.incident_id.clone());
                let episode = history.add_episode(&id, (&delivery).into(), &rules);
                assert_eq!(&episode, reference.add_episode(&id, (&delivery).into(), &rules));
                assert_eq!(history.get_episode(&id, episode.fingerprint), Some(&episode));

                let episodes = history.list_episodes(&id);
                assert_eq!(episodes, reference.list_episodes(&id));
                let group = episodes.iter().filter(|episode| episode.alertname == name);
                let now = delivery.received_at;
                assert_eq!(
                    history.get_firing_state(&id, name, now, &rules),
                    Some(compute_firing_state(group, now, &rules))
                );
            }
        }
        assert!((1500..6000).contains(&joined_count), "{joined_count}");
    }
}
