//! A test fixture: an engine with mock tools that record their attempts, and a mock runner that each test configures.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use chrono::Utc;
use serde_json::{Value, json};
use tempfile::TempDir;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::incident::Incident;
use understudy_core::ledger::{Diff, GateDecision, LedgerEvent, SideEffect, WriteStatus};
use understudy_core::promotion::PromotionStatus;
use understudy_gate_engine::*;

#[derive(Default)]
pub struct MockState {
    /// The write key of each attempt, in order.
    pub attempted_keys: Vec<String>,
    /// The outcomes of the next attempts, popped from the end. For `None`, the attempt never returns.
    pub outcomes: Vec<Option<WriteOutcome>>,
    pub resolved_outcome: Option<WriteOutcome>,
    pub promotion_status: Value,
    pub is_alert_resolved: bool,
    pub is_runner_unreachable: bool,
    /// The `modified_at` that a shadow run reports, as with `replicas` below. The mock incident starts at the current
    /// time with two replicas.
    pub modified_at: Option<Time>,
    pub replicas: Option<u32>,
    /// Overrides the incident's default target, which has a replica count and a spec digest.
    pub target: Option<Value>,
    pub result_state: Option<ResultState>,
}

#[derive(Clone, Default)]
pub struct SharedMockState(Arc<Mutex<MockState>>);

impl SharedMockState {
    pub fn lock(&self) -> std::sync::MutexGuard<'_, MockState> {
        self.0.lock().unwrap()
    }
}

struct MockTool(ToolSpec, SharedMockState);

#[async_trait]
impl Tool for MockTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        Ok(json!({"asked": call.arguments, "password": "hunter2"}))
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let target_key = call.arguments["workload"].as_str().unwrap_or_default().to_owned();
        if target_key == "missing" {
            return Err(ToolError::MissingTarget("workload not found".into()));
        }
        let new_state = [("1".into(), call.arguments.as_object().unwrap().clone())].into();
        let undo = Some(UndoCall { tool: self.0.name.clone(), arguments: call.arguments.clone() });
        let plan = WritePlan::from_diff(Diff { new_state, affected_ids: vec!["1".into()], ..Diff::default() });
        let MockState { modified_at, replicas, .. } = *self.1.lock();
        Ok(WritePlan { target_key, undo, modified_at, replicas, spec_digest: Some("spec".into()), ..plan })
    }

    async fn apply_write(&self, call: &ToolCall, _: &WritePlan) -> WriteOutcome {
        self.1.lock().attempted_keys.push(call.key.clone());
        let outcome = self.1.lock().outcomes.pop();
        match outcome.unwrap_or(Some(WriteOutcome::new_applied("done"))) {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }

    async fn resolve_outcome(&self, _: &ToolCall, _: &WritePlan) -> Option<WriteOutcome> {
        self.1.lock().resolved_outcome.clone()
    }

    async fn check_result(&self, _: &WriteRecord, _: &[WriteRecord]) -> Result<ResultState, ToolError> {
        Ok(self.1.lock().result_state.unwrap_or(ResultState::Present))
    }
}

/// Derives each incident from its ID, which has the form `ALERTNAME` or `ALERTNAME@CLUSTER`.
#[async_trait]
impl RunnerApi for SharedMockState {
    async fn fetch_incident(&self, id: &str) -> Result<Option<Incident>, String> {
        let (mock, now) = (self.lock(), Utc::now());
        let (alertname, cluster) = id.split_once('@').unwrap_or((id, ""));
        let end = mock.is_alert_resolved.then_some(now);
        let episode =
            json!({"fingerprint": 1, "alertname": alertname, "first_start": now, "last_start": now, "last_end": end});
        let target = json!({"namespace": "shop", "workload": "web", "replicas": 2, "spec": "spec"});
        let target = mock.target.clone().unwrap_or(target);
        let incident = json!({
            "id": id, "cluster": cluster, "alertname": alertname, "target": target, "episodes": [episode],
        });
        if mock.is_runner_unreachable { Err("no runner".into()) } else { Ok(serde_json::from_value(incident).unwrap()) }
    }

    fn get_promotion_status(&self) -> Result<Option<Arc<PromotionStatus>>, String> {
        serde_json::from_value(self.lock().promotion_status.clone()).map_err(|error| error.to_string())
    }
}

pub struct EngineFixture {
    pub engine: Arc<Engine>,
    pub mock: SharedMockState,
    pub caller: Caller,
}

pub const NO_LIMITS_CONFIG: &str = "[gate]\ncool_down = '0s'\nmax_writes_per_hour = 1000\n";

pub fn format_promote_entry(action: &str, level: &str, date: &str) -> String {
    format!(
        "[[promote]]\nagent = 'bot'\nversion = '1'\nnamespace = 'shop'\naction = '{action}'\nlevel = '{level}'\ndate = {date}\n"
    )
}

pub fn build_promotion_status(level: &str) -> Value {
    let build_class_status = |kind| {
        json!({
            "agent": "bot", "agent_version": "1", "cluster": "", "action_kind": kind, "namespace": "shop",
            "samples": 20, "agreed": 20, "unscored": 0, "days": 10, "lower_bound": 0.8, "eligible": true,
            "blockers": [], "level": level, "alertnames": ["Down"], "ignored_lines": [],
        })
    };
    let classes = ["scale", "delete_pod"].map(build_class_status);
    json!({"v": 1, "generated_at": Utc::now(), "thresholds": {}, "classes": classes, "cleared": []})
}

pub fn build_alice_approval() -> ExecutionTrigger {
    ExecutionTrigger::Approve { approver: "alice".into(), reason: String::new() }
}

/// Asserts that `result` is [`Error::LateDecision`] and returns the status of its write.
#[track_caller]
pub fn expect_late_decision(result: Result<WriteRecord, Error>) -> WriteStatus {
    match result {
        Err(Error::LateDecision(write)) => write.status,
        other => panic!("expected Error::LateDecision, got {other:?}"),
    }
}

pub fn build_scale_arguments(replicas: u32) -> Value {
    json!({"namespace": "shop", "workload": "web", "replicas": replicas, "reason": "It is busy."})
}

impl EngineFixture {
    /// Opens a fixture in which both the config and the promotion status put the `scale` class at `level`.
    pub async fn open_at_level(directory: &TempDir, level: &str, config: &str) -> Self {
        let fixture =
            Self::open(directory, &format!("{config}\n{}", format_promote_entry("scale", level, "2020-01-01"))).await;
        fixture.mock.lock().promotion_status = build_promotion_status(level);
        fixture
    }

    pub async fn open(directory: &TempDir, config: &str) -> Self {
        let mock = SharedMockState::default();
        let build_trust_source = |decision| TrustSource::Config { decision, max_writes_per_hour: 1000 };
        let tools = [
            ("scale", SideEffect::SoftWrite, TrustSource::ClassPromotion(ActionKind::Scale)),
            ("delete_pod", SideEffect::Irreversible, TrustSource::ClassPromotion(ActionKind::DeletePod)),
            ("edit", SideEffect::Irreversible, TrustSource::ClassPromotion(ActionKind::Edit)),
            ("read", SideEffect::Read, build_trust_source(GateDecision::Shadow)),
            ("note", SideEffect::SoftWrite, build_trust_source(GateDecision::AutoPromote)),
        ];
        let tools = tools.map(|(name, side_effect, trust_source)| {
            let schema = json!({"properties": {"n": {"type": "integer"}}, "additionalProperties": false});
            let checks = DiffChecks { max_affected: 1, ..DiffChecks::default() };
            let spec =
                ToolSpec { name: name.into(), description: String::new(), schema, side_effect, trust_source, checks };
            Arc::new(MockTool(spec, mock.clone())) as Arc<dyn Tool>
        });
        let (config, runner) = (toml::from_str(config).unwrap(), Arc::new(mock.clone()));
        let engine = Engine::open(directory.path(), config, tools.into(), Some(runner)).await.unwrap();
        let relayed_caller = Caller::new_relayed("bot".into(), "bot".into(), "1".into());
        Self { engine, mock, caller: Caller { tools: vec!["*".into()], is_relayed: false, ..relayed_caller } }
    }

    pub async fn call_tool(&self, tool: &str, arguments: Value, incident_id: &str) -> Result<CallResponse, Error> {
        let context = [(INCIDENT_ID_KEY.into(), incident_id.into())].into();
        self.engine.call_tool(&self.caller, CallRequest { tool: tool.into(), arguments, context, id: None }).await
    }

    pub async fn propose_write(&self, tool: &str, arguments: Value) -> WriteRecord {
        match self.call_tool(tool, arguments, "Down").await.unwrap() {
            CallResponse::Write(write) => *write,
            CallResponse::Read(_) => panic!("expected a write from `{tool}`, got a read result"),
        }
    }

    pub async fn propose_scale(&self, replicas: u32) -> WriteRecord {
        self.propose_write("scale", build_scale_arguments(replicas)).await
    }

    pub fn count_attempts(&self) -> usize {
        self.mock.lock().attempted_keys.len()
    }

    pub async fn load_events(&self) -> Vec<LedgerEvent> {
        self.engine.get_reader().export_lines(0).await.unwrap().into_iter().map(|line| line.event).collect()
    }
}
