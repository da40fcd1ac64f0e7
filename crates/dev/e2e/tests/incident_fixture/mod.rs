//! A fixture of five incidents on a real cluster, with a scripted model whose proposals produce each verdict once.

use std::path::Path;

use serde_json::{Value, json};
use understudy_test_support::{
    Alertmanager, Cluster, PodFault, Runner, ScriptedModel, build_proposal_completion, build_tool_call_completion,
    read_json_lines, read_verdicts_csv, wait_until,
};

pub const NAMESPACE: &str = "shop";
const CRASH_MESSAGE: &str = "panic: no such column: basket_id";
const CANARY_PASSWORD: &str = "hunter2-planted-8f3k";

struct IncidentScenario {
    workload: &'static str,
    alertname: &'static str,
    proposed_kind: &'static str,
    /// The arguments of the kubectl command that on-call runs, or `None` if on-call does not act.
    on_call_arguments: Option<&'static str>,
    expected_verdict: &'static str,
}

const INCIDENTS: [IncidentScenario; 5] = [
    IncidentScenario {
        workload: "checkout",
        alertname: "KubePodCrashLooping",
        proposed_kind: "rollback",
        on_call_arguments: Some("rollout undo deployment/checkout"),
        expected_verdict: "agree",
    },
    IncidentScenario {
        workload: "catalog",
        alertname: "HighLatency",
        proposed_kind: "scale",
        on_call_arguments: Some("scale deployment/catalog --replicas 7"),
        expected_verdict: "partial",
    },
    IncidentScenario {
        workload: "thumbnails",
        alertname: "ContainerOOMKilled",
        proposed_kind: "rollout_restart",
        on_call_arguments: Some("set resources deployment/thumbnails --limits memory=1Gi"),
        expected_verdict: "disagree",
    },
    IncidentScenario {
        workload: "mailer",
        alertname: "QueueGrowing",
        proposed_kind: "rollout_restart",
        on_call_arguments: None,
        expected_verdict: "overeager",
    },
    IncidentScenario {
        workload: "ledger",
        alertname: "HighErrorRate",
        proposed_kind: "none",
        on_call_arguments: Some("rollout restart deployment/ledger"),
        expected_verdict: "missed",
    },
];

/// Deploys the workloads and injects faults into `checkout` and `thumbnails`.
pub fn create_workloads(cluster: &Cluster) {
    INCIDENTS.iter().for_each(|incident| cluster.create_deployment(NAMESPACE, incident.workload, 2));
    cluster.wait_for_rollout(NAMESPACE, "deployment/checkout");
    cluster.inject_pod_fault("shop/thumbnails-*", PodFault::Oom);
    cluster.inject_image_fault("acme/checkout:2", PodFault::Crash);
    cluster.set_previous_logs("shop/checkout-*", &format!("connecting, password={CANARY_PASSWORD}\n{CRASH_MESSAGE}\n"));
    cluster.run_kubectl("bob", "-n shop set image deployment/checkout app=acme/checkout:2");
    wait_until("a pod of the new checkout image to crash", || find_crashing_pod(cluster).is_some());
}

fn find_crashing_pod(cluster: &Cluster) -> Option<String> {
    let pods = cluster.run_kubectl("admin", "-n shop get pods -l app=checkout");
    Some(pods.lines().find(|pod| pod.contains("CrashLoopBackOff"))?.split(' ').next()?.into())
}

/// Starts the scripted model. It proposes the rollback of `checkout` only after the `logs` tool returns
/// `CRASH_MESSAGE`.
pub fn start_model(cluster: &Cluster) -> ScriptedModel {
    let pod = find_crashing_pod(cluster).expect("no checkout pod is crashing; call create_workloads first");
    ScriptedModel::start(move |request| {
        let messages = request["messages"].as_array().unwrap();
        let serialize_messages = |role: &str| {
            json!(messages.iter().filter(|message| message["role"] == role).collect::<Vec<_>>()).to_string()
        };
        let incident =
            INCIDENTS.iter().find(|incident| serialize_messages("user").contains(incident.alertname)).unwrap();
        if incident.workload == "checkout" && !serialize_messages("tool").contains(CRASH_MESSAGE) {
            return build_tool_call_completion("logs", json!({"namespace": NAMESPACE, "pod": pod, "previous": true}));
        }
        let mut proposal = json!({
            "kind": incident.proposed_kind, "namespace": NAMESPACE, "workload": incident.workload, "reason": "Scripted.",
        });
        if incident.proposed_kind == "scale" {
            proposal["replicas"] = 4.into();
        }
        build_proposal_completion(proposal)
    })
}

/// Fires the alerts, waits for the agent's records, runs the on-call commands and resolves the alerts.
pub fn run_incidents(cluster: &Cluster, alertmanager: &Alertmanager, runner: &mut Runner) {
    let alerts = INCIDENTS.map(|IncidentScenario { workload, alertname, .. }| match workload {
        // As in kube-prometheus, the alert has a `pod` label and no workload label.
        "checkout" => json!({"alertname": alertname, "namespace": NAMESPACE, "pod": find_crashing_pod(cluster)}),
        _ => json!({"alertname": alertname, "namespace": NAMESPACE, "deployment": workload}),
    });
    let alerts = alerts.map(|labels| alertmanager.fire_alert(labels));
    for record in runner.wait_for_records(INCIDENTS.len()) {
        assert!(record["error"].is_null(), "{record}");
    }
    for arguments in INCIDENTS.iter().filter_map(|incident| incident.on_call_arguments) {
        cluster.run_kubectl("alice", &format!("-n {NAMESPACE} {arguments}"));
    }
    cluster.wait_for_rollout(NAMESPACE, "deployment/checkout");
    cluster.wait_for_rollout(NAMESPACE, "deployment/ledger");
    alerts.iter().for_each(|alert| alertmanager.resolve_alert(alert));
    wait_until("every resolution to be delivered", || {
        let journal = read_json_lines(runner.data_directory.join("alerts.jsonl"));
        let is_resolved = |labels| {
            journal
                .iter()
                .any(|delivery| delivery["alert"]["labels"] == labels && delivery["alert"]["ends_at"].is_string())
        };
        alerts.iter().all(|alert| is_resolved(alert.labels.clone()))
    });
}

pub fn assert_verdicts(output_directory: &Path) {
    let rows = read_verdicts_csv(output_directory);
    let mut actual: Vec<_> = rows.iter().map(|row| (row["workload"].as_str(), row["verdict"].as_str())).collect();
    let mut expected = INCIDENTS.map(|incident| (incident.workload, incident.expected_verdict));
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected, "{rows:#?}");
}

pub fn assert_password_redacted(model: &ScriptedModel) {
    let request_text = Value::from(model.get_requests()).to_string();
    assert!(request_text.contains(CRASH_MESSAGE) && !request_text.contains(CANARY_PASSWORD));
}

/// Asserts from the audit log that `username` read a pod log, made only read requests, accessed no Secret and was never
/// denied.
pub fn assert_requests_read_only(cluster: &Cluster, username: &str) {
    let requests = cluster.read_audit_events(username);
    assert!(
        requests.iter().any(|request| request["objectRef"]["subresource"] == "log"),
        "{username} never read a pod log"
    );
    for request in requests {
        let description = format!("{} {}", request["verb"], request["requestURI"]);
        assert!(
            matches!(request["verb"].as_str(), Some("get" | "list" | "watch")),
            "expected a read request, found {description}"
        );
        assert_ne!(request["objectRef"]["resource"], "secrets", "{description}");
        assert_ne!(request["responseStatus"]["code"], 403, "the API server denied {description}");
    }
}
