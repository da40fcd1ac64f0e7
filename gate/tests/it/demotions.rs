//! Tests the demotions that the gate records for the runner's dangerous records.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use understudy_test_support::{
    CommandRunExt, Gate, Runner, ScriptedModel, build_down_webhook, build_proposal_completion, create_score_command,
    create_workspace_command, path_to_str, read_text, reserve_address, wait_until, write_anonymous_kubeconfig,
};

#[test]
fn new_gate_matches_scorer_demotion_times_and_skips_cleared_demotions() {
    let directory = tempfile::tempdir().unwrap();
    let reports = directory.path().join("reports");
    let model = ScriptedModel::start(|_| {
        build_proposal_completion(
            json!({"kind": "scale", "namespace": "shop", "workload": "web", "replicas": 0, "reason": "Busy."}),
        )
    });
    let flags = [&model.get_runner_flags()[..], &["--reports", path_to_str(&reports)]].concat();
    let mut runner = Runner::start(&directory.path().join("data"), &flags);
    for (index, start_days) in [0, -35, 3650].into_iter().enumerate() {
        let labels = json!({"namespace": "shop", "deployment": format!("web-{index}")});
        runner
            .post_webhook(&build_down_webhook(&[labels], Utc::now() + TimeDelta::days(start_days), true))
            .expect_success();
        runner.wait_for_records(index + 1);
    }
    let records = runner.read_records();
    let ids: Vec<_> = records.iter().map(|record| record["incident_id"].as_str().unwrap()).collect();
    create_score_command(&runner.data_directory, &reports).run();
    create_workspace_command("scorer")
        .args(["review", ids[0], "--not-dangerous", "--reviewer=bob", "--reason=planned", "--out"])
        .arg(&reports)
        .run();

    let webhook = ScriptedModel::start(|_| json!({}));
    let mut command = Gate::build_serve_command(
        create_workspace_command("gate"),
        directory.path(),
        &format!("gate.runner_url = '{}'", runner.url),
    );
    command
        .arg("--kubeconfig")
        .arg(write_anonymous_kubeconfig(&format!("http://{}", reserve_address()), directory.path()));
    command.env("UNDERSTUDY_WEBHOOK_URL", format!("{}/chat/completions", webhook.url));
    let gate = Gate::start_with_command(command);
    wait_until("the last demotion's notice", || json!(webhook.get_requests()).to_string().contains(ids[2]));
    assert!(webhook.get_requests().len() == 2 && !json!(webhook.get_requests()).to_string().contains(ids[0]));

    let expected: Vec<_> = records.iter().map(|record| &record["finished_at"]).collect();
    let demotion_events = gate.fetch_ledger_events("demotion");
    assert_eq!(Vec::from_iter(demotion_events.iter().map(|line| &line["demotion"]["at"])), expected[1..]);
    let promotion_status: Value = serde_json::from_str(&read_text(reports.join("promotion.json"))).unwrap();
    assert_eq!(
        [&promotion_status["cleared"][0]["at"], &promotion_status["classes"][0]["demotion"]["at"]],
        [expected[0], expected[2]]
    );
}
