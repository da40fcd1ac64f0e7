//! Tests reading the gate's ledger with `--ledger`.

use serde_json::{Value, json};

use crate::fixture::*;

fn build_event(incident: u64, mut event: Value) -> Value {
    (event["seq"], event["at"], event["v"]) = (incident.into(), json!(compute_time(incident, 3)), 1.into());
    event["key"] = incident.to_string().into();
    event
}

fn build_ruling_events(incident: u64, approved: bool) -> [Value; 2] {
    let approval = json!({
        "key": incident.to_string(), "at": compute_time(incident, 3), "incident_id": format!("incident-{incident}"),
        "agent": "external", "agent_version": "unversioned", "cluster": "", "action_kind": "rollout_restart",
        "namespace": "shop", "alertname": "Down", "approved": approved,
    });
    [
        json!({"event": "decision", "tool": "rollout_restart", "decision": "human_required", "detail": ""}),
        json!({"event": "ruling", "by": "bob", "approved": approved, "reason": "", "approval": approval}),
    ]
    .map(|fields| build_event(incident, fields))
}

#[test]
fn rereading_rejections_demotes_only_once() {
    let fixture = ScorerFixture::with_agreeing_incidents(20);
    fixture.run_score("--now 2027-01-11T12:00:00Z");
    fixture
        .write_file("understudy.toml", fixture.read_class_status("rollout_restart")["config_line"].as_str().unwrap());
    for (rejection_count, expected_level) in [(5, "promoted"), (5, "promoted"), (6, "shadow"), (7, "shadow")] {
        fixture.write_json_lines(
            "ledger.jsonl",
            (30..30 + rejection_count).flat_map(|incident| build_ruling_events(incident, false)),
        );
        fixture.run_score("--config understudy.toml --ledger ledger.jsonl");
        assert_eq!(fixture.read_class_status("rollout_restart")["level"], expected_level);
    }
    assert_eq!(fixture.read_report("state/demotions.jsonl").lines().count(), 1);
    assert!(fixture.read_report("report.md").contains("| rollout_restart | 7 | 0 | 0 | 7 | 0 | 0% |"));
}

#[test]
fn incident_with_gate_write_is_not_sampled() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_json_lines("audit.log", build_read_only_audit_log(0));
    let attempt = json!({"event": "attempt", "by": "bob", "cluster": "", "actions": [build_restart_proposal()]});
    fixture.write_json_lines("ledger.jsonl", [build_event(0, attempt)]);
    assert_eq!(get_column(&fixture.run_score("--ledger ledger.jsonl"), "why"), ["gate_acted"]);
}

#[test]
fn corrupt_ledger_aborts_run_but_unreachable_gate_does_not() {
    let fixture = ScorerFixture::with_agreeing_incidents(1);
    fixture.write_file("ledger.jsonl", format!("{}\n{{\"seq\":", build_ruling_events(0, true)[0]));
    let (exit_code, stderr) = run_to_exit(fixture.build_score_command("--ledger ledger.jsonl"));
    assert!(exit_code == 1 && stderr.contains("ledger.jsonl: line 2"), "{stderr}");
    assert_eq!(
        run_to_exit(
            fixture.build_score_command(&format!("--ledger http://{}", understudy_test_support::reserve_address()))
        )
        .0,
        3
    );
    assert_eq!(fixture.read_result_counter("agree"), 1);
}
