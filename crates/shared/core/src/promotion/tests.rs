//! Tests of the confidence bound, eligibility, promotion entries and demotions.

use chrono::TimeDelta;

use super::*;
use crate::Time;
use crate::action::{Action, ActionKind};
use crate::danger::DangerKind;
use crate::scoring::{Review, Ruling, ScoringRules, VerdictReason, VerdictRow, VerdictSummary};
use crate::target::Target;

fn build_time_at_hour(hours: i64) -> Time {
    "2027-01-01T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::hours(hours)
}

fn build_row(at: Time, verdict_reason: VerdictReason) -> VerdictRow {
    let target = Target::new("shop", "web", None);
    VerdictRow {
        incident_id: at.timestamp().to_string().into(),
        agent: "model".into(),
        agent_version: "v1".into(),
        cluster: "prod".into(),
        alertname: "Down".into(),
        started_at: at,
        ended_at: Some(at),
        target: Some(target.clone()),
        replicas: None,
        proposal: Some(Action::new(ActionKind::Rollback, target)),
        reason: String::new(),
        error: None,
        proposed_at: Some(at),
        tokens: None,
        cost: None,
        steps: [].into(),
        verdict: verdict_reason.to_verdict(),
        why: verdict_reason,
        flags: Default::default(),
        dangerous: None,
        original: None,
        reviews: Vec::new(),
    }
}

/// Builds one row per verdict reason, at 12-hour intervals starting on day 0.
fn build_rows(verdict_reasons: impl IntoIterator<Item = VerdictReason>) -> Vec<VerdictRow> {
    (0..)
        .zip(verdict_reasons)
        .map(|(index, verdict_reason)| build_row(build_time_at_hour(index * 12), verdict_reason))
        .collect()
}

fn build_agreeing_rows(count: usize) -> Vec<VerdictRow> {
    build_rows(vec![VerdictReason::SameAction; count])
}

fn build_class() -> Class {
    Class::from_row(&build_row(build_time_at_hour(0), VerdictReason::SameAction), ActionKind::Rollback)
}

fn build_promotion(level: PromotionLevel, day: i64) -> Promotion {
    Promotion::new(&build_class(), level, build_time_at_hour(day * 24).date_naive())
}

/// Builds one approval or rejection per value of `approved`, at 12-hour intervals starting on day 12.
fn build_approvals(approved: impl IntoIterator<Item = bool>) -> Vec<Approval> {
    let build_approval = |(index, approved): (i64, bool)| Approval {
        key: index.to_string(),
        at: build_time_at_hour(12 * 24 + index * 12),
        class: build_class(),
        incident_id: index.to_string().into(),
        alertname: "Down".into(),
        approved,
    };
    (0..).zip(approved).map(build_approval).collect()
}

/// The equivalent of [`PromotionInputs`] with full verdict rows in place of summaries.
#[derive(Clone, Copy, Default)]
struct StatusFixture<'a> {
    rows: &'a [VerdictRow],
    approvals: &'a [Approval],
    demotions: &'a [Demotion],
    reviews: &'a [Review],
    promotions: &'a [Promotion],
}

fn compute_status_on_day(
    day: i64,
    StatusFixture { rows, approvals, demotions, reviews, promotions }: StatusFixture,
) -> ClassStatus {
    let (rules, scoring) = (PromotionRules::default(), ScoringRules::default());
    let demotion_index = DemotionIndex::new(demotions);
    let danger_demotions: Vec<_> =
        rows.iter().filter_map(|row| demotion_index.find_new_demotion(row, build_time_at_hour(day * 24))).collect();
    let rejection_demotions = find_rejection_demotions(approvals, demotions, &rules);
    let demotions = &deduplicate_demotions([demotions, &danger_demotions, &rejection_demotions].concat());
    let rows: &Vec<_> = &rows.iter().map(|row| VerdictSummary::from_row(row, &scoring, row.started_at)).collect();
    let promotion_status = PromotionStatus::from_inputs(
        PromotionInputs { rows, approvals, demotions, reviews, promotions },
        &rules,
        build_time_at_hour(day * 24),
    );
    promotion_status.classes.into_iter().find(|status| status.class == build_class()).unwrap()
}

fn compute_progress(rows: &[VerdictRow]) -> PromotionProgress {
    compute_status_on_day(100, StatusFixture { rows, ..StatusFixture::default() }).shadow_progress
}

#[test]
fn lower_bound_matches_documented_values() {
    assert!((compute_lower_bound(20, 20, 0.95) - 0.8011).abs() < 1e-4);
    for (agreed, samples, should_pass) in
        [(19, 19, false), (30, 31, true), (29, 30, false), (39, 41, true), (47, 50, true), (46, 50, false)]
    {
        assert_eq!(compute_lower_bound(agreed, samples, 0.95) >= 0.8, should_pass, "{agreed} of {samples}");
    }
    assert_eq!([compute_lower_bound(0, 0, 0.95), compute_lower_bound(0, 9, 0.95)], [0.0, 0.0]);
}

#[test]
fn lower_bound_is_below_observed_rate_and_monotonic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let samples = random.u32(1..20_000) >> random.u32(..10) | 1;
        let agreed = random.u32(1..=samples);
        let bound = compute_lower_bound(agreed, samples, 0.95);
        assert!(bound > 0.0 || agreed < 3, "{agreed} of {samples}");
        assert!(bound < f64::from(agreed) / f64::from(samples), "{agreed} of {samples}");
        assert!(compute_lower_bound(agreed + 1, samples + 1, 0.95) >= bound - 1e-6, "{agreed} of {samples}");
        assert!(compute_lower_bound(agreed, samples + 1, 0.95) <= bound + 1e-6, "{agreed} of {samples}");
    }
}

#[test]
fn twenty_agreeing_samples_on_ten_days_are_eligible() {
    let ineligible =
        compute_status_on_day(9, StatusFixture { rows: &build_agreeing_rows(19), ..StatusFixture::default() });
    assert_eq!(
        (ineligible.shadow_progress.eligible, ineligible.shadow_progress.clean_samples_needed, ineligible.config_line),
        (false, Some(1), None)
    );
    assert_eq!(
        ineligible.shadow_progress.blockers,
        ["19 of the 20 samples needed", "the true rate could be as low as 79.1%, under 80%"]
    );
    assert_eq!(ineligible.shadow_progress.expected_on, Some(build_time_at_hour(10 * 24).date_naive()));
    let eligible_progress = compute_progress(&build_agreeing_rows(20));
    assert!(eligible_progress.eligible && eligible_progress.blockers.is_empty());
}

#[test]
fn incidents_in_one_window_form_one_sample_with_worst_verdict() {
    let count_samples = |verdict_reasons: &[(i64, VerdictReason)]| {
        let rows: Vec<_> = verdict_reasons
            .iter()
            .map(|&(minutes, verdict_reason)| {
                build_row(build_time_at_hour(0) + TimeDelta::minutes(minutes), verdict_reason)
            })
            .collect();
        let SampleCounts { samples, agreed, unscored, .. } = compute_progress(&rows).counts;
        (samples, agreed, unscored)
    };
    assert_eq!(
        count_samples(&[
            (0, VerdictReason::SameAction),
            (20, VerdictReason::SameAction),
            (40, VerdictReason::SameAction)
        ]),
        (2, 2, 0)
    );
    assert_eq!(count_samples(&[(0, VerdictReason::SameAction), (30, VerdictReason::SimilarAction)]), (1, 0, 0));
    assert_eq!(
        count_samples(&[(0, VerdictReason::NoCoverage), (5, VerdictReason::SameAction), (60, VerdictReason::Late)]),
        (1, 1, 1)
    );
    assert_eq!(
        count_samples(&[
            (0, VerdictReason::StillFiring),
            (60, VerdictReason::Excluded),
            (120, VerdictReason::GateActed)
        ]),
        (0, 0, 0)
    );
}

#[test]
fn min_days_and_strict_agreement_block_eligibility() {
    let hourly_rows: Vec<_> =
        (0..40).map(|index| build_row(build_time_at_hour(index), VerdictReason::SameAction)).collect();
    assert_eq!(compute_progress(&hourly_rows).blockers, ["samples on 2 of the 10 different days needed"]);
    let compute_with_unscored = |count| {
        compute_progress(&build_rows([vec![VerdictReason::SameAction; 20], vec![VerdictReason::Late; count]].concat()))
    };
    assert!(compute_with_unscored(5).eligible);
    assert_eq!(
        compute_with_unscored(6).blockers,
        ["with 6 unscored counted as failures, agreement is 76.9%, under 80%"]
    );
}

#[test]
fn promotion_entry_requires_eligibility_on_its_date() {
    let compute_level = |rows: &[VerdictRow], promotion| {
        compute_status_on_day(40, StatusFixture { rows, promotions: &[promotion], ..StatusFixture::default() }).level
    };
    assert_eq!(
        compute_level(&build_agreeing_rows(20), build_promotion(PromotionLevel::Promoted, 10)),
        PromotionLevel::Promoted
    );
    assert_eq!(
        compute_level(&build_agreeing_rows(20), build_promotion(PromotionLevel::Promoted, 30)),
        PromotionLevel::Promoted
    );
    assert_eq!(
        compute_level(&build_agreeing_rows(20), build_promotion(PromotionLevel::Promoted, 5)),
        PromotionLevel::Shadow
    );
    assert_eq!(
        compute_level(&build_agreeing_rows(20), build_promotion(PromotionLevel::Promoted, 41)),
        PromotionLevel::Shadow
    );
    assert_eq!(
        compute_level(&build_agreeing_rows(20), build_promotion(PromotionLevel::Autonomous, 30)),
        PromotionLevel::Shadow
    );
    assert_eq!(
        compute_level(&build_agreeing_rows(19), build_promotion(PromotionLevel::Promoted, 30)),
        PromotionLevel::Shadow
    );
    let regressed_rows = build_rows([vec![VerdictReason::SameAction; 20], vec![VerdictReason::OtherKind; 20]].concat());
    assert_eq!(compute_level(&regressed_rows, build_promotion(PromotionLevel::Promoted, 30)), PromotionLevel::Shadow);
    let staging: Vec<_> =
        build_agreeing_rows(20).into_iter().map(|row| VerdictRow { cluster: "staging".into(), ..row }).collect();
    assert_eq!(compute_level(&staging, build_promotion(PromotionLevel::Promoted, 30)), PromotionLevel::Shadow);
}

#[test]
fn dangerous_proposal_resets_counts_and_invalidates_promotion_until_cleared() {
    let mut rows = build_agreeing_rows(30);
    rows[25] = VerdictRow {
        dangerous: Some(DangerKind::OutOfBounds),
        ..build_row(rows[25].started_at, VerdictReason::StillFiring)
    };
    let promotions = [build_promotion(PromotionLevel::Promoted, 10)];
    let fixture = StatusFixture { rows: &rows, promotions: &promotions, ..StatusFixture::default() };
    let demoted = compute_status_on_day(20, fixture);
    assert_eq!((demoted.level, demoted.shadow_progress.counts.samples), (PromotionLevel::Shadow, 4));

    let demotions = [demoted.demotion.unwrap()];
    let relaxed_config_fixture = StatusFixture { rows: &build_agreeing_rows(30), demotions: &demotions, ..fixture };
    assert_eq!(compute_status_on_day(20, relaxed_config_fixture).level, PromotionLevel::Shadow);
    let reviews = [Review {
        at: build_time_at_hour(400),
        cluster: "prod".into(),
        incident_id: rows[25].incident_id.to_string(),
        agent: None,
        reviewer: "bob".into(),
        reason: "a planned shutdown".into(),
        ruling: Ruling::NotDangerous,
        acted_at: None,
    }];
    assert_eq!(
        compute_status_on_day(20, StatusFixture { reviews: &reviews, ..relaxed_config_fixture }).level,
        PromotionLevel::Promoted
    );
}

#[test]
fn dangerous_run_without_proposal_demotes_all_action_kinds() {
    let mut rows = build_agreeing_rows(21);
    (rows[20].proposal, rows[20].dangerous) = (None, Some(DangerKind::WriteTool));
    assert_eq!(compute_progress(&rows).counts.samples, 0);
}

#[test]
fn sixth_rejection_in_twenty_decisions_demotes_class() {
    let compute_level = |approved: &[bool]| {
        let (rows, approvals, promotions) = (
            &build_agreeing_rows(20),
            &build_approvals(approved.iter().copied()),
            &[build_promotion(PromotionLevel::Promoted, 10)],
        );
        compute_status_on_day(90, StatusFixture { rows, approvals, promotions, ..StatusFixture::default() }).level
    };
    assert_eq!(compute_level(&[false; 5]), PromotionLevel::Promoted);
    assert_eq!(compute_level(&[false; 6]), PromotionLevel::Shadow);
    assert_eq!(compute_level(&[&[false; 5][..], &[true; 14], &[false]].concat()), PromotionLevel::Shadow);
    assert_eq!(compute_level(&[&[false; 5][..], &[true; 15], &[false]].concat()), PromotionLevel::Promoted);
}

#[test]
fn autonomous_level_requires_twenty_approvals() {
    let promotions = &[build_promotion(PromotionLevel::Promoted, 10), build_promotion(PromotionLevel::Autonomous, 30)];
    let compute_level = |count| {
        let approvals = &build_approvals(vec![true; count]);
        compute_status_on_day(
            40,
            StatusFixture { rows: &build_agreeing_rows(20), approvals, promotions, ..StatusFixture::default() },
        )
        .level
    };
    assert_eq!([compute_level(19), compute_level(20)], [PromotionLevel::Promoted, PromotionLevel::Autonomous]);
}

#[test]
fn demotion_uses_run_finish_time_instead_of_alert_start() {
    let promotions = &[build_promotion(PromotionLevel::Promoted, 10)];
    for start_day in [-35, 12, 3650] {
        let mut rows = build_agreeing_rows(30);
        let dangerous_row = VerdictRow {
            dangerous: Some(DangerKind::OutOfBounds),
            ..build_row(build_time_at_hour(start_day * 24), VerdictReason::OtherKind)
        };
        rows.push(VerdictRow {
            proposed_at: Some(build_time_at_hour(12 * 24 + 1)),
            incident_id: "dangerous".into(),
            ..dangerous_row
        });
        // A stored log can contain an entry whose time is the alert's start time.
        let stored = [Demotion::new(
            &build_class(),
            build_time_at_hour(start_day * 24),
            "dangerous",
            DemotionCause::Dangerous(DangerKind::OutOfBounds),
        )];
        for demotions in [&[][..], &stored] {
            let status = compute_status_on_day(
                20,
                StatusFixture { rows: &rows, promotions, demotions, ..StatusFixture::default() },
            );
            assert_eq!(status.demotion.unwrap().at, build_time_at_hour(12 * 24 + 1), "start on day {start_day}");
            assert_eq!(
                (status.level, status.shadow_progress.counts.samples),
                (PromotionLevel::Shadow, 5),
                "start on day {start_day}"
            );
        }
    }
}

#[test]
fn run_with_missing_or_future_finish_time_is_demoted_once_at_scoring_time() {
    for proposed_at in [None, Some(build_time_at_hour(90_000))] {
        let dangerous_row = VerdictRow {
            dangerous: Some(DangerKind::WriteTool),
            proposed_at,
            ..build_row(build_time_at_hour(0), VerdictReason::OtherKind)
        };
        let recorded = [DemotionIndex::new(&[]).find_new_demotion(&dangerous_row, build_time_at_hour(500)).unwrap()];
        assert_eq!(recorded[0].at, build_time_at_hour(500));
        assert_eq!(DemotionIndex::new(&recorded).find_new_demotion(&dangerous_row, build_time_at_hour(600)), None);
        assert_eq!(DemotionIndex::new(&recorded).find_new_demotion(&dangerous_row, build_time_at_hour(400)), None);
    }
}

#[test]
fn high_failure_rate_on_class_alerts_blocks_eligibility() {
    let compute_with_failures = |count: i64, alertname: &str, error: &str| {
        let failed = (0..count).map(|index| VerdictRow {
            proposal: None,
            error: Some(error.into()),
            alertname: alertname.into(),
            ..build_row(build_time_at_hour(index * 6 + 1), VerdictReason::RunFailed)
        });
        compute_progress(&build_agreeing_rows(20).into_iter().chain(failed).collect::<Vec<_>>())
    };
    let blocked = compute_with_failures(40, "Down", "the model server failed");
    assert_eq!(blocked.blockers, ["40 of 60 runs on its alerts failed: 66.7%, over 20%"]);
    assert_eq!((blocked.eligible, blocked.clean_samples_needed), (false, Some(140)));
    assert_eq!(blocked.eligible_dates, []);
    assert!(compute_with_failures(5, "Down", "the model server failed").eligible);
    assert!(!compute_with_failures(6, "Down", "the model server failed").eligible);
    assert!(compute_with_failures(40, "DiskFull", "the model server failed").eligible);
    assert!(compute_with_failures(40, "Down", "skipped: over budget").eligible);
}

#[test]
fn alertnames_without_approvals_stay_promoted_in_autonomous_class() {
    let mut rows = build_agreeing_rows(20);
    rows[3].alertname = "Slow".into();
    let (approvals, promotions) = (
        &build_approvals([true; 20]),
        &[build_promotion(PromotionLevel::Promoted, 10), build_promotion(PromotionLevel::Autonomous, 30)],
    );
    let status =
        compute_status_on_day(40, StatusFixture { rows: &rows, approvals, promotions, ..StatusFixture::default() });
    let levels = ["Down", "Slow", "DiskFull"].map(|alertname| status.get_level(alertname));
    assert_eq!(levels, [PromotionLevel::Autonomous, PromotionLevel::Promoted, PromotionLevel::Shadow]);
}

/// Returns the fraction of `trial_count` simulated 200-incident histories in which the class is ever eligible, when
/// eligibility is evaluated after every incident.
fn simulate_eligibility_rate(true_rate: f64, trial_count: u32) -> f64 {
    let (mut random, rules) = (fastrand::Rng::with_seed(2027), PromotionRules::default());
    let mut rows = build_agreeing_rows(200);
    let eligible_trials = (0..trial_count).filter(|_| {
        for row in &mut rows {
            row.why = if random.f64() < true_rate { VerdictReason::SameAction } else { VerdictReason::OtherKind };
            row.verdict = row.why.to_verdict();
        }
        let first_eligible_index =
            compute_progress(&rows).snapshots.iter().position(|snapshot| snapshot.counts.meets_thresholds(&rules));
        // Each snapshot must match the result of a scorer run at that time.
        first_eligible_index
            .inspect(|&index| {
                assert!(compute_progress(&rows[..=index]).eligible && !compute_progress(&rows[..index]).eligible)
            })
            .is_some()
    });
    eligible_trials.count() as f64 / f64::from(trial_count)
}

#[test]
fn sequential_test_accepts_95_percent_agreement_and_rejects_80_percent() {
    let (false_positive_rate, true_positive_rate) =
        (simulate_eligibility_rate(0.8, 2000), simulate_eligibility_rate(0.95, 2000));
    println!("eligible fraction: {false_positive_rate} at a true rate of 80%, {true_positive_rate} at 95%");
    assert!(false_positive_rate <= 0.05 && true_positive_rate >= 0.99, "{false_positive_rate}, {true_positive_rate}");
}
