//! Runs common kubectl and Helm commands on a real control plane, and checks how `scorer actions` classifies them from
//! the audit log.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;

use chrono::Utc;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use serde_json::Value;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::evidence::ObservedAction;
use understudy_test_support::{
    Cluster, CommandRunExt, create_tool_command, create_workspace_command, read_text, resolve_project_path, wait_until,
    write_file,
};

/// One table of `testdata/everyday/scenarios.toml`, whose header describes the keys.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CommandScenario {
    helm: bool,
    values: String,
    before: String,
    run: String,
    node: Option<String>,
    expected_steps: Vec<String>,
}

type ScenariosByName = BTreeMap<String, CommandScenario>;

#[test]
#[ignore = "run by cargo xtask lab evidence"]
fn kubectl_and_helm_commands_are_classified_by_effect() {
    let scenarios: ScenariosByName =
        toml::from_str(&read_text(resolve_project_path("testdata/everyday/scenarios.toml"))).unwrap();
    let cluster = Cluster::start();
    cluster.inject_image_fault("*:crash", understudy_test_support::PodFault::Crash);
    let argo_cd_kubeconfig = cluster.create_service_account_kubeconfig("argocd", "argocd-application-controller");
    cluster.apply_manifests(
        &scenarios
            .keys()
            .map(|name| format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}\n"))
            .collect::<String>(),
    );
    let failures = Mutex::new(Vec::new());
    let run_script = |user: &str, name: &str, scenario: &CommandScenario, script: &str| {
        let script = format!("{}\n{script}", read_text(resolve_project_path("testdata/everyday/prelude.sh")));
        let mut bash = create_tool_command("bash");
        bash.args(["-c", &script])
            .env("HOME", cluster.directory())
            .env("KUBECONFIG", cluster.get_kubeconfig_path(user));
        bash.env("NAMESPACE", name).env("VALUES", &scenario.values).env("ARGO_CD", &argo_cd_kubeconfig);
        bash.env("CHART", resolve_project_path("testdata/everyday/chart"));
        if let Err(error) = bash.try_run() {
            failures.lock().unwrap().push(format!("{name}: {error}"));
        }
    };

    run_scenarios_concurrently(&scenarios, |name, scenario| {
        let install_script =
            if scenario.helm { "upgrade_release tag=1" } else { "render_chart tag=1 | apply_manifests" };
        run_script("admin", name, scenario, &format!("{install_script}; wait_for_rollout\n{}", scenario.before));
    });
    wait_for_controllers(&cluster);
    let started_at = Utc::now();
    // Node scenarios run as `admin`, because on-call has no permission to taint a node.
    run_scenarios_concurrently(&scenarios, |name, item| {
        run_script(if item.node.is_some() { "admin" } else { "alice" }, name, item, &item.run)
    });
    wait_for_controllers(&cluster);
    if std::env::var_os("RECORD").is_some() {
        record_test_data(&cluster, started_at);
    }

    let output = create_workspace_command("scorer").arg("actions").arg(cluster.get_audit_log_path()).run();
    let actions: Vec<ObservedAction> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut failures = failures.into_inner().unwrap();
    for (name, scenario) in &scenarios {
        let matches_target = |item: &&ObservedAction| match &scenario.node {
            Some(node) => item.action.target.workload == *node,
            None => item.action.target.namespace.as_deref() == Some(name) && item.action.target.workload == "web",
        };
        let steps = actions
            .iter()
            .filter(|item| item.at > started_at && item.is_effective_human_action())
            .filter(matches_target);
        // The audit log omits Secret bodies, so it does not show whether a Secret that a release reapplies has changed.
        let steps = steps.filter(|item| !(item.action.kind == ActionKind::Unclear && item.object.is_some()));
        let mut actual_steps: Vec<String> = steps
            .map(|item| {
                item.action
                    .arguments
                    .replicas
                    .map_or(item.action.kind.to_string(), |replica_count| format!("scale {replica_count}"))
            })
            .collect();
        actual_steps.dedup();
        if actual_steps != scenario.expected_steps {
            failures.push(format!("{name}: got {actual_steps:?}, expected {:?}", scenario.expected_steps));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn run_scenarios_concurrently(scenarios: &ScenariosByName, run_scenario: impl Fn(&str, &CommandScenario) + Sync) {
    let queue = Mutex::new(scenarios.iter());
    let take_next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| std::iter::from_fn(take_next).for_each(|(name, scenario)| run_scenario(name, scenario)));
        }
    });
}

/// Waits until no pod or ReplicaSet has changed for six seconds.
fn wait_for_controllers(cluster: &Cluster) {
    let mut last_change = (String::new(), Utc::now());
    wait_until("the controllers to become idle", || {
        let versions = cluster.run_kubectl("admin", "get pods,replicasets -A -o jsonpath={..metadata.resourceVersion}");
        if versions != last_change.0 {
            last_change = (versions, Utc::now());
        }
        (Utc::now() - last_change.1).num_seconds() >= 6
    });
}

/// Overwrites the recording in `testdata/everyday` with the cluster's events, revisions and audit log.
fn record_test_data(cluster: &Cluster, started_at: Time) {
    let save_gzipped = |name: &str, text: String| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        std::fs::write(resolve_project_path(&format!("testdata/everyday/{name}.gz")), encoder.finish().unwrap())
            .unwrap();
    };
    save_gzipped("events.json", cluster.run_kubectl("admin", "get events -A -o json"));
    save_gzipped("replicasets.json", cluster.run_kubectl("admin", "get rs,controllerrevisions -A -o json"));
    let should_keep = |line: &&str| {
        serde_json::from_str::<Value>(line).is_ok_and(|entry| {
            let is_read = ["get", "watch"].iter().any(|verb| entry["verb"] == *verb);
            entry["stage"] == "ResponseComplete" && !is_read
        })
    };
    save_gzipped(
        "audit.jsonl",
        read_text(cluster.get_audit_log_path()).split_inclusive('\n').filter(should_keep).collect(),
    );
    write_file(resolve_project_path("testdata/everyday/start.txt"), started_at.to_rfc3339() + "\n");
}

#[test]
#[ignore = "run by cargo xtask lab evidence"]
fn oversized_evidence_is_rejected_within_memory_limit() {
    let directory = tempfile::tempdir().unwrap();
    let build_gzip = |prefix: &str, padding: &[u8], mebibytes: usize| {
        let member = |bytes: &[u8]| {
            let mut member = GzEncoder::new(Vec::new(), Compression::best());
            member.write_all(bytes).and_then(|()| member.finish()).unwrap()
        };
        [member(prefix.as_bytes()), member(&padding.repeat((8 << 20) / padding.len())).repeat(mebibytes / 8)].concat()
    };
    for (file, expected_error) in [
        (build_gzip("{\"items\": [{\"a\": \"", b"x", 2048), "32 MiB"),
        (build_gzip("{}\n", b"x", 2048), "32 MiB"),
        (build_gzip(&format!("{{}}\n{}\n", " ".repeat(1 << 20)), b" ", 24).repeat(100), "1000:1"),
        (build_gzip("incident_id,action\n", b"0123456789ab,restart\n", 2048), "64 MiB"),
    ] {
        let (file, peak_memory_path) =
            (write_file(directory.path().join("evidence.gz"), file), directory.path().join("peak"));
        // The `--data` limit also counts memory that is reserved but unused, so peak RSS is checked against a lower
        // limit.
        let mut scorer = create_tool_command("prlimit");
        scorer.args([&format!("--data={}", 512 << 20), "time"]);
        scorer
            .args(["--quiet", "--format=%M", "--output"])
            .arg(&peak_memory_path)
            .arg(create_workspace_command("scorer").get_program());
        let error = scorer.arg("actions").arg(file).try_run().unwrap_err();
        assert!(error.contains(expected_error), "{error}");
        let peak_kib: usize = read_text(peak_memory_path).trim().parse().unwrap();
        assert!(peak_kib < 256 << 10, "{expected_error}: {peak_kib} KiB");
    }
}
