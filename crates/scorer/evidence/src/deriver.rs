//! Derives a cluster's actions from its facts, one UTC day at a time.
//!
//! The actions of a day are a function of the facts from `LOOKBACK` before it to `LOOKAHEAD` after it, and of the object
//! states that earlier days produced. A first run and an incremental run evaluate that same function for the same days,
//! so the result cannot depend on how the input was split or ordered.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::actor::ActorRules;
use understudy_core::evidence::{Coverage, EvidenceSource, ObservedAction, WorkloadLink};
use understudy_core::intervals::IntervalSet;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::drain::MAX_DRAIN_DURATION;
use understudy_core::scoring::{ScoringRules, get_gap_threshold};
use understudy_core::target::{ObjectRef, Target};

use crate::audit::AuditState;
use crate::events::EventState;
use crate::fact::{Fact, FactDetail};
use crate::key::ObjectKey;
use crate::revisions::RevisionCatalog;

/// Exceeds the longest interval over which a write is related to earlier ones, which is that of a node drain.
const LOOKBACK: TimeDelta = TimeDelta::hours(3);
const _: () = assert!(LOOKBACK.num_seconds() > MAX_DRAIN_DURATION.num_seconds());
/// Exceeds the longest interval over which a write is classified from later ones, which is that of a rollout.
const LOOKAHEAD: TimeDelta = TimeDelta::hours(1);
/// An object that no fact has referenced for this long is forgotten, in case its deletion was not logged.
const OBJECT_RETENTION: TimeDelta = TimeDelta::days(400);

/// Everything that later days need from the days up to `last_day`. It is derived, and can be rebuilt from the facts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    last_day: Option<NaiveDate>,
    /// The facts of the last `LOOKBACK` of `last_day`, which the other fields do not include yet.
    recent_facts: Vec<Fact>,
    audit: AuditState,
    events: EventState,
    catalog: RevisionCatalog,
    scale_targets: BTreeMap<ObjectKey, Target>,
}

impl Checkpoint {
    /// Returns the first day that is not included, or `None` if no day is.
    pub fn get_next_day(&self) -> Option<NaiveDate> {
        self.last_day?.succ_opt()
    }

    /// Returns the first day whose actions can change if a fact is added at `time`.
    pub fn get_first_affected_day(time: Time) -> NaiveDate {
        (time - LOOKAHEAD).date_naive()
    }
}

/// Consumes facts in batches of one day, and produces actions.
pub struct ActionDeriver<'a> {
    rules: &'a ActorRules,
    audit_intervals: IntervalSet,
    checkpoint: Checkpoint,
    /// The facts of the day that was added last, in time order. Its actions also depend on the next day's facts.
    pending_facts: Vec<Fact>,
}

impl<'a> ActionDeriver<'a> {
    /// Creates a deriver that continues from `checkpoint`. `coverage` is that of the cluster's entire history.
    pub fn new(checkpoint: Checkpoint, coverage: &[Coverage], rules: &'a ActorRules, scoring: &ScoringRules) -> Self {
        let mut audit_intervals = IntervalSet::with_gap_threshold(get_gap_threshold(EvidenceSource::Audit, scoring));
        let audit_coverage = coverage.iter().filter(|interval| interval.source == EvidenceSource::Audit);
        audit_intervals.extend(audit_coverage.map(|interval| (interval.from, interval.to)));
        Self { rules, audit_intervals, checkpoint, pending_facts: Vec::new() }
    }

    /// Adds all `facts` of one day, which must be later than the days added before. Returns the actions of the
    /// previously added day, in time order. Pass no facts to get the actions of the last day.
    pub fn add_day(&mut self, mut facts: Vec<Fact>) -> Vec<ObservedAction> {
        facts.par_sort_unstable_by(|left, right| {
            let get_tie_breaker = |fact: &'_ Fact| (fact.compute_rank(), fact.origin.clone());
            (left.time.cmp(&right.time))
                .then_with(|| get_tie_breaker(left).cmp(&get_tie_breaker(right)))
                .then_with(|| left.object.cmp(&right.object))
                .then_with(|| left.compute_key().cmp(&right.compute_key()))
        });
        let mut window = std::mem::replace(&mut self.pending_facts, facts);
        let Some(day) = window.first().map(|fact| fact.time.date_naive()) else { return Vec::new() };
        let day_start = day.and_time(NaiveTime::MIN).and_utc();
        let day_end = day_start + TimeDelta::days(1);
        let (save_time, cutoff) = (day_end - LOOKBACK, day_start - OBJECT_RETENTION);
        let Checkpoint { last_day, recent_facts, audit, events, catalog, scale_targets } = &mut self.checkpoint;
        window.splice(..0, recent_facts.drain(..));
        window.extend(self.pending_facts.iter().take_while(|fact| fact.time < day_end + LOOKAHEAD).cloned());

        for Fact { object, detail, .. } in &window {
            match detail {
                FactDetail::Revision(revision) | FactDetail::ExportedRevision(revision) => {
                    catalog.insert(object, revision)
                }
                FactDetail::ScaleTarget(target) => _ = scale_targets.insert(object.clone(), (**target).clone()),
                _ => {}
            }
        }
        let (audit_findings, event_findings) = rayon::join(
            || audit.derive_findings(&window, self.rules, &self.audit_intervals, catalog, save_time),
            || events.derive_findings(&window, &self.audit_intervals, catalog, save_time),
        );
        for WorkloadLink { object, workload } in event_findings.links.into_iter().chain(audit_findings.links) {
            let key = ObjectKey::new(
                workload.namespace.as_deref().unwrap_or_default(),
                Kind::HorizontalPodAutoscaler,
                &object.name,
            );
            // A link without a kind is guessed from the HPA's name, and never replaces a recorded one.
            if workload.workload_kind.is_some()
                || scale_targets.get(&key).is_none_or(|known| known.workload_kind.is_none())
            {
                scale_targets.insert(key, workload);
            }
        }
        // These steps visit every object, so they run only once a month.
        if last_day.is_some_and(|last_day| last_day.with_day(1) != day.with_day(1)) {
            audit.remove_expired(cutoff);
            events.remove_expired(cutoff);
            catalog.remove_old_revisions();
        }
        recent_facts.extend(window.into_iter().filter(|fact| (save_time..day_end).contains(&fact.time)));
        *last_day = Some(day);

        let mut actions = audit_findings.actions;
        actions.extend(event_findings.actions);
        actions.retain(|action| (day_start..day_end).contains(&action.at));
        actions.sort_by_cached_key(|action| action.at);
        actions
    }

    /// Returns the state after the days whose actions were returned.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Returns the latest known scale target of each HPA.
    pub fn list_links(&self) -> Vec<WorkloadLink> {
        let build_link = |(hpa, workload): (&ObjectKey, &Target)| WorkloadLink {
            object: ObjectRef::new(hpa.kind, &hpa.name),
            workload: workload.clone(),
        };
        self.checkpoint.scale_targets.iter().map(build_link).collect()
    }
}
