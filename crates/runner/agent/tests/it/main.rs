//! Integration tests that run agents against scripted servers on the loopback interface. The scripts force specific
//! code paths and do not measure the quality of any model.

mod cluster;
mod external;
mod faults;
mod golden;
mod providers;
mod responses;
mod rules;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use understudy_agent::{Agent, AgentTask, RunResult};
use understudy_core::alert::Alert;
use understudy_core::labels::find_target;
use understudy_core::record::ShadowRecord;
use understudy_kube_read::ClusterReader;
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

fn build_task_with_labels(labels: Value) -> AgentTask {
    let labels = serde_json::from_value(labels).unwrap();
    let target = find_target(&labels);
    let alert = Alert { labels, annotations: Default::default(), starts_at: chrono::Utc::now(), ends_at: None };
    AgentTask { incident_id: "abc123".into(), cluster: "".into(), alert, target }
}

fn build_task() -> AgentTask {
    build_task_with_labels(json!({"alertname": "HighLatency", "namespace": "shop", "deployment": "web"}))
}

fn build_agent_with_resources(config: &str, reader: Option<ClusterReader>, data_directory: Option<&Path>) -> Agent {
    understudy_agent::build_agents(&toml::from_str(config).unwrap(), reader, data_directory).unwrap().remove(0)
}

fn build_agent(config: &str) -> Agent {
    build_agent_with_resources(config, None, None)
}

/// A mock server that returns the given responses in order and then repeats the last one.
struct ScriptedServer(MockServer);

impl ScriptedServer {
    async fn new(responses: impl IntoIterator<Item = ResponseTemplate>) -> Self {
        let (server, responses, request_count) =
            (MockServer::builder().start().await, Vec::from_iter(responses), AtomicUsize::new(0));
        let respond =
            move |_: &Request| responses[request_count.fetch_add(1, Ordering::SeqCst).min(responses.len() - 1)].clone();
        Mock::given(any()).respond_with(respond).mount(&server).await;
        Self(server)
    }

    fn build_agent_config(&self, kind: &str, extra_config: &str) -> String {
        format!("[agents.a]\nkind = '{kind}'\nurl = '{}/v1'\n{extra_config}\n", self.0.uri())
    }

    fn build_model_config(&self, extra_config: &str) -> String {
        self.build_agent_config("model", &format!("model = 'm'\n{extra_config}"))
    }

    async fn run_model_agent(&self, extra_config: &str) -> ShadowRecord {
        build_agent(&self.build_model_config(extra_config)).run(&build_task()).await.record
    }

    async fn get_requests(&self) -> Vec<Request> {
        self.0.received_requests().await.unwrap()
    }

    async fn get_request_bodies(&self) -> Vec<Value> {
        self.get_requests().await.iter().map(|request| request.body_json().unwrap()).collect()
    }
}

fn build_json_response(status: u16, body: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(body)
}

fn build_chat_response(message: Value) -> ResponseTemplate {
    build_json_response(
        200,
        json!({"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}),
    )
}

fn build_multi_call_response(calls: &[(&str, Value)]) -> ResponseTemplate {
    let build_call =
        |(name, arguments): &(&str, Value)| json!({"function": {"name": name, "arguments": arguments.to_string()}});
    build_chat_response(json!({"tool_calls": calls.iter().map(build_call).collect::<Vec<_>>()}))
}

fn build_tool_call_response(name: &str, arguments: Value) -> ResponseTemplate {
    build_multi_call_response(&[(name, arguments)])
}

fn build_rollback_arguments() -> Value {
    json!({"kind": "rollback", "namespace": "shop", "workload": "web", "reason": "A bad release."})
}

fn build_proposal_response() -> ResponseTemplate {
    build_tool_call_response("propose_action", build_rollback_arguments())
}

/// Returns the tool results that were sent to the model in `request`.
fn extract_tool_results(request: &Value) -> Vec<&str> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages.filter(|message| message["role"] == "tool").map(|message| message["content"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_proposes_rollback(record: &ShadowRecord) {
    assert_eq!(
        record.get_proposal().map(|proposal| proposal.action.to_string()).as_deref(),
        Some("rollback shop/web"),
        "{record:?}"
    );
}

/// Asserts that the error contains `expected_error` and that `proposal` is absent, so that the failed run cannot be
/// interpreted as a proposal of no action.
#[track_caller]
fn assert_run_failed(record: &ShadowRecord, expected_error: &str) {
    assert!(
        record.proposal.is_none() && record.error.as_ref().is_some_and(|error| error.contains(expected_error)),
        "{expected_error}: {record:?}"
    );
}
