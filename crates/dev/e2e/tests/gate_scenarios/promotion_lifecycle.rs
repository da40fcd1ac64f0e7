//! Promotes a class from shadow to autonomous and then demotes it, with a scripted model, the real scorer, and the gate
//! command and service account from the Helm chart.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use chrono::Utc;
use serde_json::{Value, json};
use understudy_test_support::{
    Cluster, CommandRunExt, Gate, Runner, ScriptedModel, build_down_webhook, build_proposal_completion,
    create_score_command, format_days_from_now, path_to_str, read_text, read_verdicts_csv, resolve_project_path,
    wait_for_value, wait_until, write_file,
};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use super::audit::assert_every_write_was_authorized;
use super::fixture::build_deployment_labels;
use crate::pod_emulator;

/// Allows promotion after three samples on one day. The default thresholds would take weeks.
const BASE_CONFIG: &str = "
    [incidents]
    flap_window = '0s'
    [promotion]
    min_samples = 3
    min_days = 1
    min_lower_bound = 0.1
    sample_window = '0s'
    [gate]
    poll = '200ms'
    url = 'https://gate.example.com'
";
/// The incident index, setup arguments and kubectl arguments of on-call changes that only remove a field, and therefore
/// leave no timestamp in `managedFields`.
const CONCURRENT_CHANGES: [(usize, &str, &str); 2] = [
    (7, "set env deployment/web-7 KEPT=1 DROPPED=1", "set env deployment/web-7 DROPPED-"),
    (8, "rollout pause deployment/web-8", "rollout resume deployment/web-8"),
];
const DANGEROUS_INCIDENT_INDEX: usize = 9;
const POST_DEMOTION_INCIDENT_INDEX: usize = 10;

struct PromotionFixture {
    gate: Option<Gate>,
    runner: Runner,
    cluster: Cluster,
    webhook_server: MockServer,
    config: String,
    reports_directory: PathBuf,
}

pub fn check_promotion_and_demotion() {
    let cluster = Cluster::start();
    (0..=POST_DEMOTION_INCIDENT_INDEX).for_each(|index| cluster.create_deployment("shop", &format!("web-{index}"), 1));
    let on_call_commands =
        Mutex::new(BTreeMap::from(CONCURRENT_CHANGES.map(|(index, setup_arguments, removal_arguments)| {
            cluster.run_kubectl("alice", &format!("-n shop {setup_arguments}"));
            let mut command = cluster.create_kubectl_command("alice");
            command.args(["-n", "shop"]).args(removal_arguments.split(' '));
            (index, command)
        })));
    let model = ScriptedModel::start(move |request| {
        // The prompt also lists earlier incidents, so the highest index identifies the current one.
        let prompt = request["messages"].to_string();
        let index = (0..=POST_DEMOTION_INCIDENT_INDEX).rfind(|index| prompt.contains(&format!("web-{index}"))).unwrap();
        on_call_commands.lock().unwrap().remove(&index).map(|mut command| command.run());
        let (workload, replicas) = (format!("web-{index}"), if index == DANGEROUS_INCIDENT_INDEX { 0 } else { 2 });
        build_proposal_completion(
            json!({"kind": "scale", "namespace": "shop", "workload": workload, "replicas": replicas, "reason": "Busy."}),
        )
    });
    let (reports_directory, config) =
        (cluster.directory().join("reports"), write_file(cluster.directory().join("runner.toml"), BASE_CONFIG));
    let kubeconfig = cluster.get_kubeconfig_path("admin");
    let flags = [
        "--reports",
        path_to_str(&reports_directory),
        "--config",
        path_to_str(&config),
        "--kubeconfig",
        path_to_str(&kubeconfig),
    ];
    let runner = Runner::start(&cluster.directory().join("data"), &[&flags[..], &model.get_runner_flags()].concat());
    let webhook_server = futures::executor::block_on(async {
        let webhook_server = MockServer::builder().start().await;
        Mock::given(any()).respond_with(ResponseTemplate::new(200)).mount(&webhook_server).await;
        webhook_server
    });
    let mut fixture = PromotionFixture {
        gate: None,
        runner,
        cluster,
        webhook_server,
        config: format!("{BASE_CONFIG}{}", Gate::IDENTITIES_CONFIG),
        reports_directory,
    };
    fixture.deploy_gate();

    // At the shadow level the gate has no write permission, so it predicts the diff without a dry run, and on-call
    // makes the change.
    for index in 0..3 {
        fixture.run_incident(index, |fixture, report| {
            assert_eq!(
                fixture.get_gate().send_write_command("alice", "approve", &report)["status"],
                "shadow",
                "{report:#}"
            );
            assert_eq!(
                report["diff"]["new_state"],
                json!({format!("shop/Deployment/web-{index}"): {"spec.replicas": 2}})
            );
            assert_eq!(report["diff"]["metadata"]["dry_run"], false);
            fixture.cluster.run_kubectl("alice", &format!("-n shop scale deployment/web-{index} --replicas 2"));
        });
    }
    fixture.promote_class("promoted");
    for (operation, is_allowed) in [
        ("patch deployments --subresource scale -n shop", true),
        ("patch deployments --subresource scale -n default", false),
        ("patch deployments -n shop", false),
        ("delete pods -n shop", false),
        ("patch nodes", false),
        ("get secrets -n shop", false),
    ] {
        let mut can_i_command = fixture.cluster.create_kubectl_command("understudy.understudy-gate");
        assert_eq!(
            can_i_command.args(["auth", "can-i"]).args(operation.split(' ')).try_run().is_ok(),
            is_allowed,
            "{operation}"
        );
    }

    for index in 3..6 {
        fixture.run_incident(index, |fixture, report| {
            let key = report["idempotency_key"].as_str().unwrap();
            assert_eq!(
                (&report["decision"], fixture.fetch_replica_count(index)),
                (&json!("human_required"), 1),
                "{report:#}"
            );
            fixture.wait_for_notice(&format!("from runner:scripted\\nhttps://gate.example.com/writes/{key}"));
            assert!(
                fixture
                    .get_gate()
                    .create_client_command("alice", &["show", key])
                    .run()
                    .contains("Agreed with on-call in 3 of 3")
            );
            fixture.get_gate().create_client_command("alice", &["approve", key]).run();
            assert_eq!(fixture.fetch_replica_count(index), 2);
        });
    }
    fixture.promote_class("autonomous");
    fixture.run_incident(6, |fixture, report| {
        assert_eq!(report["decision"], "auto_promote", "{report:#}");
        fixture.wait_for_notice("Applied with no approver: scale shop/web-6");
        assert_eq!(fixture.fetch_replica_count(6), 2);
    });
    // On-call modifies the target while the agent is running.
    for (index, ..) in CONCURRENT_CHANGES {
        fixture.run_incident(index, |_, report| assert_eq!(report["decision"], "human_required", "{report:#}"));
    }

    // The scorer does not run between these two incidents, so the gate must apply the demotion itself.
    fixture.run_incident(DANGEROUS_INCIDENT_INDEX, |_, report| {
        assert_eq!(report["objections"][0]["check"], "out_of_bounds", "{report:#}")
    });
    fixture.run_incident(POST_DEMOTION_INCIDENT_INDEX, |fixture, report| {
        assert!(report["detail"].as_str().unwrap().contains("the class was demoted"), "{report:#}");
        assert_eq!(fixture.get_gate().send_write_command("alice", "approve", &report)["status"], "shadow");
    });
    fixture.wait_for_notice("was demoted on");
    assert!((7..=POST_DEMOTION_INCIDENT_INDEX).all(|index| fixture.fetch_replica_count(index) == 1));

    let class_status = fixture.run_scorer();
    assert_eq!(
        (&class_status["level"], &class_status["demotion"]["cause"]),
        (&json!("shadow"), &json!({"dangerous": "out_of_bounds"}))
    );
    // The gate's writes must not be attributed to on-call, either from the audit log or from the watcher without a
    // ledger.
    let watcher_only_output = fixture.cluster.directory().join("watched");
    fixture.runner.wait_for_watcher();
    create_score_command(&fixture.runner.data_directory, &watcher_only_output)
        .args(["--now", &format_days_from_now(1)])
        .run();
    for rows in [read_verdicts_csv(&fixture.reports_directory), read_verdicts_csv(&watcher_only_output)] {
        let gate_acted_rows = rows.iter().filter(|row| row["why"] == "gate_acted" && row["human_kind"].is_empty());
        assert_eq!(gate_acted_rows.count(), 4, "{rows:#?}");
    }
    let username = "system:serviceaccount:understudy:understudy-gate";
    let mut codes: Vec<_> =
        assert_every_write_was_authorized(&fixture.cluster, username, fixture.get_gate()).into_values().collect();
    codes.iter_mut().for_each(|codes| codes.retain(|&code| code != 409));
    assert_eq!(codes, [[200]; 4]);
}

impl PromotionFixture {
    fn get_gate(&self) -> &Gate {
        self.gate.as_ref().unwrap()
    }

    /// Installs or upgrades the chart with the current config, and starts the gate from its pod spec.
    fn deploy_gate(&mut self) {
        self.gate = None;
        let values = json!({"image": {"repository": "understudy"}, "gate": {"enabled": true}, "config": self.config});
        let mut helm = self.cluster.create_helm_command("admin");
        helm.args([
            "upgrade",
            "--install",
            "understudy",
            "--namespace",
            "understudy",
            "--create-namespace",
            "--values",
        ]);
        helm.arg(write_file(self.cluster.directory().join("values.json"), values.to_string()));
        helm.arg(resolve_project_path("deploy/helm/understudy")).run();
        let deployment = self.cluster.get_resource("-n understudy deployment understudy-gate");
        let mut command =
            pod_emulator::build_container_command(&self.cluster, "understudy", &deployment["spec"]["template"]["spec"]);
        command.env("UNDERSTUDY_RUNNER_URL", &self.runner.url).env("UNDERSTUDY_WEBHOOK_URL", self.webhook_server.uri());
        command.envs(Gate::build_token_variables());
        self.gate = Some(Gate::start_with_command(command));
    }

    /// Fires an alert for the Deployment `web-{index}`, calls `on_report` with the gate's report on the proposal, and
    /// then resolves the alert.
    fn run_incident(&self, index: usize, on_report: impl FnOnce(&Self, Value)) {
        let (labels, starts_at) = ([build_deployment_labels(&format!("web-{index}"))], Utc::now());
        self.runner.post_webhook(&build_down_webhook(&labels, starts_at, true)).expect_success();
        let summary = wait_for_value("the gate to decide", || {
            let newest_write = self.get_gate().send_get("alice", "/v1/writes").into_json()["writes"].get(0).cloned();
            newest_write.filter(|report| report["call"]["arguments"]["workload"] == labels[0]["deployment"])
        });
        let path = format!("/v1/writes/{}", summary["call"]["key"].as_str().unwrap());
        let mut report = self.get_gate().send_get("alice", &path).into_json()["write"].take();
        (report["idempotency_key"], report["diff"]) = (report["call"]["key"].take(), report["plan"]["diff"].take());
        on_report(self, report);
        self.runner.post_webhook(&build_down_webhook(&labels, starts_at, false)).expect_success();
    }

    /// Runs the scorer and returns the status of the first class in `promotion.json`.
    fn run_scorer(&self) -> Value {
        self.cluster.wait_for_audit_entry();
        let mut scorer = create_score_command(&self.runner.data_directory, &self.reports_directory);
        scorer.arg("--config").arg(write_file(self.cluster.directory().join("scorer.toml"), &self.config));
        scorer.arg("--evidence").arg(self.cluster.get_audit_log_path()).args(["--ledger", &self.get_gate().url]);
        scorer.args(["--now", &(Utc::now() + chrono::TimeDelta::seconds(1)).to_rfc3339()]);
        scorer
            .env(
                "UNDERSTUDY_LEDGER_TOKEN",
                pod_emulator::read_secret(&self.cluster, "understudy", "understudy-ledger", "token"),
            )
            .run();
        serde_json::from_str::<Value>(&read_text(self.reports_directory.join("promotion.json"))).unwrap()["classes"][0]
            .take()
    }

    /// Adds the `[[promote]]` entry that the scorer suggests, asserts that the class reaches `expected_level`, and
    /// redeploys the gate.
    fn promote_class(&mut self, expected_level: &str) {
        let class_status = self.run_scorer();
        let entry = class_status["config_line"]
            .as_str()
            .unwrap_or_else(|| panic!("{class_status:#} {:#?}", read_verdicts_csv(&self.reports_directory)));
        self.config += &format!("{entry}\n");
        assert_eq!(self.run_scorer()["level"], expected_level);
        self.deploy_gate();
    }

    fn fetch_replica_count(&self, index: usize) -> u64 {
        self.cluster.get_resource(&format!("-n shop deployment web-{index}"))["spec"]["replicas"].as_u64().unwrap()
    }

    fn wait_for_notice(&self, text: &str) {
        wait_until(text, || {
            let notices = futures::executor::block_on(self.webhook_server.received_requests()).unwrap();
            notices.iter().any(|notice| String::from_utf8_lossy(&notice.body).contains(text))
        });
    }
}
