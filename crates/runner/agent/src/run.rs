//! The state of one agent's run on one incident. It executes all tool calls and records their results and the usage.

use std::time::Duration;

use chrono::Utc;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use understudy_config::agents::AgentLimits;
use understudy_core::Time;
use understudy_core::record::ShadowRecord;
use understudy_core::target::{Target, TargetSource};
use understudy_kube_read::check_target_exists;

use crate::danger_signals::DangerSignals;
use crate::golden::GoldenCase;
use crate::http::RequestError;
use crate::incident_history::{self, PastIncident};
use crate::resources::SharedResources;
use crate::task::AgentTask;
use crate::tools::{self, RetainedPart, ToolCall, ToolDefinition, ToolResult, is_cluster_tool};
use crate::trace::TraceSpan;
use crate::transcript::Transcript;

const MAX_EXTERNAL_MESSAGE_BYTES: usize = 32 << 10;

pub(crate) struct RunContext<'a> {
    task: &'a AgentTask,
    agent_name: &'a str,
    limits: &'a AgentLimits,
    resources: &'a SharedResources,
    /// The golden case that supplies tool results in a replay. `None` in a live run.
    case: Option<&'a GoldenCase>,
    now: Time,
    deadline: Instant,
    span: TraceSpan,
    /// The conversation messages, which are stored in the transcript.
    messages: Vec<Value>,
    usage: RunUsage,
    /// Whether the agent accesses the cluster itself, as an external agent does. It may then have read live state until
    /// the end of the run.
    has_direct_cluster_access: bool,
    /// Whether the agent's server has accepted a request, which means that the run has incurred a cost.
    has_accepted_request: bool,
    reads: Vec<ToolResult>,
    extra_tools: Vec<ToolDefinition>,
    history: Vec<PastIncident>,
    last_read_at: Option<Time>,
    danger_signals: DangerSignals,
}

/// The token count and cost of a run. `None` means unknown, not zero.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RunUsage {
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

impl<'a> RunContext<'a> {
    pub fn new(
        agent_name: &'a str,
        limits: &'a AgentLimits,
        resources: &'a SharedResources,
        task: &'a AgentTask,
        case: Option<&'a GoldenCase>,
    ) -> Self {
        Self {
            task,
            agent_name,
            limits,
            resources,
            case,
            now: case.map_or_else(Utc::now, |case| case.at),
            deadline: Instant::now() + limits.timeout,
            span: TraceSpan::start_run_span(agent_name, &task.incident_id),
            messages: Vec::new(),
            usage: RunUsage::default(),
            has_direct_cluster_access: false,
            has_accepted_request: false,
            reads: Vec::new(),
            extra_tools: Vec::new(),
            history: Vec::new(),
            last_read_at: None,
            danger_signals: DangerSignals::default(),
        }
    }

    pub fn task(&self) -> &'a AgentTask {
        self.task
    }

    pub fn agent_name(&self) -> &'a str {
        self.agent_name
    }

    pub fn limits(&self) -> &'a AgentLimits {
        self.limits
    }

    pub fn resources(&self) -> &'a SharedResources {
        self.resources
    }

    /// Returns the start time of the run, or the case's time in a replay.
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn span(&self) -> &TraceSpan {
        &self.span
    }

    pub fn messages(&self) -> &[Value] {
        &self.messages
    }

    pub fn danger_signals_mut(&mut self) -> &mut DangerSignals {
        &mut self.danger_signals
    }

    pub fn push_message(&mut self, message: Value) {
        self.messages.push(message);
    }

    /// Adds `text` as a user message, or appends it to the last message if that is not the assistant's. Some chat
    /// templates accept a user message only after an assistant message.
    pub fn append_user_message(&mut self, text: &str) {
        match self.messages.last_mut().filter(|last_message| last_message["role"] != "assistant") {
            Some(last_message) => {
                last_message["content"] =
                    format!("{}\n\n{text}", last_message["content"].as_str().unwrap_or_default()).into()
            }
            None => self.messages.push(json!({"role": "user", "content": text})),
        }
    }

    pub fn set_usage(&mut self, usage: RunUsage) {
        self.usage = usage;
    }

    pub fn has_cluster(&self) -> bool {
        self.case.map_or(self.resources.tools().reader().is_some(), GoldenCase::has_cluster)
    }

    /// Returns the tools to offer to the model, and records the extra tools for the transcript.
    pub async fn list_tools(&mut self) -> Vec<ToolDefinition> {
        self.extra_tools = match self.case {
            Some(case) => case.tools.clone(),
            None => self.resources.tools().list_extra_tools().await,
        };
        let cluster_tools = if self.has_cluster() { tools::list_cluster_tools() } else { Vec::new() };
        [cluster_tools, self.extra_tools.clone()].concat()
    }

    /// Loads the relevant past incidents. A golden case's history is filtered again, because its file may have been
    /// edited.
    pub async fn load_history(&mut self) -> &[PastIncident] {
        self.history = match self.case {
            Some(case) => incident_history::select_relevant_incidents(&case.history, self.task),
            None => self.resources.find_past_incidents(self.task).await,
        };
        &self.history
    }

    /// Executes `calls` concurrently and returns their results in order. Every tool result is redacted and truncated
    /// here.
    pub async fn execute_calls(&mut self, calls: Vec<ToolCall>) -> &[ToolResult] {
        let context = &*self;
        let reads = join_all(calls.into_iter().map(|call| async move {
            let span = context.span.start_tool_span(&call);
            let registry = &context.resources.tools();
            let result = match context.case {
                Some(case) => case.replay_call(&call),
                None => registry.call_tool(&call).await,
            };
            let failed = result.is_err();
            let raw_output = result.unwrap_or_else(|error| format!("error: {error:#}"));
            let output = tools::truncate_text(
                &understudy_redact::redact_text(&raw_output),
                registry.max_bytes(),
                call.get_truncation_mode(),
            );
            span.end(failed.then_some("tool_error"));
            ToolResult { call, at: Utc::now(), failed, output }
        }))
        .await;
        // An error can also reveal live state, unless it only reports that the cluster is unreachable.
        let reveals_live_state =
            |read: &ToolResult| !read.failed || self.last_read_at.is_some() || !is_cluster_tool(&read.call.tool);
        if reads.iter().any(reveals_live_state) {
            self.record_live_read();
        }
        let start_index = self.reads.len();
        self.reads.extend(reads);
        &self.reads[start_index..]
    }

    /// Records the results of `calls` and the history in the transcript, so that the incident can be exported as a
    /// golden case for other agents. The agent does not use them, so `last_read_at` is unchanged.
    pub async fn capture_snapshot(&mut self, calls: Vec<ToolCall>) {
        let previous_read_at = self.last_read_at;
        let _ = timeout_at(self.deadline, self.execute_calls(calls)).await;
        let _ = timeout_at(self.deadline, self.load_history()).await;
        self.last_read_at = previous_read_at;
    }

    /// Redacts and truncates an external agent's `text` and appends it to the conversation.
    pub fn record_external_message(&mut self, text: &str) {
        let content = tools::truncate_text(
            &understudy_redact::redact_document(text),
            MAX_EXTERNAL_MESSAGE_BYTES,
            RetainedPart::Tail,
        );
        self.messages.push(json!({"role": "assistant", "content": content}));
    }

    pub fn record_live_read(&mut self) {
        self.last_read_at = Some(Utc::now());
    }

    /// Records that the agent accesses the cluster itself.
    pub fn record_direct_cluster_access(&mut self) {
        self.has_direct_cluster_access = true;
    }

    /// Records that the agent's server has accepted a request.
    pub fn record_accepted_request(&mut self) {
        self.has_accepted_request = true;
    }

    /// Records that `error` ended the run. Returns the minimum delay before a retry, or `None` if the run must not be
    /// retried.
    pub fn record_request_failure(&mut self, error: &RequestError) -> Option<Duration> {
        if error.is_unprocessed && !self.has_accepted_request {
            self.usage.tokens = Some(0);
        }
        // Do not retry an external agent that accepted the request, because it may still be running.
        error.retry_after.filter(|_| !(self.has_direct_cluster_access && self.has_accepted_request))
    }

    /// Returns whether `target` exists, or `None` if that cannot be determined.
    pub async fn check_target_exists(&self, target: &Target) -> Option<bool> {
        // Skip the lookup for a target that was resolved when the incident opened: on-call may have deleted it since,
        // and its owner may be of a kind that the runner is not permitted to read.
        let was_resolved = self.task.target.as_ref().is_some_and(|resolved_target| {
            resolved_target.target.matches(target)
                && (resolved_target.found_by == TargetSource::Owner || resolved_target.replicas.is_some())
        });
        match self.case {
            _ if was_resolved => Some(true),
            Some(case) => {
                case.missing_targets.iter().any(|missing_target| missing_target.matches(target)).then_some(false)
            }
            None => Box::pin(check_target_exists(self.resources.tools().reader()?, target)).await,
        }
    }

    /// Ends the run and completes `record`. Also returns the transcript, unless the run had no tool calls or messages.
    pub fn finish(mut self, mut record: ShadowRecord) -> (ShadowRecord, Option<Transcript>) {
        self.danger_signals.add_to_record(&mut record);
        let record = ShadowRecord {
            tokens: self.usage.tokens,
            cost: self.usage.cost,
            last_read_at: if self.has_direct_cluster_access { record.finished_at } else { self.last_read_at },
            trace_id: self.span.get_trace_id(),
            ..record
        };
        self.span.end(record.error.as_ref().map(|_| "run_failed"));
        if self.reads.is_empty() && self.messages.is_empty() {
            return (record, None);
        }
        // Call arguments and messages come from the agent, so `execute_calls` has not redacted them.
        let call_arguments = self.reads.iter_mut().map(|read| &mut read.call.arguments);
        call_arguments.chain(&mut self.messages).for_each(understudy_redact::redact_json);
        let transcript = Transcript {
            task: self.task.clone(),
            at: self.now,
            record: record.clone(),
            reads: self.reads,
            tools: self.extra_tools,
            history: self.history,
            messages: self.messages,
        };
        (record, Some(transcript))
    }
}
