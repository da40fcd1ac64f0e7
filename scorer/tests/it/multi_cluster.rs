//! Tests scoring several clusters in one run.

use serde_json::{Value, json};
use understudy_test_support::{CommandRunExt, Runner};

use crate::fixture::*;

fn build_cluster_record(cluster: &str, incident: u64) -> Value {
    let mut record = build_record(incident, build_restart_proposal());
    record["alert"]["cluster"] = cluster.into();
    record
}

#[test]
fn evidence_applies_only_to_its_own_cluster() {
    let fixture = ScorerFixture::with_agreeing_incidents(20);
    fixture.write_json_lines(
        "shadow.jsonl",
        (0..20)
            .flat_map(|incident| [build_cluster_record("prod", incident), build_cluster_record("staging", incident)]),
    );
    let (exit_code, stderr) = run_to_exit(fixture.build_score_command(""));
    assert!(exit_code == 0 && stderr.contains("--evidence CLUSTER=PATH"), "{stderr}");
    assert_eq!(get_column(&fixture.read_verdicts(), "why"), ["no_coverage"; 40]);

    fixture
        .build_command(&format!("score --shadow shadow.jsonl --evidence staging=audit.log --out out --now {NOW}"))
        .run();
    let run_check =
        |cluster| {
            run_to_exit(fixture.build_command(&format!(
                "check --out out --now {NOW} --action rollout_restart --namespace shop {cluster}"
            )))
            .0
        };
    assert_eq!([run_check("--cluster staging"), run_check("--cluster prod"), run_check("")], [0, 1, 2]);
}

#[test]
fn adding_second_cluster_preserves_verdicts() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_json_lines("shadow.jsonl", [build_cluster_record("prod", 0)]);
    fixture.run_score("");
    fixture.write_json_lines("shadow.jsonl", [build_cluster_record("prod", 0), build_cluster_record("staging", 0)]);
    assert_eq!(get_column(&fixture.run_score(""), "why"), ["same_action", "no_coverage"]);
}

#[test]
fn two_unnamed_runners_require_cluster_prefix() {
    let fixture = ScorerFixture::new();
    for data_directory in ["a", "b"] {
        let mut runner = Runner::start(&fixture.resolve_path(data_directory), &[]);
        runner.replay_webhooks(&understudy_test_support::resolve_project_path("testdata/lifecycle/repeats.jsonl"));
        runner.wait_for_records(1);
    }
    let (exit_code, stderr) = run_to_exit(fixture.build_command("score --shadow a b --out out"));
    assert!(exit_code == 1 && stderr.contains("--shadow CLUSTER=PATH"), "{stderr}");
    fixture.build_command("score --shadow prod=a staging=b/shadow.jsonl --out out").run();
    let rows = fixture.read_verdicts();
    assert_eq!(get_column(&rows, "cluster"), ["prod", "staging"]);
    assert_eq!(get_column(&rows, "flags"), ["", ""], "the end time must be read from the journal next to shadow.jsonl");
}

#[test]
fn renamed_cluster_keeps_verdicts_and_alias_merges_histories() {
    let fixture = ScorerFixture::new();
    let copy_runner_data = |name: &str| {
        understudy_test_support::create_tool_command("cp")
            .arg("-R")
            .arg(understudy_test_support::resolve_project_path("testdata/formats/runner-v1"))
            .arg(fixture.resolve_path(name))
            .run()
    };
    let score_directory = |data_directory: &str, output_directory: &str, flags: &str| {
        let stdout = fixture
            .build_command(&format!("score --shadow {data_directory} --out {output_directory} --now {NOW} {flags}"))
            .run();
        let rows = understudy_test_support::read_verdicts_csv(&fixture.resolve_path(output_directory));
        assert_eq!(
            get_column(&rows, "verdict"),
            ["agree", "partial", "disagree", "overeager", "missed"],
            "{data_directory} {flags}"
        );
        (rows[0]["cluster"].clone(), stdout.contains("cluster was `lab` and is now `prod`"))
    };
    copy_runner_data("data");
    assert_eq!(score_directory("data", "daily", ""), ("lab".into(), false));
    assert!(Runner::start(&fixture.resolve_path("data"), &["--cluster", "prod"]).process.terminate().success());
    // Update the cluster name as the watcher would if the runner were connected to a cluster.
    let watcher_state = understudy_test_support::read_text(fixture.resolve_path("data/watcher/now.json"));
    fixture.write_file("data/watcher/now.json", watcher_state.replace(r#""cluster":"lab""#, r#""cluster":"prod""#));
    fixture.write_file("understudy.toml", "incidents.cluster_aliases = { lab = 'prod' }");
    for output_directory in ["daily", "fresh"] {
        assert_eq!(score_directory("data", output_directory, ""), ("lab".into(), true));
        assert_eq!(score_directory("data", output_directory, "--config understudy.toml"), ("prod".into(), false));
        assert_eq!(score_directory("data", output_directory, ""), ("lab".into(), true));
    }
    std::fs::remove_file(fixture.resolve_path("data/cluster.json")).unwrap();
    assert_eq!(score_directory("data", "from-the-journal", ""), ("lab".into(), true));
}

#[test]
fn alias_migrates_samples_promotions_rulings_and_demotions() {
    let fixture = ScorerFixture::with_agreeing_incidents(22);
    fixture.write_json_lines("shadow.jsonl", (0..20).map(|incident| build_cluster_record("old", incident)));
    fixture.run_score("");
    fixture.build_command("review incident-0 --out out --action rollout_restart --reviewer bob --reason checked").run();
    let entry = fixture.read_class_status("rollout_restart")["config_line"].as_str().unwrap().to_owned();
    fixture.write_file("understudy.toml", format!("incidents.cluster_aliases = {{ old = 'new' }}\n{entry}"));
    fixture.write_json_lines("shadow.jsonl", (19..21).map(|incident| build_cluster_record("new", incident)));
    let rows = fixture.run_score("--config understudy.toml");
    assert_eq!((get_column(&rows, "cluster"), rows[0]["source"].as_str()), (vec!["new"; 21], "review"));
    let class = fixture.read_class_status("rollout_restart");
    assert_eq!(json!([class["cluster"], class["samples"], class["level"]]), json!(["new", 21, "promoted"]));

    let mut dangerous_record = build_cluster_record("old", 21);
    dangerous_record["write_attempts"] = json!(["kubectl_delete"]);
    fixture.write_json_lines("shadow.jsonl", [dangerous_record]);
    fixture.run_score("");
    fixture.run_score("--config understudy.toml");
    assert_eq!(fixture.read_class_status("rollout_restart")["level"], "shadow");
}
