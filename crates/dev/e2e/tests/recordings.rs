//! Checks, for each kind of evidence, that the runner and scorer report each recorded incident once, with the correct
//! on-call action. `testdata/cluster/incidents.jsonl` holds the expected results.
//!
//! The model always proposes no action. A scenario is therefore correct if its verdict is `missed` with the expected
//! last step, or `agree` when nobody acted. It is undecided if the verdict is `unscored` or `pending`, and incorrect
//! otherwise.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use understudy_test_support::{
    CommandRunExt, CsvRow, Runner, ScriptedModel, build_proposal_completion, create_score_command,
    format_time_after_recording, read_json_lines, read_text, read_verdicts_csv, resolve_project_path, write_file,
};

fn get_recording_path(name: &str) -> PathBuf {
    resolve_project_path("testdata/cluster").join(name)
}

/// The runner's data directory after one replay of the recording. All tests score this directory.
static REPLAYED_DATA_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let data_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("replayed");
    if data_directory.exists() {
        fs::remove_dir_all(&data_directory).unwrap();
    }
    let model =
        ScriptedModel::start(|_| build_proposal_completion(json!({"kind": "none", "reason": "No safe action."})));
    let mut runner = Runner::start(&data_directory, &model.get_runner_flags());
    runner.replay_webhooks(&get_recording_path("alerts.jsonl"));
    runner.wait_for_all_records();
    data_directory
});

enum ScenarioResult {
    Correct,
    Undecided(String),
    Incorrect(String),
}

fn evaluate_scenario(scenario: &Value, rows: &[CsvRow]) -> ScenarioResult {
    let get_field = |pointer| scenario.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let matching_rows: Vec<_> = rows
        .iter()
        .filter(|row| row["namespace"] == get_field("/namespace") && row["workload"] == get_field("/workload"))
        .collect();
    let [row] = matching_rows[..] else {
        return ScenarioResult::Incorrect(format!("expected 1 row for the target, found {}", matching_rows.len()));
    };
    match (row["verdict"].as_str(), row["human_kind"].as_str(), get_field("/human_action/kind")) {
        ("unscored" | "pending", ..) => ScenarioResult::Undecided(row["why"].clone()),
        ("agree", "", "") => ScenarioResult::Correct,
        ("missed", actual, expected) if actual == expected && !actual.is_empty() => ScenarioResult::Correct,
        (verdict, actual, expected) => {
            ScenarioResult::Incorrect(format!("{verdict} with human_kind `{actual}`, expected `{expected}`"))
        }
    }
}

#[track_caller]
fn assert_accuracy(evidence: &[PathBuf], min_correct_percent: usize, max_incorrect_percent: usize) {
    let output_directory = tempfile::tempdir().unwrap();
    create_score_command(&REPLAYED_DATA_DIRECTORY, output_directory.path())
        .args(["--now", &format_time_after_recording(), "--evidence"])
        .args(evidence)
        .run();
    let rows = read_verdicts_csv(output_directory.path());

    let scenarios = read_json_lines(get_recording_path("incidents.jsonl"));
    let (mut correct_count, mut undecided, mut incorrect) = (0, Vec::new(), Vec::new());
    for scenario in scenarios.iter().filter(|scenario| scenario["workload"].is_string()) {
        match evaluate_scenario(scenario, &rows) {
            ScenarioResult::Correct => correct_count += 1,
            ScenarioResult::Undecided(reason) => undecided.push(format!("{}: {reason}", scenario["scenario"])),
            ScenarioResult::Incorrect(mismatch) => incorrect.push(format!("{}: {mismatch}", scenario["scenario"])),
        }
    }
    let total_count = correct_count + undecided.len() + incorrect.len();
    println!("{correct_count} of {total_count} correct\nundecided: {undecided:#?}\nincorrect: {incorrect:#?}");
    assert!(total_count >= 50, "incidents.jsonl has {total_count} scenarios with a workload, expected at least 50");
    assert!(
        100 * correct_count >= min_correct_percent * total_count,
        "fewer than {min_correct_percent}% of the scenarios are correct"
    );
    assert!(
        100 * incorrect.len() <= max_incorrect_percent * total_count,
        "more than {max_incorrect_percent}% of the scenarios are incorrect"
    );
}

#[test]
fn full_audit_log_meets_accuracy_threshold() {
    assert_accuracy(&[get_recording_path("audit.jsonl.gz")], 93, 0);
}

#[test]
fn request_level_audit_log_meets_accuracy_threshold() {
    assert_accuracy(&[get_recording_path("audit-request-level.jsonl.gz")], 93, 0);
}

#[test]
fn metadata_level_audit_log_with_replica_sets_meets_accuracy_threshold() {
    assert_accuracy(&["audit-metadata-level.jsonl.gz", "replicasets.json.gz"].map(get_recording_path), 80, 3);
}

#[test]
fn audit_log_without_workload_creation_meets_accuracy_threshold() {
    let is_after_setup = |line: &&str| {
        let (_, time) = line.rsplit_once(r#""requestReceivedTimestamp":""#).unwrap();
        time >= "2027-01-02T13:06:00"
    };
    let log: String =
        read_text(get_recording_path("audit.jsonl.gz")).split_inclusive('\n').filter(is_after_setup).collect();
    let directory = tempfile::tempdir().unwrap();
    assert_accuracy(&[write_file(directory.path().join("audit.jsonl"), log)], 88, 3);
}

#[test]
fn core_events_with_replica_sets_meet_accuracy_threshold() {
    assert_accuracy(&["events-core.json.gz", "replicasets.json.gz"].map(get_recording_path), 85, 7);
}

#[test]
fn events_v1_with_replica_sets_meet_accuracy_threshold() {
    assert_accuracy(&["events-v1.json.gz", "replicasets.json.gz"].map(get_recording_path), 85, 7);
}

#[test]
fn watched_events_with_replica_sets_meet_accuracy_threshold() {
    assert_accuracy(&["events-watch.json.gz", "replicasets.json.gz"].map(get_recording_path), 85, 7);
}
