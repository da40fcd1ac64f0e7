//! Tests the state that the scorer persists between runs.

use std::process::Stdio;
use std::time::Instant;

use serde_json::json;
use understudy_scorer_state::OutputDirectory;
use understudy_test_support::{CommandRunExt, create_tool_command};

use crate::fixture::*;

const REPORT_FILES: [&str; 7] =
    ["verdicts.csv", "verdicts.jsonl.zst", "summary.csv", "promotion.json", "metrics.prom", "report.html", "report.md"];

#[test]
fn incremental_overlapping_exports_match_full_export() {
    let full_fixture = ScorerFixture::with_agreeing_incidents(6);
    full_fixture.run_score("");
    let first_reports = REPORT_FILES.map(|name| full_fixture.read_report_bytes(name));
    full_fixture.run_score("");
    assert!(first_reports == REPORT_FILES.map(|name| full_fixture.read_report_bytes(name)), "a rerun changed a report");

    let incremental_fixture = ScorerFixture::new();
    for incident_range in [0..3, 2..6, 0..2] {
        incremental_fixture.write_json_lines(
            "shadow.jsonl",
            incident_range.clone().map(|incident| build_record(incident, build_restart_proposal())),
        );
        incremental_fixture.write_json_lines(
            "audit.log",
            incident_range.flat_map(|incident| build_restart_audit_log("alice", incident)),
        );
        incremental_fixture.run_score("");
    }
    assert_eq!(incremental_fixture.read_verdicts(), full_fixture.read_verdicts());
    assert_eq!((incremental_fixture.read_result_counter("agree"), full_fixture.read_result_counter("agree")), (6, 6));
}

#[test]
fn result_counter_is_delayed_one_day_and_monotonic() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    assert_eq!(get_column(&fixture.run_score("--now 2027-01-02T02:09:00Z"), "verdict"), ["agree"]);
    assert_eq!(fixture.read_result_counter("agree"), 0);
    fixture.run_score("--now 2027-01-02T02:10:00Z");
    assert_eq!(fixture.read_result_counter("agree"), 1);
    fixture.build_command("review incident-0 --out out --action none --reviewer bob --reason mistaken").run();
    assert_eq!(get_column(&fixture.run_score(""), "verdict"), ["overeager"]);
    assert_eq!((fixture.read_result_counter("agree"), fixture.read_result_counter("overeager")), (1, 0));
}

#[test]
fn late_evidence_rescores_unscored_incident() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    fixture.write_json_lines("audit.log", build_restart_audit_log("alice", 1));
    assert!(fixture.build_score_command("").run().contains("Unscored: 1 of 2 rows (1 no_coverage)"));
    fixture.write_json_lines("audit.log", build_read_only_audit_log(0));
    assert_eq!(get_column(&fixture.run_score(""), "verdict"), ["overeager", "agree"]);
    assert_eq!(fixture.read_result_counter("overeager"), 1);
}

#[test]
fn assume_complete_persists_only_for_ended_incidents() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.build_command("score --shadow shadow.jsonl --out out --assume-complete --now 2027-01-01T03:00:00Z").run();
    fixture.write_json_lines("shadow.jsonl", [build_record(1, build_restart_proposal())]);
    fixture.build_command("score --shadow shadow.jsonl --out out --now 2027-01-09").run();
    assert_eq!(get_column(&fixture.read_verdicts(), "why"), ["nobody_acted", "no_coverage"]);
}

#[test]
fn configuring_actor_rescores_without_original_evidence() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_json_lines("audit.log", build_restart_audit_log("system:serviceaccount:ci:deployer", 0));
    assert_eq!(get_column(&fixture.run_score(""), "why"), ["unknown_actor"]);
    fixture.write_file("understudy.toml", "[actors]\ngitops = ['system:serviceaccount:ci:deployer']");
    fixture.write_json_lines("audit.log", build_read_only_audit_log(5));
    assert_eq!(get_column(&fixture.run_score("--config understudy.toml"), "verdict"), ["agree"]);
}

#[test]
fn second_scorer_fails_on_locked_output_directory() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    let lock = OutputDirectory::new(fixture.resolve_path("out")).acquire_lock().unwrap();
    let (exit_code, stderr) = run_to_exit(fixture.build_score_command(""));
    assert!(exit_code == 1 && stderr.contains("in use by another process"), "{stderr}");
    drop(lock);
}

#[test]
fn killed_scorer_recovers_without_loss_or_duplication() {
    let [reference_fixture, killed_fixture] = [(); 2].map(|()| ScorerFixture::with_agreeing_incidents(120));
    let build_records = || {
        (0..120).map(|incident| {
            build_record(incident, if incident % 10 == 0 { build_scale_proposal(0) } else { build_restart_proposal() })
        })
    };
    reference_fixture.write_json_lines("shadow.jsonl", build_records());
    let started_at = Instant::now();
    reference_fixture.run_score("");
    let run_duration = started_at.elapsed();

    let mut random = fastrand::Rng::with_seed(9);
    for round in 1..=20 {
        killed_fixture.write_json_lines("shadow.jsonl", build_records().take(round * 6));
        let mut scorer_process = killed_fixture.build_score_command("").stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(run_duration.mul_f64(random.f64()));
        scorer_process.kill().and_then(|()| scorer_process.wait()).unwrap();
    }
    killed_fixture.run_score("");
    for name in REPORT_FILES.into_iter().chain(["state/demotions.jsonl"]) {
        assert!(killed_fixture.read_report_bytes(name) == reference_fixture.read_report_bytes(name), "{name} differs");
    }
}

#[test]
fn corrupt_state_is_error_and_is_not_reset() {
    let fixture = ScorerFixture::with_agreeing_incidents(3);
    fixture.run_score("");
    let database_bytes = std::fs::read(fixture.resolve_path("out/state/book.sqlite")).unwrap();
    fixture.write_file("out/state/book.sqlite", &database_bytes[..database_bytes.len() / 2]);
    let (exit_code, stderr) = run_to_exit(fixture.build_score_command(""));
    assert!(exit_code == 1 && stderr.contains("book.sqlite"), "{stderr}");
    assert_eq!(fixture.read_result_counter("agree"), 3);
}

#[test]
fn full_disk_fails_run_without_data_loss() {
    let [reference_fixture, limited_fixture] = [(); 2].map(|()| ScorerFixture::with_agreeing_incidents(3));
    for fixture in [&reference_fixture, &limited_fixture] {
        fixture.run_score("");
        fixture
            .write_json_lines("shadow.jsonl", (3..60).map(|incident| build_record(incident, build_restart_proposal())));
        fixture.write_json_lines("audit.log", (3..60).flat_map(|incident| build_restart_audit_log("alice", incident)));
    }
    let score_command = limited_fixture.build_score_command("");
    // The limits are in 512-byte blocks, and make the write fail for every report, for some reports, and for only the
    // state.
    for block_limit in [0, 60, 200] {
        let mut limited_command = create_tool_command("sh");
        limited_command.args(["-c", &format!("trap '' XFSZ; ulimit -f {block_limit}; exec \"$@\""), "sh"]);
        limited_command
            .arg(score_command.get_program())
            .args(score_command.get_args())
            .current_dir(limited_fixture.resolve_path(""));
        let (exit_code, stderr) = run_to_exit(limited_command);
        assert!(exit_code == 1 && stderr.contains("cannot write"), "{block_limit}: {stderr}");
        assert_eq!(limited_fixture.read_result_counter("agree"), 3);
    }
    assert_eq!(
        (reference_fixture.run_score(""), 60),
        (limited_fixture.run_score(""), limited_fixture.read_result_counter("agree"))
    );
}

#[test]
fn same_second_events_in_separate_exports_are_not_deduplicated() {
    let fixture = ScorerFixture::new();
    let namespaces = ["shop", "bank"];
    fixture.write_json_lines(
        "shadow.jsonl",
        namespaces.map(|namespace| {
            let mut record = build_record(0, json!(null));
            (record["incident_id"], record["alert"]["namespace"]) = (namespace.into(), namespace.into());
            record
        }),
    );
    for namespace in namespaces {
        let event = json!({
            "involvedObject": {"kind": "Deployment", "namespace": namespace, "name": "web"}, "type": "Normal",
            "reason": "ScalingReplicaSet", "message": "Scaled up replica set web-5bfc7 from 2 to 5",
            "lastTimestamp": compute_time(0, 4),
        });
        fixture.write_json_lines("audit.log", [event]);
        fixture.run_score("");
    }
    assert_eq!(get_column(&fixture.read_verdicts(), "human_kind"), ["scale", "scale"]);
}
