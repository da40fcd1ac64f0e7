//! Compares the actions from each source in `testdata/everyday` with the expected steps in `scenarios.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::evidence::ObservedAction;

use crate::support::*;

static ENTRIES: LazyLock<Vec<Value>> = LazyLock::new(|| parse_json_values(&read_testdata("everyday/audit.jsonl.gz")));

#[derive(Deserialize)]
struct Scenario {
    node: Option<String>,
    expected_steps: Vec<String>,
}

fn read_start_time() -> Time {
    read_testdata("everyday/start.txt").trim().parse().unwrap()
}

fn build_log_without_fields(keys: &[&str]) -> String {
    join_lines(ENTRIES.iter().map(|entry| remove_fields(entry, keys)))
}

/// Returns the names of the scenarios whose last step is classified incorrectly, and of those with an unclear step.
fn find_misclassified_scenarios(files: &[String]) -> (Vec<String>, Vec<String>) {
    let scenarios: BTreeMap<String, Scenario> = toml::from_str(&read_testdata("everyday/scenarios.toml")).unwrap();
    let (evidence, start_time) = (read_files(files), read_start_time());
    let (mut incorrect, mut unclear) = (Vec::new(), Vec::new());
    for (name, scenario) in scenarios {
        let belongs_to_scenario = |observed: &&ObservedAction| match &scenario.node {
            Some(node) => observed.action.target.workload == *node,
            None => {
                observed.action.target.namespace.as_deref() == Some(&name)
                    && (observed.action.target.workload == "web" || observed.has_unknown_workload())
            }
        };
        let steps: Vec<_> = evidence
            .findings
            .actions
            .iter()
            .filter(|observed| observed.at > start_time && observed.is_effective_human_action())
            .filter(belongs_to_scenario)
            .collect();
        let matches_expected = |(actual, expected): (&&ObservedAction, &String)| match actual.action.arguments.replicas
        {
            Some(replica_count) => *expected == format!("scale {replica_count}"),
            None => expected.split(' ').next() == Some(actual.action.kind.as_str()),
        };
        if steps.iter().any(|observed| observed.action.kind == ActionKind::Unclear) {
            unclear.push(name);
        } else if !steps
            .last()
            .zip(scenario.expected_steps.last())
            .map_or(steps.len() == scenario.expected_steps.len(), matches_expected)
        {
            incorrect.push(name);
        }
    }
    (incorrect, unclear)
}

#[track_caller]
fn assert_misclassified_scenarios(files: &[String], expected_incorrect: &[&str], expected_unclear: &[&str]) {
    let actual = find_misclassified_scenarios(files);
    assert!(
        actual.0 == expected_incorrect && actual.1 == expected_unclear,
        "incorrect: {:?}\nunclear: {:?}",
        actual.0,
        actual.1
    );
}

#[test]
fn full_audit_log_classifies_scenarios() {
    // The log omits Secret bodies, so it does not show whether a reapplied Secret changed. A pod's new
    // label may take it out of a selector.
    assert_misclassified_scenarios(&[read_testdata("everyday/audit.jsonl.gz")], &[], &["apply-same", "label"]);
}

#[test]
fn request_level_audit_log_classifies_scenarios() {
    assert_misclassified_scenarios(&[build_log_without_fields(&["responseObject"])], &[], &["apply-same", "label"]);
}

#[test]
fn audit_log_without_initial_state_classifies_scenarios() {
    let start_time = read_start_time().to_rfc3339();
    let is_after_start = |entry: &&Value| entry["requestReceivedTimestamp"].as_str().unwrap() > start_time.as_str();
    // A rollback to a template that is not in the log is indistinguishable from an image change.
    assert_misclassified_scenarios(
        &[join_lines(ENTRIES.iter().filter(is_after_start))],
        &["helm-rollback"],
        &["apply-same", "config-replace", "delete-then-create", "helm-config", "label", "replace-force"],
    );
}

#[test]
fn metadata_level_audit_log_with_replica_sets_classifies_scenarios() {
    // Only the request body shows that a deletion is a dry run.
    assert_misclassified_scenarios(
        &[
            build_log_without_fields(&["requestObject", "responseObject"]),
            read_testdata("everyday/replicasets.json.gz"),
        ],
        &["delete-dry-run"],
        &[
            "apply-same",
            "apply-stateful-set",
            "delete-then-create",
            "helm-config",
            "label",
            "patch-strategy",
            "replace-force",
            "taint-then-drain",
        ],
    );
}

#[test]
fn events_with_replica_sets_classify_scenarios() {
    // These scenarios emit no events, except `gitops-heals`, which is indistinguishable from a manual scale without
    // Argo CD's events.
    assert_misclassified_scenarios(
        &[read_testdata("everyday/events.json.gz"), read_testdata("everyday/replicasets.json.gz")],
        &[
            "autoscale",
            "config-from-literal",
            "config-recreate",
            "config-replace",
            "delete-workload",
            "gitops-heals",
            "helm-config",
            "hpa-delete",
            "hpa-minimum",
            "patch-strategy",
            "pause",
            "resume",
        ],
        &["delete-forced", "delete-then-create"],
    );
}

#[test]
fn facts_and_findings_contain_no_secret_values() {
    let log = read_testdata("everyday/audit.jsonl.gz");
    let serialized =
        serde_json::to_string(&(read_testdata_facts("everyday/audit.jsonl.gz"), read_files(&[&log]).findings)).unwrap();
    assert!(log.contains("planted-in-a-variable") && log.contains("planted-in-a-config-map"));
    assert!(serialized.contains("\"ConfigMap/") && !serialized.contains("planted"));
}
