//! Measures the latency that the gate adds to the API server's processing time for a dry run.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{Cluster, Gate, Runner, Time, build_down_webhook, path_to_str, read_json_lines};

use super::context::BenchContext;
use super::result_row::ResultRow;

const GATE_USERNAME: &str = "system:serviceaccount:default:gate";

pub fn measure_overhead(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let (cluster, call_count) = (Cluster::start(), context.scale_size(500).max(1));
    cluster.create_deployment("shop", "web", 2);
    cluster.wait_for_rollout("shop", "deployment/web");
    cluster.run_kubectl("admin", "-n default create serviceaccount gate");
    cluster.run_kubectl("admin", "-n shop create rolebinding gate --clusterrole edit --serviceaccount default:gate");
    let mut serve_command = context.binaries.create_command("runner");
    serve_command.args(["serve", "--reports", path_to_str(context.directory)]);
    let runner = Runner::start_with_command(serve_command, &context.directory.join("data"));
    runner
        .post_webhook(&build_down_webhook(&[json!({"namespace": "shop", "deployment": "web"})], Utc::now(), true))
        .expect_success();
    let incident_id = read_json_lines(runner.data_directory.join("alerts.jsonl"))[0]["incident_id"].take();
    let call_context =
        format!("incident_id={}", incident_id.as_str().context("the first journal entry has no incident_id")?);
    let config = Gate::write_promotion_status(context.directory, &["set_image"]);
    let mut serve_command =
        Gate::build_serve_command(context.binaries.create_command("gate"), context.directory, &config);
    serve_command
        .args(["--runner-url", &runner.url, "--kubeconfig"])
        .arg(cluster.create_service_account_kubeconfig("default", "gate"));
    let gate = Gate::start_with_command(serve_command);

    let mut client_ms = Vec::new();
    for index in 0..call_count {
        let image = format!("acme/web:2.{index}");
        let arguments = json!({"namespace": "shop", "workload": "web", "image": image, "reason": "It crashes."});
        let started_at = Instant::now();
        let report = gate.call_tool("set_image", arguments, &call_context);
        client_ms.push(started_at.elapsed().as_secs_f64() * 1e3);
        ensure!(report["decision"] == "human_required", "{report}");
    }

    // Each call makes one read and one dry run, and the audit log records the server's processing time for both.
    cluster.wait_for_audit_entry();
    let compute_duration_ms = |entry: &Value| {
        let [started_at, ended_at] =
            ["requestReceivedTimestamp", "stageTimestamp"].map(|key| entry[key].as_str()?.parse::<Time>().ok());
        (entry["stage"] == "ResponseComplete").then_some((ended_at? - started_at?).as_seconds_f64() * 1e3)
    };
    let request_durations_ms: Vec<_> =
        cluster.read_audit_events(GATE_USERNAME).iter().filter_map(compute_duration_ms).collect();
    ensure!(
        request_durations_ms.len() == 2 * call_count,
        "expected two API requests for each of {call_count} calls, found {} in total",
        request_durations_ms.len()
    );
    let mut server_ms: Vec<f64> = request_durations_ms.chunks(2).map(|pair| pair.iter().sum()).collect();
    let mut overhead_ms: Vec<_> =
        client_ms.iter().zip(&server_ms).map(|(client_ms, server_ms)| client_ms - server_ms).collect();
    [&mut overhead_ms, &mut server_ms].into_iter().for_each(|durations| durations.sort_by(f64::total_cmp));
    let (median_ms, p95_ms) = (overhead_ms[call_count / 2], overhead_ms[call_count * 95 / 100]);
    Ok(vec![ResultRow {
        label: format!("The gate's diff and decision for a new image, {call_count} calls in turn"),
        measured: format!("Adds {median_ms:.1} ms, and {p95_ms:.1} ms at the 95th percentile"),
        baseline: format!("The API server's own read and dry run: {:.1} ms", server_ms[call_count / 2]),
        target: "Adds under 10 ms".into(),
        is_target_met: p95_ms < 10.0,
    }])
}
