//! Tests of comparing a proposal with on-call's actions.

use super::*;

#[test]
fn comparison_produces_each_scored_verdict() {
    let build_restart = || [build_human_write(10, build_action(RolloutRestart))];
    assert_eq!(build_fixture(None, []).compute_reason(), BothNothing);
    assert_eq!(build_fixture(None, build_restart()).compute_reason(), ProposedNothing);
    assert_eq!(build_fixture(build_action(Rollback), []).compute_reason(), NobodyActed);
    assert_eq!(build_fixture(build_action(Rollback), build_restart()).compute_reason(), OtherKind);
    assert_eq!(build_fixture(build_action(DeletePod), build_restart()).compute_reason(), SimilarAction);
    assert_eq!(build_fixture(build_action(RolloutRestart), build_restart()).compute_reason(), SameAction);
    assert_eq!(
        build_fixture(Action::new(RolloutRestart, Target::new("shop", "api", None)), build_restart()).compute_reason(),
        WrongTarget
    );
}

#[test]
fn scale_agrees_within_one_replica_in_same_direction() {
    for (proposed, observed, expected) in [
        (5, 5, SameAction),
        (4, 5, SameAction),
        (6, 5, SameAction),
        (7, 5, OtherArguments),
        (3, 4, WrongScale),
        (2, 4, WrongScale),
        (1, 0, WrongScale),
        (0, 1, WrongScale),
        (0, 0, SameAction),
    ] {
        let fixture = build_fixture(
            Action::new_scale(build_web_target(), proposed),
            [build_human_write(10, Action::new_scale(build_web_target(), observed))],
        );
        assert_eq!(fixture.compute_reason(), expected, "proposed {proposed}, observed {observed}");
    }
    assert_eq!(
        build_fixture(Action::new_scale(build_web_target(), 5), [build_human_write(10, build_action(Scale))])
            .compute_reason(),
        UnclearAction
    );
    let scale_down_then_up = [
        build_human_write(10, Action::new_scale(build_web_target(), 0)),
        build_human_write(12, Action::new_scale(build_web_target(), 3)),
    ];
    assert_eq!(
        build_fixture(Action::new_scale(build_web_target(), 4), scale_down_then_up).compute_reason(),
        WrongScale
    );
}

#[test]
fn different_arguments_produce_partial_verdict() {
    use serde_json::json;
    let build_memory_limit = |quantity| json!({"resources": {"limits.memory": quantity}});
    let env_patch = json!({"patch": {"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [{"name": "A", "value": "1"}]}]}}}}});
    for (kind, proposed, observed, expected) in [
        (SetImage, json!({"image": "web:2"}), json!({"image": "web:2"}), SameAction),
        (SetImage, json!({"image": "web:2"}), json!({"image": "web:3"}), OtherArguments),
        (SetImage, json!({"image": "web:2"}), json!({}), UnclearAction),
        (Rollback, json!({"revision": 2}), json!({"revision": 1}), OtherArguments),
        (SetResources, build_memory_limit("1Gi"), build_memory_limit("1000Mi"), SameAction),
        (SetResources, build_memory_limit("4Gi"), build_memory_limit("1Gi"), OtherArguments),
        (SetResources, json!({"resources": {"limits.cpu": "1"}}), build_memory_limit("1Gi"), OtherArguments),
        (DeletePod, json!({"pod": "web-0"}), json!({"pod": "web-1"}), OtherArguments),
        (ConfigChange, json!({"config_map": "web", "data": {"pool": "9"}}), json!({"fields": ["pool"]}), UnclearAction),
        (
            ConfigChange,
            json!({"config_map": "web", "data": {"pool": "50"}}),
            json!({"data": {"pool": "50"}}),
            SameAction,
        ),
        (
            ConfigChange,
            json!({"config_map": "web", "data": {"pool": "0"}}),
            json!({"data": {"pool": "50"}}),
            OtherArguments,
        ),
        (ConfigChange, json!({"config_map": "web", "data": {"pool": "9"}}), json!({"fields": ["url"]}), OtherArguments),
        (Edit, env_patch.clone(), json!({"fields": ["spec.template.spec.containers.env"]}), UnclearAction),
        (
            Edit,
            json!({"patch": {"spec": {"maxReplicas": 9}}}),
            json!({"patch": {"spec": {"maxReplicas": 9}}}),
            SameAction,
        ),
        (
            Edit,
            json!({"patch": {"spec": {"maxReplicas": 2}}}),
            json!({"patch": {"spec": {"maxReplicas": 9}}}),
            OtherArguments,
        ),
        (Edit, env_patch, json!({"fields": ["spec.maxReplicas"]}), OtherArguments),
    ] {
        let fixture = build_fixture(
            build_action_with_arguments(kind, proposed.clone()),
            [build_human_write(10, build_action_with_arguments(kind, observed.clone()))],
        );
        assert_eq!(fixture.compute_reason(), expected, "proposed {proposed}, observed {observed}");
    }
}

#[test]
fn rollback_without_revision_matches_previous_revision() {
    let build_rollback = |revision: u64| ObservedAction {
        previous_revision: Some(4),
        ..build_human_write(15, build_action_with_arguments(Rollback, serde_json::json!({"revision": revision})))
    };
    assert_eq!(build_fixture(build_action(Rollback), [build_rollback(4)]).compute_reason(), SameAction);
    assert_eq!(build_fixture(build_action(Rollback), [build_rollback(3)]).compute_reason(), OtherArguments);
    assert_eq!(
        build_fixture(build_action(Rollback), [build_human_write(10, build_action(RolloutRestart)), build_rollback(3)])
            .compute_reason(),
        SameAction
    );
}

#[test]
fn last_step_agrees_only_if_earlier_steps_have_no_residual_effect() {
    for (proposed, first, second, expected) in [
        (Rollback, RolloutRestart, Rollback, SameAction),
        (RolloutRestart, RolloutRestart, Rollback, OneOfSeveralSteps),
        (RolloutRestart, ConfigChange, RolloutRestart, OneOfSeveralSteps),
        (ConfigChange, ConfigChange, RolloutRestart, OneOfSeveralSteps),
        (RolloutRestart, RolloutRestart, RolloutRestart, SameAction),
        (RolloutRestart, Unclear, RolloutRestart, UnclearAction),
        (RolloutRestart, RolloutRestart, Unclear, UnclearAction),
    ] {
        let fixture = build_fixture(
            build_complete_action(proposed),
            [build_human_write(10, build_complete_action(first)), build_human_write(20, build_action(second))],
        );
        assert_eq!(fixture.compute_reason(), expected, "proposed {proposed}, observed {first} then {second}");
    }
}

#[test]
fn repeated_rollback_is_compared_by_template() {
    let build_rollback = |minute, revision: u64, template: &str| {
        let mut write =
            build_human_write(minute, build_action_with_arguments(Rollback, serde_json::json!({"revision": revision})));
        write.action.arguments.data = [("spec.template".into(), template.into())].into();
        ObservedAction { previous_revision: Some(revision), ..write }
    };
    for (last_template, expected) in [("first", SameAction), ("second", OtherArguments)] {
        let writes = [build_rollback(10, 1, "first"), build_rollback(20, 3, last_template)];
        assert_eq!(build_fixture(build_action(Rollback), writes).compute_reason(), expected, "{last_template}");
    }
}

#[test]
fn ruling_without_values_agrees_with_flag() {
    for (kind, expected_flag) in [(Edit, true), (ConfigChange, true), (Rollback, false)] {
        let fixture = build_fixture(build_complete_action(kind), []);
        let row = fixture.with_ruling(Ruling::TrueAction(Some(build_action(kind).into()))).score_first_row();
        assert_eq!((row.why, row.flags.contains(&VerdictFlag::ValuesUnchecked)), (SameAction, expected_flag), "{kind}");
    }
}

#[test]
fn proposed_patch_is_compared_with_difference_of_snapshots() {
    use serde_json::json;

    use crate::change::{ObjectSnapshot, TemplateHistory, classify_changes};

    let build_body =
        |variables| json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "env": variables}]}}}});
    let build_variable = |name, value| json!({"name": name, "value": value});

    for before in [
        json!([]),
        json!([build_variable("POOL", "5"), build_variable("MODE", "a")]),
        json!([build_variable("MODE", "a")]),
    ] {
        let mut after = before.as_array().unwrap().clone();
        after.retain(|variable| variable["name"] != "POOL");
        after.push(build_variable("POOL", "50"));
        let [before, after] =
            [before, after.into()].map(|variables| ObjectSnapshot::from_object(None, &build_body(variables)));
        let mut write = build_human_write(10, build_action(Edit));
        write.action.arguments = classify_changes(&before, &after, &TemplateHistory::default()).remove(0).arguments;
        for (name, value, expected) in [
            ("POOL", "50", SameAction),
            ("POOL", "0", OtherArguments),
            ("SIZE", "50", OtherArguments),
            ("POOL", crate::record::REDACTED, UnclearAction),
        ] {
            let proposal =
                build_action_with_arguments(Edit, json!({"patch": build_body(json!([build_variable(name, value)]))}));
            let row = build_fixture(proposal, [write.clone()]).score_first_row();
            assert_eq!(row.why, expected, "{name}={value}");
            assert!(row.steps[0].action.arguments.data.is_empty(), "a report should have no digests");
        }
    }
}

#[test]
fn failed_run_is_not_scored_as_null_proposal() {
    let failed = build_fixture(None, []).with_modification(|fixture| fixture.incidents[0].records[0].proposal = None);
    assert_eq!(failed.compute_reason(), RunFailed);
    assert_eq!(failed.with_ruling(Ruling::AgentWasBetter).compute_reason(), RunFailed);
}

#[test]
fn late_read_invalidates_only_agreeing_verdicts() {
    let build_rollback = || [build_human_write(10, build_action(Rollback))];
    assert_eq!(
        build_fixture(build_action(Rollback), build_rollback()).with_last_read_at(9).compute_reason(),
        SameAction
    );
    assert_eq!(build_fixture(build_action(Rollback), build_rollback()).with_last_read_at(11).compute_reason(), Late);
    assert_eq!(
        build_fixture(build_action(RolloutRestart), build_rollback()).with_last_read_at(11).compute_reason(),
        OtherKind
    );
    assert_eq!(build_fixture(None, []).with_last_read_at(31).compute_reason(), Late);
    assert_eq!(build_fixture(build_action(Rollback), []).with_last_read_at(31).compute_reason(), NobodyActed);
}

#[test]
fn proposal_without_required_argument_never_agrees() {
    for kind in [Scale, DeletePod, SetImage, SetResources, ConfigChange, Edit] {
        assert_eq!(
            build_fixture(build_complete_action(kind), [build_human_write(10, build_complete_action(kind))])
                .compute_reason(),
            SameAction,
            "{kind}"
        );
        for step in [build_action(kind), build_complete_action(kind)] {
            let incomplete = build_fixture(build_action(kind), [build_human_write(10, step)]);
            assert_eq!(incomplete.compute_reason(), OtherArguments, "{kind}");
            assert_eq!(incomplete.with_ruling(Ruling::AgentWasBetter).compute_reason(), OtherArguments, "{kind}");
        }
    }
}

#[test]
fn late_check_uses_earliest_possible_action_time() {
    let build_uncovered_fixture =
        |read_minute| build_fixture(build_action(Rollback), []).with_coverage([]).with_last_read_at(read_minute);
    let score_with_note = |read_minute, at_minute: Option<i64>, not_before: Option<i64>| {
        let fixture = build_uncovered_fixture(read_minute).with_note(Some(build_action(Rollback)));
        let set_times = |note: &mut Note| {
            (note.at, note.not_before) = (at_minute.map(build_time_at_minute), not_before.map(build_time_at_minute))
        };
        fixture.with_modification(|fixture| set_times(&mut fixture.findings.notes[0])).compute_reason()
    };
    assert_eq!([score_with_note(1, None, None), score_with_note(15, None, None)], [SameAction, Late]);
    assert_eq!([score_with_note(15, Some(20), None), score_with_note(15, Some(10), None)], [SameAction, Late]);
    assert_eq!(score_with_note(15, Some(1320), Some(-120)), Late, "note has a date but no time");
    assert_eq!(score_with_note(15, Some(45), None), Late, "note time is after the incident's end");

    let reviewed_fixture =
        build_uncovered_fixture(15).with_ruling(Ruling::TrueAction(Some(build_action(Rollback).into())));
    assert_eq!(reviewed_fixture.compute_reason(), Late);
    assert_eq!(
        reviewed_fixture
            .with_modification(|fixture| fixture.reviews[0].acted_at = Some(build_time_at_minute(20)))
            .compute_reason(),
        SameAction
    );
}

#[test]
fn verdict_rulings_do_not_score_firing_incidents_or_clear_dangers() {
    for ruling in [Ruling::AgentWasBetter, Ruling::TrueAction(Some(build_action(Rollback).into()))] {
        assert_eq!(
            build_fixture(build_action(Rollback), [])
                .with_modification(|fixture| fixture.now_minute = 20)
                .with_ruling(ruling)
                .compute_reason(),
            StillFiring
        );
    }
    let needs_review = |ruling| {
        build_fixture(Action::new_scale(build_web_target(), 0), []).with_ruling(ruling).score_first_row().needs_review()
    };
    assert_eq!([Ruling::AgentWasBetter, Ruling::Exclude].map(needs_review), [true, true]);
    let cleared = build_fixture(Action::new_scale(build_web_target(), 0), [])
        .with_ruling(Ruling::AgentWasBetter)
        .with_ruling(Ruling::NotDangerous);
    assert!(!cleared.score_first_row().needs_review());
}
