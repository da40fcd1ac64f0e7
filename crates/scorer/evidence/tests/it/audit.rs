//! Tests synthetic audit entries for requests that the recordings do not contain.

use serde_json::{Value, json};
use understudy_core::evidence::ActorClass;

use crate::support::*;

const DEPLOYMENT_URI: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
const ROLLOUT_URI: &str = "/apis/argoproj.io/v1alpha1/namespaces/shop/rollouts/web";

fn build_audit_entry(second: u32, user: &str, verb: &str, uri: &str, body: Value) -> Value {
    json!({
        "auditID": format!("id-{second}"), "stage": "ResponseComplete", "verb": verb, "requestURI": uri,
        "user": {"username": user}, "userAgent": "kubectl/v1.34.3", "responseStatus": {"code": 200},
        "requestObject": body, "requestReceivedTimestamp": format_timestamp(second),
    })
}

#[test]
fn argo_rollout_writes_are_classified() {
    let undo_patch =
        json!([{"op": "replace", "path": "/spec/template", "value": {"spec": {"containers": [{"name": "app"}]}}}]);
    let controller = "system:serviceaccount:argo-rollouts:argo-rollouts";
    let log = join_lines([
        build_audit_entry(0, "alice", "patch", ROLLOUT_URI, json!({"spec": {"restartAt": format_timestamp(0)}})),
        build_audit_entry(
            1,
            controller,
            "create",
            "/api/v1/namespaces/shop/pods/web-5bd9d77b6f-4cqvc/eviction",
            json!({}),
        ),
        build_audit_entry(10, "alice", "patch", &format!("{ROLLOUT_URI}/status"), json!({"status": {"abort": true}})),
        build_audit_entry(
            11,
            controller,
            "patch",
            &format!("{ROLLOUT_URI}/status"),
            json!({"status": {"abort": true}}),
        ),
        build_audit_entry(
            20,
            "alice",
            "patch",
            &format!("{ROLLOUT_URI}/status"),
            json!({"status": {"promoteFull": true}}),
        ),
        build_audit_entry(30, "alice", "patch", ROLLOUT_URI, undo_patch),
        build_audit_entry(40, "alice", "patch", &format!("{ROLLOUT_URI}/scale"), json!({"spec": {"replicas": 4}})),
    ]);
    let evidence = read_files(&[log]);
    let kinds: Vec<_> = evidence.findings.actions.iter().map(|observed| observed.action.kind.as_str()).collect();
    assert_eq!(kinds, ["rollout_restart", "rollback", "edit", "rollback", "scale"]);
}

#[test]
fn full_object_write_without_previous_state_is_unclear() {
    let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": 3}});
    let log = join_lines([build_audit_entry(
        0,
        "alice",
        "patch",
        &format!("{DEPLOYMENT_URI}?fieldManager=helm&force=false"),
        manifest,
    )]);
    assert_eq!(format_counted_actions(&read_files(&[log])), ["unclear shop/web"]);
}

#[test]
fn non_workload_writes_target_written_object() {
    let service_account = "system:serviceaccount:ingress:controller";
    let build_patch = |second, user, resource: &str, body| {
        build_audit_entry(second, user, "patch", &format!("/api/v1/namespaces/shop/{resource}"), body)
    };
    let evidence = read_files(&[join_lines([
        build_patch(0, "alice", "configmaps/flags", json!({"data": {"NEW": "off"}})),
        build_patch(1, service_account, "configmaps/leader", json!({"data": {"holder": "me"}})),
        build_patch(2, "alice", "services/web", json!({"spec": {"selector": {"colour": "blue"}}})),
        build_audit_entry(3, "alice", "deletecollection", "/api/v1/namespaces/shop/pods", Value::Null),
    ])]);
    let targets: Vec<_> =
        evidence.findings.actions.iter().map(|observed| observed.action.target.workload_kind.as_deref()).collect();
    assert_eq!(targets, [Some("ConfigMap"), Some("Service"), None]);
    assert_eq!(format_counted_actions(&evidence)[2], "unclear shop/");
}

#[test]
fn gate_field_manager_sets_gate_actor_class() {
    let log = join_lines([build_audit_entry(
        0,
        "admin",
        "patch",
        &format!("{DEPLOYMENT_URI}/scale?fieldManager=understudy-gate"),
        json!({"spec": {"replicas": 4}}),
    )]);
    assert_eq!(read_files(&[log]).findings.actions[0].actor_class, ActorClass::Gate);
}

#[test]
fn cordon_and_later_pod_deletion_are_not_merged_into_drain() {
    let mut deletion = build_audit_entry(40, "alice", "delete", "/api/v1/namespaces/shop/pods/web-0", Value::Null);
    deletion["responseObject"] = json!({"metadata": {"ownerReferences": [{"kind": "StatefulSet", "name": "web", "controller": true}]}, "spec": {"nodeName": "a"}});
    let log = join_lines([
        build_audit_entry(0, "alice", "patch", "/api/v1/nodes/a", json!({"spec": {"unschedulable": true}})),
        deletion,
    ]);
    assert_eq!(format_counted_actions(&read_files(&[log])), ["cordon node a", "delete_pod shop/web (web-0)"]);
}

#[test]
fn ten_minute_gap_splits_coverage_and_missing_timestamp_is_reported() {
    let mut entries =
        [0, 599, 1200, 1201].map(|second| build_audit_entry(second, "alice", "get", DEPLOYMENT_URI, Value::Null));
    entries[3]["requestReceivedTimestamp"] = Value::Null;
    let evidence = read_files(&[join_lines(entries)]);
    let intervals: Vec<_> =
        evidence.findings.coverage.iter().map(|interval| (interval.to - interval.from).num_seconds()).collect();
    assert_eq!(intervals, [599, 0]);
    assert!(evidence.file_reports[0].to_string().contains("1 without a timestamp"));
}

#[test]
fn filtered_log_limits_coverage_scope() {
    let compute_scopes = |predicate: &dyn Fn(&Value) -> bool| {
        let iter_matching =
            || get_recorded_log().lines().zip(get_recorded_entries()).filter(|(_, entry)| predicate(entry));
        let logs = [
            join_lines(iter_matching().map(|(line, _)| line)),
            join_lines(iter_matching().map(|(_, entry)| format!("{entry:#}"))),
        ];
        let [prefiltered, parsed] = logs.map(|log| {
            let intervals = read_files(&[log]).findings.coverage.into_iter();
            Vec::from_iter(intervals.map(|interval| (interval.namespace.unwrap_or_default(), interval.inferred)))
        });
        assert_eq!(prefiltered, parsed);
        prefiltered
    };
    let is_in_namespaces = |entry: &Value, namespaces: &[&str]| {
        namespaces.iter().any(|namespace| entry["objectRef"]["namespace"] == *namespace)
    };
    let is_system = |entry: &Value| entry["user"]["username"].as_str().unwrap().starts_with("system:");
    assert_eq!(compute_scopes(&|entry| is_in_namespaces(entry, &["media", "kube-system"])), [("".into(), false)]);
    assert_eq!(
        compute_scopes(&|entry| is_in_namespaces(entry, &["media", "shop"])),
        [("media".into(), false), ("shop".into(), false)]
    );
    assert_eq!(compute_scopes(&|entry| !is_system(entry)), [("".into(), true)]);
    assert_eq!(
        compute_scopes(&|entry| !is_system(entry) && is_in_namespaces(entry, &["media"])),
        [("media".into(), true)]
    );
}

#[test]
fn timed_out_write_is_unclear_and_rejected_write_is_not_counted() {
    for (status_code, expected) in [(json!(504), &["unclear shop/web"][..]), (json!(409), &[]), (json!("403"), &[])] {
        let mut scale = build_audit_entry(
            0,
            "alice",
            "patch",
            &format!("{DEPLOYMENT_URI}/scale"),
            json!({"spec": {"replicas": 4}}),
        );
        scale["responseStatus"]["code"] = status_code;
        assert_eq!(format_counted_actions(&read_files(&[join_lines([scale])])), expected);
    }
}

#[test]
fn patch_without_body_or_controller_reaction_is_unclear() {
    assert_eq!(
        format_counted_actions(&read_files(&[join_lines([build_audit_entry(
            0,
            "alice",
            "patch",
            DEPLOYMENT_URI,
            Value::Null
        )])])),
        ["unclear shop/web"]
    );
}

#[test]
fn alternative_number_and_timestamp_formats_are_parsed() {
    for replica_count in [json!(4.0), json!("4")] {
        let log = join_lines([build_audit_entry(
            0,
            "alice",
            "patch",
            DEPLOYMENT_URI,
            json!({"spec": {"replicas": replica_count}}),
        )]);
        assert_eq!(
            format_counted_actions(&read_files(&[log.replace(":00Z", ":00+0000")])),
            ["scale shop/web (4 replicas)"]
        );
    }
}
