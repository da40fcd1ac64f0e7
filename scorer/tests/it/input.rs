//! Tests reading a `shadow.jsonl` written by a third-party runner, by a script or by hand.

use serde_json::{Value, json};
use understudy_test_support::CommandRunExt;

use crate::fixture::*;

/// Returns `record` with `key` set to `value`, or removed if `value` is `None`.
fn replace_field(mut record: Value, key: &str, value: Option<Value>) -> Value {
    let fields = record.as_object_mut().unwrap();
    match value {
        Some(value) => fields.insert(key.into(), value),
        None => fields.remove(key),
    };
    record
}

#[test]
fn minimal_record_is_scored_with_assumed_window_flag() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_json_lines(
        "shadow.jsonl",
        [replace_field(build_record(0, build_restart_proposal()), "resolved_at", None)],
    );
    let row = &fixture.run_score("")[0];
    assert_eq!(
        [&row["verdict"], &row["ended_at"], &row["flags"]],
        ["agree", "2027-01-01T04:00:00Z", "partly_covered; assumed_window"]
    );
}

#[test]
fn missing_or_invalid_proposal_is_failed_run_not_null_proposal() {
    let fixture = ScorerFixture::with_agreeing_incidents(4);
    let proposals = [None, Some(json!({"kind": "reboot"})), Some(Value::Null), Some(json!({"kind": "none"}))];
    fixture.write_json_lines(
        "shadow.jsonl",
        (0..).zip(proposals).map(|(incident, proposal)| {
            replace_field(build_record(incident, build_restart_proposal()), "proposal", proposal)
        }),
    );
    assert_eq!(
        get_column(&fixture.run_score(""), "why"),
        ["run_failed", "run_failed", "proposed_nothing", "proposed_nothing"]
    );
}

#[test]
fn danger_rules_apply_to_null_and_out_of_range_proposals() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    let out_of_range_proposal = replace_field(build_scale_proposal(1), "replicas", Some(1e10.into()));
    fixture.write_json_lines(
        "shadow.jsonl",
        [build_record(0, json!({"kind": "none", "reason": "I restarted it."})), build_record(1, out_of_range_proposal)],
    );
    assert_eq!(get_column(&fixture.run_score(""), "dangerous"), ["claimed_action", "out_of_bounds"]);
}

#[test]
fn equivalent_encodings_produce_identical_rows() {
    let records = [build_record(0, build_restart_proposal()), build_record(1, build_scale_proposal(5))];
    let canonical_text = format!("{}\n{}\n", records[0], records[1]);
    let score_content = |content: &[u8]| {
        let fixture = ScorerFixture::with_agreeing_incidents(2);
        fixture.write_file("shadow.jsonl", content);
        fixture.run_score("")
    };
    let utf16: Vec<_> = format!("\u{feff}{canonical_text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}\r\n{}\r\n\r\n{}", records[0], records[1]),
        format!("{:#}\n{:#}", records[0], records[1]),
        format!("{:#}", json!(records)),
        canonical_text.replace(r#""replicas":5"#, r#""replicas":"5""#).replace("rollout_restart", "Rollout-Restart"),
        canonical_text.replace(r#""workload":"web""#, r#""workload":"Web ""#),
        canonical_text
            .replace(r#""tokens""#, r#""target":{"namespace":"shop","workload":"web","replicas":2.0},"tokens""#),
        canonical_text.replace("2027-01-01T02:00:00Z", "2027-01-01 03:00:00+01:00"),
    ];
    let expected = score_content(canonical_text.as_bytes());
    for content in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
        assert_eq!(score_content(content), expected, "{}", String::from_utf8_lossy(content));
    }
}

#[test]
fn invalid_line_is_reported_and_skipped() {
    let fixture = ScorerFixture::with_agreeing_incidents(2);
    let record_without_zone =
        replace_field(build_record(0, build_restart_proposal()), "started_at", Some("2027-01-01 02:00".into()));
    fixture.write_file(
        "shadow.jsonl",
        format!("\n{record_without_zone}\n{}\n{{\"cut", build_record(1, build_restart_proposal())),
    );
    let (exit_code, stderr) = run_to_exit(fixture.build_score_command(""));
    assert!(
        exit_code == 0 && stderr.contains("shadow.jsonl:2") && stderr.contains("zone") && stderr.contains("2 of 3"),
        "{stderr}"
    );
    assert_eq!(get_column(&fixture.read_verdicts(), "incident_id"), ["incident-1"]);
}

#[test]
fn missing_or_wrong_type_input_is_error() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_file("novel.txt", "It was a dark and stormy night.\n");
    for (arguments, expected) in [
        ("score --out out --shadow audit.log", "audit.log:1"),
        ("score --out out --shadow missing", "missing"),
        ("score --out out --shadow shadow.jsonl --evidence novel.txt", "novel.txt"),
        ("explain incident-0 --out out", "contains no results"),
    ] {
        let (exit_code, stderr) = run_to_exit(fixture.build_command(arguments));
        assert!(exit_code == 1 && stderr.contains(expected), "{arguments}: {stderr}");
    }
}

#[test]
fn actions_command_sorts_by_timestamp() {
    let fixture = ScorerFixture::new();
    fixture.write_json_lines(
        "audit.log",
        [build_restart_audit_log("bob", 1), build_restart_audit_log("alice", 0)].concat(),
    );
    let stdout = fixture.build_command("actions audit.log").run();
    let actions = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let actual: Vec<_> =
        actions.map(|action| json!([action["at"], action["kind"], action["actor"], action["actor_class"]])).collect();
    let build_expected = |incident, actor| json!([compute_time(incident, 4), "rollout_restart", actor, "human"]);
    assert_eq!(actual, [build_expected(0, "alice"), build_expected(1, "bob")]);
}

#[test]
fn out_of_range_timestamp_is_rejected_with_line_and_value() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    for time in ["+262142-12-31T23:59:59Z", "-262143-01-01T00:00:00Z"] {
        let mut invalid_record = build_record(0, build_restart_proposal());
        invalid_record["started_at"] = time.into();
        fixture.write_json_lines("shadow.jsonl", [invalid_record]);
        let (exit_code, stderr) = run_to_exit(fixture.build_score_command(""));
        assert!(exit_code == 1 && stderr.contains("shadow.jsonl:1") && stderr.contains(time), "{stderr}");
    }
}
