//! The merged evidence of one cluster, indexed by target and time.

use chrono::TimeDelta;
use foldhash::HashMap;

use super::coverage::NamespaceIntervals;
use super::keys::{TargetKey, get_target_key};
use super::merge::{MergedAction, merge_sources};
use super::{CoverageLevel, IncidentWindow, ScoringRules};
use crate::Time;
use crate::evidence::{EvidenceSource, Findings, Note, ObservedAction};
use crate::target::Target;

/// The deduplicated actions, links, notes and coverage of one cluster, with lookup indexes.
#[derive(Debug, Default)]
pub struct EvidenceTimeline<'a> {
    /// All actions in time order. Every [`TimeIndex`] preserves this order.
    actions: Vec<MergedAction<'a>>,
    /// Indexes each action by the name of its workload and by the name of the written object.
    by_name: HashMap<TargetKey<'a>, TimeIndex>,
    /// Indexes the effective human actions by namespace.
    by_namespace: HashMap<Option<&'a str>, TimeIndex>,
    links: HashMap<(TargetKey<'a>, &'a str), &'a Target>,
    notes_by_incident: HashMap<&'a str, Vec<&'a Note>>,
    notes_by_workload: HashMap<&'a str, Vec<&'a Note>>,
    /// The coverage of the sources that record every kind of action.
    direct_coverage: NamespaceIntervals,
    /// The coverage of all sources, including inferred coverage.
    total_coverage: NamespaceIntervals,
    /// The coverage of the audit log, which is the only source that records writes to Secrets.
    secret_coverage: NamespaceIntervals,
}

#[derive(Debug, Default)]
struct TimeIndex {
    /// Pairs of a time and an index into `actions`. The time is stored here so that a binary search does not need to
    /// read the actions.
    entries: Vec<(Time, usize)>,
    /// The maximum difference between `at` and the earliest possible time among the indexed actions.
    max_time_uncertainty: TimeDelta,
}

impl TimeIndex {
    fn push(&mut self, index: usize, observed: &ObservedAction) {
        self.entries.push((observed.at, index));
        self.max_time_uncertainty = self.max_time_uncertainty.max(observed.at - observed.get_earliest_time());
    }
}

impl<'a> EvidenceTimeline<'a> {
    pub fn new(findings: &'a Findings, rules: &ScoringRules) -> Self {
        let mut timeline = Self {
            actions: merge_sources(findings, rules),
            direct_coverage: NamespaceIntervals::from_coverage(&findings.coverage, |interval| !interval.inferred),
            total_coverage: NamespaceIntervals::from_coverage(&findings.coverage, |_| true),
            secret_coverage: NamespaceIntervals::from_coverage(&findings.coverage, |interval| {
                interval.source == EvidenceSource::Audit
            }),
            ..Self::default()
        };
        timeline.index_actions();
        for link in &findings.links {
            let name = (link.workload.namespace.as_deref(), link.object.name.as_str());
            timeline.links.insert((name, &link.object.kind), &link.workload);
        }
        timeline.with_notes(&findings.notes)
    }

    pub fn with_notes(mut self, notes: impl IntoIterator<Item = &'a Note>) -> Self {
        for note in notes {
            match (&note.incident_id, &note.target) {
                (Some(id), _) => self.notes_by_incident.entry(id).or_default().push(note),
                (None, Some(target)) => self.notes_by_workload.entry(&target.workload).or_default().push(note),
                (None, None) => {}
            }
        }
        self
    }

    fn index_actions(&mut self) {
        for (index, observed) in self.actions.iter().enumerate() {
            let (namespace, workload) = get_target_key(&observed.strongest.action.target);
            let object = observed.strongest.object.as_ref().map(|object| object.name.as_str());
            for name in [Some(workload), object.filter(|&name| name != workload)].into_iter().flatten() {
                self.by_name.entry((namespace, name)).or_default().push(index, observed);
            }
            if observed.is_effective_human_action() {
                self.by_namespace.entry(namespace).or_default().push(index, observed);
            }
        }
    }

    /// Returns the workload that the HPA `target` scales, for incidents in which the runner could not resolve it.
    pub(super) fn find_linked_workload(&self, target: &Target) -> Option<&'a Target> {
        self.links.get(&(get_target_key(target), target.workload_kind.as_deref()?)).copied()
    }

    /// Returns the writes to a workload or object with `target_key` that may have occurred within `from..=to`.
    pub(super) fn find_writes_by_name<'s>(
        &'s self,
        target_key: TargetKey<'s>,
        from: Time,
        to: Time,
    ) -> impl Iterator<Item = &'s ObservedAction> {
        self.query_interval(self.by_name.get(&target_key), from, to)
    }

    /// Returns the effective human actions in `namespace` that may have occurred within `window`.
    pub(super) fn find_human_actions<'s>(
        &'s self,
        namespace: Option<&'s str>,
        window: &IncidentWindow,
    ) -> impl Iterator<Item = &'s ObservedAction> + Clone + use<'s, 'a> {
        self.query_interval(self.by_namespace.get(&namespace), window.from, window.to)
    }

    fn query_interval<'s>(
        &'s self,
        time_index: Option<&'s TimeIndex>,
        from: Time,
        to: Time,
    ) -> impl Iterator<Item = &'s ObservedAction> + Clone {
        let (entries, max_time_uncertainty) = time_index
            .map_or((&[][..], TimeDelta::zero()), |selected| (&selected.entries, selected.max_time_uncertainty));
        (entries[entries.partition_point(|&(at, _)| at < from)..].iter())
            .take_while(move |&&(at, _)| at - max_time_uncertainty <= to)
            .map(|&(_, index)| &*self.actions[index])
            .filter(move |observed| observed.get_earliest_time() <= to)
    }

    pub(super) fn get_incident_notes(&self, incident_id: &str) -> &[&'a Note] {
        self.notes_by_incident.get(incident_id).map_or_default(Vec::as_slice)
    }

    pub(super) fn find_target_notes(&self, target: &Target) -> impl Iterator<Item = &'a Note> {
        let notes = self.notes_by_workload.get(target.workload.as_str()).into_iter().flatten();
        notes.copied().filter(|note| note.target.as_ref().is_some_and(|note_target| note_target.matches(target)))
    }

    pub(super) fn covers_secrets(&self, target: &Target, window: &IncidentWindow) -> bool {
        self.secret_coverage.covers_interval(target.namespace.as_deref(), window.from, window.to)
    }

    pub(super) fn compute_coverage_level(&self, target: &Target, window: &IncidentWindow) -> CoverageLevel {
        let covers_window = |intervals: &NamespaceIntervals| {
            intervals.covers_interval(target.namespace.as_deref(), window.from, window.to)
        };
        match (covers_window(&self.direct_coverage), covers_window(&self.total_coverage)) {
            (true, _) => CoverageLevel::Full,
            (false, true) => CoverageLevel::Inferred,
            (false, false) => CoverageLevel::Incomplete,
        }
    }
}
