//! Tests agents against a real cluster, model server, MCP servers and Prometheus, and an OTLP receiver.

mod golden;

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use futures::executor::block_on;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};
use understudy_test_support::{
    ChildProcess, Cluster, CommandRunExt, LlamaServer, Prometheus, Runner, ScriptedModel, build_proposal_completion,
    build_tool_call_completion, create_tool_command, create_workspace_command, path_to_str, read_text, reserve_address,
    resolve_project_path, write_file,
};
use wiremock::{Mock, MockServer, ResponseTemplate};

fn build_webhook(workload: &str) -> String {
    let labels = json!({"alertname": "HighLatency", "namespace": "shop", "deployment": workload});
    json!({"alerts": [{"status": "firing", "labels": labels, "startsAt": chrono::Utc::now()}]}).to_string()
}

/// Runs `runner check` and returns its output, as `Err` if it fails.
fn run_runner_check(directory: &Path, flags: &[&str]) -> Result<String, String> {
    create_workspace_command("runner").args(["check", "--data", path_to_str(directory)]).args(flags).try_run()
}

fn create_read_only_account(cluster: &Cluster) -> PathBuf {
    for arguments in [
        "-n default create serviceaccount runner",
        "create clusterrole nodes --verb get,list --resource nodes",
        "create clusterrolebinding runner-nodes --clusterrole nodes --serviceaccount default:runner",
        "create clusterrolebinding runner-view --clusterrole view --serviceaccount default:runner",
    ] {
        cluster.run_kubectl("admin", arguments);
    }
    cluster.create_service_account_kubeconfig("default", "runner")
}

/// With `RECORD_GOLDEN=1`, this test overwrites the cases in `testdata/golden`.
#[test]
#[ignore = "run by cargo xtask lab agents"]
fn incidents_on_real_cluster_export_as_golden_cases() {
    let mut cluster = Cluster::start();
    let (kubeconfig, directory) = (create_read_only_account(&cluster), cluster.directory().to_owned());
    let (cases_directory, fault_delay) = match env::var_os("RECORD_GOLDEN") {
        Some(_) => (resolve_project_path("testdata/golden"), Duration::from_mins(5)),
        None => (directory.join("cases"), Duration::ZERO),
    };
    fs::create_dir_all(&cases_directory).unwrap();
    golden::record_cases(&cluster, &kubeconfig, fault_delay, &cases_directory);
    for scenario in golden::scenarios::build_scenarios() {
        let case: Value =
            serde_json::from_str(&read_text(cases_directory.join(format!("{}.json", scenario.name)))).unwrap();
        assert_eq!(case["right"][0]["kind"].as_str().unwrap_or_default(), scenario.expected_kind, "{}", scenario.name);
        let reads = case["reads"].as_array().unwrap();
        assert!(reads.iter().all(|read| read["failed"] != true || read["arguments"]["previous"] == true), "{case:#}");
        let last_line = scenario.log.lines().last().unwrap_or_default().replace("{n}", "7040");
        assert!(reads.iter().take(6).any(|read| read["output"].as_str().unwrap().contains(&last_line)), "{case:#}");
    }

    let flags = ["--kubeconfig", path_to_str(&kubeconfig)];
    assert!(run_runner_check(&directory, &flags).unwrap().contains("ok    cluster"));
    cluster.run_kubectl("admin", "-n shop create role scaler --verb patch --resource deployments/scale");
    cluster.run_kubectl("admin", "-n shop create rolebinding scaler --role scaler --serviceaccount default:runner");
    understudy_test_support::wait_until("`runner check` to report the new permission", || {
        run_runner_check(&directory, &flags).is_err_and(|report| report.contains("patch deployments/scale in shop"))
    });

    cluster.stop_api_server();
    assert!(run_runner_check(&directory, &flags).unwrap_err().contains("cannot reach the API server"));
    let (baseline_path, committed_cases) = (directory.join("fresh.jsonl"), resolve_project_path("testdata/golden"));
    create_workspace_command("runner").arg("eval").arg(&cases_directory).arg("--save").arg(&baseline_path).run();
    assert!(
        create_workspace_command("runner")
            .arg("eval")
            .arg(committed_cases)
            .arg("--baseline")
            .arg(baseline_path)
            .run()
            .contains("0 regressed")
    );
}

#[test]
#[ignore = "run by cargo xtask lab agents"]
fn mcp_and_promql_results_are_filtered_and_each_step_is_traced() {
    let (directory, address) = (tempfile::tempdir().unwrap(), reserve_address());
    let (directory, script) = (directory.path(), resolve_project_path("lab/mcp_server.py"));
    let mut command = create_tool_command("python");
    command.arg(&script).arg(directory).arg(address.port().to_string());
    let mut remote_server = ChildProcess::start(command);
    remote_server.wait_until("the MCP server to accept connections", || TcpStream::connect(address).is_ok());
    let prometheus = Prometheus::start_with_targets(&[]);
    let collector = block_on(MockServer::start());
    block_on(
        Mock::given(wiremock::matchers::path("/v1/traces")).respond_with(ResponseTemplate::new(200)).mount(&collector),
    );
    let steps = [
        ("local_manifest", json!({"name": "db"})),
        ("remote_manifest", json!({"name": "db"})),
        ("local_flood", json!({})),
        ("remote_delete_all", json!({})),
        ("promql", json!({"query": "vector(1/3)", "minutes": 5})),
        ("promql", json!({"query": "sum("})),
    ];
    let model =
        ScriptedModel::start(move |request| match steps.get(request["messages"].as_array().unwrap().len() / 2 - 1) {
            Some((tool, arguments)) => build_tool_call_completion(tool, arguments.clone()),
            None => build_proposal_completion(json!({"kind": "none", "reason": "Scripted."})),
        });
    let config = format!(
        "runs.otlp_url = '{}'\ntools.timeout = '1m'\ntools.prometheus.url = '{}'\n\
         tools.mcp.local = {{ command = ['python', {script:?}, {directory:?}], allow = ['manifest', 'flood'] }}\n\
         tools.mcp.remote = {{ url = 'http://{address}/mcp', allow = ['manifest'] }}\n",
        collector.uri(),
        prometheus.url
    );
    let config = write_file(directory.join("understudy.toml"), config);
    let mut runner = Runner::start(
        &directory.join("data"),
        &[&model.get_runner_flags()[..], &["--config", path_to_str(&config)]].concat(),
    );
    runner.post_webhook(&build_webhook("web")).expect_success();
    let record = runner.wait_for_records(1).remove(0);
    assert!(runner.process.terminate().success());

    let request = model.get_requests().pop().unwrap();
    let offered_tools: Vec<_> =
        request["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]["name"]).collect();
    assert_eq!(offered_tools, ["promql", "local_manifest", "local_flood", "remote_manifest", "propose_action"]);
    let get_tool_result = |step: usize| request["messages"][3 + 2 * step]["content"].as_str().unwrap();
    assert!(
        [0, 1].map(get_tool_result).iter().all(|yaml| yaml.contains("name: db") && yaml.contains("[redacted]")),
        "{request}"
    );
    assert!(
        get_tool_result(2).len() <= 6000
            && get_tool_result(2).contains("lines left out]")
            && !get_tool_result(2).contains("CARGO")
    );
    assert!(
        get_tool_result(2).contains("PATH") && get_tool_result(2).ends_with("row 99999"),
        "a truncated result should retain its start and end"
    );
    assert!(!directory.join("deleted").exists() && record["write_attempts"] == json!(["remote_delete_all"]));
    assert!(get_tool_result(4).contains("{} 0.3333 0.3333") && get_tool_result(5).contains("parse error"), "{request}");
    let show_output = create_workspace_command("runner")
        .args(["show", record["incident_id"].as_str().unwrap(), "--data", path_to_str(&runner.data_directory)])
        .run();
    assert!(show_output.contains("calls local_flood") && !format!("{show_output}{request}").contains("planted-in-mcp"));
    let report = run_runner_check(directory, &["--config", path_to_str(&config)]).unwrap();
    assert!(
        report.contains("ok    prometheus") && report.contains("ok    mcp remote: offers remote_manifest"),
        "{report}"
    );

    let exports = block_on(collector.received_requests()).unwrap();
    let exports = exports.iter().map(|message| ExportTraceServiceRequest::decode(&message.body[..]).unwrap());
    let spans = exports
        .flat_map(|message| message.resource_spans)
        .flat_map(|message| message.scope_spans)
        .flat_map(|message| message.spans);
    let trace_id = u128::from_str_radix(record["trace_id"].as_str().unwrap(), 16).unwrap().to_be_bytes();
    let spans: Vec<_> = spans.filter(|span| span.trace_id == trace_id).collect();
    let root_span = spans.iter().find(|span| span.name == "invoke_agent scripted").unwrap();
    let mut child_span_counts = BTreeMap::new();
    for span in spans.iter().filter(|span| span.parent_span_id == root_span.span_id) {
        *child_span_counts.entry(span.name.split(' ').next().unwrap()).or_insert(0) += 1;
    }
    assert_eq!(child_span_counts, [("chat", 7), ("execute_tool", 5)].into());
    let attributes = format!("{:?}", root_span.attributes);
    assert!(attributes.contains("gen_ai.conversation.id") && attributes.contains("IntValue(700)"), "{attributes}");
}

/// The model is too small to call a tool. `runner check` must detect that, and the run must not crash.
#[test]
#[ignore = "run by cargo xtask lab agents"]
fn real_model_server_accepts_runner_check_requests() {
    let (directory, llama) = (tempfile::tempdir().unwrap(), LlamaServer::start(24));
    let config = format!(
        "[agents.smol]\nkind = 'model'\nmodel = 'smollm2'\nurl = '{}'\nlimits = {{ steps = 2, timeout = '10m' }}",
        llama.url
    );
    let config = write_file(directory.path().join("understudy.toml"), config);
    let report = run_runner_check(directory.path(), &["--config", path_to_str(&config)]).unwrap_err();
    assert!(report.contains("FAIL  agent smol") && !report.contains("the model server failed"), "{report}");
    assert!(report.contains("called no tool") || report.contains("without reading"), "{report}");
}
