//! The progress of a class towards its next level: its counts, its unmet thresholds and its eligibility dates.

use chrono::{Days, NaiveDate, TimeDelta};
use serde::{Deserialize, Serialize};

use super::samples::{IncidentOutcome, RunOutcome, Threshold, compute_count_snapshots};
use super::{CountsSnapshot, PromotionRules, SampleCounts, compute_lower_bound};
use crate::Time;

/// The result of evaluating a class's outcomes against the promotion thresholds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PromotionProgress {
    #[serde(flatten)]
    pub counts: SampleCounts,
    pub lower_bound: f64,
    pub eligible: bool,
    /// Descriptions of the conditions that prevent eligibility.
    pub blockers: Vec<String>,
    /// The number of additional consecutive agreements needed, or `None` if no realistic number is sufficient.
    pub clean_samples_needed: Option<u32>,
    /// The estimated eligibility date, assuming that samples continue at the recent rate and all agree.
    pub expected_on: Option<NaiveDate>,
    /// The date ranges in which a `[[promote]]` entry for this level is valid.
    #[serde(default)]
    pub eligible_dates: Vec<DateRange>,
    #[serde(skip)]
    pub snapshots: Vec<CountsSnapshot>,
}

/// An inclusive range of dates. If `until` is `None`, the range is unbounded.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DateRange {
    pub from: NaiveDate,
    pub until: Option<NaiveDate>,
}

impl PromotionProgress {
    pub(super) fn from_outcomes(
        outcomes: &[IncidentOutcome],
        runs: &[RunOutcome],
        rules: &PromotionRules,
        now: Time,
    ) -> Self {
        let snapshots = compute_count_snapshots(outcomes, runs, rules);
        let counts = snapshots.last().map_or_default(|snapshot| snapshot.counts);
        let lower_bound = compute_lower_bound(counts.agreed, counts.samples, rules.confidence);
        let missing_sample_count = counts.count_required_agreements(rules);
        Self {
            counts,
            lower_bound: (lower_bound * 1e4).floor() / 1e4,
            eligible: counts.meets_thresholds(rules),
            blockers: counts
                .find_unmet_thresholds(rules)
                .filter_map(|threshold| describe_unmet_threshold(threshold, counts, lower_bound, rules))
                .collect(),
            clean_samples_needed: missing_sample_count,
            expected_on: missing_sample_count.filter(|&missing_sample_count| missing_sample_count > 0).and_then(
                |missing_sample_count| estimate_eligibility_date(&snapshots, missing_sample_count, rules, now),
            ),
            eligible_dates: find_eligible_dates(&snapshots, rules),
            snapshots,
        }
    }

    pub(super) fn was_eligible_on(&self, date: NaiveDate) -> bool {
        self.eligible_dates.iter().any(|range| range.from <= date && range.until.is_none_or(|until| date <= until))
    }
}

/// Returns the date ranges in which the counts met all thresholds. Each range extends two days past the snapshot that
/// ended it, because the report that an entry is copied from may lack the most recent verdicts.
fn find_eligible_dates(snapshots: &[CountsSnapshot], rules: &PromotionRules) -> Vec<DateRange> {
    let mut ranges: Vec<DateRange> = Vec::new();
    for CountsSnapshot { at, counts } in snapshots {
        match (ranges.last_mut().filter(|range| range.until.is_none()), counts.meets_thresholds(rules)) {
            (None, true) => ranges.push(DateRange { from: at.date_naive(), until: None }),
            (Some(open_range), false) => open_range.until = Some(at.date_naive() + Days::new(2)),
            _ => {}
        }
    }
    ranges
}

/// Describes the unmet `threshold`. Returns `None` if the description would be redundant with another threshold's.
fn describe_unmet_threshold(
    threshold: Threshold,
    counts: SampleCounts,
    bound: f64,
    rules: &PromotionRules,
) -> Option<String> {
    let SampleCounts { samples, agreed, unscored, days, runs, failed_runs } = counts;
    // Round down, so that a value below the threshold is never displayed as equal to it.
    let format_shortfall =
        |ratio: f64, min_ratio: f64| format!("{}%, under {:.0}%", (ratio * 1e3).floor() / 10.0, min_ratio * 100.0);
    Some(match threshold {
        Threshold::Samples => format!("{samples} of the {} samples needed", rules.min_samples),
        _ if samples == 0 => return None,
        Threshold::Days => format!("samples on {days} of the {} different days needed", rules.min_days),
        Threshold::Agreement => {
            format!(
                "agreed in {agreed} of {samples}: {}",
                format_shortfall(counts.compute_agreement_rate(), rules.min_agreement)
            )
        }
        Threshold::StrictAgreement if unscored == 0 && counts.compute_agreement_rate() < rules.min_agreement => {
            return None;
        }
        Threshold::StrictAgreement => format!(
            "with {unscored} unscored counted as failures, agreement is {}",
            format_shortfall(counts.compute_strict_agreement_rate(), rules.min_strict_agreement)
        ),
        Threshold::FailureRate => format!(
            "{failed_runs} of {runs} runs on its alerts failed: {}%, over {:.0}%",
            (counts.compute_failure_rate() * 1e3).ceil() / 10.0,
            rules.max_failure_rate * 100.0
        ),
        Threshold::LowerBound => {
            format!("the true rate could be as low as {}", format_shortfall(bound, rules.min_lower_bound))
        }
    })
}

/// Estimates the eligibility date from the sample rate of the last 30 days, or since the class's first outcome if that
/// is more recent.
fn estimate_eligibility_date(
    snapshots: &[CountsSnapshot],
    missing_sample_count: u32,
    rules: &PromotionRules,
    now: Time,
) -> Option<NaiveDate> {
    let period_start = snapshots
        .iter()
        .find(|snapshot| snapshot.counts.samples + snapshot.counts.unscored > 0)?
        .at
        .max(now - TimeDelta::days(30));
    let initial_counts = snapshots[..snapshots.partition_point(|snapshot| snapshot.at < period_start)]
        .last()
        .map_or_default(|snapshot| snapshot.counts);
    let counts = snapshots.last()?.counts;
    let period_days = (now - period_start).num_days().max(0) as u64 + 1;
    let estimate_days = |needed_count: u32, gained_count: u32| {
        (gained_count > 0).then(|| (u64::from(needed_count) * period_days).div_ceil(gained_count.into()))
    };
    let days_until_min_samples = estimate_days(missing_sample_count, counts.samples - initial_counts.samples)?;
    let days_until_min_days =
        estimate_days(rules.min_days.saturating_sub(counts.days), counts.days - initial_counts.days)
            .unwrap_or_default();
    now.date_naive().checked_add_days(Days::new(days_until_min_samples.max(days_until_min_days)))
}
