//! Tests that a truncated or corrupt audit entry never reads as an absence of writes.

use serde_json::json;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::evidence::ObservedAction;
use understudy_evidence::Fact;

use crate::support::*;

const DEPLOYMENT_URI: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
const CONTROLLER: &str = "system:serviceaccount:kube-system:deployment-controller";
const RESTART_BODIES: &str = r#""requestObject":{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"now"}}}}},"responseObject":{"note":"é\u00e9"},"#;

/// Builds an entry with the API server's field order. `bodies` is empty or ends with a comma.
fn build_entry(second: u32, user: &str, verb: &str, uri: &str, bodies: &str) -> String {
    let time = format_timestamp(second);
    format!(
        r#"{{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"id-{second}","stage":"ResponseComplete","requestURI":"{uri}","verb":"{verb}","user":{{"username":"{user}"}},"userAgent":"client","objectRef":{{}},"responseStatus":{{"code":200}},{bodies}"requestReceivedTimestamp":"{time}"}}"#
    )
}

fn build_lease_entry(second: u32) -> String {
    build_entry(
        second,
        "system:apiserver",
        "update",
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/a",
        "",
    )
}

fn build_restart_entry() -> String {
    build_entry(60, "alice", "patch", DEPLOYMENT_URI, RESTART_BODIES)
}

fn truncate_before<'a>(entry: &'a str, pattern: &str) -> &'a str {
    &entry[..entry.find(pattern).unwrap()]
}

fn wrap_for_aks(second: u32, entry: &str) -> String {
    format!(r#"{{"time":"{}","properties":{{"log":{}}}}}"#, format_timestamp(second), json!(entry))
}

/// Returns the effective human actions of a log that has `lines` between entries at seconds 0 and 120.
fn read_actions(lines: &[&str]) -> Vec<ObservedAction> {
    let log = join_lines([build_lease_entry(0), lines.join("\n"), build_lease_entry(120)]);
    read_files(&[log]).findings.actions.into_iter().filter(ObservedAction::is_effective_human_action).collect()
}

fn format_time_range(action: &ObservedAction) -> String {
    format!("{}..{}", action.get_earliest_time().format("%M:%S"), action.at.format("%M:%S"))
}

#[test]
fn write_truncated_at_any_offset_is_an_action() {
    let entry = build_restart_entry();
    let wrapped_entry = wrap_for_aks(60, &entry);
    let list_prefixes =
        |text: &str, start| (start..text.len()).filter_map(|end| text.get(..end)).map(String::from).collect();
    let prefixes: [Vec<String>; 2] = [list_prefixes(&entry, 1), list_prefixes(&wrapped_entry, 1)];
    let wrapped_prefixes = prefixes[0].iter().map(|prefix| wrap_for_aks(60, prefix));
    let concatenated_lines = prefixes[0].iter().map(|prefix| prefix.clone() + &build_lease_entry(90));
    for line in prefixes.concat().into_iter().chain(wrapped_prefixes).chain(concatenated_lines) {
        let actions = read_actions(&[&line]);
        let [action] = &actions[..] else { panic!("{line}: {actions:?}") };
        let write_time: Time = format_timestamp(60).parse().unwrap();
        assert!((action.get_earliest_time()..=action.at).contains(&write_time), "{line}: {action:?}");
        assert!(matches!(action.action.kind, ActionKind::Unclear | ActionKind::RolloutRestart), "{line}: {action:?}");
        assert!(matches!(&*action.action.target.workload, "web" | ""), "{line}: {action:?}");
    }
}

#[test]
fn surviving_request_body_is_classified_at_wrapper_time() {
    let entry = build_restart_entry();
    let prefix = truncate_before(&entry, "note");
    let milliseconds = format_timestamp(61).parse::<Time>().unwrap().timestamp_millis();
    for line in [
        wrap_for_aks(61, prefix),
        json!({"timestamp": milliseconds, "message": format!("{prefix}[Truncated]")}).to_string(),
        format!("{} {prefix}", format_timestamp(61)),
    ] {
        let actions = read_actions(&[&line]);
        assert_eq!(
            (actions[0].action.kind, &*format_time_range(&actions[0])),
            (ActionKind::RolloutRestart, "01:01..01:01")
        );
    }
}

#[test]
fn write_timed_after_controller_reaction_is_unclear() {
    let status_update = build_entry(61, CONTROLLER, "update", &format!("{DEPLOYMENT_URI}/status"), "");
    let line = wrap_for_aks(63, truncate_before(&build_restart_entry(), "note"));
    let actions = read_actions(&[&line, &status_update]);
    assert_eq!((actions[0].action.kind, &*actions[0].action.target.workload), (ActionKind::Unclear, "web"));
}

#[test]
fn write_with_removed_bodies_is_not_a_no_op() {
    let status_update = build_entry(1, CONTROLLER, "update", &format!("{DEPLOYMENT_URI}/status"), "");
    for (bodies, expected_count) in [
        ("", 0),
        (r#""annotations":{"audit.k8s.io/truncated":"true"},"#, 1),
        (r#""requestObject":"skipped-too-big-size-object","#, 1),
        (r#""requestObject":"{\"spec\":{}","#, 1),
    ] {
        let entry = build_entry(60, "alice", "update", DEPLOYMENT_URI, bodies);
        assert_eq!(read_actions(&[&status_update, &entry]).len(), expected_count, "{bodies}");
    }
}

#[test]
fn damaged_irrelevant_records_are_not_actions() {
    for entry in [
        build_lease_entry(60),
        build_entry(60, "alice", "get", DEPLOYMENT_URI, ""),
        build_entry(60, CONTROLLER, "update", DEPLOYMENT_URI, ""),
        build_entry(60, "alice", "patch", &format!("{DEPLOYMENT_URI}?dryRun=All"), ""),
        build_restart_entry().replace(":200", ":403"),
    ] {
        assert_eq!(read_actions(&[truncate_before(&entry, "Timestamp")]), [], "{entry}");
    }
    assert_eq!(read_actions(&["I0301 09:01:00.000000 1 controller.go:1] synced {web}"]), []);
}

#[test]
fn unreadable_record_is_unclear_for_cluster_between_neighbors() {
    let watch = build_entry(5, "alice", "watch", "/api/v1/pods?watch=true", "");
    let actions = read_actions(&[&build_lease_entry(50), &watch, "\0\0\0", "{\"ki", &watch]);
    assert_eq!((actions.len(), &actions[0].action.target), (1, &Default::default()));
    assert_eq!(format_time_range(&actions[0]), "00:50..02:01");
    let actions = read_actions(&[&format!("\0\0\0{}", build_lease_entry(90))]);
    assert_eq!(format_time_range(&actions[0]), "00:00..01:31");
}

#[test]
fn overlapping_exports_yield_one_action() {
    let entry = build_restart_entry();
    let prefix = truncate_before(&entry, "note");
    for (other_copy, expected_range) in [(entry.clone(), "01:00..01:00"), (wrap_for_aks(61, prefix), "01:01..01:01")] {
        let ranges: Vec<_> = read_actions(&[prefix, &other_copy]).iter().map(format_time_range).collect();
        assert_eq!(ranges, [expected_range]);
    }
}

#[test]
fn neighbor_times_are_independent_of_thread_count() {
    // Each damaged line is longer than a batch, so its next neighbor is in another batch.
    let build_lines = |index: u32| [build_lease_entry(index * 10), format!("{{\"note\":\"{}", "x".repeat(300_000))];
    let lines: Vec<_> = (0..8).flat_map(build_lines).chain([build_lease_entry(80)]).collect();
    let format_second = |second: u32| format!("{:02}:{:02}", second / 60, second % 60);
    let expected: Vec<_> =
        (0..8).map(|index| format!("{}..{}", format_second(index * 10), format_second(index * 10 + 11))).collect();
    for log in [join_lines(&lines), join_lines(lines.iter().rev())] {
        for thread_count in [1, 2, 5] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            let evidence = pool.install(|| read_files(&[&log]));
            assert_eq!(evidence.findings.actions.iter().map(format_time_range).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn stored_damaged_entry_round_trips() {
    let stored = json!({
        "time": format_timestamp(9), "object": "Node//", "origin": {"file": "audit.log", "line": 2},
        "detail": {"damaged_entry": {"id": "id-1", "not_before": format_timestamp(0)}},
    });
    assert_eq!(json!(serde_json::from_value::<Fact>(stored.clone()).unwrap()), stored);
}
