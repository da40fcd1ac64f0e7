//! Tests synthetic events in formats, and from controllers, that the recordings do not contain.

use std::assert_matches;

use serde_json::{Value, json};
use understudy_core::evidence::ActorClass::{Automation, Gitops, Human};

use crate::support::*;

/// Builds an event as kubernetes-event-exporter writes it, without a top-level `kind`. `object` is `Kind/name`.
fn build_event(second: u32, object: &str, reason: &str, message: &str) -> Value {
    let (kind, name) = object.split_once('/').unwrap();
    json!({
        "metadata": {"namespace": "shop", "annotations": {"dest-namespace": "shop"}}, "type": "Normal",
        "involvedObject": {"kind": kind, "name": name, "namespace": "shop"},
        "reason": reason, "message": message, "firstTimestamp": format_timestamp(second), "lastTimestamp": format_timestamp(second),
    })
}

/// Builds a `ScalingReplicaSet` event for Deployment `web`. `resize` has the form `up HASH from 2 to 3`.
fn build_scaling_event(second: u32, resize: &str) -> Value {
    let (direction, remaining) = resize.split_once(' ').unwrap();
    build_event(
        second,
        "Deployment/web",
        "ScalingReplicaSet",
        &format!("Scaled {direction} replica set web-{remaining}"),
    )
}

#[test]
fn rollout_in_legacy_message_format_is_not_classified_as_scale() {
    let steps = ["up 5d567 to 1", "down 7df97 to 1", "up 5d567 to 2", "down 7df97 to 0"];
    let log =
        join_lines([0, 20, 20, 40].into_iter().zip(steps).map(|(second, resize)| build_scaling_event(second, resize)));
    assert_eq!(format_counted_actions(&read_files(&[log])), ["unclear shop/web"]);
}

#[test]
fn rollback_is_detected_without_replica_set_export() {
    let log = join_lines([
        build_scaling_event(0, "up 7df97 to 3 from 2"),
        build_scaling_event(100, "up 5d567 to 1"),
        build_scaling_event(200, "down 5d567 to 0 from 1"),
        build_scaling_event(300, "down 7df97 to 2 from 3"),
    ]);
    let expected =
        ["scale shop/web (3 replicas)", "unclear shop/web", "rollback shop/web", "scale shop/web (2 replicas)"];
    assert_eq!(format_counted_actions(&read_files(&[log])), expected);
}

#[test]
fn exporter_log_lines_are_skipped_and_cloud_logging_events_are_unwrapped() {
    let untimed_event =
        remove_fields(&build_scaling_event(0, "up 7df97 from 2 to 3"), &["firstTimestamp", "lastTimestamp"]);
    let log = join_lines([
        json!({"level": "info", "message": "Received event"}),
        json!({"jsonPayload": untimed_event, "timestamp": format_timestamp(5)}),
    ]);
    let evidence = read_files(&[log]);
    assert_eq!(format_counted_actions(&evidence), ["scale shop/web (3 replicas)"]);
    assert!(!evidence.file_reports[0].has_warnings());
}

#[test]
fn controller_events_determine_actor_class_of_scale() {
    let build_application_event = |message| build_event(59, "Application/shop", "OperationStarted", message);
    for (controller_event, expected) in [
        (build_event(60, "HorizontalPodAutoscaler/front", "SuccessfulRescale", "New size: 3; reason: cpu"), Automation),
        (build_event(60, "HorizontalPodAutoscaler/web", "SuccessfulRescale", "New size: 9; reason: cpu"), Human),
        (
            build_event(
                60,
                "ScaledObject/q",
                "KEDAScaleTargetActivated",
                "Scaled apps/v1.Deployment shop/web from 0 to 1",
            ),
            Automation,
        ),
        (
            build_event(
                61,
                "Kustomization/apps",
                "Progressing",
                "Service/shop/web configured\nDeployment/shop/web configured",
            ),
            Gitops,
        ),
        (build_application_event("Initiated automated sync to 'abc'"), Gitops),
        (build_application_event("alice initiated sync to main (abc)"), Human),
    ] {
        let evidence = read_files(&[join_lines([&build_scaling_event(60, "up 7df97 from 2 to 3"), &controller_event])]);
        let actor_classes: Vec<_> = evidence.findings.actions.iter().map(|action| action.actor_class).collect();
        assert_eq!(actor_classes, [expected], "{controller_event}");
    }
}

#[test]
fn argo_cd_restart_is_attributed_and_self_heal_is_not_counted() {
    let build_sync_event =
        |second| build_event(second, "Application/shop", "OperationStarted", "Initiated automated sync to 'abc'");
    let restart_message = "bob ran action restart on resource apps/Deployment/web";
    let log = join_lines([
        build_sync_event(0),
        build_scaling_event(100, "up 7df97 from 2 to 3"),
        build_sync_event(105),
        build_scaling_event(106, "down 7df97 from 3 to 2"),
        build_event(300, "Application/shop", "ResourceActionRan", restart_message),
        build_scaling_event(300, "up 5d567 from 0 to 1"),
    ]);
    let evidence = read_files(&[log]);
    assert_eq!(format_counted_actions(&evidence), ["scale shop/web (3 replicas)", "rollout_restart shop/web"]);
    assert_eq!(evidence.findings.actions[2].actor, "bob");
}

#[test]
fn coverage_depends_on_export_format_and_event_type() {
    let events = [0, 1800].map(|second| build_event(second, "Pod/web-0", "Started", ""));
    let read_coverage = |text: String| read_files(&[text]).findings.coverage;
    assert_eq!(read_coverage(join_lines(&events)).len(), 2, "a 30-minute gap must split a stream's coverage");
    let list_coverage = read_coverage(json!({"items": events}).to_string());
    assert_matches!(&list_coverage[..], [interval] if interval.namespace.as_deref() == Some("shop"));
    assert_eq!(read_coverage(join_lines(&events).replace("Normal", "Warning")), []);
}

#[test]
fn unparsed_or_untimed_resize_is_unclear() {
    let unparsed_event = build_event(0, "Deployment/web", "ScalingReplicaSet", "Resized web-7df97 to six");
    assert_eq!(format_counted_actions(&read_files(&[join_lines([unparsed_event])])), ["unclear shop/web"]);

    let mut repeated_event = build_scaling_event(0, "up 7df97 from 2 to 3");
    (repeated_event["count"], repeated_event["lastTimestamp"]) = (3.into(), format_timestamp(900).into());
    let count_untimed_actions =
        |log: String| read_files(&[log]).findings.actions.iter().filter(|action| action.not_before.is_some()).count();
    assert_eq!(count_untimed_actions(join_lines([&repeated_event])), 1);
    assert_eq!(
        count_untimed_actions(join_lines([&repeated_event, &build_scaling_event(400, "up 7df97 from 2 to 3")])),
        0,
        "the repeat has a timestamp"
    );
}

#[test]
fn stream_without_class_of_reporters_has_no_coverage() {
    for name in ["cluster/events-core.json.gz", "cluster/events-v1.json.gz"] {
        let events = parse_json_values(&read_testdata(name))[0]["items"].as_array().unwrap().clone();
        assert!(!read_files(&[join_lines(&events)]).findings.coverage.is_empty(), "{name}");
        for (removed_suffix, expected_warning) in [("kubelet\"", "kubelet"), ("-controller\"", "workload controller")] {
            let lines = events.iter().map(Value::to_string).filter(|line| !line.contains(removed_suffix));
            let evidence = read_files(&[join_lines(lines)]);
            assert_eq!(evidence.findings.coverage, [], "{name}");
            assert!(evidence.file_reports[0].to_string().contains(expected_warning), "{name}");
        }
    }
}
