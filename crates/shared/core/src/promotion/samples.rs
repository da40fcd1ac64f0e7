//! Aggregates the outcomes of a class into samples, and evaluates the counts against the promotion thresholds.

use serde::{Deserialize, Serialize};

use super::PromotionRules;
use super::confidence_bound::is_rate_rejected;
use crate::Time;

/// The outcome of one incident or of one approval decision at the gate.
#[derive(Debug, Clone, Copy)]
pub(super) struct IncidentOutcome<'a> {
    pub at: Time,
    /// A demotion at or after this time excludes the outcome from the counts.
    pub earliest_at: Time,
    pub alertname: &'a str,
    /// Whether the proposal agreed or was approved, or `None` if it could not be scored.
    pub agreed: Option<bool>,
}

/// One run of an agent version, regardless of what it proposed.
#[derive(Debug, Clone, Copy)]
pub(super) struct RunOutcome<'a> {
    pub at: Time,
    pub alertname: &'a str,
    pub failed: bool,
}

/// The cumulative counts of a class since its last demotion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleCounts {
    pub samples: u32,
    pub agreed: u32,
    /// The number of sample windows that contain only unscored incidents.
    pub unscored: u32,
    /// The number of distinct UTC days that have a sample.
    pub days: u32,
    /// The number of the agent version's runs on the class's alerts. As with samples, runs within one `sample_window`
    /// count once.
    #[serde(default)]
    pub runs: u32,
    #[serde(default)]
    pub failed_runs: u32,
}

/// The cumulative counts after the sample or run at `at`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CountsSnapshot {
    pub at: Time,
    pub counts: SampleCounts,
}

/// Splits `items`, which must be in time order, into groups whose items are within `sample_window` of the group's first
/// item. One outage can open many incidents at once, and those are not statistically independent.
fn group_by_window<'a, T>(
    mut items: &'a [T],
    get_time: fn(&T) -> Time,
    rules: &PromotionRules,
) -> impl Iterator<Item = (Time, &'a [T])> {
    std::iter::from_fn(move || {
        let start = get_time(items.first()?);
        let length = items.iter().take_while(|item| get_time(item) <= start + rules.sample_window).count();
        Some((start, items.split_off(..length)?))
    })
}

/// Returns a snapshot of the counts for each time at which they changed. `outcomes` and `runs` must be in time order.
pub(super) fn compute_count_snapshots(
    outcomes: &[IncidentOutcome],
    runs: &[RunOutcome],
    rules: &PromotionRules,
) -> Vec<CountsSnapshot> {
    let mut samples = group_by_window(outcomes, |outcome| outcome.at, rules).peekable();
    let mut runs = group_by_window(runs, |run| run.at, rules).peekable();
    let (mut snapshots, mut counts, mut last_day) = (Vec::new(), SampleCounts::default(), None);
    while let Some(at) = samples.peek().map(|next| next.0).into_iter().chain(runs.peek().map(|next| next.0)).min() {
        if let Some((_, group)) = samples.next_if(|next| next.0 == at) {
            match group.iter().filter_map(|outcome| outcome.agreed).min() {
                Some(all_agreed) => {
                    counts.samples += 1;
                    counts.agreed += u32::from(all_agreed);
                    counts.days += u32::from(last_day.replace(at.date_naive()) != Some(at.date_naive()));
                }
                None => counts.unscored += 1,
            }
        }
        if let Some((_, group)) = runs.next_if(|next| next.0 == at) {
            counts.runs += 1;
            counts.failed_runs += u32::from(group.iter().any(|run| run.failed));
        }
        snapshots.push(CountsSnapshot { at, counts });
    }
    snapshots
}

/// A threshold in [`PromotionRules`] that a class must meet to be eligible.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Threshold {
    Samples,
    Days,
    Agreement,
    StrictAgreement,
    FailureRate,
    LowerBound,
}

impl SampleCounts {
    pub fn compute_agreement_rate(&self) -> f64 {
        f64::from(self.agreed) / f64::from(self.samples.max(1))
    }

    /// Returns the agreement rate with unscored samples counted as failures.
    pub fn compute_strict_agreement_rate(&self) -> f64 {
        f64::from(self.agreed) / f64::from((self.samples + self.unscored).max(1))
    }

    pub fn compute_failure_rate(&self) -> f64 {
        f64::from(self.failed_runs) / f64::from(self.runs.max(1))
    }

    pub(super) fn find_unmet_thresholds(self, rules: &PromotionRules) -> impl Iterator<Item = Threshold> {
        use Threshold::*;
        [Samples, Days, Agreement, StrictAgreement, FailureRate, LowerBound].into_iter().filter(move |threshold| {
            match threshold {
                Samples => self.samples < rules.min_samples,
                Days => self.days < rules.min_days,
                Agreement => self.compute_agreement_rate() < rules.min_agreement,
                StrictAgreement => self.compute_strict_agreement_rate() < rules.min_strict_agreement,
                FailureRate => self.compute_failure_rate() > rules.max_failure_rate,
                LowerBound => !is_rate_rejected(self.agreed, self.samples, rules.min_lower_bound, rules.confidence),
            }
        })
    }

    pub fn meets_thresholds(self, rules: &PromotionRules) -> bool {
        self.find_unmet_thresholds(rules).next().is_none()
    }

    /// Returns the number of additional consecutive agreements needed to meet all thresholds, or `None` if it is not
    /// below `MAX_ADDITIONAL_SAMPLES`.
    pub(super) fn count_required_agreements(self, rules: &PromotionRules) -> Option<u32> {
        const MAX_ADDITIONAL_SAMPLES: u32 = 1 << 14;
        let is_sufficient = |additional_count: u32| {
            let [samples, agreed, days, runs] =
                [self.samples, self.agreed, self.days, self.runs].map(|count| count + additional_count);
            Self { samples, agreed, days, runs, ..self }.meets_thresholds(rules)
        };
        let (mut low, mut high) = (0, MAX_ADDITIONAL_SAMPLES);
        while low < high {
            let middle = (low + high) / 2;
            if is_sufficient(middle) { high = middle } else { low = middle + 1 }
        }
        (low < MAX_ADDITIONAL_SAMPLES).then_some(low)
    }
}
