//! A fixture with a cluster, a runner and a gate in which `bot` is promoted for every action kind.

use chrono::Utc;
use serde_json::{Value, json};
use understudy_core::action::ActionKind;
use understudy_test_support::{
    Cluster, Gate, Runner, Time, build_down_webhook, create_workspace_command, path_to_str, read_json_lines,
    wait_for_value,
};

pub const GATE_USERNAME: &str = "system:serviceaccount:default:gate";

pub struct GateFixture {
    pub gate: Gate,
    pub runner: Runner,
    pub cluster: Cluster,
    alert_starts_at: Time,
}

impl GateFixture {
    /// Starts the fixture. `settings` holds additional TOML keys for the `[gate]` table.
    pub fn new(settings: &str) -> Self {
        let cluster = Cluster::start();
        cluster.run_kubectl("admin", "create namespace shop");
        cluster.run_kubectl("admin", "-n default create serviceaccount gate");
        cluster.run_kubectl(
            "admin",
            "create clusterrolebinding gate --clusterrole cluster-admin --serviceaccount default:gate",
        );
        let directory = cluster.directory();
        let runner = Runner::start(&directory.join("data"), &["--reports", path_to_str(directory)]);
        let entries = Gate::write_promotion_status(directory, &ActionKind::PROPOSABLE.map(ActionKind::as_str));
        let config = format!(
            "{entries}[gate]\nrunner_url = '{}'\npoll = '200ms'\ncool_down = '0s'\nmax_writes_per_hour = 1000\n{settings}",
            runner.url,
        );
        let mut command = Gate::build_serve_command(create_workspace_command("gate"), directory, &config);
        command.arg("--kubeconfig").arg(cluster.create_service_account_kubeconfig("default", "gate"));
        Self { gate: Gate::start_with_command(command), runner, cluster, alert_starts_at: Utc::now() }
    }

    /// Fires one alert for each label set in `labels`, and returns the `incident_id=ID` context of each incident.
    pub fn fire_alerts(&self, labels: &[Value]) -> Vec<String> {
        self.runner.post_webhook(&build_down_webhook(labels, self.alert_starts_at, true)).expect_success();
        let journal = read_json_lines(self.runner.data_directory.join("alerts.jsonl"));
        let format_context = |delivery: &Value| format!("incident_id={}", delivery["incident_id"].as_str().unwrap());
        journal[journal.len() - labels.len()..].iter().map(format_context).collect()
    }

    pub fn resolve_alert(&self, labels: Value) {
        self.runner.post_webhook(&build_down_webhook(&[labels], self.alert_starts_at, false)).expect_success();
    }

    /// Fires an alert for the Deployment `workload` in `shop`, calls `tool` for it as `bot`, and returns the report.
    pub fn propose_action(&self, tool: &str, workload: &str, arguments: Value) -> Value {
        self.propose_action_with_labels(build_deployment_labels(workload), tool, workload, arguments)
    }

    /// Like [`Self::propose_action`], but the alert has `labels`, which may identify a target other than `workload`.
    pub fn propose_action_with_labels(&self, labels: Value, tool: &str, workload: &str, mut arguments: Value) -> Value {
        (arguments["namespace"], arguments["workload"]) = ("shop".into(), workload.into());
        arguments.as_object_mut().unwrap().entry("reason").or_insert("It should help.".into());
        self.gate.call_tool(tool, arguments, &self.fire_alerts(&[labels])[0])
    }

    /// Waits until the Deployment `workload` has rolled out and has exactly one pod, and returns that pod.
    pub fn wait_for_single_pod(&self, workload: &str) -> Value {
        self.cluster.wait_for_rollout("shop", &format!("deployment/{workload}"));
        wait_for_value("the Deployment to have exactly one pod", || {
            match self.cluster.get_resource(&format!("-n shop pods -l app={workload}"))["items"].take() {
                Value::Array(mut pods) if pods.len() == 1 && pods[0]["metadata"]["deletionTimestamp"].is_null() => {
                    pods.pop()
                }
                _ => None,
            }
        })
    }

    /// Asserts that the write in `report` is pending, approves it as `alice`, and returns the result.
    pub fn approve_write(&self, report: &Value) -> Value {
        assert_eq!(report["status"], "pending", "{report:#}");
        self.gate.send_write_command("alice", "approve", report)
    }

    #[track_caller]
    pub fn approve_and_assert_applied(&self, report: &Value) {
        let result = self.approve_write(report);
        assert_eq!(result["status"], "applied", "{result:#}");
    }
}

pub fn build_deployment_labels(deployment: &str) -> Value {
    json!({"namespace": "shop", "deployment": deployment})
}
