//! Tests the handling of secrets, control characters and oversized records in untrusted input.

use serde_json::json;
use understudy_test_support::CommandRunExt;

use crate::fixture::*;

const REPORT_FILES: [&str; 6] =
    ["verdicts.csv", "summary.csv", "metrics.prom", "report.md", "report.html", "promotion.json"];

/// Returns the concatenated, decompressed contents of all reports and state files.
fn read_all_output(fixture: &ScorerFixture) -> String {
    let verdict_lines = zstd::decode_all(&fixture.read_report_bytes("verdicts.jsonl.zst")[..]).unwrap();
    let state_files = ["state/book.sqlite", "state/book.sqlite-wal", "state/reviews.jsonl", "state/notes.jsonl"];
    let files = REPORT_FILES.into_iter().chain(state_files).map(|name| fixture.read_report_bytes(name));
    files.chain([verdict_lines]).map(String::from_utf8_lossy_owned).collect()
}

#[test]
fn secrets_in_records_rulings_and_notes_are_redacted() {
    let fixture = ScorerFixture::with_agreeing_incidents(4);
    let build_proposal = |kind: &str, argument: &str, value| json!({"kind": kind, "namespace": "shop", "workload": "web", argument: value, "reason": "It logs password=s3cr3t."});
    let env_patch =
        json!({"spec": {"template": {"spec": {"containers": [{"env": [{"name": "url", "value": "s3cr3t"}]}]}}}});
    let mut records = [
        build_record(0, build_proposal("config_change", "data", json!({"db_password": "s3cr3t"}))),
        build_record(1, build_proposal("edit", "patch", env_patch)),
        build_record(2, build_proposal("scale", "replicas", json!(3))),
        build_record(3, build_proposal("token=s3cr3t", "replicas", json!(3))),
    ];
    records[2]["error"] = "dial postgres://app:s3cr3t@db failed".into();
    fixture.write_json_lines("shadow.jsonl", records);
    fixture.write_file(
        "notes.csv",
        "incident,fix,author\nincident-1,set image to app:s3cr3t@registry:5000/web,token=s3cr3t\n",
    );
    let mut stdout = fixture.build_score_command("--evidence notes.csv").run();
    stdout +=
        &fixture.build_command("review incident-0 --out out --exclude --reviewer bob --reason api_key=s3cr3t").run();
    stdout += &fixture.build_command("note incident-2 set image to app:s3cr3t@registry:5000/web --out out").run();
    stdout.extend((0..4).map(|index| fixture.build_command(&format!("explain incident-{index} --out out")).run()));
    for text in [stdout, read_all_output(&fixture)] {
        assert!(text.contains("password=[redacted]") && text.contains("api_key=[redacted]"));
        assert_eq!(text.find("s3cr3t").map(|offset| &text[offset.saturating_sub(80)..offset]), None);
    }
}

#[test]
fn control_characters_are_escaped_in_reports_and_stdout() {
    let (fixture, control_characters) =
        (ScorerFixture::with_agreeing_incidents(1), "a\u{1b}[2J\u{202e}\u{2066}\u{9b}b");
    let mut shadow_record = build_record(0, build_restart_proposal());
    for pointer in ["/alert/alertname", "/proposal/reason"] {
        *shadow_record.pointer_mut(pointer).unwrap() = control_characters.into();
    }
    (shadow_record["agent"], shadow_record["agent_version"], shadow_record["cluster"]) =
        (control_characters.into(), control_characters.into(), control_characters.into());
    fixture.write_json_lines("shadow.jsonl", [shadow_record]);
    let stdout = [fixture.build_score_command("").run(), fixture.build_command("explain incident-0 --out out").run()];
    for text in stdout.into_iter().chain(REPORT_FILES.map(|name| fixture.read_report(name))) {
        assert!(text.contains("202e") && !text.contains(['\u{1b}', '\u{202e}', '\u{2066}', '\u{9b}']), "{text}");
    }
}

#[test]
fn size_limit_applies_per_record_not_per_array() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    let mut oversized_record = build_record(1, build_restart_proposal());
    oversized_record["proposal"]["reason"] = "x".repeat(4 << 20).into();
    fixture.write_json_lines("shadow.jsonl", [build_record(0, build_restart_proposal()), oversized_record]);
    let (exit_code, warning) = run_to_exit(fixture.build_score_command(""));
    assert!(exit_code == 0 && warning.contains("shadow.jsonl:2") && warning.contains("limit of 4 MiB"), "{warning}");
    assert_eq!(get_column(&fixture.read_verdicts(), "incident_id"), ["incident-0"]);

    let mut records = [build_record(0, build_restart_proposal()), build_record(1, build_restart_proposal())];
    records.iter_mut().for_each(|record| record["transcript"] = "x".repeat(3 << 20).into());
    fixture.write_json_lines("shadow.jsonl", [json!(records)]);
    assert_eq!(get_column(&fixture.run_score(""), "verdict"), ["agree", "agree"]);
}
