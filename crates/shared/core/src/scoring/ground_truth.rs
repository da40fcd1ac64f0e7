//! Determines the actions that on-call took in one incident. This module has no access to proposals, so they cannot
//! bias the result.

use std::collections::BTreeSet;

use super::keys::get_target_key;
use super::relation::{Relation, classify_relation};
use super::{CoverageLevel, EvidenceTimeline, IncidentWindow, ScoringRules, VerdictFlag, VerdictReason};
use crate::Time;
use crate::action::{Action, ActionKind};
use crate::evidence::{ActorClass, NoEffectReason, Note, ObservedAction};
use crate::kubernetes::Kind;
use crate::kubernetes::drift::MAX_SELF_HEAL_DELAY;
use crate::target::{IncidentTarget, ObjectRef, Target};

/// On-call's actions in one incident, with the evidence that was considered.
#[derive(Debug)]
pub struct GroundTruth<'a> {
    /// The actions attributed to on-call, in time order.
    pub steps: Vec<ObservedAction>,
    pub ignored: Vec<(&'a ObservedAction, IgnoreReason)>,
    pub notes: Vec<&'a Note>,
    pub coverage_level: CoverageLevel,
    /// The reason why `steps` cannot be used for scoring, if any.
    pub unscored_reason: Option<VerdictReason>,
    /// The reason why on-call may have taken another step, if any. It prevents an agreement, but no other verdict.
    pub incomplete_reason: Option<VerdictReason>,
    /// Whether the target's pods use a Secret, and no source would have recorded a write to it.
    pub has_uncovered_secret: bool,
    pub flags: BTreeSet<VerdictFlag>,
}

/// The reason why a write in or near an incident's window is not one of its steps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IgnoreReason {
    NoEffect(NoEffectReason),
    Automation,
    UnknownActor,
    Gate,
    BeforeStart,
    AfterEnd,
    RoutineDeploy,
    OtherTarget,
    /// The affected workload is unknown, so it may be the incident's target.
    UnknownWorkload,
}

impl IgnoreReason {
    /// Returns the explanation that `scorer explain` prints for an ignored write.
    pub fn description(self) -> &'static str {
        match self {
            Self::NoEffect(NoEffectReason::DryRun) => "a dry run",
            Self::NoEffect(NoEffectReason::Refused) => "the API server rejected it",
            Self::NoEffect(NoEffectReason::NoChange) => "it changed nothing",
            Self::NoEffect(NoEffectReason::MetadataOnly) => "it changed only metadata",
            Self::Automation => "made by automation",
            Self::UnknownActor => "made by a service account that is not listed in [actors]",
            Self::Gate => "made by the gate",
            Self::BeforeStart => "before the alert began",
            Self::AfterEnd => "after the alert ended",
            Self::RoutineDeploy => "its pull request was opened before the problem began",
            Self::OtherTarget => "on another workload or a node",
            Self::UnknownWorkload => "the affected workload is unknown",
        }
    }
}

/// The properties of an incident that are needed to attribute writes to it.
pub(super) struct IncidentContext<'s> {
    pub id: &'s str,
    pub incident_target: &'s IncidentTarget,
    pub window: IncidentWindow,
    pub assumed_complete: bool,
    /// Whether the alert identifies an HPA. The most likely fix is then an HPA edit, which events do not record.
    pub is_hpa_alert: bool,
    /// The window that ends last among the earlier-starting incidents on the same target.
    pub earlier_window: Option<IncidentWindow>,
    /// The windows of later-starting incidents on the same target, up to and including the first one that starts after
    /// this incident ends.
    pub later_windows: Vec<IncidentWindow>,
}

/// The maximum number of unrelated writes retained per ignore reason. It is enough to show a reviewer that the
/// namespace had other activity.
const MAX_UNRELATED_WRITES: usize = 10;

impl<'a> GroundTruth<'a> {
    pub(super) fn from_timeline(
        context: &IncidentContext<'a>,
        timeline: &'a EvidenceTimeline,
        rules: &ScoringRules,
    ) -> Self {
        let IncidentContext { incident_target, window, .. } = context;
        let mut ground_truth = Self {
            steps: Vec::new(),
            ignored: Vec::new(),
            notes: find_incident_notes(context, timeline, rules),
            coverage_level: match timeline.compute_coverage_level(&incident_target.target, window) {
                _ if context.assumed_complete => CoverageLevel::Full,
                CoverageLevel::Inferred if context.is_hpa_alert => CoverageLevel::Incomplete,
                coverage_level => coverage_level,
            },
            unscored_reason: None,
            incomplete_reason: None,
            has_uncovered_secret: !context.assumed_complete
                && incident_target.related.iter().any(|object| object.kind == Kind::Secret.as_str())
                && !timeline.covers_secrets(&incident_target.target, window),
            flags: BTreeSet::new(),
        };
        for (observed, affected) in find_target_writes(context, timeline, rules) {
            ground_truth.classify_write(observed, affected, window, rules);
        }
        ground_truth.collect_unrelated_writes(context, timeline);
        ground_truth.infer_config_change(context);
        ground_truth.apply_notes(context, rules);
        ground_truth.unscored_reason =
            ground_truth.unscored_reason.or_else(|| ground_truth.find_unscored_reason(context));
        ground_truth.incomplete_reason = ground_truth.find_incomplete_reason();
        ground_truth.add_flags(window);
        ground_truth
    }

    /// Appends `observed`, an action on `affected`, to either `steps` or `ignored`. A step whose time range is only partly inside the window
    /// becomes `Unclear`.
    fn classify_write(
        &mut self,
        observed: &'a ObservedAction,
        affected: &Target,
        window: &IncidentWindow,
        rules: &ScoringRules,
    ) {
        let is_within_clock_skew =
            |boundary: Time| (observed.at - rules.clock_skew..=observed.at + rules.clock_skew).contains(&boundary);
        if observed.is_effective_human_action()
            && (is_within_clock_skew(window.from) || is_within_clock_skew(window.to))
        {
            self.flags.insert(VerdictFlag::NearEdge);
        }
        let ignore_reason = match (observed.no_effect_reason, observed.actor_class) {
            (Some(no_effect_reason), _) => IgnoreReason::NoEffect(no_effect_reason),
            (_, ActorClass::Automation) if window.contains(observed.at) && self.may_be_requested(observed) => {
                IgnoreReason::UnknownActor
            }
            (_, ActorClass::Automation) => IgnoreReason::Automation,
            _ if observed.at < window.from => IgnoreReason::BeforeStart,
            _ if observed.get_earliest_time() > window.to => IgnoreReason::AfterEnd,
            (_, ActorClass::Unknown) => IgnoreReason::UnknownActor,
            (_, ActorClass::Gate) => IgnoreReason::Gate,
            _ if observed.requested_at.is_some_and(|opened_at| opened_at < window.from) => IgnoreReason::RoutineDeploy,
            (_, ActorClass::Human | ActorClass::Gitops) => {
                let mut step = observed.clone();
                let written = std::mem::replace(&mut step.action.target, affected.clone());
                if !written.matches(affected)
                    && let Some(kind) = &written.workload_kind
                {
                    step.object.get_or_insert_with(|| ObjectRef::new(kind, &written.workload));
                }
                if !window.contains(step.get_earliest_time()) || !window.contains(step.at) {
                    step.action = Action::new(ActionKind::Unclear, step.action.target);
                }
                return self.steps.push(step);
            }
        };
        self.ignored.push((observed, ignore_reason));
    }

    /// Returns whether a person may have caused `observed`, a write by automation, through an object that the evidence
    /// lacks. That applies if nothing earlier in the incident explains it, and it either reverts drift, as a manual sync
    /// does, or edits an HPA, as KEDA does after its ScaledObject is changed.
    fn may_be_requested(&self, observed: &ObservedAction) -> bool {
        let edits_hpa = observed.action.kind == ActionKind::Edit
            && observed.object.as_ref().is_some_and(|object| object.kind == Kind::HorizontalPodAutoscaler.as_str());
        let explains_reversion = |(write, ignore_reason): &(&ObservedAction, IgnoreReason)| match ignore_reason {
            IgnoreReason::Automation => !write.reverts_drift && observed.at - write.at <= MAX_SELF_HEAL_DELAY,
            other => *other == IgnoreReason::Gate,
        };
        self.steps.is_empty() && (edits_hpa || observed.reverts_drift && !self.ignored.iter().any(explains_reversion))
    }

    /// Appends to `ignored` the human writes in the window that affect other targets or an unknown workload.
    fn collect_unrelated_writes(
        &mut self,
        IncidentContext { incident_target, window, .. }: &IncidentContext<'a>,
        timeline: &'a EvidenceTimeline,
    ) {
        let namespace = incident_target.target.namespace.as_deref();
        let namespace_writes = timeline.find_human_actions(namespace, window);
        let iter_writes = |relation| {
            namespace_writes.clone().filter(move |observed| classify_relation(observed, incident_target) == relation)
        };
        let cluster_wide_writes =
            namespace.map(|_| timeline.find_writes_by_name((None, ""), window.from, window.to)).into_iter().flatten();
        let unknown_workload_writes =
            iter_writes(Relation::Unknown).chain(cluster_wide_writes.filter(|write| write.is_effective_human_action()));
        // ConfigMaps are last, so that they cannot displace a write that `find_incomplete_reason` needs.
        let (config_map_writes, other_writes): (Vec<_>, Vec<_>) =
            unknown_workload_writes.partition(|write| write.action.target.has_kind(Kind::ConfigMap));
        self.ignored.extend(
            other_writes
                .into_iter()
                .chain(config_map_writes)
                .take(MAX_UNRELATED_WRITES)
                .map(|observed| (observed, IgnoreReason::UnknownWorkload)),
        );
        let node_writes = namespace.map(|_| timeline.find_human_actions(None, window)).into_iter().flatten();
        let drains = node_writes.filter(|observed| observed.action.kind == ActionKind::Drain);
        let other_target_writes = iter_writes(Relation::Unrelated).chain(drains);
        self.ignored.extend(
            other_target_writes.take(MAX_UNRELATED_WRITES).map(|observed| (observed, IgnoreReason::OtherTarget)),
        );
    }

    /// Inserts an `Unclear` step if one actor edited a ConfigMap with no known consumer and then restarted the target,
    /// because the two writes are probably related. This is skipped if the runner resolved the target's related
    /// objects, which show whether it mounts that ConfigMap.
    fn infer_config_change(&mut self, IncidentContext { incident_target, .. }: &IncidentContext) {
        let restart = self
            .steps
            .last()
            .filter(|step| step.action.kind.is_pod_replacement() && incident_target.related.is_empty());
        let edit = restart.and_then(|restart| {
            let precedes_restart = |edit: &ObservedAction| edit.actor == restart.actor && edit.at <= restart.at;
            self.ignored
                .iter()
                .find(|(edit, ignore_reason)| *ignore_reason == IgnoreReason::UnknownWorkload && precedes_restart(edit))
        });
        if let Some(&(edit, _)) = edit {
            let index = self.steps.partition_point(|step| step.at < edit.at);
            self.steps.insert(
                index,
                ObservedAction {
                    action: Action::new(ActionKind::Unclear, incident_target.target.clone()),
                    ..edit.clone()
                },
            );
        }
    }

    /// Applies `notes`, which are the weakest source. They supply steps or arguments that other sources lack or report
    /// as unclear, and never override another source.
    fn apply_notes(&mut self, IncidentContext { incident_target, window, .. }: &IncidentContext, rules: &ScoringRules) {
        let build_step = |note: &&Note| {
            let step = note.to_incident_step(&incident_target.target, window.from, window.to)?;
            // A time at or after the end of the incident is the time of the note or of the resolution, not of the
            // action.
            let note_time = note.not_before.or(note.at).filter(|&time| time < window.to);
            let earliest = note_time.unwrap_or(window.from);
            let not_before = Some(earliest.max(window.get_earliest_response(rules))).filter(|&time| time < step.at);
            Some(ObservedAction { not_before, ..step })
        };
        let note_steps: Vec<_> = self.notes.iter().filter_map(build_step).collect();
        let has_only_unclear_steps =
            !self.steps.is_empty() && self.steps.iter().all(|step| step.action.kind == ActionKind::Unclear);
        let has_unattributed_write = [IgnoreReason::UnknownWorkload, IgnoreReason::UnknownActor]
            .into_iter()
            .any(|ignore_reason| self.has_ignored_write(ignore_reason));
        if note_steps.is_empty() {
            if !self.notes.is_empty() && self.coverage_level == CoverageLevel::Incomplete {
                self.coverage_level = CoverageLevel::Inferred;
            }
        } else if has_only_unclear_steps {
            // Keep the time from the stronger source, because it determines whether the agent's read was late.
            let at = self.steps[0].get_earliest_time().max(window.from);
            self.steps = note_steps.into_iter().map(|step| ObservedAction { at, not_before: None, ..step }).collect();
        } else if !self.steps.is_empty() {
            for step in &mut self.steps {
                if let Some(note_step) = note_steps.iter().rfind(|note_step| note_step.action.kind == step.action.kind)
                {
                    step.inferred |= step.action.arguments.fill_missing_from(&note_step.action.arguments);
                }
            }
        } else if self.coverage_level == CoverageLevel::Full && !has_unattributed_write {
            self.unscored_reason = Some(VerdictReason::UnclearAction);
        } else {
            self.steps = note_steps;
        }
    }

    fn find_unscored_reason(&self, context: &IncidentContext) -> Option<VerdictReason> {
        let last_step = self.steps.last();
        let is_last_actor_unknown = (self.ignored.iter()).any(|(write, ignore_reason)| {
            *ignore_reason == IgnoreReason::UnknownActor && last_step.is_none_or(|step| step.at < write.at)
        });
        let belongs_to_later_incident =
            |step: &ObservedAction| context.later_windows.iter().any(|window| window.contains(step.at));
        match last_step {
            _ if self.has_ignored_write(IgnoreReason::Gate) => Some(VerdictReason::GateActed),
            _ if self.steps.iter().any(belongs_to_later_incident) => Some(VerdictReason::Confounded),
            _ if is_last_actor_unknown => Some(VerdictReason::UnknownActor),
            Some(step) => (step.action.kind == ActionKind::Unclear).then_some(VerdictReason::UnclearAction),
            None if self.has_ignored_write(IgnoreReason::RoutineDeploy) => Some(VerdictReason::Confounded),
            None if self.has_ignored_write(IgnoreReason::UnknownWorkload) => Some(VerdictReason::UnclearAction),
            // The HPA's scale target is unknown, so a write to another workload may be a write to that target.
            None if context.incident_target.target.has_kind(Kind::HorizontalPodAutoscaler)
                && self.has_ignored_write(IgnoreReason::OtherTarget) =>
            {
                Some(VerdictReason::UnclearAction)
            }
            None if self.has_uncovered_secret && self.notes.is_empty() => Some(VerdictReason::NoCoverage),
            None => (self.coverage_level == CoverageLevel::Incomplete).then_some(VerdictReason::NoCoverage),
        }
    }

    /// A note is on-call's own account of the fix, so with one no step is presumed to be missing.
    fn find_incomplete_reason(&self) -> Option<VerdictReason> {
        let find_reason = |(write, ignore_reason): &(&ObservedAction, IgnoreReason)| match ignore_reason {
            // A ConfigMap that the target uses is related, and `infer_config_change` applies if those are not known.
            IgnoreReason::UnknownWorkload if !write.action.target.has_kind(Kind::ConfigMap) => {
                Some(VerdictReason::UnclearAction)
            }
            IgnoreReason::UnknownActor if write.has_unknown_workload() => Some(VerdictReason::UnknownActor),
            _ => None,
        };
        // A pod reads most Secrets only when it starts, so a restart is the usual second half of a rotation.
        let may_follow_rotation =
            self.has_uncovered_secret && self.steps.iter().all(|step| step.action.kind.is_pod_replacement());
        let reason =
            self.ignored.iter().find_map(find_reason).or(may_follow_rotation.then_some(VerdictReason::NoCoverage));
        reason.filter(|_| self.notes.is_empty())
    }

    fn add_flags(&mut self, window: &IncidentWindow) {
        let has_steps = !self.steps.is_empty();
        let has_action_before_start = self.ignored.iter().any(|(write, ignore_reason)| {
            *ignore_reason == IgnoreReason::BeforeStart && write.is_effective_human_action()
        });
        let flags = [
            (
                VerdictFlag::Inferred,
                self.coverage_level == CoverageLevel::Inferred || self.steps.iter().any(|step| step.inferred),
            ),
            (VerdictFlag::PartlyCovered, has_steps && self.coverage_level == CoverageLevel::Incomplete),
            (VerdictFlag::AssumedWindow, window.is_end_assumed),
            (
                VerdictFlag::ActionElsewhere,
                self.has_ignored_write(IgnoreReason::OtherTarget)
                    || self.has_ignored_write(IgnoreReason::UnknownWorkload),
            ),
            (VerdictFlag::ActionBeforeStart, has_action_before_start),
            (VerdictFlag::RoutineDeploy, self.has_ignored_write(IgnoreReason::RoutineDeploy)),
        ];
        self.flags.extend(flags.into_iter().filter_map(|(flag, applies)| applies.then_some(flag)));
    }

    fn has_ignored_write(&self, reason: IgnoreReason) -> bool {
        self.ignored.iter().any(|(_, ignore_reason)| *ignore_reason == reason)
    }
}

/// Returns the writes to the target, its related objects and its dependencies, each with the workload that it affects.
/// They are in time order, from `lead_time` before the window to `clock_skew` after it.
fn find_target_writes<'a>(
    context: &IncidentContext<'a>,
    timeline: &'a EvidenceTimeline,
    rules: &ScoringRules,
) -> Vec<(&'a ObservedAction, &'a Target)> {
    let IncidentContext { incident_target, window, .. } = *context;
    let (namespace, workload) = get_target_key(&incident_target.target);
    let names = incident_target.related.iter().map(|object| object.name.as_str()).filter(|&name| name != workload);
    let keys = [workload].into_iter().chain(names).map(|name| (namespace, name));
    let (from, to) = (window.from - rules.lead_time, window.to + rules.clock_skew);
    let mut writes: Vec<_> = (keys.chain(incident_target.get_dependencies().iter().map(get_target_key)))
        .flat_map(|key| timeline.find_writes_by_name(key, from, to))
        .filter_map(|observed| match classify_relation(observed, incident_target) {
            Relation::Affects(affected) => Some((observed, affected)),
            Relation::Unrelated | Relation::Unknown => None,
        })
        .collect();
    writes.sort_by_key(|(observed, _)| observed.at);
    // A write to a shared ConfigMap appears once per consumer.
    writes.dedup_by(|(left, _), (right, _)| {
        (left.source, &left.id, left.action.kind) == (right.source, &right.id, right.action.kind)
    });
    writes
}

/// Returns the notes that have the incident's id, and those whose target and time match this incident and no other.
fn find_incident_notes<'a>(
    context: &IncidentContext,
    timeline: &'a EvidenceTimeline,
    rules: &ScoringRules,
) -> Vec<&'a Note> {
    let overlaps_window = |note: &Note, window: &IncidentWindow| {
        note.overlaps_interval(window.from - rules.clock_skew, window.to + rules.lead_time)
    };
    let iter_other_windows = || context.earlier_window.iter().chain(&context.later_windows);
    let time_matched_notes = (timeline.find_target_notes(&context.incident_target.target)).filter(|note| {
        overlaps_window(note, &context.window) && !iter_other_windows().any(|window| overlaps_window(note, window))
    });
    let mut notes: Vec<_> = timeline.get_incident_notes(context.id).iter().copied().chain(time_matched_notes).collect();
    notes.sort_by_key(|note| note.at);
    notes
}
