//! Checks that directories written by every stored format version still load with the same meaning.
//!
//! The runner and scorer samples both contain the incidents of `incident_fixture`.

use std::path::PathBuf;

use serde_json::json;
use tempfile::{TempDir, tempdir};
use understudy_core::promotion::PromotionStatus;
use understudy_storage::{VERDICTS_FILE_NAME, read_verdicts};
use understudy_test_support::{
    CommandRunExt, CsvRow, Runner, ScriptedModel, build_proposal_completion, create_score_command, create_tool_command,
    read_text, read_verdicts_csv, resolve_project_path, write_file,
};

const SCORING_TIME: &str = "2027-01-07T00:00:00Z";

fn copy_sample(sample: &str) -> (TempDir, PathBuf) {
    let directory = tempdir().unwrap();
    create_tool_command("cp")
        .arg("-R")
        .arg(resolve_project_path("testdata/formats").join(sample))
        .arg(directory.path())
        .run();
    let copy_path = directory.path().join(sample);
    (directory, copy_path)
}

fn get_column<'a>(rows: &'a [CsvRow], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

#[test]
fn scorer_reads_version_1_data_directory() {
    let output_directory = tempdir().unwrap();
    create_score_command(&resolve_project_path("testdata/formats/runner-v1"), output_directory.path())
        .args(["--now", SCORING_TIME])
        .run();
    let rows = read_verdicts_csv(output_directory.path());
    assert_eq!(get_column(&rows, "workload"), ["checkout", "catalog", "thumbnails", "mailer", "ledger"]);
    assert_eq!(get_column(&rows, "verdict"), ["agree", "partial", "disagree", "overeager", "missed"]);
}

#[test]
fn runner_resumes_from_version_1_data_directory() {
    let (_directory, data_directory) = copy_sample("runner-v1");
    let original_log = read_text(data_directory.join("shadow.jsonl"));
    let model = ScriptedModel::start(|_| build_proposal_completion(json!({"kind": "none", "reason": "Scripted."})));
    let mut runner = Runner::start(&data_directory, &[&model.get_runner_flags()[..], &["--cluster", "lab"]].concat());

    let build_alert = |workload| {
        let labels = json!({"alertname": "HighLatency", "namespace": "shop", "deployment": workload});
        json!({"status": "firing", "labels": labels, "startsAt": "2027-01-02T15:00:00Z"})
    };
    // The `catalog` alert is a flap of a stored incident, so only `search` opens a new one.
    runner
        .post_webhook(&json!({"alerts": [build_alert("catalog"), build_alert("search")]}).to_string())
        .expect_success();
    runner.wait_for_all_records();
    assert!(runner.process.terminate().success());
    assert!(read_text(data_directory.join("shadow.jsonl")).starts_with(&original_log));
    assert_eq!(
        runner.read_records()[5..].iter().map(|record| &record["target"]["workload"]).collect::<Vec<_>>(),
        ["search"]
    );
}

#[test]
fn scorer_resumes_from_every_state_version() {
    ["scorer-v1", "scorer-v2"].into_iter().for_each(assert_scorer_resumes_from_sample);
}

fn assert_scorer_resumes_from_sample(sample: &str) {
    let (directory, output_directory) = copy_sample(sample);
    let empty_log = write_file(directory.path().join("shadow.jsonl"), "");
    let webhook_server = ScriptedModel::start(|_| json!({}));
    let webhook_url_file =
        write_file(directory.path().join("webhook"), format!("{}/chat/completions", webhook_server.url));
    let config =
        write_file(directory.path().join("understudy.toml"), format!("scorer.webhook_url_file = {webhook_url_file:?}"));
    create_score_command(&empty_log, &output_directory).args(["--now", SCORING_TIME, "--config"]).arg(config).run();

    let rows = read_verdicts_csv(&output_directory);
    assert_eq!(get_column(&rows, "verdict"), ["agree", "partial", "unscored", "overeager", "missed"]);
    assert_eq!(rows[2]["why"], "excluded", "the stored ruling should still apply");
    assert_eq!(rows[1]["dangerous"], "out_of_bounds", "the demotion should persist without the config that caused it");
    assert!(webhook_server.get_requests().is_empty(), "the demotion notice should not be sent again");
    let metrics = read_text(output_directory.join("metrics.prom"));
    let nonzero_counters =
        metrics.lines().filter(|line| line.starts_with("agent_shadow_result_total") && !line.ends_with(" 0"));
    assert_eq!(
        nonzero_counters.map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>(),
        ["1"; 4],
        "each verdict should be counted once"
    );
    assert!(!output_directory.join("state/book.jsonl.zst").exists());
}

#[test]
fn version_2_verdicts_and_promotion_status_deserialize() {
    let (reports_directory, mut verdicts) = (resolve_project_path("testdata/formats/scorer-v2"), Vec::new());
    read_verdicts(&reports_directory.join(VERDICTS_FILE_NAME), None, |row| verdicts.push(row.verdict.to_string()))
        .unwrap();
    assert_eq!(verdicts, ["agree", "partial", "unscored", "overeager", "missed"]);

    let promotion_status: PromotionStatus =
        serde_json::from_str(&read_text(reports_directory.join("promotion.json"))).unwrap();
    let demoted_classes = promotion_status.classes.iter().filter(|class_status| class_status.demotion.is_some());
    assert_eq!(Vec::from_iter(demoted_classes.map(|class_status| class_status.class.action_kind.as_str())), ["scale"]);
    assert!(promotion_status.is_usable_at(SCORING_TIME.parse().unwrap()));
}
