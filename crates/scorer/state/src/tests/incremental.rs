//! Tests of single changes between runs, and of how much a run recomputes.

use std::fs;

use chrono::TimeDelta;
use serde_json::{Value, json};
use understudy_core::Time;

use super::fixture::*;
use crate::ScorerState;

fn get_incident_start(day_index: i64) -> Time {
    get_day_start(day_index) + TimeDelta::hours(12)
}

/// Builds the record of a ten-minute incident on `shop/web`, for which the agent proposed a rollback.
fn build_rollback_record(day_index: i64) -> Value {
    let (labels, start) =
        (json!({"alertname": "Down", "namespace": "shop", "deployment": "web"}), get_incident_start(day_index));
    let proposal = json!({"kind": "rollback", "namespace": "shop", "workload": "web"});
    build_record(
        &format!("incident-{day_index}"),
        "first",
        &labels,
        start,
        Some(start + TimeDelta::minutes(10)),
        proposal,
    )
}

/// Builds the audit log of one day, on which `user` sets the image of `shop/web` during the incident.
fn build_daily_log(day_index: i64, user: &str, image: &str) -> Vec<Value> {
    let start = get_incident_start(day_index);
    let deployment = build_deployment("web", day_index as u64 + 1, 3, image);
    let write = build_deployment_write(start + TimeDelta::minutes(4), user, "shop", &deployment);
    vec![build_heartbeat(start), write, build_heartbeat(start + TimeDelta::minutes(11))]
}

/// Writes the records and the audit logs of `day_count` days, on which `user` alternates between two images. Returns
/// the inputs of a run that reads only the records.
fn write_history(fixture: &StateFixture, day_count: i64, user: &str) -> RunInputs {
    fixture.write_lines("shadow.jsonl", (0..day_count).map(build_rollback_record));
    for day_index in 0..day_count {
        fixture.write_lines(
            &format!("audit/{day_index}"),
            build_daily_log(day_index, user, &format!("app:{}", day_index % 2)),
        );
    }
    RunInputs { shadow: vec!["shadow.jsonl".into()], now: get_day_start(day_count + 1), ..RunInputs::default() }
}

fn with_evidence(inputs: &RunInputs, path: &str) -> RunInputs {
    RunInputs { evidence: vec![path.into()], ..inputs.clone() }
}

#[test]
fn daily_logs_read_newest_first_still_show_rollbacks() {
    let fixture = StateFixture::new();
    let inputs = write_history(&fixture, 8, "alice");
    (0..8).rev().for_each(|day_index| fixture.score("out", &with_evidence(&inputs, &format!("audit/{day_index}"))));
    assert_eq!(fixture.read_reasons("out"), [&["unclear_action", "other_kind"][..], &["same_action"; 6]].concat());
}

#[test]
fn configuring_actor_as_automation_withdraws_its_agreements() {
    let fixture = StateFixture::new();
    let inputs = write_history(&fixture, 4, "restart-bot");
    fixture.score("out", &with_evidence(&inputs, "audit"));
    assert_eq!(fixture.read_reasons("out")[2..], ["same_action"; 2]);
    fixture.score(
        "out",
        &RunInputs { config: toml::from_str("actors.automation = ['*-bot']").unwrap(), ..inputs.clone() },
    );
    assert_eq!(fixture.read_reasons("out"), ["nobody_acted"; 4]);
    fixture.score("out", &inputs);
    assert_eq!(fixture.read_reasons("out")[2..], ["same_action"; 2]);
}

#[test]
fn sheet_read_again_replaces_its_rows() {
    let fixture = StateFixture::new();
    let inputs = write_history(&fixture, 2, "alice");
    for (sheet, rows, expected) in [
        ("notes.csv", &["incident-0,rolled back", "incident-1,rolled back"][..], ["same_action", "same_action"]),
        ("notes.csv", &["incident-0,restarted"], ["other_kind", "no_coverage"]),
        ("copy.csv", &["incident-0,rolled back", "incident-1,restarted"], ["same_action", "other_kind"]),
        ("copy.csv", &[], ["other_kind", "no_coverage"]),
    ] {
        fixture.write_lines(sheet, ["incident,fix"].iter().chain(rows));
        fixture.score("out", &with_evidence(&inputs, sheet));
        assert_eq!(fixture.read_reasons("out"), expected, "{sheet}: {rows:?}");
    }
}

#[test]
fn record_read_again_adds_or_corrects_resolved_at() {
    let fixture = StateFixture::new();
    let inputs = with_evidence(&write_history(&fixture, 1, "alice"), "audit");
    for (minutes, expected) in
        [(None, "unclear_action"), (Some(2), "nobody_acted"), (Some(9), "unclear_action"), (Some(3), "nobody_acted")]
    {
        let mut record = build_rollback_record(0);
        record["resolved_at"] = json!(minutes.map(|minutes| get_incident_start(0) + TimeDelta::minutes(minutes)));
        fixture.write_lines("shadow.jsonl", [record]);
        fixture.score("out", &inputs);
        assert_eq!(fixture.read_reasons("out"), [expected], "{minutes:?}");
    }
}

#[test]
fn daily_run_recomputes_only_recent_days() {
    let fixture = StateFixture::new();
    fixture.score("out", &with_evidence(&write_history(&fixture, 40, "alice"), "audit"));
    // Old facts become unreadable and every verdict gets a marker, so the next run shows what it reads and writes.
    let old_day = get_day_start(34).date_naive().to_epoch_days();
    let sql = format!(
        "UPDATE changes SET detail = '' WHERE day < {old_day}; UPDATE verdicts SET data = json_set(data, '$.reason', 'marker') || char(10)"
    );
    fixture.open_database("out").execute_batch(&sql).unwrap();

    fixture.score("out", &with_evidence(&write_history(&fixture, 41, "alice"), "audit/40"));
    let sql = "SELECT count(*) FROM verdicts WHERE NOT instr(data, 'marker')";
    let rescored_count: u32 = fixture.open_database("out").query_one(sql, [], |row| row.get(0)).unwrap();
    assert!((1..=3).contains(&rescored_count), "{rescored_count}");
    assert_eq!(fixture.read_reasons("out")[2..], ["same_action"; 39]);
}

#[test]
fn edited_or_deleted_reports_are_rendered_again_from_state() {
    let fixture = StateFixture::new();
    let inputs = write_history(&fixture, 4, "alice");
    fixture.score("out", &with_evidence(&inputs, "audit"));
    let read_reports = || ["verdicts.csv", "report.html"].map(|name| fixture.read_report("out", name));
    let expected = read_reports();
    fixture.write_lines("out/verdicts.csv", [expected[0].replace("agree", "AGREE")]);
    fs::remove_file(fixture.resolve_path("out/report.html")).unwrap();
    fixture.score("out", &RunInputs { shadow: Vec::new(), ..inputs });
    assert_eq!(read_reports(), expected);
}

#[test]
fn another_build_redacts_records_and_rebuilds_derived_rows() {
    let fixture = StateFixture::new();
    let inputs = write_history(&fixture, 4, "alice");
    fixture.score("out", &with_evidence(&inputs, "audit"));
    let expected = fixture.read_reasons("out");
    let sql = "UPDATE metadata SET data = json_set(data, '$.rules_digest', 'other');
        UPDATE records SET data = json_set(data, '$.proposal.reason', 'password=s3cr3t');
        UPDATE actions SET data = replace(data, 'rollback', 'scale');
        UPDATE verdicts SET data = replace(data, 'same_action', 'late')";
    fixture.open_database("out").execute_batch(sql).unwrap();
    fixture.score("out", &RunInputs { shadow: Vec::new(), ..inputs });
    assert_eq!(fixture.read_reasons("out"), expected);
    let database_text = String::from_utf8_lossy_owned(fs::read(fixture.resolve_path("out/state/book.sqlite")).unwrap());
    assert!(database_text.contains("password=[redacted]") && !database_text.contains("s3cr3t"));
}

#[test]
fn second_connection_reads_last_commit_while_run_writes() {
    let fixture = StateFixture::new();
    fixture.score("out", &write_history(&fixture, 2, "alice"));
    let count_rows = |state: &mut ScorerState| state.score_incidents_since(get_day_start(0)).unwrap().len();
    let mut reader = None;
    fixture.score_with_hook("out", &write_history(&fixture, 5, "alice"), || {
        let state = reader.insert(ScorerState::open_read_only(&fixture.get_output_directory("out")).unwrap());
        assert_eq!(count_rows(state), 2);
    });
    assert_eq!(count_rows(&mut reader.unwrap()), 2, "an open reader neither blocks the commit nor sees it");
    assert_eq!(fixture.read_reasons("out").len(), 5);
}
