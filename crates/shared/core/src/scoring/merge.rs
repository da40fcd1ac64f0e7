//! Deduplicates observations of the same write from several sources. The strongest source's observation is retained,
//! and its missing fields are filled from the others.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::ScoringRules;
use super::arguments::are_known_and_different;
use super::coverage::NamespaceIntervals;
use super::keys::{get_target_key, group_by_key};
use crate::action::{ActionArguments, ActionKind};
use crate::evidence::{ActorClass, Coverage, EvidenceSource, Findings, ObservedAction};

/// An action observed by one or more sources, with copy-on-write semantics. Most actions are never modified, and a
/// `Cow` would be as large as an owned copy.
#[derive(Debug)]
pub struct MergedAction<'a> {
    /// The observation from the strongest source. Merging never changes its target.
    pub(super) strongest: &'a ObservedAction,
    amended: Option<Box<ObservedAction>>,
}

impl Deref for MergedAction<'_> {
    type Target = ObservedAction;

    fn deref(&self) -> &ObservedAction {
        self.amended.as_deref().unwrap_or(self.strongest)
    }
}

impl<'a> MergedAction<'a> {
    fn new(strongest: &'a ObservedAction) -> Self {
        Self { strongest, amended: None }
    }

    fn to_mut(&mut self) -> &mut ObservedAction {
        self.amended.get_or_insert_with(|| self.strongest.clone().into())
    }

    fn into_unclear(mut self) -> Self {
        let action = &mut self.to_mut().action;
        (action.kind, action.arguments) = (ActionKind::Unclear, ActionArguments::default());
        self
    }
}

/// Returns the deduplicated actions of all sources in `findings`, in time order.
pub fn merge_sources<'a>(findings: &'a Findings, rules: &ScoringRules) -> Vec<MergedAction<'a>> {
    let by_workload = group_by_key(&findings.actions, |observed| get_target_key(&observed.action.target));
    let by_workload: BTreeMap<_, _> = by_workload.into_iter().collect();
    let merger = SourceMerger::new(&findings.coverage, rules);
    let mut actions: Vec<_> =
        by_workload.values().flat_map(|observations| merger.merge_workload_actions(observations)).collect();
    actions.sort_by_cached_key(|observed| observed.at);
    actions
}

/// Returns whether `left` says more about a write than `right` does. Both are the actions that one source reported for
/// that write.
pub fn is_more_complete(left: &[ObservedAction], right: &[ObservedAction]) -> bool {
    // Ranks compare lexicographically, with the most significant criterion first.
    let compute_rank = |observed: &ObservedAction| {
        let has_no_effect = observed.no_effect_reason.is_some();
        [
            has_no_effect || observed.action.kind != ActionKind::Unclear,
            !observed.inferred,
            !observed.has_unknown_workload(),
            // These properties can be determined only if the previous state of the object was known.
            has_no_effect || observed.previous_replicas.is_some() || observed.action.kind == ActionKind::Rollback,
            has_no_effect || observed.action.arguments != ActionArguments::default(),
        ]
    };
    left.iter().map(compute_rank).max() > right.iter().map(compute_rank).max()
}

struct SourceMerger<'a> {
    rules: &'a ScoringRules,
    audit_coverage: NamespaceIntervals,
    /// The intervals covered by the audit log or the watcher.
    direct_coverage: NamespaceIntervals,
}

impl<'a> SourceMerger<'a> {
    fn new(coverage: &[Coverage], rules: &'a ScoringRules) -> Self {
        let audit_coverage = NamespaceIntervals::from_coverage(coverage, |interval| {
            interval.source == EvidenceSource::Audit && !interval.inferred
        });
        let direct_coverage = NamespaceIntervals::from_coverage(coverage, |interval| {
            interval.source <= EvidenceSource::Watcher && !interval.inferred
        });
        Self { rules, audit_coverage, direct_coverage }
    }

    /// Deduplicates `observations`, which must all have the same workload. The result is in time order.
    fn merge_workload_actions<'o>(&self, observations: &[&'o ObservedAction]) -> Vec<MergedAction<'o>> {
        let mut merged: Vec<MergedAction> = Vec::with_capacity(observations.len());
        // `Gitops` is merged last, because a pull request is matched to whichever source observed its sync.
        for source in [
            EvidenceSource::Ledger,
            EvidenceSource::Audit,
            EvidenceSource::Watcher,
            EvidenceSource::Events,
            EvidenceSource::Gitops,
        ] {
            let stronger_count = merged.len();
            for &weak in observations.iter().filter(|observed| observed.source == source) {
                match self.find_duplicate(&merged[..stronger_count], weak) {
                    Some(duplicate_index) => fill_missing_fields(merged[duplicate_index].to_mut(), weak),
                    None if !self.is_covered_by_stronger_source(weak) => merged.push(MergedAction::new(weak)),
                    // Drop an unclear action over an interval in which a stronger source recorded no matching write.
                    None if weak.action.kind == ActionKind::Unclear && weak.not_before.is_some() => {}
                    None if weak.action.target.workload.is_empty() => {}
                    None => merged.push(MergedAction::new(weak).into_unclear()),
                }
            }
            merged.sort_by_key(|observed| observed.at);
        }
        merged
    }

    /// Returns the index of the action in `stronger` that is the same write as `weak`.
    fn find_duplicate(&self, stronger: &[MergedAction], weak: &ObservedAction) -> Option<usize> {
        let max_lag = if weak.source == EvidenceSource::Gitops { self.rules.sync_lag } else { self.rules.clock_skew };
        let start_index =
            stronger.partition_point(|strong| strong.at < weak.get_earliest_time() - self.rules.clock_skew);
        let candidates = (start_index..stronger.len()).take_while(|&index| stronger[index].at <= weak.at + max_lag);
        candidates.filter(|&index| is_same_write(&stronger[index], weak)).min_by_key(|&index| {
            let strong = &stronger[index];
            (
                strong.action.kind != weak.action.kind,
                has_different_replica_counts(strong, weak),
                (strong.at - weak.at).abs(),
            )
        })
    }

    /// Returns whether a stronger source covers the time of `weak`, and therefore should have recorded it too.
    fn is_covered_by_stronger_source(&self, weak: &ObservedAction) -> bool {
        let stronger_coverage = match weak.source {
            EvidenceSource::Review | EvidenceSource::Ledger | EvidenceSource::Audit => return false,
            EvidenceSource::Watcher => &self.audit_coverage,
            EvidenceSource::Gitops | EvidenceSource::Events | EvidenceSource::Notes => &self.direct_coverage,
        };
        weak.no_effect_reason.is_none()
            && stronger_coverage.covers_interval(
                weak.action.target.namespace.as_deref(),
                weak.get_earliest_time(),
                weak.at,
            )
    }
}

fn is_same_write(strong: &ObservedAction, weak: &ObservedAction) -> bool {
    let kinds = [strong.action.kind, weak.action.kind];
    let has_compatible_kind =
        kinds[0] == kinds[1] || kinds.contains(&ActionKind::Unclear) || is_misclassified_rollback(strong, weak);
    let is_compatible = match weak.source {
        // A gate write can match an observation with no identified actor, but never a recorded human write.
        _ if strong.source == EvidenceSource::Ledger => {
            weak.actor_class == ActorClass::Gate
                || (weak.source != EvidenceSource::Gitops
                    && (weak.inferred || (has_compatible_kind && weak.actor_class == ActorClass::Unknown)))
        }
        // A GitOps sync is the result of the pull request, regardless of its action kind.
        EvidenceSource::Gitops => {
            strong.actor_class == ActorClass::Gitops
                || (has_compatible_kind && strong.actor_class != ActorClass::Automation)
        }
        // Attributing a human's change to an autoscaler would produce "nobody acted", so the kind and the replica count
        // must both match.
        _ if strong.actor_class == ActorClass::Automation => {
            has_compatible_kind && !has_different_replica_counts(strong, weak)
        }
        _ => has_compatible_kind || weak.inferred,
    };
    is_compatible
        && strong.no_effect_reason.is_none()
        && weak.no_effect_reason.is_none()
        && strong.action.target.matches(&weak.action.target)
}

fn has_different_replica_counts(left: &ObservedAction, right: &ObservedAction) -> bool {
    are_known_and_different(&left.action.arguments.replicas, &right.action.arguments.replicas)
}

/// Returns whether `weak` is a rollback that `strong` reports as its underlying field change, because the stronger
/// source lacks the template history.
fn is_misclassified_rollback(strong: &ObservedAction, weak: &ObservedAction) -> bool {
    weak.action.kind == ActionKind::Rollback
        && !weak.inferred
        && strong.object.is_none()
        && matches!(strong.action.kind, ActionKind::SetImage | ActionKind::SetResources | ActionKind::Edit)
}

/// Copies to `strong` the fields that it lacks and that `weak`, an observation of the same write, provides.
fn fill_missing_fields(strong: &mut ObservedAction, weak: &ObservedAction) {
    let lacks_kind = strong.action.kind == ActionKind::Unclear && weak.action.kind != ActionKind::Unclear;
    if lacks_kind || is_misclassified_rollback(strong, weak) {
        strong.action.kind = weak.action.kind;
        strong.action.arguments = ActionArguments::default();
        strong.inferred |= weak.inferred;
    }
    if strong.action.kind == weak.action.kind {
        strong.action.arguments.fill_missing_from(&weak.action.arguments);
        strong.skips_previous_template |= weak.skips_previous_template;
        strong.previous_replicas = strong.previous_replicas.or(weak.previous_replicas);
        strong.previous_revision = strong.previous_revision.or(weak.previous_revision);
    }
    if weak.source == EvidenceSource::Gitops {
        // If one sync includes several pull requests, the change may come from the oldest, so use the earliest time.
        strong.requested_at = strong.requested_at.into_iter().chain(weak.requested_at).min();
        if strong.actor_class == ActorClass::Unknown {
            strong.actor_class = ActorClass::Gitops;
        }
    }
}
