//! Compares the actions from each source in `testdata/cluster` with the expected writes in `actions.jsonl`.

use std::assert_matches;
use std::collections::BTreeSet;

use serde_json::Value;
use understudy_core::Time;
use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{ActorClass, ObservedAction};
use understudy_evidence::ParsedEvidence;

use crate::support::*;

/// Loads the writes that took effect. `actions.jsonl` lists a drain's cordon and each eviction; they are merged into
/// one write.
fn load_expected_writes() -> Vec<Value> {
    let mut expected_writes = parse_json_values(&read_testdata("cluster/actions.jsonl"));
    expected_writes.retain(|write| write["counts"] == true);
    let is_drain = |write: &Value| write["command"].as_str().unwrap().contains(" drain ");
    expected_writes.retain(|write| !is_drain(write) || write["kind"] == "drain");
    expected_writes.dedup_by(|a, b| is_drain(a) && is_drain(b));
    expected_writes
}

/// Returns the effective actions, except those that `actions.jsonl` omits: creations, and a drain's effect on workloads.
fn list_comparable_actions(actions: &[ObservedAction]) -> Vec<&ObservedAction> {
    let is_omitted =
        |action: &Action| action.is_creation() || action.kind == ActionKind::Drain && action.target.namespace.is_some();
    actions.iter().filter(|observed| observed.is_effective_human_action() && !is_omitted(&observed.action)).collect()
}

fn matches_expected_write(write: &Value, actual: &ObservedAction) -> bool {
    let time: Time = serde_json::from_value(write["at"].clone()).unwrap();
    (actual.at - time).num_seconds().abs() <= 1
        && write["kind"] == actual.action.kind.as_str()
        && write["workload"] == *actual.action.target.workload
        && write["namespace"].as_str() == actual.action.target.namespace.as_deref()
        && actual.action.arguments.replicas.is_none_or(|replica_count| write["replicas"] == replica_count)
}

/// Returns the scenarios of the expected writes that were not found, and the workloads of the unexpected actions.
fn find_mismatches(evidence: &ParsedEvidence) -> (BTreeSet<String>, BTreeSet<String>) {
    let (expected_writes, actual) = (load_expected_writes(), list_comparable_actions(&evidence.findings.actions));
    let missed =
        expected_writes.iter().filter(|write| !actual.iter().any(|candidate| matches_expected_write(write, candidate)));
    let unexpected =
        actual.iter().filter(|candidate| !expected_writes.iter().any(|write| matches_expected_write(write, candidate)));
    (
        missed.map(|write| write["scenario"].as_str().unwrap().into()).collect(),
        unexpected.map(|candidate| candidate.action.target.workload.to_string()).collect(),
    )
}

#[test]
fn full_audit_log_yields_every_write_with_actor_and_arguments() {
    let evidence = read_files(&[get_recorded_log()]);
    let actual: Vec<&ObservedAction> = list_comparable_actions(&evidence.findings.actions);
    assert_eq!(actual.len(), load_expected_writes().len());
    for (write, actual) in load_expected_writes().iter().zip(actual) {
        assert!(matches_expected_write(write, actual) && !actual.inferred, "expected {write}, got {actual:?}");
        assert_eq!(write["actor"], *actual.actor);
        assert_eq!(write["actor_class"], actual.actor_class.to_string());
        assert_eq!(write["replicas"].as_u64(), actual.action.arguments.replicas.map(u64::from));
        assert_eq!(get_recorded_entries()[actual.origin.line as usize - 1]["auditID"], actual.id);
    }
    let find_last_action =
        |name| evidence.findings.actions.iter().rfind(|candidate| candidate.action.target.workload == name).unwrap();
    assert_eq!(
        (
            find_last_action("rate-limiter").action.arguments.revision,
            find_last_action("rate-limiter").previous_revision
        ),
        (Some(1), Some(2))
    );
    assert_eq!(find_last_action("fraud-check").action.kind, ActionKind::Drain);
    assert_eq!(find_last_action("mailer").previous_replicas, Some(3));
    assert_eq!(find_last_action("wishlist").actor_class, ActorClass::Automation);
    assert_eq!(find_last_action("profile").actor_class, ActorClass::Unknown);
    let no_effect_reasons = ["reviews", "crawler", "admin-ui"]
        .map(|name| format!("{:?}", find_last_action(name).no_effect_reason.unwrap()));
    assert_eq!(no_effect_reasons, ["DryRun", "Refused", "NoChange"]);
    assert!(
        evidence
            .findings
            .links
            .iter()
            .any(|candidate| candidate.object.name == "pdf-render-hpa" && candidate.workload.workload == "pdf-render")
    );
}

#[test]
fn lower_audit_levels_and_cold_start_yield_same_actions() {
    let (setup_timestamp_prefix, replica_sets_path) =
        (r#""requestReceivedTimestamp":"2027-01-02T13:05"#, "cluster/replicasets.json.gz");
    for (name, files) in [
        ("requests only", vec![read_testdata("cluster/audit-request-level.jsonl.gz")]),
        (
            "no initial state",
            vec![join_lines(get_recorded_log().lines().filter(|line| !line.contains(setup_timestamp_prefix)))],
        ),
        ("no bodies", vec![read_testdata("cluster/audit-metadata-level.jsonl.gz"), read_testdata(replica_sets_path)]),
    ] {
        assert_eq!(find_mismatches(&read_files(&files)), Default::default(), "{name}");
    }
}

#[test]
fn events_omit_only_eventless_writes_and_count_pipeline_writes_as_human() {
    for export_format in ["core", "v1", "watch"] {
        let evidence = read_files(&[
            read_testdata(&format!("cluster/events-{export_format}.json.gz")),
            read_testdata("cluster/replicasets.json.gz"),
        ]);
        let (missed, unexpected) = find_mismatches(&evidence);
        assert!(missed.iter().eq(["configmap_then_restart", "raise_hpa_max"]), "{export_format}: {missed:?}");
        let pipeline_workloads =
            ["exporter", "feature-flags", "profile", "rate-limiter", "returns", "sitemap", "zookeeper"];
        assert!(unexpected.iter().eq(pipeline_workloads), "{export_format}: {unexpected:?}");
        assert!(evidence.findings.actions.iter().all(|candidate| candidate.inferred));
        assert_matches!(&evidence.findings.coverage[..], [interval] if interval.inferred && interval.namespace.is_none());
    }
}
