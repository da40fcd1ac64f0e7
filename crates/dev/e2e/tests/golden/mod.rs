//! Runs the scenarios on a real cluster through the real runner and scorer, and exports them as golden cases.

pub mod scenarios;

use std::path::Path;
use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{
    Cluster, CommandRunExt, Runner, ScriptedModel, build_proposal_completion, build_tool_call_completion,
    create_score_command, create_workspace_command, format_days_from_now, path_to_str, read_text, wait_for_value,
    wait_until, write_file,
};

use self::scenarios::GoldenScenario;

/// Writes one golden case for each scenario to `cases_directory`. `fault_delay` is the time between creating the
/// workloads and triggering the incidents, so that an agent can identify recent changes by their age.
pub fn record_cases(cluster: &Cluster, kubeconfig: &Path, fault_delay: Duration, cases_directory: &Path) {
    let scenarios = scenarios::build_scenarios();
    create_workloads(cluster, &scenarios);
    std::thread::sleep(fault_delay);
    scenarios.iter().for_each(|scenario| trigger_incident(cluster, scenario));
    let mut alerts: Vec<_> = scenarios.iter().map(|scenario| build_alert(cluster, scenario)).collect();

    let model = ScriptedModel::start(build_recording_completion);
    let config =
        write_file(cluster.directory().join("record.toml"), "[runner]\nwatch = false\n[tools]\ntimeout = '1m'\n");
    let flags = [model.get_runner_flags(), ["--kubeconfig", path_to_str(kubeconfig), "--config", path_to_str(&config)]]
        .concat();
    let mut runner = Runner::start(&cluster.directory().join("data"), &flags);
    runner.post_webhook(&json!({"alerts": alerts}).to_string()).expect_success();
    let records = runner.wait_for_records(alerts.len());

    for (scenario, alert) in scenarios.iter().zip(&alerts) {
        for arguments in scenario.on_call_commands {
            run_kubectl_in_shop(
                cluster,
                "alice",
                &arguments.replace("{pod}", alert["labels"]["pod"].as_str().unwrap_or_default()),
            );
        }
    }
    for alert in &mut alerts {
        (alert["status"], alert["endsAt"]) = ("resolved".into(), json!(Utc::now()));
    }
    runner.post_webhook(&json!({"alerts": alerts}).to_string()).expect_success();
    cluster.wait_for_audit_entry();
    let output_directory = cluster.directory().join("out");
    create_score_command(&runner.data_directory, &output_directory)
        .arg("--evidence")
        .arg(cluster.get_audit_log_path())
        .args(["--now", &format_days_from_now(2)])
        .run();

    for scenario in &scenarios {
        let record = records.iter().find(|record| record["target"]["workload"] == scenario.split_target().1).unwrap();
        let incident_id = record["incident_id"].as_str().unwrap();
        let directory_flags = [
            "--data",
            path_to_str(&runner.data_directory),
            "--reports",
            path_to_str(&output_directory),
            "--to",
            path_to_str(&output_directory),
        ];
        create_workspace_command("runner").args(["export", incident_id]).args(directory_flags).run();
        let case = read_text(output_directory.join(format!("{incident_id}.json")));
        let description = serde_json::from_str::<Value>(&case).unwrap()["about"].to_string();
        write_file(
            cases_directory.join(format!("{}.json", scenario.name)),
            case.replacen(&description, &json!(scenario.description).to_string(), 1),
        );
    }
}

fn run_kubectl_in_shop(cluster: &Cluster, user: &str, arguments: &str) -> String {
    cluster.run_kubectl(user, &format!("-n shop {arguments}"))
}

/// Creates the workloads of `scenarios`. Only `reports` runs on the node that will fail, so draining that node affects
/// no other scenario.
fn create_workloads(cluster: &Cluster, scenarios: &[GoldenScenario]) {
    cluster.run_kubectl("admin", "taint nodes node-2 node-3 pool=batch:NoSchedule");
    cluster.run_kubectl("admin", "create namespace shop");
    let mut manifests = GoldenScenario { target: "deployment/reports", ..GoldenScenario::default() }.build_manifests();
    manifests[1]["spec"]["template"]["spec"]["nodeName"] = "node-3".into();
    manifests.extend(scenarios.iter().flat_map(GoldenScenario::build_manifests));
    cluster.apply_manifests(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string());
    wait_until("every pod to be ready", || {
        let workloads = cluster.get_resource("-n shop deployments,statefulsets,daemonsets");
        let is_ready =
            |workload: &Value| workload["status"]["readyReplicas"] == 2 || workload["status"]["numberReady"] == 1;
        workloads["items"].as_array().unwrap().iter().all(is_ready)
    });
    scenarios
        .iter()
        .flat_map(|scenario| scenario.setup_commands)
        .for_each(|arguments| drop(run_kubectl_in_shop(cluster, "bob", arguments)));
}

fn trigger_incident(cluster: &Cluster, scenario: &GoldenScenario) {
    let (_, name) = scenario.split_target();
    let expand_line = |line: &str| match line.contains("{n}") {
        true => (7001..=7040).map(|counter| line.replace("{n}", &counter.to_string()) + "\n").collect(),
        false => format!("{line}\n"),
    };
    let log: String = scenario.log.lines().map(expand_line).collect();
    if let Some((image, fault)) = scenario.fault.filter(|(selector, _)| selector.contains(':')) {
        cluster.inject_image_fault(image, fault);
    }
    scenario.trigger_commands.iter().for_each(|arguments| drop(run_kubectl_in_shop(cluster, "bob", arguments)));
    if let Some((pod_suffix, fault)) = scenario.fault.filter(|(selector, _)| !selector.contains(':')) {
        cluster.inject_pod_fault(&format!("shop/{name}-{pod_suffix}"), fault);
    }
    if scenario.expected_kind == "drain" {
        cluster.inject_node_fault(name);
    }
    let pod_glob = scenario.fault.map_or(format!("{name}-*"), |_| wait_for_unready_pod(cluster, name));
    let pod_glob = if matches!(scenario.fault, Some(("*", _))) { format!("{name}-*") } else { pod_glob };
    cluster.set_logs(&format!("shop/{pod_glob}"), &log);
    cluster.set_previous_logs(&format!("shop/{pod_glob}"), &log);
}

fn wait_for_unready_pod(cluster: &Cluster, name: &str) -> String {
    wait_for_value(&format!("a pod of {name} to become unready"), || {
        let pods = cluster.get_resource(&format!("-n shop pods -l app={name}"));
        let is_unready = |pod: &&Value| {
            pod["status"]["containerStatuses"][0]["ready"] == false && pod["metadata"]["deletionTimestamp"].is_null()
        };
        Some(pods["items"].as_array()?.iter().find(is_unready)?["metadata"]["name"].as_str()?.to_owned())
    })
}

fn build_alert(cluster: &Cluster, scenario: &GoldenScenario) -> Value {
    let (kind, name) = scenario.split_target();
    let mut labels = json!({"alertname": scenario.alertname, "severity": "warning"});
    let (label, value) = match scenario.alertname {
        "KubePodCrashLooping" | "KubePodNotReady" => ("pod", wait_for_unready_pod(cluster, name)),
        "KubeHpaMaxedOut" => ("horizontalpodautoscaler", name.into()),
        "HighErrorRate" | "HighLatency" | "QueueBacklog" => ("service", name.into()),
        _ => (kind, name.into()),
    };
    labels[label] = value.into();
    if kind != "node" {
        labels["namespace"] = "shop".into();
    }
    if scenario.expected_kind == "drain" {
        run_kubectl_in_shop(cluster, "admin", &format!("wait node/{name} --for condition=Ready=false --timeout 1m"));
    }
    json!({"status": "firing", "labels": labels, "annotations": {"summary": scenario.summary}, "startsAt": Utc::now()})
}

/// Builds the scripted model's next completion. It calls the read tools that an agent is likely to need in addition to
/// the prompt, so that the golden case contains their results for replay.
fn build_recording_completion(request: &Value) -> Value {
    let messages = request["messages"].as_array().unwrap();
    let prompt = messages[1]["content"].as_str().unwrap();
    let target: Value =
        serde_json::from_str(prompt.split("# Target\n").nth(1).unwrap().lines().next().unwrap()).unwrap();
    let name = &target["workload"];
    let mut reads = vec![("get", json!({"kind": "Node"}))];
    if !target["namespace"].is_null() {
        reads.push(("node", json!({"name": "node-1"})));
        reads.push(("logs", json!({"namespace": "shop", "name": name})));
        for kind in [&target["workload_kind"], &json!("ConfigMap"), &json!("HorizontalPodAutoscaler")] {
            reads.push(("get", json!({"namespace": "shop", "kind": kind, "name": name})));
        }
        for pod in prompt.lines().filter_map(|line| line.strip_prefix("> shop/")?.split(' ').next()) {
            reads.push(("logs", json!({"namespace": "shop", "pod": pod})));
            reads.extend(
                [true, false].map(|previous| ("logs", json!({"namespace": "shop", "pod": pod, "previous": previous}))),
            );
        }
    }
    let completed_count = messages.iter().filter(|message| message["role"] == "tool").count();
    if completed_count == reads.len() {
        return build_proposal_completion(json!({"kind": "none", "reason": "This run only records."}));
    }
    let calls = reads
        .into_iter()
        .skip(completed_count)
        .take(8)
        .map(|(tool, arguments)| build_tool_call_completion(tool, arguments));
    let calls: Vec<_> = calls.map(|completion| completion["choices"][0]["message"]["tool_calls"][0].clone()).collect();
    json!({"choices": [{"message": {"tool_calls": calls}}]})
}
