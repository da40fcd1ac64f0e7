//! Checks every action kind, and every condition that must prevent an approved action from running.

use serde_json::{Value, json};
use understudy_test_support::wait_until;

use super::fixture::{GateFixture, build_deployment_labels};

const CONTAINER_PATH: &str = "spec.template.spec.containers[app]";

pub fn check_all_action_kinds(fixture: &GateFixture) {
    ["web", "api", "cache"].into_iter().for_each(|name| fixture.cluster.create_deployment("shop", name, 1));
    check_deployment_actions(fixture);
    check_stateful_set_rollback(fixture);
    check_daemon_set_actions(fixture);
    check_config_map_and_hpa_actions(fixture);
    check_out_of_scope_rejections(fixture);
    check_deduplication(fixture);
    check_stale_diffs(fixture);
    check_pod_and_node_actions(fixture);
}

/// Returns `[old_state, new_state]` for the only entity that `report` affects.
#[track_caller]
fn get_diff_states(report: &Value) -> Value {
    let entity_id = report["diff"]["affected_ids"][0].as_str().unwrap_or_else(|| panic!("{report:#}"));
    json!([report["diff"]["old_state"][entity_id], report["diff"]["new_state"][entity_id]])
}

fn format_warnings(report: &Value) -> String {
    report["diff"]["metadata"]["warnings"].to_string()
}

fn fetch_spec(fixture: &GateFixture, object: &str) -> Value {
    fixture.cluster.get_resource(&format!("-n shop {object}"))["spec"].take()
}

/// Proposes `tool` for `deployment/web`, compares the diff with `expected_states`, applies it, and asserts that an undo
/// restores the original spec.
#[track_caller]
fn assert_apply_and_undo(fixture: &GateFixture, tool: &str, arguments: Value, expected_states: Value) {
    fixture.cluster.wait_for_rollout("shop", "deployment/web");
    let (original_spec, report) =
        (fetch_spec(fixture, "deployment/web"), fixture.propose_action(tool, "web", arguments));
    assert_eq!(
        (get_diff_states(&report), fetch_spec(fixture, "deployment/web")),
        (expected_states, original_spec.clone())
    );
    fixture.approve_and_assert_applied(&report);
    assert_ne!(fetch_spec(fixture, "deployment/web"), original_spec);
    fixture.cluster.wait_for_rollout("shop", "deployment/web");
    fixture.approve_and_assert_applied(&fixture.gate.send_write_command("alice", "undo", &report));
    assert_eq!(fetch_spec(fixture, "deployment/web"), original_spec, "{tool}");
}

fn check_deployment_actions(fixture: &GateFixture) {
    let [image_path, memory_path, variable_path] =
        ["image", "resources.limits.memory", "env[DB].value"].map(|field| format!("{CONTAINER_PATH}.{field}"));
    assert_apply_and_undo(
        fixture,
        "scale",
        json!({"replicas": "2"}),
        json!([{"spec.replicas": 1}, {"spec.replicas": 2}]),
    );
    assert_apply_and_undo(
        fixture,
        "set_image",
        json!({"image": "acme/web:2"}),
        json!([{&image_path: "acme/web:1"}, {&image_path: "acme/web:2"}]),
    );
    assert_apply_and_undo(
        fixture,
        "set_resources",
        json!({"resources": {"limits.memory": "1Gi"}}),
        json!([{}, {memory_path: "1Gi"}]),
    );
    fixture.cluster.run_kubectl("bob", "-n shop set env deployment/web DB=planted-in-a-variable");
    assert_apply_and_undo(fixture, "rollback", json!({}), json!([{variable_path: "[redacted]"}, {}]));

    fixture.approve_and_assert_applied(&fixture.propose_action("rollout_restart", "web", json!({})));
    assert!(
        fetch_spec(fixture, "deployment/web")["template"]["metadata"]["annotations"]
            .to_string()
            .contains("restartedAt")
    );
    let edit_report = fixture.propose_action("edit", "web", json!({"patch": {"spec": {"minReadySeconds": 1}}}));
    assert_eq!(
        (get_diff_states(&edit_report), &edit_report["side_effect"]),
        (json!([{}, {"spec.minReadySeconds": 1}]), &json!("irreversible"))
    );
    fixture.approve_and_assert_applied(&edit_report);

    let read_report =
        fixture.gate.call_tool("get_target", json!({}), &fixture.fire_alerts(&[build_deployment_labels("web")])[0]);
    assert_eq!(read_report["result"]["spec"]["minReadySeconds"], 1);
    let invalid_report = fixture.propose_action("edit", "web", json!({"patch": {"spec": {"minReadySeconds": "soon"}}}));
    assert_eq!(invalid_report["objections"][0]["check"], "dry_run", "{invalid_report}");
    let combined_output =
        format!("{read_report}{invalid_report}{}", fixture.gate.send_get("reader", "/v1/ledger").expect_success());
    assert!(!combined_output.contains("planted-in-a-variable"), "{invalid_report}");
}

fn check_stateful_set_rollback(fixture: &GateFixture) {
    let mut manifest =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": "shop", "name": "db"}});
    let template =
        json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "app", "image": "db:1"}]}});
    manifest["spec"] = json!({"replicas": 0, "selector": {"matchLabels": {"app": "db"}}, "template": template});
    fixture.cluster.apply_manifests(&manifest.to_string());
    fixture.cluster.wait_for_rollout("shop", "statefulset/db");
    fixture.cluster.run_kubectl("bob", "-n shop set image statefulset/db app=db:2");
    fixture.cluster.wait_for_rollout("shop", "statefulset/db");
    fixture.approve_and_assert_applied(&fixture.propose_action_with_labels(
        json!({"namespace": "shop", "statefulset": "db"}),
        "rollback",
        "db",
        json!({}),
    ));
    assert_eq!(fetch_spec(fixture, "statefulset/db")["template"]["spec"]["containers"][0]["image"], "db:1");
}

fn check_daemon_set_actions(fixture: &GateFixture) {
    let mut object =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": "shop", "name": "logs"}});
    let template =
        json!({"metadata": {"labels": {"app": "logs"}}, "spec": {"containers": [{"name": "app", "image": "logs:1"}]}});
    let strategy = json!({"rollingUpdate": {"maxUnavailable": "100%"}});
    object["spec"] =
        json!({"selector": {"matchLabels": {"app": "logs"}}, "template": template, "updateStrategy": strategy});
    fixture.cluster.apply_manifests(&object.to_string());
    let propose_action = |tool, arguments| {
        wait_until("the DaemonSet controller to observe the latest generation", || {
            let object = fixture.cluster.get_resource("-n shop daemonset/logs");
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
        });
        fixture.propose_action_with_labels(json!({"namespace": "shop", "daemonset": "logs"}), tool, "logs", arguments)
    };
    let template = || fetch_spec(fixture, "daemonset/logs")["template"].take();
    let (original_template, image_path) = (template(), format!("{CONTAINER_PATH}.image"));

    fixture.approve_and_assert_applied(&propose_action("set_image", json!({"image": "logs:2"})));
    let rollback_report = propose_action("rollback", json!({}));
    assert_eq!(get_diff_states(&rollback_report), json!([{&image_path: "logs:2"}, {&image_path: "logs:1"}]));
    fixture.approve_and_assert_applied(&rollback_report);
    assert_eq!(template(), original_template);
    fixture
        .approve_and_assert_applied(&propose_action("set_resources", json!({"resources": {"limits.memory": "1Gi"}})));
    fixture.approve_and_assert_applied(&propose_action("rollout_restart", json!({})));
    assert_eq!(template()["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
    assert!(template()["metadata"]["annotations"].to_string().contains("restartedAt"));
    assert_eq!(
        propose_action("scale", json!({"replicas": 2}))["detail"],
        "entity: scale is not supported for kind DaemonSet"
    );
}

fn check_config_map_and_hpa_actions(fixture: &GateFixture) {
    for arguments in [
        "create configmap settings --from-literal=pool=5",
        "set env deployment/api --from configmap/settings",
        "label deployment/api kustomize.toolkit.fluxcd.io/name=apps",
        "autoscale deployment/api --max 4",
    ] {
        fixture.cluster.run_kubectl("admin", &format!("-n shop {arguments}"));
    }
    let change = json!({"config_map": "settings", "data": {"pool": "9"}});
    assert_eq!(fixture.propose_action("config_change", "web", change.clone())["objections"][0]["check"], "entity");
    let change = fixture.propose_action("config_change", "api", change);
    assert_eq!(get_diff_states(&change), json!([{"data.pool": "5"}, {"data.pool": "9"}]));
    fixture.approve_and_assert_applied(&change);

    fixture.approve_and_assert_applied(&fixture.propose_action(
        "edit",
        "api",
        json!({"patch": {"spec": {"maxReplicas": 6}}}),
    ));
    assert_eq!(fetch_spec(fixture, "hpa/api")["maxReplicas"], 6);
    let warning_text = format_warnings(&fixture.propose_action("scale", "api", json!({"replicas": 8})));
    assert!(
        warning_text.contains("The HPA api keeps it at 1 to 6") && warning_text.contains("Flux manages it"),
        "{warning_text}"
    );
}

fn check_out_of_scope_rejections(fixture: &GateFixture) {
    let unrelated_pod = fixture.wait_for_single_pod("cache")["metadata"]["name"].take();
    for (tool, workload, arguments, expected_check) in [
        ("scale", "cache", json!({"replicas": 2}), "entity"),
        ("scale", "web", json!({"replicas": 1}), "count"),
        ("delete_pod", "web", json!({"pod": unrelated_pod}), "entity"),
        ("set_image", "web", json!({"container": "miner", "image": "acme/miner"}), "entity"),
        ("rollback", "web", json!({"revision": 99}), "entity"),
        ("edit", "web", json!({"patch": {"metadata": {"finalizers": ["a/b"]}}}), "fields"),
    ] {
        let report = fixture.propose_action_with_labels(build_deployment_labels("web"), tool, workload, arguments);
        assert_eq!(
            (&report["status"], &report["objections"][0]["check"]),
            (&json!("refused"), &json!(expected_check)),
            "{report}"
        );
    }
}

/// Checks that a repeated call is deduplicated only while the object still has the result of the earlier write.
fn check_deduplication(fixture: &GateFixture) {
    fixture.cluster.create_deployment("shop", "search", 1);
    let propose_action =
        |tag: u32| fixture.propose_action("set_image", "search", json!({"image": format!("acme/search:{tag}")}));
    for tag in [2, 3, 2] {
        fixture.cluster.wait_for_rollout("shop", "deployment/search");
        let report = propose_action(tag);
        fixture.approve_and_assert_applied(&report);
        fixture.cluster.run_kubectl("bob", &format!("-n shop scale deployment/search --replicas {}", tag - 1));
        assert_eq!(propose_action(tag)["idempotency_key"], report["idempotency_key"]);
    }
    fixture.cluster.run_kubectl("bob", "-n shop set image deployment/search app=acme/search:9");
    let report = propose_action(2);
    assert_eq!(fixture.gate.send_write_command("alice", "reject", &report)["status"], "rejected", "{report:#}");
    fixture.cluster.run_kubectl("bob", "-n shop delete deployment search");
}

fn check_stale_diffs(fixture: &GateFixture) {
    let propose_scale = |replicas: u32| fixture.propose_action("scale", "cache", json!({"replicas": replicas}));
    let report = propose_scale(2);
    fixture.cluster.run_kubectl("bob", "-n shop set image deployment/cache app=acme/cache:2");
    assert_eq!(fixture.approve_write(&report)["status"], "stale");

    // Deleting a pod changes only the Deployment's status, which must not invalidate the diff.
    fixture.cluster.wait_for_rollout("shop", "deployment/cache");
    let fetch_resource_version =
        || fixture.cluster.get_resource("-n shop deployment/cache")["metadata"]["resourceVersion"].take();
    let (report, version_at_diff) = (propose_scale(2), fetch_resource_version());
    fixture.cluster.run_kubectl("bob", "-n shop delete pods -l app=cache --wait=false");
    wait_until("the Deployment's resourceVersion to change", || fetch_resource_version() != version_at_diff);
    let duplicate_report =
        fixture.propose_action("scale", "cache", json!({"replicas": 2, "workload_kind": "Deployment"}));
    fixture.approve_and_assert_applied(&report);
    assert_eq!(fixture.approve_write(&duplicate_report)["status"], "stale");

    fixture.cluster.run_kubectl("bob", "-n shop rollout undo deployment/cache");
    fixture.cluster.wait_for_rollout("shop", "deployment/cache");
    let second_rollback = fixture.propose_action("rollback", "cache", json!({}));
    assert!(
        second_rollback["detail"].as_str().unwrap().contains("changed since the alert began"),
        "{second_rollback:#}"
    );

    let report = propose_scale(3);
    fixture.resolve_alert(build_deployment_labels("cache"));
    wait_until("the gate to mark the write as stale", || {
        fixture.gate.fetch_current_report(&report)["status"] == "stale"
    });
    assert_eq!(fixture.approve_write(&report)["detail"], "the alert is no longer firing");
    assert_eq!(fetch_spec(fixture, "deployment/cache")["replicas"], 2);
}

fn check_pod_and_node_actions(fixture: &GateFixture) {
    let fetch_pod_uid = || fixture.wait_for_single_pod("web")["metadata"]["uid"].take();
    let (pod, original_uid) = (fixture.wait_for_single_pod("web")["metadata"]["name"].take(), fetch_pod_uid());
    let deletion_report = fixture.propose_action("delete_pod", "web", json!({"pod": pod}));
    assert_eq!((&get_diff_states(&deletion_report)[1], fetch_pod_uid()), (&Value::Null, original_uid.clone()));
    fixture.approve_and_assert_applied(&deletion_report);
    assert_ne!(fetch_pod_uid(), original_uid);

    let pod = fixture.wait_for_single_pod("web");
    let node = pod["spec"]["nodeName"].as_str().unwrap();
    let other_node = if node == "node-1" { "node-2" } else { "node-1" };
    assert_eq!(
        fixture.propose_action_with_labels(build_deployment_labels("web"), "cordon", other_node, json!({}))["objections"]
            [0]["check"],
        "entity"
    );
    fixture.approve_and_assert_applied(&fixture.propose_action_with_labels(
        build_deployment_labels("web"),
        "cordon",
        node,
        json!({}),
    ));
    assert_eq!(fetch_spec(fixture, &format!("node/{node}"))["unschedulable"], true);
    fixture.approve_and_assert_applied(&fixture.propose_action_with_labels(
        json!({"node": node}),
        "uncordon",
        node,
        json!({}),
    ));

    fixture.cluster.run_kubectl("admin", "-n shop create pdb web --selector app=web --min-available 1");
    fixture.cluster.wait_for_rollout("shop", "daemonset/logs");
    let drain_report = fixture.propose_action_with_labels(json!({"node": node}), "drain", node, json!({}));
    let entity_id = format!("shop/Pod/{}", pod["metadata"]["name"].as_str().unwrap());
    assert!(drain_report["diff"]["affected_ids"].as_array().unwrap().contains(&json!(entity_id)), "{drain_report:#}");
    assert!(!drain_report["diff"]["affected_ids"].to_string().contains("/logs-"), "{drain_report:#}");
    assert_eq!(drain_report["diff"]["metadata"]["blocking_budgets"], json!(["shop/web"]));
    let result = fixture.approve_write(&drain_report);
    assert!(result["status"] == "partial" && result["detail"].as_str().unwrap().contains(&entity_id), "{result:#}");
    assert_eq!(fetch_pod_uid(), pod["metadata"]["uid"]);
    fixture.cluster.run_kubectl("admin", "-n shop delete pdb web");
    assert_eq!(fixture.gate.send_write_command("alice", "retry", &drain_report)["status"], "applied");
    assert_ne!(fixture.wait_for_single_pod("web")["spec"]["nodeName"], node);
}
