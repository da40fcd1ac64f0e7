//! Scores fixes that are made outside the alerting workload, on a real control plane: once from the watcher alone, and
//! once from the audit log alone. The expected reasons are model-labelled.

use std::fs;
use std::thread;

use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{
    Cluster, CommandRunExt, Runner, ScriptedModel, Time, build_proposal_completion, create_score_command,
    format_days_from_now, path_to_str, read_json_lines, read_verdicts_csv, resolve_project_path, wait_until,
};

/// The fields are the kubectl commands that run before the alert and while it fires, the proposal, and the expected
/// reasons from the watcher and from the audit log. Each scenario has a namespace with the Deployment `web`.
struct Scenario(&'static [&'static str], &'static [&'static str], &'static str, [&'static str; 2]);

const NONE: &str = r#"{"kind":"none"}"#;
const RESTART: &str = r#"{"kind":"rollout_restart","workload":"web"}"#;
const RESTART_WEB: &str = "rollout restart deploy/web";
const EXPOSE_WEB: &str = "expose deploy/web --port 80";
const CREATE_INGRESS: &str = "create ingress front --rule shop.example.com/=web:80";
const CREATE_BUDGET: &str = "create pdb strict --selector app=web --min-available 1";
const USE_SECRET: &[&str] =
    &["create secret generic api --from-literal KEY=one", "set env deploy/web --from secret/api"];
const CALL_QUEUE: &[&str] = &[
    "create deploy queue --image acme/queue:1",
    "expose deploy/queue --port 5672",
    "set env deploy/web BROKER=amqp://queue:5672",
];
const SET_WORKERS: &str = r#"{"kind":"edit","workload":"web","patch":{"spec":{"template":{"spec":{"containers":[{"name":"web","env":[{"name":"WORKERS","value":"8"}]}]}}}}}"#;
const SET_MIN_READY: &str = r#"{"kind":"edit","workload":"web","patch":{"spec":{"minReadySeconds":2}}}"#;

#[rustfmt::skip]
const SCENARIOS: &[Scenario] = &[
    Scenario(&[EXPOSE_WEB], &[RESTART_WEB], RESTART, ["same_action"; 2]),
    Scenario(&[EXPOSE_WEB], &["set selector svc/web app=other"], NONE, ["proposed_nothing"; 2]),
    Scenario(&[EXPOSE_WEB], &["delete svc web", RESTART_WEB], RESTART, ["unknown_actor", "one_of_several_steps"]),
    Scenario(&[], &[EXPOSE_WEB], NONE, ["unclear_action"; 2]),
    Scenario(&[EXPOSE_WEB, CREATE_INGRESS], &["annotate ingress front nginx.ingress.kubernetes.io/proxy-read-timeout=120"], NONE, ["proposed_nothing"; 2]),
    Scenario(&["create service clusterip blog --tcp 80"], &[r#"patch svc blog -p {"spec":{"sessionAffinity":"ClientIP"}}"#, RESTART_WEB], RESTART, ["same_action"; 2]),
    Scenario(&["create service clusterip blog --tcp 80"], &["set selector svc/blog app=web"], NONE, ["unclear_action"; 2]),
    Scenario(&[CREATE_BUDGET], &[r#"patch pdb strict -p {"spec":{"minAvailable":0}}"#, RESTART_WEB], RESTART, ["one_of_several_steps"; 2]),
    Scenario(&["create quota caps --hard services=1"], &[r#"patch quota caps -p {"spec":{"hard":{"services":"5"}}}"#], RESTART, ["other_kind"; 2]),
    Scenario(USE_SECRET, &[r#"patch secret api -p {"stringData":{"KEY":"two"}}"#, RESTART_WEB], RESTART, ["no_coverage", "one_of_several_steps"]),
    Scenario(USE_SECRET, &[], NONE, ["no_coverage", "both_nothing"]),
    Scenario(USE_SECRET, &["scale deploy/web --replicas 4"], r#"{"kind":"scale","workload":"web","replicas":4}"#, ["same_action"; 2]),
    Scenario(CALL_QUEUE, &["scale deploy/queue --replicas 3"], NONE, ["proposed_nothing"; 2]),
    Scenario(CALL_QUEUE, &["scale deploy/queue --replicas 3"], r#"{"kind":"scale","workload":"queue","replicas":3}"#, ["same_action"; 2]),
    Scenario(CALL_QUEUE, &["rollout restart deploy/queue", RESTART_WEB], RESTART, ["one_of_several_steps"; 2]),
    Scenario(&["create deploy blog --image acme/blog:1"], &["rollout restart deploy/blog"], NONE, ["both_nothing"; 2]),
    // A variable's value is redacted in the recorded proposal, so it cannot be compared.
    Scenario(&[], &["set env deploy/web WORKERS=8"], SET_WORKERS, ["unclear_action"; 2]),
    Scenario(&[], &[r#"patch deploy web -p {"spec":{"minReadySeconds":2}}"#], SET_MIN_READY, ["same_action"; 2]),
    Scenario(&[], &[r#"patch deploy web -p {"spec":{"minReadySeconds":1}}"#], SET_MIN_READY, ["other_arguments"; 2]),
    Scenario(&[], &["autoscale deploy/web --min 1 --max 6"], NONE, ["proposed_nothing"; 2]),
    Scenario(&[], &["create job repair --image acme/repair:1", RESTART_WEB], RESTART, ["unclear_action"; 2]),
    Scenario(&[], &["label pod -l app=web app=quarantined --overwrite"], NONE, ["unclear_action"; 2]),
    // The watcher has a known gap here: it does not see roles or their bindings.
    Scenario(&[], &["create rolebinding reader --clusterrole view --user web"], NONE, ["both_nothing", "unclear_action"]),
];

fn get_namespace(index: usize) -> String {
    format!("case-{index:02}")
}

fn run_commands(cluster: &Cluster, select_commands: impl Fn(&Scenario) -> Vec<&'static str> + Sync) {
    let run_scenario = |index: usize| {
        for arguments in select_commands(&SCENARIOS[index]).into_iter().chain(["rollout status deploy -l !absent"]) {
            cluster
                .create_kubectl_command("admin")
                .args(["-n", &get_namespace(index)])
                .args(arguments.split(' '))
                .run();
        }
    };
    thread::scope(|scope| {
        for first_index in 0..4 {
            scope.spawn(move || (first_index..SCENARIOS.len()).step_by(4).for_each(run_scenario));
        }
    });
}

fn post_alerts(runner: &Runner, starts_at: Time, ends_at: Option<Time>) {
    let build_alert = |index| {
        let labels = json!({"alertname": "Unwell", "namespace": get_namespace(index), "deployment": "web"});
        json!({"labels": labels, "startsAt": starts_at, "endsAt": ends_at})
    };
    runner
        .post_webhook(&json!({"alerts": Vec::from_iter((0..SCENARIOS.len()).map(build_alert))}).to_string())
        .expect_success();
}

fn wait_for_coverage(runner: &Runner) {
    let now = Utc::now();
    let read_end = || {
        let status = read_json_lines(runner.data_directory.join("watcher/now.json")).pop()?;
        status["coverage"][0]["to"].as_str()?.parse::<Time>().ok()
    };
    wait_until("the watcher's coverage to reach the current time", || read_end().is_some_and(|end| end > now));
}

#[test]
#[ignore = "run by cargo xtask lab related_objects"]
fn fixes_outside_workload_are_steps_or_undecided() {
    let cluster = Cluster::with_audit_policy(&resolve_project_path("deploy/audit-policy.yaml"));
    let build_namespace =
        |index| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": get_namespace(index)}});
    cluster
        .apply_manifests(&String::from_iter((0..SCENARIOS.len()).map(|index| format!("{}\n", build_namespace(index)))));
    run_commands(&cluster, |scenario| [&["create deploy web --image acme/web:1"], scenario.0].concat());

    let model = ScriptedModel::start(|request| {
        let text = request.to_string();
        let index = (0..SCENARIOS.len()).find(|&index| text.contains(&get_namespace(index))).unwrap();
        let mut proposal: Value = serde_json::from_str(SCENARIOS[index].2).unwrap();
        (proposal["namespace"], proposal["reason"]) = (get_namespace(index).into(), "Scripted.".into());
        build_proposal_completion(proposal)
    });
    let kubeconfig = cluster.get_kubeconfig_path("admin");
    let flags = [&model.get_runner_flags()[..], &["--kubeconfig", path_to_str(&kubeconfig)]].concat();
    let mut runner = Runner::start(&cluster.directory().join("data"), &flags);
    wait_for_coverage(&runner);
    let starts_at = Utc::now();
    post_alerts(&runner, starts_at, None);
    runner.wait_for_all_records();
    run_commands(&cluster, |scenario| scenario.1.to_vec());
    wait_for_coverage(&runner);
    post_alerts(&runner, starts_at, Some(Utc::now()));
    wait_for_coverage(&runner);
    // This write extends the audit log past the end of the incidents.
    cluster.run_kubectl("admin", "create configmap end");
    assert!(runner.process.terminate().success());

    let mut mismatches = Vec::new();
    for (source_index, source) in ["watcher", "audit"].into_iter().enumerate() {
        let output_directory = cluster.directory().join(source);
        let mut command = create_score_command(&runner.data_directory, &output_directory);
        if source == "audit" {
            fs::remove_dir_all(runner.data_directory.join("watcher")).unwrap();
            command.arg("--evidence").arg(cluster.get_audit_log_path());
        }
        command.args(["--now", &format_days_from_now(3)]).run();
        let rows = read_verdicts_csv(&output_directory);
        for (index, Scenario(_, fix, _, expected)) in SCENARIOS.iter().enumerate() {
            let row = rows.iter().find(|row| row["namespace"] == get_namespace(index)).unwrap();
            let (actual, expected) = (&row["why"], expected[source_index]);
            mismatches
                .extend((actual != expected).then(|| format!("{source}, {fix:?}: got {actual}, expected {expected}")));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
