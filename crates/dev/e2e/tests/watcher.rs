//! Compares the actions that the watcher records, with no other evidence source, with the commands run on a real
//! control plane.

use std::path::Path;
use std::thread;

use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{
    Cluster, CommandRunExt, CsvRow, Runner, Time, create_score_command, format_days_from_now, path_to_str,
    read_json_lines, read_text, read_verdicts_csv, wait_until, write_file,
};

/// A scenario's expected result is the action kind of its last step, `NO_ACTION` or `UNDECIDED`.
const NO_ACTION: &str = "";
const UNDECIDED: &str = "undecided";

/// The fields are a namespace that has a workload `web`, the steps that run before the runner starts, the steps that
/// run while the alert fires, and the expected result. A step is a kubectl argument list, a `helm` command line, or
/// `wait`, which waits for the rollout.
struct WatcherScenario(&'static str, &'static [&'static str], &'static [&'static str], &'static str);

const SET_NEW_IMAGE: &str = "set image deploy/web app=acme/web:2";
const PATCH_CONFIG_MAP: &str = r#"patch cm web -p {"data":{"key":"planted-value"}}"#;
const GITOPS_APPLY_FLAGS: &str = "--server-side --force-conflicts --field-manager argocd-controller";

#[rustfmt::skip]
const SCENARIOS: &[WatcherScenario] = &[
    WatcherScenario("restart", &[], &["rollout restart deploy/web"], "rollout_restart"),
    WatcherScenario("scale-up", &[], &["scale deploy/web --replicas 3"], "scale"),
    WatcherScenario("scale-down", &[], &["scale deploy/web --replicas 1"], "scale"),
    WatcherScenario("scale-to-zero", &[], &["scale deploy/web --replicas 0"], "scale"),
    WatcherScenario("scale-again", &["scale deploy/web --replicas 3"], &["scale deploy/web --replicas 1"], "scale"),
    WatcherScenario("undo", &[SET_NEW_IMAGE, "wait"], &["rollout undo deploy/web"], "rollback"),
    WatcherScenario("undo-env", &["set env deploy/web A=planted-value", "wait"], &["rollout undo deploy/web"], "rollback"),
    WatcherScenario("old-image", &[SET_NEW_IMAGE, "wait"], &["set image deploy/web app=acme/web:1"], "rollback"),
    WatcherScenario("restart-then-undo", &[], &["rollout restart deploy/web", "wait", "rollout undo deploy/web"], "rollback"),
    WatcherScenario("new-image", &[], &[SET_NEW_IMAGE], "set_image"),
    WatcherScenario("resources", &[], &["set resources deploy/web --limits memory=64Mi"], "set_resources"),
    WatcherScenario("env", &[], &["set env deploy/web A=planted-value"], "edit"),
    WatcherScenario("config", &[], &[PATCH_CONFIG_MAP], "config_change"),
    WatcherScenario("config-then-restart", &[], &[PATCH_CONFIG_MAP, "rollout restart deploy/web"], "rollout_restart"),
    WatcherScenario("missing-config", &["delete cm web"], &["create cm web --from-literal key=planted-value"], "config_change"),
    WatcherScenario("hpa-edit", &["autoscale deploy/web --min 2 --max 3"], &[r#"patch hpa web -p {"spec":{"maxReplicas":9}}"#], "edit"),
    WatcherScenario("delete-pods", &[], &["delete pod -l app=web --wait=false"], "delete_pod"),
    WatcherScenario("force-delete-pods", &[], &["delete pod -l app=web --force"], "delete_pod"),
    WatcherScenario("sts-restart", &[], &["rollout restart sts/web"], "rollout_restart"),
    WatcherScenario("sts-scale-down", &[], &["scale sts/web --replicas 1"], "scale"),
    WatcherScenario("sts-undo", &["set image sts/web app=acme/web:2", "wait"], &["rollout undo sts/web"], "rollback"),
    WatcherScenario("sts-delete-pod", &[], &["delete pod web-0 --wait=false"], "delete_pod"),
    WatcherScenario("ds-restart", &[], &["rollout restart ds/web"], "rollout_restart"),
    WatcherScenario("ds-delete-pods", &[], &["delete pod -l app=web --wait=false"], "delete_pod"),
    WatcherScenario("helm-upgrade", &["helm install web CHART"], &["helm upgrade web CHART --set tag=2"], "set_image"),
    WatcherScenario("helm-rollback", &["helm install web CHART", "wait", "helm upgrade web CHART --set tag=2"], &["helm rollback web"], "rollback"),
    WatcherScenario("gitops-sync", &["apply GITOPS -f V1"], &["apply GITOPS -f V2"], "set_image"),
    WatcherScenario("gitops-reverts-autoscaler", &["apply GITOPS -f V1"], &[r#"patch deploy/web --subresource scale --field-manager keda -p {"spec":{"replicas":1}}"#, "apply GITOPS -f V1"], NO_ACTION),
    WatcherScenario("gitops-reverts-operator", &["apply GITOPS -f V1"], &["set image deploy/web app=acme/web:2 --field-manager flagger", "apply GITOPS -f V1"], UNDECIDED),
    WatcherScenario("quiet", &[], &[], NO_ACTION),
    WatcherScenario("no-effect", &[], &["scale deploy/web --replicas 2", "annotate deploy/web a=b", "scale deploy/web --replicas 5 --dry-run=server"], NO_ACTION),
    WatcherScenario("hpa-scales-up", &[], &["autoscale deploy/web --min 3 --max 4 --field-manager keda", "wait --for jsonpath={.spec.replicas}=3 deploy/web --timeout 2m"], NO_ACTION),
    WatcherScenario("keda-scales-down", &[], &[r#"patch deploy/web --subresource scale --field-manager keda -p {"spec":{"replicas":1}}"#], NO_ACTION),
    WatcherScenario("reloader", &[], &["set env deploy/web STAKATER_WEB_CONFIGMAP=1 --field-manager Reloader"], NO_ACTION),
    WatcherScenario("unknown-operator", &[], &["set image deploy/web app=acme/web:2 --field-manager manager"], UNDECIDED),
    WatcherScenario("gate", &[], &["rollout restart deploy/web --field-manager understudy-gate"], UNDECIDED),
    WatcherScenario("deleted", &[], &["delete deploy/web"], UNDECIDED),
    WatcherScenario("node-1", &[], &["cordon node-1"], "cordon"),
    WatcherScenario("node-2", &["cordon node-2"], &["uncordon node-2"], "uncordon"),
];

#[test]
#[ignore = "run by cargo xtask lab watcher"]
fn watcher_classifies_actions_and_leaves_coverage_gaps_unscored() {
    let mut cluster = Cluster::start();
    let extra_namespaces = ["drained", "after-outage", "quiet-outage", "while-down"];
    let namespaces: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.0).chain(extra_namespaces).collect();
    cluster
        .apply_manifests(&namespaces.iter().map(|namespace| build_namespace_manifests(namespace)).collect::<String>());
    write_chart_and_manifests(cluster.directory());
    run_scenarios_concurrently(|WatcherScenario(namespace, setup_steps, ..)| {
        run_steps(&cluster, namespace, &[setup_steps, &["wait"][..]].concat())
    });

    let mut runner = start_runner(&cluster, "whole", &[]);
    let mut namespaced_runner = start_runner(&cluster, "limited", &["--watch-namespaces", "scale-up,quiet,undo"]);
    let starts_at = Utc::now();
    let names: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.0).collect();
    [&mut runner, &mut namespaced_runner].into_iter().for_each(|runner| fire_alerts(runner, &names, starts_at));
    run_scenarios_concurrently(|WatcherScenario(namespace, _, incident_steps, _)| {
        run_steps(&cluster, namespace, &[incident_steps, &["wait"][..]].concat())
    });
    [&runner, &namespaced_runner].into_iter().for_each(|runner| resolve_alerts(runner, &names, starts_at));
    assert!(namespaced_runner.process.terminate().success());

    let starts_at = Utc::now();
    fire_alerts(&mut runner, &["node-3", "drained"], starts_at);
    cluster.run_kubectl("alice", "drain node-3 --pod-selector pinned --force");
    resolve_alerts(&runner, &["node-3", "drained"], starts_at);

    let starts_at = Utc::now();
    fire_alerts(&mut runner, &extra_namespaces[1..], starts_at);
    cluster.stop_api_server();
    cluster.start_api_server();
    wait_until("the watcher to start a new coverage interval", || {
        read_coverage_interval(&runner).is_some_and(|(from, _)| from > starts_at)
    });
    run_steps(&cluster, "after-outage", &["rollout restart deploy/web"]);
    resolve_alerts(&runner, &["after-outage", "quiet-outage"], starts_at);
    runner.process.kill();
    run_steps(&cluster, "while-down", &[SET_NEW_IMAGE]);
    let restarted_at = Utc::now();
    runner.restart();
    wait_until("the watcher to start a new coverage interval", || {
        read_coverage_interval(&runner).is_some_and(|(from, _)| from > restarted_at)
    });
    resolve_alerts(&runner, &["while-down"], starts_at);

    let rows = run_scorer(&runner);
    let expected_kinds = SCENARIOS.iter().map(|scenario| (scenario.0, scenario.3)).chain([
        ("node-3", "drain"),
        ("drained", "drain"),
        ("after-outage", "rollout_restart"),
        ("quiet-outage", UNDECIDED),
        ("while-down", UNDECIDED),
    ]);
    let mismatches: Vec<_> = expected_kinds
        .filter(|&(name, expected)| get_observed_kind(&rows, name) != expected)
        .map(|(name, _)| find_row(&rows, name))
        .collect();
    assert!(
        mismatches.is_empty(),
        "{} of {} rows do not match the expected kind: {mismatches:#?}\n{}",
        mismatches.len(),
        rows.len(),
        read_watcher_files(&runner)
    );
    assert_eq!(find_row(&rows, "quiet-outage")["why"], "no_coverage");
    assert_eq!(find_row(&rows, "while-down")["why"], "unclear_action");
    assert_eq!(find_row(&rows, "gate")["why"], "gate_acted");
    assert!(!read_watcher_files(&runner).contains("planted-value"));

    let rows = run_scorer(&namespaced_runner);
    let actual_kinds = ["scale-up", "undo", "quiet", "restart", "node-1"].map(|name| get_observed_kind(&rows, name));
    assert_eq!(actual_kinds, ["scale", "rollback", NO_ACTION, UNDECIDED, "cordon"]);

    for request in cluster.read_audit_events("system:serviceaccount:default:whole") {
        assert!(["get", "list", "watch"].contains(&request["verb"].as_str().unwrap()), "{request}");
    }
}

/// Builds the manifests of `namespace`, whose name prefix selects the workload kind. Helm and GitOps scenarios create
/// their own workload.
fn build_namespace_manifests(namespace: &str) -> String {
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web", "namespace": namespace}, "data": {"key": "old"}}),
    ];
    if !namespace.starts_with("helm") && !namespace.starts_with("gitops") {
        let mut manifest = build_workload(select_workload_kind(namespace), "1");
        manifest["metadata"]["namespace"] = namespace.into();
        if namespace == "drained" {
            manifest["spec"]["template"]["metadata"]["labels"]["pinned"] = "yes".into();
            manifest["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node-3"});
        }
        objects.push(manifest);
    }
    objects.iter().map(|object| format!("{object}\n")).collect()
}

fn select_workload_kind(namespace: &str) -> &'static str {
    match namespace.split('-').next() {
        Some("sts") => "StatefulSet",
        Some("ds") => "DaemonSet",
        _ => "Deployment",
    }
}

fn build_workload(kind: &str, tag: &str) -> Value {
    let container =
        json!({"name": "app", "image": format!("acme/web:{tag}"), "envFrom": [{"configMapRef": {"name": "web"}}]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = 2.into();
    }
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

fn write_chart_and_manifests(directory: &Path) {
    std::fs::create_dir_all(directory.join("CHART/templates")).unwrap();
    write_file(directory.join("CHART/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}");
    write_file(
        directory.join("CHART/templates/web.yaml"),
        build_workload("Deployment", "{{ .Values.tag | default 1 }}").to_string(),
    );
    write_file(directory.join("V1"), build_workload("Deployment", "1").to_string());
    write_file(directory.join("V2"), build_workload("Deployment", "2").to_string());
}

fn run_scenarios_concurrently(run_scenario: impl Fn(&WatcherScenario) + Sync) {
    thread::scope(|scope| {
        for chunk in SCENARIOS.chunks(4) {
            scope.spawn(|| chunk.iter().for_each(&run_scenario));
        }
    });
}

fn run_steps(cluster: &Cluster, namespace: &str, steps: &[&str]) {
    for step in steps {
        let step = step.replace("GITOPS", GITOPS_APPLY_FLAGS).replace("CHART", "./CHART");
        let (mut command, arguments) = match step.strip_prefix("helm ") {
            Some(arguments) => (cluster.create_helm_command("alice"), arguments),
            None if step == "wait" => {
                (cluster.create_kubectl_command("alice"), "rollout status deploy,sts,ds -l !absent")
            }
            None => (cluster.create_kubectl_command("alice"), step.as_str()),
        };
        command.current_dir(cluster.directory()).args(["-n", namespace]).args(arguments.split(' ')).run();
    }
}

/// Starts a runner whose service account, `account`, can read the watched resources. Its access is cluster-wide if
/// `flags` is empty, and otherwise limited to nodes and the namespaces in the last flag.
fn start_runner(cluster: &Cluster, account: &str, flags: &[&str]) -> Runner {
    let resources =
        "deploy,sts,ds,rs,controllerrevisions,hpa,cm,pods,events,jobs,cronjobs,svc,ing,netpol,pdb,quota,limits,pvc";
    let subject = format!("--serviceaccount default:{account}");
    cluster.run_kubectl("admin", &format!("create sa {account}"));
    cluster.run_kubectl("admin", &format!("create clusterrole {account} --verb get,list,watch --resource {resources}"));
    cluster.run_kubectl("admin", &format!("create clusterrole {account}-nodes --verb get,list,watch --resource nodes"));
    cluster.run_kubectl(
        "admin",
        &format!("create clusterrolebinding {account}-nodes --clusterrole {account}-nodes {subject}"),
    );
    match flags.last() {
        Some(namespaces) => namespaces.split(',').for_each(|namespace| {
            cluster.run_kubectl(
                "admin",
                &format!("-n {namespace} create rolebinding {account} --clusterrole {account} {subject}"),
            );
        }),
        None => {
            drop(cluster.run_kubectl(
                "admin",
                &format!("create clusterrolebinding {account} --clusterrole {account} {subject}"),
            ))
        }
    }
    let kubeconfig = cluster.create_service_account_kubeconfig("default", account);
    let runner = Runner::start(
        &cluster.directory().join(account),
        &[flags, &["--kubeconfig", path_to_str(&kubeconfig)]].concat(),
    );
    wait_until("the watcher to start", || read_coverage_interval(&runner).is_some());
    runner
}

/// Returns the start and end of the watcher's current coverage, or `None` if it has recorded none.
fn read_coverage_interval(runner: &Runner) -> Option<(Time, Time)> {
    let interval = read_json_lines(runner.data_directory.join("watcher/now.json")).pop()?["coverage"][0].clone();
    Some((interval["from"].as_str()?.parse().ok()?, interval["to"].as_str()?.parse().ok()?))
}

/// Posts an `Unwell` alert for each namespace or node in `names`. The rules agent has no rule for it and proposes no
/// action.
fn post_alerts(runner: &Runner, names: &[&str], starts_at: Time, ends_at: Option<Time>) {
    let build_alert = |name: &&str| {
        let labels = match name.starts_with("node-") {
            true => json!({"alertname": "Unwell", "node": name}),
            false => json!({"alertname": "Unwell", "namespace": name, "app": "web"}),
        };
        json!({"labels": labels, "startsAt": starts_at, "endsAt": ends_at})
    };
    runner
        .post_webhook(&json!({"alerts": names.iter().map(build_alert).collect::<Vec<_>>()}).to_string())
        .expect_success();
}

fn fire_alerts(runner: &mut Runner, names: &[&str], starts_at: Time) {
    post_alerts(runner, names, starts_at, None);
    runner.wait_for_all_records();
}

/// Waits until the watcher's coverage is current, resolves the alerts, and waits until coverage includes their end
/// time.
fn resolve_alerts(runner: &Runner, names: &[&str], starts_at: Time) {
    let wait_for_coverage = || {
        let now = Utc::now();
        wait_until("the watcher's coverage to reach the current time", || {
            read_coverage_interval(runner).is_some_and(|(_, to)| to > now)
        });
    };
    wait_for_coverage();
    post_alerts(runner, names, starts_at, Some(Utc::now()));
    wait_for_coverage();
}

fn run_scorer(runner: &Runner) -> Vec<CsvRow> {
    let output_directory = runner.data_directory.with_extension("out");
    create_score_command(&runner.data_directory, &output_directory).args(["--now", &format_days_from_now(3)]).run();
    read_verdicts_csv(&output_directory)
}

fn find_row<'a>(rows: &'a [CsvRow], name: &str) -> &'a CsvRow {
    rows.iter().find(|row| row["namespace"] == name || row["workload"] == name).expect(name)
}

fn get_observed_kind<'a>(rows: &'a [CsvRow], name: &str) -> &'a str {
    let row = find_row(rows, name);
    if row["verdict"] == "unscored" { UNDECIDED } else { &row["human_kind"] }
}

fn read_watcher_files(runner: &Runner) -> String {
    let paths = runner.data_directory.join("watcher").read_dir().unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension != "draft")).map(read_text).collect()
}
