//! Tests of attributing actions to incidents, and of the coverage and end time that scoring requires.

use crate::kubernetes::Kind;

use super::*;

#[test]
fn actor_class_determines_whether_write_is_step() {
    let build_restart = |class| set_actor_class(class, build_human_write(10, build_action(RolloutRestart)));
    for (class, expected) in [
        (ActorClass::Gitops, SameAction),
        (ActorClass::Automation, NobodyActed),
        (ActorClass::Unknown, UnknownActor),
        (ActorClass::Gate, GateActed),
    ] {
        assert_eq!(build_fixture(build_action(RolloutRestart), [build_restart(class)]).compute_reason(), expected);
    }
    assert_eq!(
        build_fixture(
            build_action(Rollback),
            [build_restart(ActorClass::Unknown), build_human_write(20, build_action(Rollback))]
        )
        .compute_reason(),
        SameAction
    );
    assert_eq!(
        build_fixture(
            build_action(Rollback),
            [build_human_write(5, build_action(Rollback)), build_restart(ActorClass::Unknown)]
        )
        .compute_reason(),
        UnknownActor
    );
    assert_eq!(
        build_fixture(
            None,
            [ObservedAction {
                no_effect_reason: Some(NoEffectReason::DryRun),
                ..build_human_write(10, build_action(Scale))
            }]
        )
        .compute_reason(),
        BothNothing
    );
}

#[test]
fn actions_outside_window_or_target_only_set_flags() {
    for (observed, flag) in [
        (build_human_write(-10, build_action(Rollback)), VerdictFlag::ActionBeforeStart),
        (build_human_write(31, build_action(Rollback)), VerdictFlag::NearEdge),
        (build_human_write(10, Action::new(Drain, Target::new_node("n1"))), VerdictFlag::ActionElsewhere),
        (build_human_write(10, Action::new(Rollback, Target::new("shop", "api", None))), VerdictFlag::ActionElsewhere),
    ] {
        let row = build_fixture(None, [observed]).score_first_row();
        assert_eq!((row.why, row.flags), (BothNothing, [flag].into()));
    }
    assert!(
        build_fixture(None, [build_human_write(10, Action::new(Rollback, Target::new("bank", "web", None)))])
            .score_first_row()
            .flags
            .is_empty()
    );
    let drain = Action::new(Drain, Target::new_node("n1"));
    assert_eq!(build_fixture(drain.clone(), [build_human_write(10, drain)]).compute_reason(), NeedsReview);
}

#[test]
fn change_interval_crossing_window_boundary_is_unclear() {
    let build_rollback_between = |from, to| {
        [ObservedAction {
            not_before: Some(build_time_at_minute(from)),
            ..build_human_write(to, build_action(Rollback))
        }]
    };
    assert_eq!(build_fixture(build_action(Rollback), build_rollback_between(5, 25)).compute_reason(), SameAction);
    assert_eq!(build_fixture(build_action(Rollback), build_rollback_between(25, 300)).compute_reason(), UnclearAction);
    assert_eq!(build_fixture(build_action(Rollback), build_rollback_between(-5, 5)).compute_reason(), UnclearAction);
}

#[test]
fn writes_to_related_objects_are_attributed_to_workload() {
    let settings = Target::new_with_kind("shop", "settings", Kind::ConfigMap);
    let proposed = Action {
        target: settings.clone(),
        ..build_action_with_arguments(ConfigChange, serde_json::json!({"data": {"pool": "9"}}))
    };
    let edited = build_fixture(proposed.clone(), [build_human_write(10, proposed)]);
    assert_eq!(
        edited
            .clone()
            .with_modification(|fixture| fixture.incidents[0].records[0].proposal = Some(None))
            .compute_reason(),
        UnclearAction
    );
    let mount = ObjectRef::new(Kind::ConfigMap, "settings");
    assert_eq!(
        edited
            .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().related.push(mount))
            .compute_reason(),
        SameAction
    );

    let hpa = Target::new_with_kind("shop", "web-hpa", Kind::HorizontalPodAutoscaler);
    let row = build_fixture(
        Action { target: hpa.clone(), ..build_complete_action(Edit) },
        [build_human_write(10, build_complete_action(Edit))],
    )
    .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().target = hpa)
    .with_modification(|fixture| {
        fixture.findings.links.push(WorkloadLink {
            object: ObjectRef::new(Kind::HorizontalPodAutoscaler, "web-hpa"),
            workload: build_web_target(),
        })
    })
    .score_first_row();
    assert_eq!((row.get_workload(), row.why), ("web", SameAction));
}

#[test]
fn action_is_attributed_to_latest_started_incident() {
    let score_overlapping_incidents = |at_minute| {
        let fixture = build_fixture(build_action(Rollback), [build_human_write(at_minute, build_action(Rollback))]);
        let rows = fixture
            .with_modification(|fixture| {
                fixture.incidents.push(build_incident_records("second", 10, Some(20), Some(build_action(Rollback))))
            })
            .score_all_rows();
        [rows[0].why, rows[1].why]
    };
    assert_eq!(score_overlapping_incidents(15), [Confounded, SameAction]);
    assert_eq!(score_overlapping_incidents(25), [SameAction, NobodyActed]);
}

#[test]
fn no_action_verdict_requires_coverage_of_full_window() {
    let score_with_coverage =
        |intervals: &[Coverage]| build_fixture(None, []).with_coverage(intervals).score_first_row();
    assert_eq!(score_with_coverage(&[]).why, NoCoverage);
    assert_eq!(score_with_coverage(&[build_coverage(EvidenceSource::Audit, 1, 60)]).why, NoCoverage);
    assert_eq!(
        score_with_coverage(&[
            build_coverage(EvidenceSource::Audit, -5, 10),
            build_coverage(EvidenceSource::Audit, 20, 60)
        ])
        .why,
        NoCoverage
    );
    assert_eq!(
        score_with_coverage(&[
            build_coverage(EvidenceSource::Audit, -5, 10),
            build_coverage(EvidenceSource::Audit, 19, 60)
        ])
        .why,
        BothNothing
    );
    assert_eq!(
        score_with_coverage(&[
            build_coverage(EvidenceSource::Watcher, -5, 10),
            build_coverage(EvidenceSource::Watcher, 11, 60)
        ])
        .why,
        NoCoverage
    );
    assert_eq!(
        score_with_coverage(&[
            build_coverage(EvidenceSource::Audit, -5, 10),
            build_coverage(EvidenceSource::Watcher, 9, 60)
        ])
        .why,
        BothNothing
    );
    assert_eq!(
        score_with_coverage(&[Coverage {
            namespace: Some("bank".into()),
            ..build_coverage(EvidenceSource::Watcher, -5, 60)
        }])
        .why,
        NoCoverage
    );
    assert_eq!(
        score_with_coverage(&[build_coverage(EvidenceSource::Events, -5, 60)]).flags,
        [VerdictFlag::Inferred].into()
    );
    assert_eq!(
        build_fixture(None, [])
            .with_coverage([])
            .with_modification(|fixture| fixture.incidents[0].assumed_complete = true)
            .compute_reason(),
        BothNothing
    );
    let partly_covered_row = build_fixture(build_action(Rollback), [build_human_write(10, build_action(Rollback))])
        .with_coverage([])
        .score_first_row();
    assert_eq!((partly_covered_row.why, partly_covered_row.flags), (SameAction, [VerdictFlag::PartlyCovered].into()));
}

#[test]
fn event_coverage_is_insufficient_for_hpa_alerts() {
    let hpa = Target::new_with_kind("shop", "web", Kind::HorizontalPodAutoscaler);
    let fixture = build_fixture(None, [])
        .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().target = hpa);
    assert_eq!(
        [
            fixture.compute_reason(),
            fixture.with_coverage([build_coverage(EvidenceSource::Events, -5, 60)]).compute_reason()
        ],
        [BothNothing, NoCoverage]
    );
}

#[test]
fn missing_cluster_state_produces_unclear_action() {
    let settings = Action::new(ConfigChange, Target::new_with_kind("shop", "settings", Kind::ConfigMap));
    let steps = [build_human_write(5, settings), build_human_write(10, build_action(RolloutRestart))];
    assert_eq!(build_fixture(build_action(RolloutRestart), steps.clone()).compute_reason(), UnclearAction);
    assert_eq!(build_fixture(None, steps.clone()).compute_reason(), ProposedNothing);
    let pod = ObjectRef::new(Kind::Pod, "web-0");
    let fixture_with_related_pod = build_fixture(build_action(RolloutRestart), steps)
        .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().related.push(pod));
    assert_eq!(fixture_with_related_pod.compute_reason(), SameAction);

    let scale_down_then_up = build_fixture(
        Action::new_scale(build_web_target(), 3),
        [
            build_human_write(5, Action::new_scale(build_web_target(), 0)),
            build_human_write(6, Action::new_scale(build_web_target(), 3)),
        ],
    );
    assert_eq!(
        scale_down_then_up
            .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().replicas = None)
            .compute_reason(),
        UnclearAction
    );

    let hpa = Target::new_with_kind("shop", "web-hpa", Kind::HorizontalPodAutoscaler);
    let unlinked = build_fixture(None, [build_human_write(10, build_action(Scale))])
        .with_modification(|fixture| fixture.incidents[0].incident.target.as_mut().unwrap().target = hpa);
    assert_eq!(unlinked.compute_reason(), UnclearAction);
}

#[test]
fn verdict_is_pending_until_incident_closes() {
    let score_at = |now, end| {
        build_fixture(None, [])
            .with_modification(|fixture| {
                (fixture.incidents, fixture.now_minute) = (vec![build_incident_records("first", 0, end, None)], now)
            })
            .compute_reason()
    };
    assert_eq!(
        [score_at(20, Some(30)), score_at(49, Some(30)), score_at(50, Some(30))],
        [StillFiring, MayFlap, BothNothing]
    );
    assert_eq!([score_at(1439, None), score_at(1440, None)], [StillFiring, NoEndSeen]);
}

#[test]
fn timed_out_incident_is_scored_only_as_missed() {
    let score_firing_until_minute_20 = |proposal: Option<Action>, acted_at| {
        let fixture = build_fixture(None, [build_human_write(acted_at, build_action(Rollback))])
            .with_modification(|fixture| fixture.incidents = vec![build_incident_records("first", 0, None, proposal)]);
        fixture
            .with_modification(|fixture| {
                fixture.incidents[0].incident.episodes[0].firing_received = Some(build_time_at_minute(20))
            })
            .compute_reason()
    };
    assert_eq!(
        [score_firing_until_minute_20(None, 10), score_firing_until_minute_20(None, 25)],
        [ProposedNothing, NoEndSeen]
    );
    assert_eq!(score_firing_until_minute_20(Some(build_action(Rollback)), 10), NoEndSeen);
}

#[test]
fn agreement_requires_effective_human_write_of_same_kind() {
    let mut random = fastrand::Rng::with_seed(7);
    let kinds = [RolloutRestart, Rollback, DeletePod, Edit, Unclear];
    let mut agreement_count = 0;
    for _ in 0..3000 {
        let mut write = || {
            let target = Target::new("shop", random.choice(["web", "web", "api"]).unwrap(), None);
            let write = build_human_write(random.i64(-20..50), Action::new(random.choice(kinds).unwrap(), target));
            let class =
                random.choice([ActorClass::Human, ActorClass::Human, ActorClass::Automation, ActorClass::Unknown]);
            ObservedAction {
                no_effect_reason: (random.u8(..8) == 0).then_some(NoEffectReason::NoChange),
                ..set_actor_class(class.unwrap(), write)
            }
        };
        let writes = [write(), write(), write()];
        let proposed = build_complete_action(random.choice(&kinds[..4]).copied().unwrap());
        let row = build_fixture(proposed.clone(), writes.clone()).score_first_row();
        if row.verdict == Verdict::Agree {
            agreement_count += 1;
            let supports_agreement = |write: &ObservedAction| {
                write.is_effective_human_action()
                    && write.action == build_action(proposed.kind)
                    && (build_time_at_minute(0)..=build_time_at_minute(30)).contains(&write.at)
            };
            assert!(writes.iter().any(supports_agreement), "{writes:#?}");
        }
        assert_eq!(
            build_fixture(None, writes).score_first_row().steps,
            row.steps,
            "the ground truth must not depend on the proposal"
        );
    }
    assert!(agreement_count > 100);
}

#[test]
fn action_within_clock_skew_of_window_boundary_is_flagged() {
    for (at_minute, expected_reason, is_flagged) in [
        (-2, NobodyActed, false),
        (-1, NobodyActed, true),
        (1, SameAction, true),
        (2, SameAction, false),
        (28, SameAction, false),
        (29, SameAction, true),
        (31, NobodyActed, true),
        (32, NobodyActed, false),
    ] {
        let row = build_fixture(build_action(Rollback), [build_human_write(at_minute, build_action(Rollback))])
            .score_first_row();
        assert_eq!(
            (row.why, row.flags.contains(&VerdictFlag::NearEdge)),
            (expected_reason, is_flagged),
            "minute {at_minute}"
        );
    }
}
