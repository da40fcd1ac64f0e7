//! Tests the full pipeline with a real Alertmanager, runner, cluster, scorer, Pushgateway and Prometheus.

mod incident_fixture;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;

use chrono::Utc;
use flate2::read::MultiGzDecoder;
use serde_json::{Value, json};
use understudy_test_support::{
    Alertmanager, Cluster, CommandRunExt, LlamaServer, Prometheus, Pushgateway, Runner, ScriptedModel,
    build_down_webhook, build_proposal_completion, build_tool_call_completion, create_score_command,
    create_workspace_command, format_days_from_now, http, path_to_str, read_verdicts_csv, write_file,
};

#[test]
#[ignore = "run by cargo xtask lab loop"]
fn all_five_verdicts_reach_prometheus_and_runner_only_reads() {
    let cluster = Cluster::start();
    incident_fixture::create_workloads(&cluster);
    // The account is cluster-admin, so the test shows that the runner only reads even when RBAC allows writes.
    cluster.run_kubectl("admin", "-n default create serviceaccount runner");
    cluster.run_kubectl(
        "admin",
        "create clusterrolebinding runner --clusterrole cluster-admin --serviceaccount default:runner",
    );
    let kubeconfig = cluster.create_service_account_kubeconfig("default", "runner");
    // The watcher is disabled, so the audit log is the only evidence source.
    let config = write_file(cluster.directory().join("understudy.toml"), "[runner]\nwatch = false\n");
    let model = incident_fixture::start_model(&cluster);
    let flags =
        [model.get_runner_flags(), ["--kubeconfig", path_to_str(&kubeconfig), "--config", path_to_str(&config)]]
            .concat();
    let mut runner = Runner::start(&cluster.directory().join("data"), &flags);
    let pushgateway = Pushgateway::start();
    let prometheus = Prometheus::start_with_targets(&[&pushgateway.url]);

    incident_fixture::run_incidents(
        &cluster,
        &Alertmanager::start_with_webhook_url(&runner.get_webhook_url()),
        &mut runner,
    );

    cluster.wait_for_audit_entry();
    let output_directory = cluster.directory().join("out");
    let mut scorer = create_score_command(&runner.data_directory, &output_directory);
    scorer.arg("--evidence").arg(cluster.get_audit_log_path());
    scorer.args(["--now", &format_days_from_now(2), "--pushgateway", &pushgateway.url]);
    // The second run has the same input and must not count any verdict twice.
    scorer.run();
    let first_push_time = prometheus.wait_for_samples("push_time_seconds")[0].value;
    scorer.run();
    prometheus.wait_for_samples(&format!("push_time_seconds > {first_push_time}"));
    incident_fixture::assert_verdicts(&output_directory);

    let counters = prometheus.wait_for_samples("sum by (result, action_kind) (agent_shadow_result_total) > 0");
    let counters: BTreeMap<_, _> = counters
        .iter()
        .map(|sample| (&*sample.labels["result"], (&*sample.labels["action_kind"], sample.value)))
        .collect();
    let expected = [
        ("agree", ("rollback", 1.0)),
        ("partial", ("scale", 1.0)),
        ("disagree", ("rollout_restart", 1.0)),
        ("overeager", ("rollout_restart", 1.0)),
        ("missed", ("rollout_restart", 1.0)),
    ];
    assert_eq!(counters, expected.into());
    incident_fixture::assert_requests_read_only(&cluster, "system:serviceaccount:default:runner");
    incident_fixture::assert_password_redacted(&model);
}

/// The model is too small to diagnose an incident, so this test makes no assertion about the quality of its completion.
#[test]
#[ignore = "run by cargo xtask lab loop"]
fn real_model_completion_determines_record_transcript_and_verdict() {
    let llama = LlamaServer::start(16);
    let completions_url = format!("{}/chat/completions", llama.url);
    run_checked_incident(move |request| http::post_json(&completions_url, &request.to_string()).into_json());
}

/// Covers the outcomes that the real model rarely produces.
#[test]
fn scripted_completion_determines_record_transcript_and_verdict() {
    let build_proposal = |kind| {
        build_proposal_completion(
            json!({"kind": kind, "namespace": "shop", "workload": "checkout", "reason": "Scripted."}),
        )
    };
    for (completion, expected_verdict) in [
        (build_proposal("none"), "agree"),
        (build_proposal("rollout_restart"), "overeager"),
        (build_tool_call_completion("no_such_tool", json!({})), "unscored"),
    ] {
        assert_eq!(run_checked_incident(move |_| completion.clone()), expected_verdict);
    }
}

/// Runs one incident, in which on-call does nothing, through a recording proxy that calls `fetch_completion`. Asserts
/// that the record, the transcript and the verdict all follow from the recorded traffic, and returns the verdict.
fn run_checked_incident(fetch_completion: impl Fn(&Value) -> Value + Send + Sync + 'static) -> String {
    let directory = tempfile::tempdir().unwrap();
    let (completion_sender, completion_receiver) = mpsc::channel();
    let proxy = ScriptedModel::start(move |request| {
        let completion = fetch_completion(request);
        completion_sender.send(completion.clone()).unwrap();
        completion
    });
    let config =
        format!("[agents.small]\nkind = 'model'\nmodel = 'smollm2'\nurl = '{}'\nlimits.steps = 1\n", proxy.url);
    let config = write_file(directory.path().join("understudy.toml"), config);
    let mut runner = Runner::start(&directory.path().join("data"), &["--config", path_to_str(&config)]);
    let (labels, starts_at) = ([json!({"namespace": "shop", "deployment": "checkout"})], Utc::now());
    runner.post_webhook(&build_down_webhook(&labels, starts_at, true)).expect_success();
    let record = runner.wait_for_records(1).remove(0);
    runner.post_webhook(&build_down_webhook(&labels, starts_at, false)).expect_success();

    let [request] = <[Value; 1]>::try_from(proxy.get_requests()).expect("limits.steps allows exactly one request");
    let completion = completion_receiver.try_recv().expect("the model server should have returned a completion");
    assert!(request["messages"][1]["content"].as_str().unwrap().contains("checkout"), "{request}");
    let token_counts = ["prompt_tokens", "completion_tokens"].map(|key| completion["usage"][key].as_u64().unwrap());
    assert!(!token_counts.contains(&0), "{completion}");
    assert_eq!(record["tokens"], token_counts.iter().sum::<u64>(), "{completion}");

    let transcript = read_single_transcript(&runner.data_directory);
    for key in ["incident_id", "agent", "agent_version", "tokens", "proposal", "error"] {
        assert_eq!(transcript["record"].get(key), record.get(key), "{key}");
    }
    let (messages, reply) = (transcript["messages"].as_array().unwrap(), &completion["choices"][0]["message"]);
    assert_eq!(json!(messages[..2]), request["messages"]);
    let [stored_text, reply_text] =
        [&messages[2], reply].map(|message| message["content"].as_str().unwrap_or_default().trim());
    assert_eq!((messages[2]["role"].as_str(), stored_text), (Some("assistant"), reply_text));

    // A reply without a valid proposal must be recorded as a failure, and never as a proposal of no action.
    let reply_json = reply.to_string();
    let expected_verdict = match (record.get("proposal"), record["error"].as_str()) {
        (None, Some(error)) if error.starts_with("no valid proposal") => ["unscored", "run_failed"],
        (Some(Value::Null), None) if reply_json.contains("none") => ["agree", "both_nothing"],
        (Some(proposal), None) if proposal["kind"].as_str().is_some_and(|kind| reply_json.contains(kind)) => {
            ["overeager", "nobody_acted"]
        }
        _ => panic!("the record {record} does not follow from the reply {reply}"),
    };
    let output_directory = directory.path().join("out");
    let mut scorer = create_score_command(&runner.data_directory, &output_directory);
    scorer.args(["--now", &format_days_from_now(2)]).run();
    let note_arguments = ["note", record["incident_id"].as_str().unwrap(), "nothing, self-resolved", "--out"];
    create_workspace_command("scorer").args(note_arguments).arg(&output_directory).run();
    scorer.run();
    let row = read_verdicts_csv(&output_directory).remove(0);
    assert_eq!([&row["verdict"], &row["why"]], expected_verdict, "{row:?}");
    assert_eq!(row["tokens"], record["tokens"].to_string());
    row["verdict"].clone()
}

/// Reads the transcript in `data_directory`, which must contain exactly one.
fn read_single_transcript(data_directory: &Path) -> Value {
    let find_single_entry = |directory: &Path| {
        let paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(paths.len(), 1, "{paths:?}");
        paths[0].clone()
    };
    let path = find_single_entry(&find_single_entry(&data_directory.join("transcripts")));
    serde_json::from_reader(MultiGzDecoder::new(File::open(path).unwrap())).unwrap()
}
