//! Tests of snapshot normalization, patch application and change classification.

use serde_json::{Value, json};

use super::*;
use crate::action::ActionKind;
use crate::action::ActionKind::*;
use crate::kubernetes::Kind;
use crate::target::ObjectRef;

fn build_manifest() -> Value {
    json!({"spec": {"replicas": 2, "template": {
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{
            "name": "app",
            "image": "web:1",
            "args": ["--token=hunter2"],
            "env": [{"name": "PASSWORD", "value": "hunter2"}, {"name": "PORT", "value": 8080}],
            "envFrom": [{"configMapRef": {"name": "web-5bd9d77b6f"}}],
            "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}},
        }]},
    }}})
}

fn build_web_snapshot() -> ObjectSnapshot {
    ObjectSnapshot::from_object(Kind::Deployment, &build_manifest())
}

fn build_patch(body: Value) -> MaskedPatch {
    MaskedPatch::from_body(body).unwrap()
}

fn build_container_patch(mut fields: Value) -> Value {
    fields["name"] = "app".into();
    json!({"spec": {"template": {"spec": {"containers": [fields]}}}})
}

fn build_annotation_patch(key: &str) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {key: "now"}}}}})
}

fn collect_kinds(changes: &[ObjectChange]) -> Vec<ActionKind> {
    changes.iter().map(|change| change.kind).collect()
}

#[test]
fn manifest_snapshot_equals_live_object_snapshot() {
    let mut live = build_manifest();
    live["spec"]["revisionHistoryLimit"] = 10.into();
    live["spec"]["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}});
    live["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = "5bd9d77b6f".into();
    let app_container = &mut live["spec"]["template"]["spec"]["containers"][0];
    app_container["imagePullPolicy"] = "IfNotPresent".into();
    app_container["env"][1]["value"] = "8080".into();
    app_container["resources"] = json!({"limits": {"cpu": "500m", "memory": "1Gi"}, "requests": {}});
    assert_eq!(ObjectSnapshot::from_object(Kind::Deployment, &live), build_web_snapshot());
}

#[test]
fn snapshots_and_patches_mask_secret_values() {
    let config =
        ObjectSnapshot::from_object(Kind::ConfigMap, &json!({"data": {"name": "hunter2", "image": "hunter2"}}));
    let json_patch = build_patch(json!([{"op": "add", "path": "/data/0", "value": "hunter2"}]));
    assert!(
        !format!("{:?}", (build_web_snapshot(), config, build_patch(build_manifest()), json_patch)).contains("hunter2")
    );
}

#[test]
fn patch_classification_is_equal_with_and_without_previous_state() {
    let build_json_patch = |path: &str, value: Value| json!([{"op": "replace", "path": path, "value": value}]);
    let mut multi_change_patch =
        build_container_patch(json!({"image": "web:2", "env": [{"name": "NEW", "value": "1"}]}));
    multi_change_patch["spec"]["replicas"] = 3.into();
    for (body, expected) in [
        (json!({"metadata": {"labels": {"a": "b"}}}), &[][..]),
        (json!({"spec": {"replicas": 0}}), &[Scale]),
        (build_json_patch("/spec/replicas", 3.into()), &[Scale]),
        (json!({"spec": {"paused": true}}), &[Edit]),
        (build_annotation_patch("kubectl.kubernetes.io/restartedAt"), &[RolloutRestart]),
        (build_annotation_patch("date"), &[RolloutRestart]),
        (build_annotation_patch("prometheus.io/scrape"), &[Edit]),
        (build_annotation_patch("checksum/config"), &[ConfigChange, RolloutRestart]),
        (build_container_patch(json!({"image": "web:2"})), &[SetImage]),
        (build_json_patch("/spec/template/spec/containers/0/image", "web:2".into()), &[SetImage]),
        (build_container_patch(json!({"resources": {"limits": {"memory": "2Gi"}}})), &[SetResources]),
        (build_container_patch(json!({"env": [{"name": "PORT", "$patch": "delete"}]})), &[Edit]),
        (json!([{"op": "remove", "path": "/spec/template/spec/containers/0/env/1"}]), &[Edit]),
        (multi_change_patch, &[Edit, Scale, SetImage]),
    ] {
        let after = build_web_snapshot().apply_patch(&build_patch(body.clone())).unwrap();
        assert_eq!(
            collect_kinds(&classify_changes(&build_web_snapshot(), &after, &TemplateHistory::default())),
            expected,
            "{body}"
        );
        assert_eq!(
            collect_kinds(&build_patch(body.clone()).infer_changes()),
            expected,
            "{body} without the previous state"
        );
    }
}

#[test]
fn change_arguments_list_modified_fields() {
    let body = build_container_patch(
        json!({"resources": {"limits": {"memory": "1.5Gi"}}, "env": [{"name": "A", "value": "b"}]}),
    );
    let changes = classify_changes(
        &build_web_snapshot(),
        &build_web_snapshot().apply_patch(&build_patch(body)).unwrap(),
        &TemplateHistory::default(),
    );
    assert_eq!(changes[0].arguments.fields, ["spec.template.spec.containers.env"]);
    assert_eq!(changes[1].arguments.container.as_deref(), Some("app"));
    assert_eq!(changes[1].arguments.resources, [("limits.memory".into(), "1536Mi".into())].into());
}

#[test]
fn added_sidecar_is_edit_and_regenerated_config_map_is_config_change() {
    let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "proxy", "image": "proxy:1"}]}}}});
    let regenerated = build_container_patch(json!({"envFrom": [{"configMapRef": {"name": "web-6c8bf6f8f6"}}]}));
    for (body, expected) in [(sidecar, Edit), (regenerated, ConfigChange)] {
        assert_eq!(
            collect_kinds(&classify_changes(
                &build_web_snapshot(),
                &build_web_snapshot().apply_patch(&build_patch(body)).unwrap(),
                &TemplateHistory::default()
            )),
            [expected]
        );
    }
}

#[test]
fn restoring_earlier_template_is_rollback_even_after_restart() {
    let classify_without_digests = |before: &ObjectSnapshot, after: &ObjectSnapshot, history: &TemplateHistory| {
        let mut changes = classify_changes(before, after, history);
        changes.iter_mut().for_each(|change| change.arguments.data.clear());
        changes
    };
    let broken =
        build_web_snapshot().apply_patch(&build_patch(build_container_patch(json!({"image": "web:2"})))).unwrap();
    let restarted =
        broken.apply_patch(&build_patch(build_annotation_patch("kubectl.kubernetes.io/restartedAt"))).unwrap();
    let mut history = TemplateHistory::default();
    history.record_current_template(build_web_snapshot().template.as_ref().unwrap(), Some(1));
    history.record_current_template(broken.template.as_ref().unwrap(), None);
    assert_eq!(collect_kinds(&classify_without_digests(&broken, &restarted, &history)), [RolloutRestart]);
    history.record_current_template(restarted.template.as_ref().unwrap(), None);

    assert_eq!(classify_without_digests(&restarted, &broken, &history), [ObjectChange::new_rollback(Some(2), Some(2))]);
    assert_eq!(
        classify_without_digests(&restarted, &build_web_snapshot(), &history),
        [ObjectChange::new_rollback(Some(1), Some(2))]
    );
    let reapplied = restarted.apply_manifest(&build_web_snapshot(), Some(&broken));
    assert_ne!(reapplied, build_web_snapshot());
    assert_eq!(
        classify_without_digests(&restarted, &reapplied, &history),
        [ObjectChange::new_rollback(Some(1), Some(2))]
    );
}

#[test]
fn apply_removes_only_fields_set_by_previous_manifest() {
    let extended = build_web_snapshot()
        .apply_patch(&build_patch(build_container_patch(json!({"env": [{"name": "NEW", "value": "1"}]}))))
        .unwrap();
    assert_eq!(extended.apply_manifest(&build_web_snapshot(), Some(&build_web_snapshot())), extended);
    assert_eq!(extended.apply_manifest(&build_web_snapshot(), Some(&extended)), build_web_snapshot());
}

#[test]
fn cordon_detection_ignores_automatic_taints() {
    let build_node_snapshot = |spec: Value| ObjectSnapshot::from_object(Kind::Node, &json!({ "spec": spec }));
    let ready = build_node_snapshot(json!({"podCIDR": "10.0.0.0/24"}));
    let cordoned =
        build_node_snapshot(json!({"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable"}]}));
    let tainted = build_node_snapshot(json!({"taints": [{"key": "broken", "effect": "NoSchedule"}]}));
    for (before, after, expected) in
        [(&ready, &cordoned, Cordon), (&cordoned, &ready, Uncordon), (&ready, &tainted, Edit)]
    {
        assert_eq!(collect_kinds(&classify_changes(before, after, &TemplateHistory::default())), [expected]);
    }
}

#[test]
fn template_lists_referenced_config_maps() {
    assert_eq!(
        build_web_snapshot().template.unwrap().list_config_references(),
        [ObjectRef::new(Kind::ConfigMap, "web-5bd9d77b6f")]
    );
}

#[test]
fn spec_digest_detects_removed_fields_and_ignores_controller_changes() {
    let compute_node_digest = |spec: Value| ObjectSnapshot::compute_spec_digest(&json!({"kind": "Node", "spec": spec}));
    assert_ne!(compute_node_digest(json!({"unschedulable": true})), compute_node_digest(json!({})));
    assert_eq!(
        compute_node_digest(json!({"taints": [{"key": "node.kubernetes.io/not-ready"}]})),
        compute_node_digest(json!({}))
    );
    let compute_deployment_digest =
        |spec: Value| ObjectSnapshot::compute_spec_digest(&json!({"kind": "Deployment", "spec": spec}));
    assert_ne!(
        compute_deployment_digest(json!({"replicas": 1, "paused": true})),
        compute_deployment_digest(json!({"replicas": 1}))
    );
    assert_eq!(compute_deployment_digest(json!({"replicas": 5})), compute_deployment_digest(json!({"replicas": 1})));
}
