//! A tool that forwards a call to an upstream MCP server. A shadow run neither starts nor contacts the server.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result};
use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, ErrorCode};
use rmcp::service::RunningService;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Value, json};
use tokio::process::Command;
use understudy_config::SecretSource;
use understudy_config::gate::McpToolConfig;
use understudy_gate_engine::{
    ResultState, Tool, ToolCall, ToolError, ToolSpec, WriteOutcome, WritePlan, WriteRecord, compute_digest,
};

use crate::outbound::{self, MAX_RESPONSE_BYTES, redact_and_truncate};

pub struct UpstreamMcpTool {
    spec: ToolSpec,
    config: McpToolConfig,
    api_key: Option<String>,
}

impl UpstreamMcpTool {
    pub fn new(spec: ToolSpec, config: &McpToolConfig) -> Result<Self> {
        Ok(Self { spec, config: config.clone(), api_key: config.api_key.as_ref().map(SecretSource::read).transpose()? })
    }

    /// Opens a new session. Each call uses its own, so that an expired session is never mistaken for a lost response.
    async fn open_session(&self) -> Result<RunningService<RoleClient, ()>> {
        if let Some(url) = &self.config.url {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            config.auth_header.clone_from(&self.api_key);
            // By default, the client resends a call in a new session after a 404 response.
            config.reinit_on_expired_session = false;
            let config = config.max_sse_event_size(MAX_RESPONSE_BYTES).max_json_response_size(MAX_RESPONSE_BYTES);
            return Ok(
                ().serve(StreamableHttpClientTransport::with_client(outbound::build_http_client()?, config)).await?,
            );
        }
        let (program, arguments) = self
            .config
            .command
            .iter()
            .find_map(|command_line| command_line.split_first())
            .context("mcp.command is empty")?;
        let mut command = Command::new(program);
        // The gate's environment contains the approvers' tokens, so pass only `PATH` and `pass_env`.
        let environment = env::vars_os().filter(|(name, _)| {
            name == "PATH" || self.config.pass_env.iter().any(|allowed_name| **allowed_name == *name)
        });
        command.args(arguments).env_clear().envs(environment);
        let child =
            TokioChildProcess::builder(command).stderr(Stdio::null()).max_line_length(MAX_RESPONSE_BYTES).spawn();
        Ok(().serve(child.with_context(|| format!("cannot start {program}"))?.0).await?)
    }

    /// Calls the upstream tool. The outer error means that the call was not sent; the inner error is the call's own.
    async fn call_upstream_tool(&self, call: &ToolCall) -> Result<Result<Value, ServiceError>, ToolError> {
        let build_connection_error =
            |error| ToolError::Unavailable(redact_and_truncate(&format!("cannot reach the MCP server: {error:#}")));
        let session = self.open_session().await.map_err(build_connection_error)?;
        let arguments = call.arguments.as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(self.config.tool.clone()).with_arguments(arguments);
        // Use the peer directly: the session's `call_tool` repeats the call as often as the server requests.
        Ok(session.peer().call_tool(request).await.map(|result| json!(result)))
    }
}

#[async_trait]
impl Tool for UpstreamMcpTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        self.call_upstream_tool(call)
            .await?
            .map_err(|error| ToolError::Unavailable(redact_and_truncate(&error.to_string())))
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let McpToolConfig { tool, command, url, .. } = &self.config;
        let mut plan = outbound::build_message_plan(
            "call",
            "mcp",
            vec![tool.clone()],
            json!({"tool": tool, "arguments": call.arguments}),
            call,
        );
        plan.precondition_digest = compute_digest(&(&plan.precondition_digest, command, url));
        Ok(plan)
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        if !outbound::is_plan_unchanged(self, call, approved_plan).await {
            return WriteOutcome::new_stale();
        }
        match self.call_upstream_tool(call).await {
            Err(tool_error) => tool_error.into(),
            Ok(Ok(result)) => {
                let parts = result["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
                let text = redact_and_truncate(&parts.collect::<Vec<_>>().join("\n"));
                // A tool that reports an error may have applied part of its change.
                if result["isError"] == true {
                    WriteOutcome::new_unknown(format!("the tool reported an error: {text}"))
                } else {
                    WriteOutcome::new_applied(format!("the tool answered: {text}"))
                }
            }
            // "Invalid params" is not a definite failure: a server can also return it for the tool's result.
            Ok(Err(ServiceError::McpError(error))) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                WriteOutcome::new_failed(format!(
                    "the server rejected the call: {}",
                    redact_and_truncate(&error.message)
                ))
            }
            Ok(Err(error)) => WriteOutcome::new_unknown(redact_and_truncate(&error.to_string())),
        }
    }

    async fn check_result(
        &self,
        applied_write: &WriteRecord,
        later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        let is_overwritten =
            outbound::find_overwrites(applied_write, later_writes).any(|write| write.context == applied_write.context);
        Ok(if is_overwritten { ResultState::Uncertain } else { ResultState::Present })
    }
}
