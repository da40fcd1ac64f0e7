//! Tests resolution notes from spreadsheets and from `scorer note`.

use serde_json::{Value, json};
use understudy_test_support::CommandRunExt;

use crate::fixture::{
    ScorerFixture, build_record, build_restart_proposal, build_scale_proposal, get_column, run_to_exit,
};

/// Builds a fixture with three incidents on `shop/web`, at 02:00 on 1, 2 and 3 January, and an empty audit log.
fn build_fixture() -> ScorerFixture {
    let fixture = ScorerFixture::new();
    fixture.write_json_lines(
        "shadow.jsonl",
        [
            build_record(0, build_restart_proposal()),
            build_record(2, build_scale_proposal(5)),
            build_record(4, Value::Null),
        ],
    );
    fixture.write_file("audit.log", "");
    fixture
}

fn score_spreadsheet(spreadsheet: impl AsRef<[u8]>) -> Vec<String> {
    let fixture = build_fixture();
    fixture.write_file("notes", spreadsheet);
    get_column(&fixture.run_score("--evidence notes"), "verdict").into_iter().map(Into::into).collect()
}

#[test]
fn all_note_formats_produce_identical_verdicts() {
    let csv_with_ids =
        "incident_id,action\nincident-0,restarted web\nincident-2,scaled to 5\nincident-4,\"nothing, self-resolved\"\n";
    let utf16: Vec<u8> = format!("\u{feff}{csv_with_ids}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let lines = [
        json!({"incident_id": "incident-0", "action": {"kind": "rollout_restart"}}),
        json!({"at": "2027-01-02T03:05:00+01:00", "namespace": "shop", "workload": "web", "kind": "scale", "replicas": 5}),
        json!({"incident_id": "incident-4", "note": "no action"}),
    ];
    for spreadsheet in [
        csv_with_ids.as_bytes(),
        &utf16,
        csv_with_ids.replace('"', "").replace('\n', "\r").as_bytes(),
        "\u{feff}On-call log, January;;;;\r\n\r\n Date ;Time (CET);Service;What fixed it?;Ticket\r\n\
         01.01.2027;03:04;shop/web;Restarted the pods;OPS-1\r\n;;;;\r\n02.01.2027;03:05;Shop/Web;scaled 3 -> 5;\r\n\
         03.01.2027;;shop/deploy/web;False alarm;\r\n"
            .as_bytes(),
        lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes(),
        format!("# January\n{},\n{},\n\n{}", lines[0], lines[1], lines[2]).as_bytes(),
        serde_json::to_string_pretty(&lines).unwrap().as_bytes(),
    ] {
        assert_eq!(score_spreadsheet(spreadsheet), ["agree"; 3], "{}", String::from_utf8_lossy(spreadsheet));
    }
}

#[test]
fn ambiguous_note_is_unscored_and_reported_by_line() {
    let fixture = build_fixture();
    let rows = [
        "incident-0,,,restarted redis",
        ",02/01/2027 02:05,shop/web,scaled to 5",
        "incident-4,,,nothing worked",
        "1.2E+11,,,none",
    ];
    fixture.write_file("notes.csv", format!("Incident,When (UTC),Workload,Fix\n\n{}\n", rows.join("\n")));
    let (exit_code, warnings) = run_to_exit(fixture.build_score_command("--evidence notes.csv"));
    assert_eq!(
        (exit_code, get_column(&fixture.read_verdicts(), "why")),
        (0, vec!["unclear_action", "no_coverage", "unclear_action"])
    );
    for expected in
        ["line 4 is skipped: `02/01/2027 02:05` could be", "line 5 is unclear", "line 6 is skipped: the spreadsheet"]
    {
        assert!(warnings.contains(expected), "{expected} in {warnings}");
    }
}

#[test]
fn decimal_replica_count_is_parsed_unless_separator_is_ambiguous() {
    let build_spreadsheet = |replica_count: &str| {
        format!("Incident,Action,Replicas\nincident-0,restarted,\nincident-2,scale,{replica_count}\n")
    };
    assert_eq!(score_spreadsheet(build_spreadsheet("5.0")), ["agree", "agree", "unscored"]);

    let fixture = build_fixture();
    fixture.write_file("notes.csv", build_spreadsheet("5.000"));
    let (_, warnings) = run_to_exit(fixture.build_score_command("--evidence notes.csv"));
    assert!(warnings.contains("line 3 is skipped") && warnings.contains("`5.000`"), "{warnings}");
    assert_eq!(get_column(&fixture.read_verdicts(), "verdict"), ["agree", "unscored", "unscored"]);
}

#[test]
fn multi_cluster_rows_require_incident_id() {
    let spreadsheet = "env,workload,time,fix\nstaging,shop/web,2027-01-01T02:05Z,restarted\nprod,shop/web,2027-01-02T02:05Z,scaled to 5";
    assert_eq!(score_spreadsheet(spreadsheet), ["unscored"; 3]);
}

#[test]
fn scorer_output_is_not_detected_as_notes() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.run_score("");
    fixture.write_file("actions.jsonl", fixture.build_command("actions audit.log").run());
    for file in ["actions.jsonl", "out/verdicts.csv", "shadow.jsonl"] {
        assert!(
            run_to_exit(fixture.build_command(&format!("actions {file}")))
                .1
                .contains("not in a supported evidence format"),
            "{file}"
        );
    }
}

#[test]
fn note_command_rescores_persists_and_replaces_previous_note() {
    let fixture = build_fixture();
    fixture.run_score("");
    let stdout = fixture.build_command("note incident-2 scaled to 9 --out out").run();
    assert!(stdout.starts_with("Noted: scale shop/web (9 replicas)\nincident-2 external: partial"), "{stdout}");
    fixture.build_command("note incident-2 nothing --out out").run();
    assert_eq!(get_column(&fixture.run_score(""), "verdict"), ["unscored", "overeager", "unscored"]);

    let (exit_code, error) = run_to_exit(fixture.build_command("note incident-0 maybe restarted --out out"));
    assert!(exit_code == 2 && error.contains("as an unambiguous action"), "{error}");
    assert_eq!(fixture.read_report("state/notes.jsonl").lines().count(), 2);
}

#[test]
fn step_in_comment_column_makes_incident_unscored() {
    let build_spreadsheet = |comment: &str| format!("incident,action,comments\nincident-0,restarted,{comment}\n");
    assert_eq!(score_spreadsheet(build_spreadsheet("see ticket 4711; the restart was quick"))[0], "agree");
    assert_eq!(score_spreadsheet(build_spreadsheet("and then rolled it back"))[0], "unscored");
}

#[test]
fn missing_required_column_is_named_in_error() {
    for (spreadsheet, expected) in [
        ("incident_id,what happened\nincident-0,restarted\n", "line 1 has no action column"),
        ("On-call log\n\nDate;Service;Steps\n2027-01-01;shop/web;restarted\n", "line 3 has no action column"),
        ("workload,fix\nshop/web,restarted\n", "line 1 has no time column"),
        ("ticket,fix\nOPS-1,restarted\n", "line 1 has no incident column"),
    ] {
        let fixture = build_fixture();
        fixture.write_file("notes.csv", spreadsheet);
        let (exit_code, error) = run_to_exit(fixture.build_score_command("--evidence notes.csv"));
        assert!(exit_code == 1 && error.contains("notes.csv") && error.contains(expected), "{error}");
    }
}

#[test]
fn note_without_time_leaves_late_proposal_unscored() {
    let fixture = build_fixture();
    let mut late_record = build_record(0, build_restart_proposal());
    late_record["last_read_at"] = "2027-01-01T02:06:00Z".into();
    fixture.write_json_lines("shadow.jsonl", [late_record]);
    fixture.run_score("");
    let stdout = fixture.build_command("note incident-0 restarted --out out").run();
    assert!(stdout.contains("unscored (late)") && stdout.contains("--at TIME"), "{stdout}");
    for (time_of_day, expected) in [("02:04", "late"), ("02:08", "same_action")] {
        fixture.build_command(&format!("note incident-0 restarted --out out --at 2027-01-01T{time_of_day}:00Z")).run();
        assert_eq!(get_column(&fixture.read_verdicts(), "why"), [expected]);
    }
}
