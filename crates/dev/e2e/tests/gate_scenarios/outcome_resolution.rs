//! Checks how the gate resolves the outcome of a pod deletion or a drain after a crash before, during or after the
//! write.

use serde_json::{Value, json};

use super::fixture::GateFixture;

pub fn check_crash_during_pod_removal(fixture: &mut GateFixture) {
    let simulate_crash = |fixture: &mut GateFixture, reports: &[&Value]| {
        fixture.gate.simulate_crash_during_writes(fixture.cluster.directory(), reports)
    };
    let retry_write =
        |fixture: &GateFixture, report| fixture.gate.send_write_command("alice", "retry", report)["status"].take();
    let propose_deletion =
        |pod: &Value| fixture.propose_action("delete_pod", "queue", json!({"pod": pod["metadata"]["name"]}));
    fixture.cluster.create_deployment("shop", "queue", 1);

    let applied_deletion = propose_deletion(&fixture.wait_for_single_pod("queue"));
    fixture.approve_and_assert_applied(&applied_deletion);
    let pod = fixture.wait_for_single_pod("queue");
    let node = pod["spec"]["nodeName"].as_str().unwrap();
    fixture.cluster.wait_for_rollout("shop", "deployment/web");
    let (unsent_deletion, drain_report) =
        (propose_deletion(&pod), fixture.propose_action_with_labels(json!({"node": node}), "drain", node, json!({})));
    let is_cordoned =
        |fixture: &GateFixture| fixture.cluster.get_resource(&format!("node/{node}"))["spec"]["unschedulable"] == true;
    let pod_exists =
        |fixture: &GateFixture| fixture.wait_for_single_pod("queue")["metadata"]["uid"] == pod["metadata"]["uid"];
    assert_eq!(
        simulate_crash(fixture, &[&applied_deletion, &unsent_deletion, &drain_report]),
        ["applied", "failed", "failed"]
    );
    assert!(pod_exists(fixture) && !is_cordoned(fixture));

    // A PodDisruptionBudget blocks the eviction, so the drain is only partially applied.
    fixture.cluster.run_kubectl("admin", "-n shop create pdb queue --selector app=queue --min-available 1");
    assert_eq!(retry_write(fixture, &drain_report), "partial");
    fixture.cluster.run_kubectl("admin", "-n shop delete pdb queue");
    assert_eq!(simulate_crash(fixture, &[&drain_report]), ["partial"]);
    assert!(pod_exists(fixture) && is_cordoned(fixture));

    fixture.cluster.run_kubectl("admin", &format!("uncordon {node}"));
    assert_eq!(retry_write(fixture, &drain_report), "partial");
    assert!(pod_exists(fixture) && !is_cordoned(fixture));

    fixture.cluster.run_kubectl("admin", &format!("cordon {node}"));
    assert_eq!(retry_write(fixture, &drain_report), "applied");
    assert_eq!(simulate_crash(fixture, &[&drain_report]), ["applied"]);
    assert!(!pod_exists(fixture));
}
