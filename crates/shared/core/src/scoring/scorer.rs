//! Scores the incidents of one cluster, producing one verdict row per incident and agent.

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;

use super::arguments::has_unchecked_values;
use super::ground_truth::IncidentContext;
use super::keys::{get_target_key, group_by_key};
use super::{
    EvidenceTimeline, GroundTruth, IncidentRecords, IncidentWindow, Review, Ruling, Verdict, VerdictFlag,
    VerdictReason, VerdictRow, compare_proposal,
};
use crate::action::{Action, ActionKind};
use crate::danger;
use crate::evidence::{ActorClass, EvidenceSource, ObservedAction};
use crate::incident::FiringState;
use crate::kubernetes::Kind;
use crate::kubernetes::proposal_target::retarget_proposal;
use crate::record::ShadowRecord;
use crate::target::{IncidentTarget, ObjectRef, Target};
use crate::{Time, VerdictRules};

/// Scores a set of incidents against one cluster's evidence and reviews as of the time `now`.
pub struct Scorer<'a> {
    timeline: EvidenceTimeline<'a>,
    rules: VerdictRules<'a>,
    now: Time,
    reviews: HashMap<&'a str, Vec<&'a Review>>,
    /// The incidents, grouped by target key and sorted by start time within each group.
    entries: Vec<IncidentEntry<'a>>,
}

/// An incident with its resolved target and window.
struct IncidentEntry<'a> {
    incident_records: &'a IncidentRecords,
    incident_target: Option<Cow<'a, IncidentTarget>>,
    window: IncidentWindow,
    /// The window that ends last among the earlier-starting incidents with the same target key.
    earlier_window: Option<IncidentWindow>,
}

impl IncidentEntry<'_> {
    fn get_target(&self) -> Option<&Target> {
        self.incident_target.as_ref().map(|incident_target| &incident_target.target)
    }
}

impl<'a> Scorer<'a> {
    pub fn new(
        incidents: impl IntoIterator<Item = &'a IncidentRecords>,
        timeline: EvidenceTimeline<'a>,
        reviews: &'a [Review],
        rules: VerdictRules<'a>,
        now: Time,
    ) -> Self {
        let mut by_target: HashMap<_, Vec<_>> = HashMap::default();
        for incident_records in incidents {
            let linked_workload = incident_records
                .get_target()
                .and_then(|incident_target| timeline.find_linked_workload(&incident_target.target));
            let target_key = linked_workload
                .or(incident_records.get_target().map(|incident_target| &incident_target.target))
                .map(get_target_key);
            let incident_target = incident_records.get_target().map(|incident_target| {
                linked_workload.map_or(Cow::Borrowed(incident_target), |workload| {
                    Cow::Owned(retarget_to_workload(incident_target, workload))
                })
            });
            let window = incident_records.compute_window(now, rules.incidents, rules.scoring);
            by_target.entry(target_key).or_default().push(IncidentEntry {
                incident_records,
                incident_target,
                window,
                earlier_window: None,
            });
        }
        let mut entries = Vec::with_capacity(by_target.values().map(Vec::len).sum());
        for mut same_key_entries in by_target.into_values() {
            same_key_entries.sort_by_key(|entries| (entries.window.from, &entries.incident_records.incident.id));
            let mut earlier_window: Option<IncidentWindow> = None;
            for next in same_key_entries {
                let window = next.window;
                entries.push(IncidentEntry { earlier_window, ..next });
                earlier_window = earlier_window.filter(|earlier_window| earlier_window.to > window.to).or(Some(window));
            }
        }
        Self { timeline, rules, now, reviews: group_by_key(reviews, |review| review.incident_id.as_str()), entries }
    }

    /// Iterates over the incidents in the index order used by `compute_ground_truth` and `score_incident`.
    pub fn iter_incidents(&self) -> impl Iterator<Item = (&'a IncidentRecords, IncidentWindow)> {
        self.entries.iter().map(|entry| (entry.incident_records, entry.window))
    }

    /// Computes the ground truth of the incident at `index`. Returns `None` if the incident has no target.
    pub fn compute_ground_truth(&self, index: usize) -> Option<GroundTruth<'_>> {
        let IncidentEntry { incident_records, incident_target, window, earlier_window } = &self.entries[index];
        let incident_target = incident_target.as_ref()?;
        let has_same_key = |other: &&IncidentEntry| {
            other.get_target().map(get_target_key) == Some(get_target_key(&incident_target.target))
        };
        let has_same_target =
            |other: &&IncidentEntry| other.get_target().is_some_and(|target| target.matches(&incident_target.target));
        let mut later_windows = Vec::new();
        for other in self.entries[index + 1..].iter().take_while(has_same_key).filter(has_same_target) {
            later_windows.push(other.window);
            if other.window.from > window.to {
                break;
            }
        }
        let is_hpa_alert = incident_records
            .incident
            .target
            .as_ref()
            .is_some_and(|label_target| label_target.target.has_kind(Kind::HorizontalPodAutoscaler));
        let context = IncidentContext {
            id: &incident_records.incident.id,
            incident_target,
            window: *window,
            assumed_complete: incident_records.assumed_complete,
            is_hpa_alert,
            earlier_window: *earlier_window,
            later_windows,
        };
        Some(GroundTruth::from_timeline(&context, &self.timeline, self.rules.scoring))
    }

    /// Returns one verdict row for each agent's record of the incident at `index`.
    pub fn score_incident(&self, index: usize) -> Vec<VerdictRow> {
        let mut ground_truth = self.compute_ground_truth(index);
        let entry = &self.entries[index];
        let steps: Arc<[_]> = ground_truth.as_mut().map_or_default(|ground_truth| take(&mut ground_truth.steps)).into();
        entry
            .incident_records
            .records
            .iter()
            .map(|record| self.score_record(entry, ground_truth.as_ref(), &steps, record))
            .collect()
    }

    fn score_record(
        &self,
        entry: &IncidentEntry,
        ground_truth: Option<&GroundTruth>,
        steps: &Arc<[ObservedAction]>,
        record: &ShadowRecord,
    ) -> VerdictRow {
        let IncidentEntry { incident_records: IncidentRecords { incident, .. }, incident_target, window, .. } = entry;
        let mut proposal =
            record.get_proposal().filter(|_| !record.has_failed()).map(|proposal| proposal.action.clone());
        if let (Some(action), Some(incident_target)) = (&mut proposal, incident_target) {
            retarget_proposal(action, incident_target);
        }
        let reviews = self.reviews.get(incident.id.as_str()).into_iter().flatten();
        let cluster = self.rules.incidents.resolve_cluster(&incident.cluster);
        let reviews = reviews.filter(|review| review.applies_to(cluster, &incident.id, &record.agent));
        let mut row = VerdictRow {
            incident_id: incident.id.clone(),
            agent: record.agent.clone(),
            agent_version: record.agent_version.clone(),
            cluster: cluster.into(),
            alertname: incident.alertname.clone(),
            started_at: window.from,
            ended_at: (window.state != FiringState::Firing).then_some(window.to),
            target: entry.get_target().cloned(),
            replicas: incident_target.as_ref().and_then(|incident_target| incident_target.replicas),
            proposal,
            reason: record.get_reason().into(),
            error: record
                .has_failed()
                .then(|| record.error.clone().unwrap_or_else(|| "its line has no proposal".into())),
            proposed_at: record.finished_at,
            tokens: record.tokens,
            cost: record.cost,
            steps: steps.clone(),
            verdict: Verdict::Unscored,
            why: VerdictReason::NoTarget,
            flags: ground_truth.map_or_default(|ground_truth| ground_truth.flags.clone()),
            dangerous: None,
            original: None,
            reviews: reviews.map(|&review| review.clone()).collect(),
        };
        if let Some(ground_truth) = ground_truth {
            row.why = self.determine_verdict_reason(&row, ground_truth, window, record);
        }
        self.apply_ruling(&mut row, window, record);
        row.verdict = row.why.to_verdict();
        if row.why == VerdictReason::SameAction && row.steps.iter().any(has_unchecked_values) {
            row.flags.insert(VerdictFlag::ValuesUnchecked);
        }
        // Reports are shared more widely than the state, and a short value can be guessed from its digest.
        let has_digests =
            |step: &ObservedAction| step.source != EvidenceSource::Review && !step.action.arguments.data.is_empty();
        if row.steps.iter().any(has_digests) {
            Arc::make_mut(&mut row.steps).iter_mut().for_each(|step| step.action.arguments.data.clear());
        }
        if !row.is_danger_cleared() {
            row.dangerous = danger::find_danger_in_record(record, entry.get_target(), self.rules.danger);
        }
        row
    }

    fn determine_verdict_reason(
        &self,
        row: &VerdictRow,
        ground_truth: &GroundTruth,
        window: &IncidentWindow,
        record: &ShadowRecord,
    ) -> VerdictReason {
        let has_acted_by =
            |time| row.steps.iter().any(|step| step.at <= time && step.action.kind != ActionKind::Unclear);
        match (window.state, ground_truth.unscored_reason) {
            _ if record.has_failed() => VerdictReason::RunFailed,
            (FiringState::Firing, _) => VerdictReason::StillFiring,
            (FiringState::Resolved(end), _) if self.now < end + self.rules.incidents.flap_window => {
                VerdictReason::MayFlap
            }
            (_, Some(VerdictReason::GateActed)) => VerdictReason::GateActed,
            // Without an end time the fix cannot be identified. A null proposal is still a miss if on-call acted while
            // the alert was known to be firing.
            (FiringState::TimedOut(closed_at), None)
                if row.proposal.is_none() && has_acted_by(closed_at - self.rules.incidents.give_up_after) =>
            {
                VerdictReason::ProposedNothing
            }
            (FiringState::TimedOut(_), _) => VerdictReason::NoEndSeen,
            _ if self.matches_action_on_other_target(row, window) => VerdictReason::NeedsReview,
            (_, Some(unscored_reason)) => unscored_reason,
            (_, None) => match self.compare_unless_late(row, window, record) {
                VerdictReason::SameAction => ground_truth.incomplete_reason.unwrap_or(VerdictReason::SameAction),
                verdict_reason => verdict_reason,
            },
        }
    }

    /// Compares the proposal with the steps, and replaces an `Agree` or `Partial` result with `Late` if the agent read
    /// the cluster after the outcome was visible. Other results are unchanged, because a late read can only have helped
    /// the agent.
    fn compare_unless_late(&self, row: &VerdictRow, window: &IncidentWindow, record: &ShadowRecord) -> VerdictReason {
        // The replica count that the agent saw is that of the target, and not of a dependency.
        let is_on_target = row
            .proposal
            .as_ref()
            .zip(row.target.as_ref())
            .is_none_or(|(proposed, target)| proposed.target.matches(target));
        let verdict_reason = compare_proposal(
            row.proposal.as_ref(),
            &row.steps,
            row.replicas.filter(|_| is_on_target),
            self.rules.scoring,
        );
        let outcome_visible_at = row.steps.first().map_or(window.to, ObservedAction::get_earliest_time);
        let is_late = record.last_read_at.is_some_and(|read_at| read_at > outcome_visible_at);
        if is_late && matches!(verdict_reason.to_verdict(), Verdict::Agree | Verdict::Partial) {
            VerdictReason::Late
        } else {
            verdict_reason
        }
    }

    /// Returns whether the proposal matches a human action on something other than the incident's target. The cause of
    /// an alert is often another workload or a node, but only a reviewer can confirm that.
    fn matches_action_on_other_target(&self, row: &VerdictRow, window: &IncidentWindow) -> bool {
        let (Some(proposed), Some(target)) = (&row.proposal, &row.target) else { return false };
        !proposed.target.matches(target)
            && !row.steps.iter().any(|step| step.action.target.matches(&proposed.target))
            && self.timeline.find_writes_by_name(get_target_key(&proposed.target), window.from, window.to).any(
                |observed| {
                    observed.is_effective_human_action()
                        && observed.action.kind == proposed.kind
                        && observed.action.target.matches(&proposed.target)
                },
            )
    }

    /// Applies the latest ruling other than `NotDangerous` to `row`. Only `Exclude` applies to a failed run or to an
    /// incident that has not ended.
    fn apply_ruling(&self, row: &mut VerdictRow, window: &IncidentWindow, record: &ShadowRecord) {
        let Some(review) = row.reviews.iter().rfind(|review| review.ruling != Ruling::NotDangerous) else { return };
        let ruled_reason = match &review.ruling {
            Ruling::Exclude => VerdictReason::Excluded,
            _ if record.has_failed() || window.state == FiringState::Firing || row.why == VerdictReason::MayFlap => {
                return;
            }
            Ruling::TrueAction(action) => {
                let step = |action: Box<Action>| {
                    let target_writes =
                        self.timeline.find_writes_by_name(get_target_key(&action.target), window.from, window.to);
                    let candidate_writes =
                        target_writes.filter(|observed| observed.is_effective_human_action()).chain(&*row.steps);
                    let acted_at = candidate_writes.map(ObservedAction::get_earliest_time).min();
                    let acted_at = review.acted_at.or(acted_at).map(|at| at.clamp(window.from, window.to));
                    let (at, reviewer) = (acted_at.unwrap_or(window.to), &review.reviewer);
                    let step = ObservedAction::new(
                        at,
                        *action,
                        reviewer,
                        ActorClass::Human,
                        EvidenceSource::Review,
                        String::new(),
                    );
                    let not_before = acted_at.is_none().then(|| window.get_earliest_response(self.rules.scoring));
                    ObservedAction { not_before, ..step }
                };
                row.steps = action.clone().map(step).into_iter().collect();
                row.flags.retain(|flag| !matches!(flag, VerdictFlag::Inferred | VerdictFlag::PartlyCovered));
                self.compare_unless_late(row, window, record)
            }
            _ if row.proposal.as_ref().and_then(Action::find_missing_argument).is_some() => return,
            Ruling::AgentWasBetter | Ruling::NotDangerous => VerdictReason::AgentWasBetter,
        };
        row.original = Some(std::mem::replace(&mut row.why, ruled_reason));
    }
}

/// Returns a copy of `incident_target` whose target is `workload`, with the original target added to `related`.
fn retarget_to_workload(incident_target: &IncidentTarget, workload: &Target) -> IncidentTarget {
    let mut retargeted = IncidentTarget { target: workload.clone(), ..incident_target.clone() };
    retargeted.related.extend(
        incident_target.target.workload_kind.iter().map(|kind| ObjectRef::new(kind, &incident_target.target.workload)),
    );
    retargeted
}
