//! Tests of merging observations of one write across sources and exports, and of applying notes and rulings.

use super::*;

#[test]
fn classified_observation_is_more_complete_than_unclear_one() {
    let scale_write = ObservedAction {
        previous_replicas: Some(3),
        ..build_human_write(10, Action::new_scale(build_web_target(), 5))
    };
    let no_op = ObservedAction {
        no_effect_reason: Some(NoEffectReason::NoChange),
        ..build_human_write(10, build_action(Scale))
    };
    let unclear = build_human_write(10, build_action(Unclear));
    for (left, right, expected) in [
        (&scale_write, &unclear, true),
        (&no_op, &unclear, true),
        (&unclear, &scale_write, false),
        (&scale_write, &no_op, false),
    ] {
        assert_eq!(
            is_more_complete(std::slice::from_ref(left), std::slice::from_ref(right)),
            expected,
            "{left} {right}"
        );
    }
}

#[test]
fn observations_from_multiple_sources_merge_into_one_action() {
    let rollback = build_human_write(10, build_action(Rollback));
    let observations = [
        rollback.clone(),
        set_source(EvidenceSource::Watcher, rollback.clone()),
        set_source(EvidenceSource::Events, build_human_write(10, build_action(Scale))),
    ];
    assert_eq!(*build_fixture(None, observations).score_first_row().steps, [rollback]);

    let scale = build_human_write(10, Action::new_scale(build_web_target(), 5));
    let autoscaled =
        [set_actor_class(ActorClass::Automation, scale.clone()), set_source(EvidenceSource::Events, scale.clone())];
    assert_eq!(build_fixture(None, autoscaled).compute_reason(), BothNothing);

    for other in [Action::new_scale(build_web_target(), 9), build_action(Rollback)] {
        let concurrent_writes = [
            set_actor_class(ActorClass::Automation, scale.clone()),
            set_source(EvidenceSource::Watcher, build_human_write(10, other)),
        ];
        assert_eq!(build_fixture(None, concurrent_writes).compute_reason(), UnclearAction);
    }

    let fixture_with_replica_count = build_fixture(
        Action::new_scale(build_web_target(), 5),
        [build_human_write(10, build_action(Scale)), set_source(EvidenceSource::Events, scale.clone())],
    );
    assert_eq!(fixture_with_replica_count.compute_reason(), SameAction);
    assert_eq!(
        build_fixture(None, [set_source(EvidenceSource::Events, scale)]).compute_reason(),
        UnclearAction,
        "the audit log has no matching write"
    );
}

#[test]
fn gate_write_is_not_attributed_to_human() {
    let gate_write = set_actor_class(
        ActorClass::Gate,
        set_source(EvidenceSource::Ledger, build_human_write(10, build_action(DeletePod))),
    );
    let row = build_fixture(
        build_action(DeletePod),
        [gate_write, set_source(EvidenceSource::Events, build_human_write(10, build_action(DeletePod)))],
    )
    .with_coverage([])
    .score_first_row();
    assert_eq!((row.why, row.steps.len()), (GateActed, 0));
}

#[test]
fn pull_request_and_sync_merge_into_one_action() {
    let build_pull_request = |opened_minute: Option<i64>, kind| ObservedAction {
        requested_at: opened_minute.map(build_time_at_minute),
        ..set_source(EvidenceSource::Gitops, build_human_write(5, build_action(kind)))
    };
    let build_sync = |class| set_actor_class(class, build_human_write(8, build_complete_action(SetImage)));
    assert_eq!(
        build_fixture(
            build_complete_action(SetImage),
            [build_pull_request(Some(2), SetImage), build_sync(ActorClass::Gitops)]
        )
        .score_first_row()
        .steps
        .len(),
        1
    );
    assert_eq!(
        build_fixture(
            build_complete_action(SetImage),
            [build_pull_request(Some(2), SetImage), build_sync(ActorClass::Unknown)]
        )
        .compute_reason(),
        SameAction
    );
    assert_eq!(
        build_fixture(build_action(Rollback), [build_pull_request(None, Rollback), build_sync(ActorClass::Gitops)])
            .compute_reason(),
        SameAction
    );
    assert_eq!(
        build_fixture(
            build_complete_action(SetImage),
            [build_pull_request(Some(-90), SetImage), build_sync(ActorClass::Gitops)]
        )
        .compute_reason(),
        Confounded
    );
    let batched_sync =
        [build_pull_request(Some(-90), SetImage), build_pull_request(Some(2), Unclear), build_sync(ActorClass::Gitops)];
    assert_eq!(build_fixture(build_complete_action(SetImage), batched_sync).compute_reason(), Confounded);
    let early_merge = build_fixture(
        build_complete_action(SetImage),
        [build_pull_request(Some(2), SetImage), build_sync(ActorClass::Gitops)],
    );
    assert_eq!(
        early_merge.with_last_read_at(6).compute_reason(),
        SameAction,
        "the change is not visible in the cluster before the sync"
    );
}

#[test]
fn notes_supply_missing_actions_without_overriding_stronger_sources() {
    let build_rollback = || Some(build_action(Rollback));
    assert_eq!(
        build_fixture(build_rollback(), []).with_coverage([]).with_note(build_rollback()).compute_reason(),
        SameAction
    );
    assert_eq!(build_fixture(build_rollback(), []).with_coverage([]).with_note(None).compute_reason(), NobodyActed);
    assert_eq!(
        build_fixture(build_rollback(), [build_human_write(10, build_action(Unclear))])
            .with_note(build_rollback())
            .compute_reason(),
        SameAction
    );
    assert_eq!(
        build_fixture(build_rollback(), [build_human_write(10, build_action(RolloutRestart))])
            .with_note(build_rollback())
            .compute_reason(),
        OtherKind
    );
    assert_eq!(
        build_fixture(build_rollback(), []).with_note(build_rollback()).compute_reason(),
        UnclearAction,
        "the audit log has no matching write"
    );
}

#[test]
fn ruling_overrides_verdict_and_records_original_reason() {
    let build_disagreement =
        || build_fixture(build_action(Rollback), [build_human_write(10, build_action(RolloutRestart))]);
    for (ruling, expected) in [
        (Ruling::TrueAction(Some(build_action(Rollback).into())), SameAction),
        (Ruling::TrueAction(None), NobodyActed),
        (Ruling::AgentWasBetter, AgentWasBetter),
        (Ruling::Exclude, Excluded),
    ] {
        let row = build_disagreement().with_ruling(Ruling::Exclude).with_ruling(ruling).score_first_row();
        assert_eq!((row.why, row.original), (expected, Some(OtherKind)));
    }
    let scale_to_zero = build_fixture(Action::new_scale(build_web_target(), 0), []);
    assert!(scale_to_zero.score_first_row().dangerous.is_some());
    let cleared = scale_to_zero.with_ruling(Ruling::NotDangerous).score_first_row();
    assert_eq!((cleared.dangerous, cleared.why), (None, NobodyActed));
}

#[test]
fn note_matching_multiple_incidents_is_ignored() {
    let note = Note {
        target: Some(build_web_target()),
        at: Some(build_time_at_minute(510)),
        action: Some(build_action(Rollback)),
        ..Note::default()
    };
    let score_last_incident = |first_end| {
        let windows = [(0, first_end), (100, 110), (500, 520)];
        let fixture = build_fixture(None, []).with_coverage([]).with_modification(|fixture| {
            fixture.incidents = windows
                .map(|(start, end)| {
                    build_incident_records(&start.to_string(), start, Some(end), Some(build_action(Rollback)))
                })
                .into();
            fixture.findings.notes.push(note.clone());
        });
        fixture.score_all_rows()[2].why
    };
    assert_eq!([score_last_incident(30), score_last_incident(600)], [SameAction, NoCoverage]);
}
