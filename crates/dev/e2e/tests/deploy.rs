//! Tests the Helm chart and the audit policy in `deploy/` on a real API server.

mod incident_fixture;
mod pod_emulator;

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use understudy_test_support::{
    Alertmanager, Cluster, CommandRunExt, Runner, create_tool_command, create_workspace_command, format_days_from_now,
    http, read_text, reserve_address, resolve_project_path, wait_for_value, wait_until, write_file,
};

const RELEASE_NAMESPACE: &str = "understudy";

fn create_chart_command(cluster: &Cluster, subcommand: &str, values: &Value) -> Command {
    let mut command = cluster.create_helm_command("admin");
    command
        .args([subcommand, "understudy", "--namespace", RELEASE_NAMESPACE])
        .arg(resolve_project_path("deploy/helm/understudy"));
    command.args(["--set", "image.repository=understudy", "--values"]);
    // Helm ignores a last line that has no newline if its length is a multiple of 4096 bytes.
    command.arg(write_file(cluster.directory().join("values.json"), format!("{values}\n")));
    command
}

/// Creates a namespace that enforces the `restricted` Pod Security Standard, and a PersistentVolume for the chart's
/// claim.
fn create_namespace_and_volume(cluster: &Cluster) {
    let metadata = json!({"name": RELEASE_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    cluster.apply_manifests(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string());
    let volume_spec =
        json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/none"}});
    cluster.apply_manifests(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": volume_spec})
            .to_string(),
    );
}

/// Waits until the pod of `component` is admitted and scheduled, and returns its spec.
fn wait_for_scheduled_pod(cluster: &Cluster, component: &str) -> Value {
    wait_for_value(&format!("the {component}'s pod to be scheduled"), || {
        let pods =
            cluster.get_resource(&format!("-n {RELEASE_NAMESPACE} pods -l app.kubernetes.io/component={component}"));
        pods["items"].get(0).map(|pod| pod["spec"].clone()).filter(|spec| spec["nodeName"].is_string())
    })
}

fn read_runner_token(cluster: &Cluster) -> String {
    pod_emulator::read_secret(cluster, RELEASE_NAMESPACE, "understudy-token", "token")
}

/// Installs the chart for `namespaces` and runs its container commands against the fixture's incidents. The watcher is
/// the only evidence source.
fn install_chart_and_run_incidents(cluster: &Cluster, namespaces: &[&str]) {
    create_namespace_and_volume(cluster);
    incident_fixture::create_workloads(cluster);
    let model = incident_fixture::start_model(cluster);
    let values = json!({
        "cluster": "lab", "namespaces": namespaces, "model": {"name": "scripted", "url": model.url},
        "config": read_text(resolve_project_path("understudy.toml")), "networkPolicy": {"enabled": true},
    });
    create_chart_command(cluster, "install", &values).run();

    let runner_pod = wait_for_scheduled_pod(cluster, "runner");
    let mut serve_command = pod_emulator::build_container_command(cluster, RELEASE_NAMESPACE, &runner_pod);
    let address = reserve_address();
    serve_command.arg(format!("--listen={address}"));
    let mut runner = Runner::start_at_address(
        address,
        serve_command,
        &pod_emulator::get_claim_directory(cluster, "understudy").join("data"),
    );
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        runner.send_get(runner_pod["containers"][0][probe]["httpGet"]["path"].as_str().unwrap()).expect_success();
    }
    runner.wait_for_watcher();
    let token = read_runner_token(cluster);
    let webhook_config =
        json!({"url": runner.get_webhook_url(), "http_config": {"authorization": {"credentials": token}}});
    incident_fixture::run_incidents(cluster, &Alertmanager::start_with_webhook_config(webhook_config), &mut runner);
    runner.wait_for_watcher();

    cluster.run_kubectl(
        "admin",
        &format!("-n {RELEASE_NAMESPACE} create job --from=cronjob/understudy-scorer first-report"),
    );
    let scorer_pod = wait_for_scheduled_pod(cluster, "scorer");
    assert_eq!(scorer_pod["nodeName"], runner_pod["nodeName"]);
    pod_emulator::build_container_command(cluster, RELEASE_NAMESPACE, &scorer_pod)
        .args(["--now", &format_days_from_now(2)])
        .run();
    incident_fixture::assert_verdicts(&pod_emulator::get_claim_directory(cluster, "understudy").join("reports"));

    let bearer = format!("Bearer {token}");
    let send_authorized_get = |path| {
        http::execute_request("GET", &format!("{}{path}", runner.url), &[("Authorization", &bearer)], "").unwrap()
    };
    assert_eq!(runner.send_get("/reports/report.html").status, 401);
    assert!(send_authorized_get("/reports/report.html").expect_success().contains("rollback"));
    let metrics = send_authorized_get("/metrics").expect_success();
    let is_agree_counter =
        |line: &&str| line.starts_with("agent_shadow_result_total") && line.contains(r#"result="agree""#);
    assert_eq!(metrics.lines().filter(is_agree_counter).filter(|line| line.ends_with(" 1")).count(), 1, "{metrics}");

    incident_fixture::assert_requests_read_only(cluster, "system:serviceaccount:understudy:understudy");
    incident_fixture::assert_password_redacted(&model);
}

fn can_runner_perform(cluster: &Cluster, operation: &str) -> bool {
    cluster
        .create_kubectl_command("understudy.understudy")
        .args(["auth", "can-i"])
        .args(operation.split(' '))
        .try_run()
        .is_ok()
}

#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn chart_shadows_cluster_and_preserves_token_and_data() {
    let cluster = Cluster::start();
    install_chart_and_run_incidents(&cluster, &[]);
    assert!(can_runner_perform(&cluster, "list pods -n kube-system"));
    for forbidden_operation in
        ["get secrets -n understudy", "patch deployments -n shop", "create pods --subresource exec -n shop"]
    {
        assert!(!can_runner_perform(&cluster, forbidden_operation), "{forbidden_operation}");
    }

    let first_token = read_runner_token(&cluster);
    create_chart_command(&cluster, "upgrade", &json!({"dashboard": {"enabled": true}})).run();
    assert_eq!(read_runner_token(&cluster), first_token);
    let dashboard = cluster.get_resource("-n understudy configmap understudy-dashboard");
    assert!(dashboard["data"]["understudy.json"].as_str().unwrap().contains("panels"));

    cluster.create_helm_command("admin").args(["uninstall", "understudy", "--namespace", RELEASE_NAMESPACE]).run();
    assert!(cluster.get_resource("-n understudy pvc understudy")["metadata"]["deletionTimestamp"].is_null());
    create_chart_command(&cluster, "install", &json!({})).run();
    assert_eq!(read_runner_token(&cluster), first_token);
}

#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn chart_shadows_only_listed_namespaces() {
    let cluster = Cluster::start();
    install_chart_and_run_incidents(&cluster, &[incident_fixture::NAMESPACE]);
    assert!(!can_runner_perform(&cluster, "list pods -n kube-system"));
}

fn render_chart(settings: &str) -> Result<String, String> {
    let mut helm = create_tool_command("helm");
    helm.arg("template").arg(resolve_project_path("deploy/helm/understudy")).args([
        "--kube-version",
        "1.34",
        "--set",
        settings,
    ]);
    helm.try_run()
}

#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn chart_rejects_invalid_values() {
    for (settings, expected_error) in [
        ("cluster=prod", "image.repository"),
        ("image.repository=u,namespace=shop", "namespace"),
        ("image.repository=u,model.name=qwen3", "model.url"),
        ("image.repository=u,runner.extraReads[0].apiGroups={},runner.extraReads[0].resources={secrets}", "resources"),
        ("image.repository=u,runner.extraReads[0].apiGroups={},runner.extraReads[0].resources={*}", "resources"),
    ] {
        let error = render_chart(settings).unwrap_err();
        assert!(error.split_once('\n').unwrap().1.contains(expected_error), "{error}");
    }
}

#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn chart_grants_gate_roles_for_entries_matching_cluster_or_alias() {
    let mut config = "incidents.cluster_aliases.former = 'prod'\n".to_owned();
    for (cluster, namespace) in [("prod", "shop"), ("former", "search"), ("staging", "bank")] {
        config += &format!("[[promote]]\ncluster = '{cluster}'\nnamespace = '{namespace}'\n");
        config += "agent = 'a'\nversion = '1'\naction = 'scale'\nlevel = 'promoted'\ndate = '2027-01-01'\n";
    }
    let rendered = render_chart(&format!("image.repository=u,cluster=prod,gate.enabled=true,config={config}")).unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let roles = objects.iter().filter(|object| object["kind"] == "Role");
    assert_eq!(Vec::from_iter(roles.map(|role| &role["metadata"]["namespace"])), ["search", "shop"]);
}

/// The test cluster has no prometheus-operator, so these objects are rendered but not applied.
#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn chart_renders_prometheus_rule_and_matching_service_monitor() {
    let rendered = render_chart("image.repository=u,serviceMonitor.enabled=true,prometheusRule.enabled=true").unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let object = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let rules: Value =
        serde_saphyr::from_str(&read_text(resolve_project_path("deploy/helm/understudy/files/rules.yaml"))).unwrap();
    assert_eq!(object("PrometheusRule")["spec"], rules);
    for (label, value) in object("ServiceMonitor")["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&object("Service")["metadata"]["labels"][label], value);
    }
}

#[test]
#[ignore = "run by cargo xtask lab deploy"]
fn audit_policy_records_every_action_kind_and_omits_secret_values() {
    const CANARY_SECRET: &str = "planted-value-7d1c";
    let cluster = Cluster::with_audit_policy(&resolve_project_path("deploy/audit-policy.yaml"));
    cluster.create_deployment("shop", "web", 3);
    for setup_arguments in [
        &format!("create secret generic login --from-literal password={CANARY_SECRET}"),
        &format!("create configmap settings --from-literal mode={CANARY_SECRET}"),
        "set env deployment/web --from configmap/settings",
        "set env deployment/web --from secret/login",
        "autoscale deployment/web --min 1 --max 5",
    ] {
        cluster.run_kubectl("admin", &format!("-n shop {setup_arguments}"));
    }
    cluster.wait_for_rollout("shop", "deployment/web");
    let get_pod_field = |pointer: &str| {
        let pods = cluster.get_resource("-n shop pods")["items"].as_array().unwrap().clone();
        let pod = pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()).unwrap();
        pod.pointer(pointer).unwrap().as_str().unwrap().to_owned()
    };

    let mut expected = Vec::new();
    let mut run_action = |kind: Option<&str>, target: &str, arguments: &str| {
        cluster.run_kubectl("alice", &format!("-n shop {arguments}"));
        cluster.wait_for_rollout("shop", "deployment/web");
        expected.extend(kind.map(|kind| format!("{kind} {target}")));
    };
    run_action(Some("rollout_restart"), "web", "rollout restart deployment/web");
    run_action(Some("scale"), "web", "scale deployment/web --replicas 4");
    run_action(None, "web", "scale deployment/web --replicas 4");
    run_action(None, "web", "scale deployment/web --replicas 2 --dry-run=server");
    run_action(Some("set_image"), "web", "set image deployment/web app=acme/web:2");
    run_action(Some("rollback"), "web", "set image deployment/web app=acme/web:1");
    run_action(Some("set_resources"), "web", "set resources deployment/web --limits memory=1Gi");
    run_action(Some("rollback"), "web", "rollout undo deployment/web");
    run_action(Some("edit"), "web", r#"patch hpa web -p {"spec":{"maxReplicas":9}}"#);
    run_action(
        Some("config_change"),
        "web",
        &format!(r#"patch configmap settings -p {{"data":{{"mode":"{CANARY_SECRET}2"}}}}"#),
    );
    run_action(
        Some("config_change"),
        "web",
        &format!(r#"patch secret login -p {{"stringData":{{"password":"{CANARY_SECRET}2"}}}}"#),
    );
    run_action(Some("delete_pod"), "web", &format!("delete pod {}", get_pod_field("/metadata/name")));
    let node = get_pod_field("/spec/nodeName");
    run_action(Some("drain"), &node, &format!("drain {node}"));
    run_action(Some("uncordon"), &node, &format!("uncordon {node}"));

    // Without lease renewals in the log, an interval with no activity would be a gap in coverage.
    let count_heartbeats = || read_text(cluster.get_audit_log_path()).matches(r#""resource":"leases""#).count();
    let initial_count = count_heartbeats();
    wait_until("the API server's next heartbeat", || count_heartbeats() > initial_count);

    let actions = create_workspace_command("scorer").arg("actions").arg(cluster.get_audit_log_path()).run();
    let actions = actions.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut actual: Vec<_> = (actions.filter(|action| action["actor"] == "alice@example.com"))
        .map(|action| format!("{} {}", action["kind"].as_str().unwrap(), action["workload"].as_str().unwrap()))
        .collect();
    // The drain is also an action on the workload, once for each pod that it moved.
    assert_ne!(actual.extract_if(.., |action| action == "drain web").count(), 0, "{actual:?}");
    assert_eq!(actual, expected);
    let log = read_text(cluster.get_audit_log_path());
    assert!(!log.contains(CANARY_SECRET) && !log.contains(&BASE64_STANDARD.encode(CANARY_SECRET)));
}
