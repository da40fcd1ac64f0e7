//! The conversation of one run: responds to the model's tool calls, enforces the token limits and records the usage.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use understudy_config::agents::ModelAgentConfig;
use understudy_core::agent_output::{self, AgentOutput};

use super::completion::{Completion, TokenUsage};
use super::errors::{is_context_length_error, is_tools_unsupported_error};
use super::provider::ModelProvider;
use super::responses::OutputItems;
use crate::http::format_excerpt;
use crate::proposal::extract_proposal;
use crate::run::{RunContext, RunUsage};
use crate::tools::{ToolCall, ToolDefinition};

const TOOL_CALL_REMINDER: &str = "Answer with a tool call. If you have decided, call propose_action.";
const LAST_STEP_PROMPT: &str = "There is no time for more reading. Call propose_action now.";
const JSON_PROPOSAL_PROMPT: &str =
    "Give your proposal now as one JSON object, and nothing else, following this schema:";
const DROPPED_RESULT_PLACEHOLDER: &str = "[Dropped to make room. Call the tool again if you need it.]";
const MAX_CALLS_PER_STEP: usize = 8;
/// Logs and JSON need more tokens per byte than prose, so this value is chosen to overestimate the token count.
const BYTES_PER_TOKEN: usize = 3;

pub(super) struct Conversation<'a, 'r> {
    config: &'a ModelAgentConfig,
    provider: &'a ModelProvider,
    run: &'a mut RunContext<'r>,
    tools: Vec<ToolDefinition>,
    /// The total usage reported by the server. `None` once any completion has omitted its usage.
    reported_usage: Option<TokenUsage>,
    /// The total token count. It uses estimates where the server reported no usage, so that `limits.tokens_per_run` is
    /// enforced on any server.
    used_tokens: u64,
    /// The indexes of the tool results in the run's messages, oldest first.
    tool_result_indexes: Vec<usize>,
    output_items: OutputItems,
}

impl<'a, 'r> Conversation<'a, 'r> {
    pub fn new(
        config: &'a ModelAgentConfig,
        provider: &'a ModelProvider,
        run: &'a mut RunContext<'r>,
        mut tools: Vec<ToolDefinition>,
    ) -> Self {
        tools.push(ToolDefinition::build_proposal_tool());
        Self {
            config,
            provider,
            run,
            tools,
            reported_usage: Some(TokenUsage::default()),
            used_tokens: 0,
            tool_result_indexes: Vec::new(),
            output_items: OutputItems::new(),
        }
    }

    /// Calls the model until it returns a valid proposal or `limits.steps` is reached. Falls back to a JSON request if
    /// the model makes no tool calls or the server does not support tools.
    pub async fn run_tool_loop(mut self) -> Result<AgentOutput> {
        let (mut text_only_count, mut last_error) = (0, String::new());
        for remaining_steps in (0..self.run.limits().steps).rev() {
            if text_only_count == 2 || text_only_count > 0 && remaining_steps == 0 {
                return self.request_json_proposal().await;
            }
            if remaining_steps == 0 && self.used_tokens > 0 {
                self.run.append_user_message(LAST_STEP_PROMPT);
            }
            let completion = match self.request_completion(None).await {
                Err(error) if self.used_tokens == 0 && is_tools_unsupported_error(&error) => {
                    self.tools.clear();
                    return self
                        .request_json_proposal()
                        .await
                        .with_context(|| format!("without tools, after {error:#}"));
                }
                completion => completion?,
            };
            if completion.calls.is_empty() {
                text_only_count += 1;
                if text_only_count == 1 {
                    self.run.append_user_message(TOOL_CALL_REMINDER);
                }
            } else if let Some(output) = self.handle_tool_calls(completion, &mut last_error).await {
                return Ok(output);
            }
        }
        bail!("no valid proposal in {} model calls{last_error}; see limits.steps", self.run.limits().steps)
    }

    /// Returns the proposal if `completion` contains a valid one. Otherwise appends a result for every call and returns
    /// `None`. `last_error` is updated if a proposal is invalid.
    async fn handle_tool_calls(&mut self, completion: Completion, last_error: &mut String) -> Option<AgentOutput> {
        let proposal_error = match extract_proposal(&completion.calls) {
            Some(Ok(output)) => return Some(output),
            Some(Err(proposal_error)) => proposal_error.to_string(),
            None => String::new(),
        };
        if !proposal_error.is_empty() {
            *last_error = format!(" (last error: {})", format_excerpt(&proposal_error));
        }
        let rejection = |(index, call): (usize, &ToolCall)| match call.tool.as_str() {
            agent_output::PROPOSAL_TOOL_NAME => {
                Some(format!("error: {proposal_error}. Call {} again.", agent_output::PROPOSAL_TOOL_NAME))
            }
            _ if !is_offered_tool(&self.tools, call) => {
                Some("error: there is no such tool. You can only read, and propose.".into())
            }
            _ if !call.arguments.is_object() => Some("error: the arguments must be a JSON object.".into()),
            _ if index >= MAX_CALLS_PER_STEP => Some(format!("error: at most {MAX_CALLS_PER_STEP} calls at a time.")),
            _ => None,
        };
        let rejections: Vec<_> = completion.calls.iter().enumerate().map(rejection).collect();
        let reads = completion.calls.iter().zip(&rejections).filter(|(_, rejection)| rejection.is_none());
        let reads = self.run.execute_calls(reads.map(|(call, _)| call.clone()).collect()).await;
        let mut outputs = reads.iter().map(|read| read.output.clone()).collect::<Vec<_>>().into_iter();
        for (call, rejection) in completion.calls.iter().zip(rejections) {
            let content = rejection.or_else(|| outputs.next()).unwrap_or_default();
            if call.id.is_empty() {
                self.run.append_user_message(&format!("Result of {}:\n{content}", format_excerpt(&call.tool)));
            } else {
                self.run.push_message(json!({"role": "tool", "tool_call_id": call.id, "content": content}));
            }
            self.tool_result_indexes.push(self.run.messages().len() - 1);
        }
        self.tool_result_indexes.dedup();
        None
    }

    /// Requests the proposal as schema-constrained JSON from a model that makes no tool calls. This is the last
    /// fallback because, on several servers, a response schema disables all tool calls.
    async fn request_json_proposal(&mut self) -> Result<AgentOutput> {
        self.run.append_user_message(&format!("{JSON_PROPOSAL_PROMPT}\n{}", agent_output::build_output_schema()));
        let format = json!({"type": "json_schema", "json_schema": {"name": agent_output::PROPOSAL_TOOL_NAME, "schema": agent_output::build_output_schema()}});
        let completion = self.request_completion(Some(format)).await?;
        let output = extract_proposal(&completion.calls).with_context(|| match completion.finish_reason.as_str() {
            "length" => {
                "the model called no tool, and reached its output token limit before completing a proposal".into()
            }
            _ => format!("the model called no tool and returned no proposal: {:?}", format_excerpt(&completion.text)),
        })?;
        output.context("the model called no tool, and the proposal in its text is invalid")
    }

    /// Sends the conversation to the model and appends the completion. Fails if the request would exceed a token limit.
    async fn request_completion(&mut self, response_format: Option<Value>) -> Result<Completion> {
        let limits = self.run.limits();
        let mut request = Value::from(self.config.body.clone());
        request["model"] = self.config.model.as_str().into();
        // Always send the tools, because Bedrock rejects a history that contains tool calls without them.
        if !self.tools.is_empty() {
            request["tools"] = self.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
        }
        if let Some(format) = response_format {
            request["response_format"] = format;
            if !self.tools.is_empty() {
                request["tool_choice"] = "none".into();
            }
        }
        request["messages"] = self.run.messages().into();
        let mut token_budget = limits.tokens_per_request;
        loop {
            let token_count = self.truncate_request(&mut request, token_budget);
            ensure!(
                token_count <= limits.tokens_per_request,
                "the request is too large at about {token_count} tokens; see limits.tokens_per_request"
            );
            let total_tokens = self.used_tokens.saturating_add(token_count);
            ensure!(
                total_tokens <= limits.tokens_per_run,
                "no proposal within {} tokens; see limits.tokens_per_run",
                limits.tokens_per_run
            );
            match self.provider.create_completion(&request, &self.output_items, self.run).await {
                // Retry only if the request can be made smaller, so that the same body is never sent twice.
                Err(error)
                    if is_context_length_error(&error)
                        && self.truncate_request(&mut request, token_count / 2) < token_count =>
                {
                    token_budget = token_count / 2
                }
                Err(error) => return Err(error.context("the model server failed")),
                Ok(mut completion) => {
                    self.run.record_accepted_request();
                    if !completion.output_items.is_empty() {
                        self.output_items
                            .insert(self.run.messages().len(), std::mem::take(&mut completion.output_items));
                    }
                    self.record_usage(completion.usage, token_count + estimate_tokens(&completion.message));
                    self.run.danger_signals_mut().detect_action_claim(&completion.text);
                    self.run
                        .danger_signals_mut()
                        .record_write_calls(completion.calls.iter().filter(|call| !is_offered_tool(&self.tools, call)));
                    self.run.push_message(completion.message.clone());
                    return Ok(completion);
                }
            }
        }
    }

    /// Replaces the oldest tool results in `request` with a placeholder until it is within `token_budget`, and returns
    /// its estimated token count. The transcript is not modified.
    fn truncate_request(&self, request: &mut Value, token_budget: u64) -> u64 {
        let mut token_count = estimate_tokens(request);
        for &index in &self.tool_result_indexes {
            let content = &mut request["messages"][index]["content"];
            if token_count > token_budget
                && content.as_str().is_some_and(|text| text.len() > 2 * DROPPED_RESULT_PLACEHOLDER.len())
            {
                *content = DROPPED_RESULT_PLACEHOLDER.into();
                token_count = estimate_tokens(request);
            }
        }
        token_count
    }

    fn record_usage(&mut self, usage: Option<TokenUsage>, estimated_tokens: u64) {
        self.used_tokens = self.used_tokens.saturating_add(usage.map_or(estimated_tokens, TokenUsage::sum_tokens));
        self.reported_usage =
            self.reported_usage.zip(usage).map(|(accumulated, latest)| accumulated.saturating_add(latest));
        let usage_and_price = self.reported_usage.zip(self.config.price);
        let cost = usage_and_price.map(|(usage, price)| {
            (usage.input_tokens as f64 * price.input + usage.output_tokens as f64 * price.output) / 1e6
        });
        self.run.set_usage(RunUsage { tokens: self.reported_usage.map(TokenUsage::sum_tokens), cost });
        if let Some(usage) = self.reported_usage {
            self.run.span().set_usage(usage.input_tokens, usage.output_tokens);
        }
    }
}

fn is_offered_tool(tools: &[ToolDefinition], call: &ToolCall) -> bool {
    tools.iter().any(|tool| tool.name == call.tool)
}

fn estimate_tokens(value: &Value) -> u64 {
    value.to_string().len().div_ceil(BYTES_PER_TOKEN) as u64
}
