//! An MCP client that exposes only the tools in the server's `allow` list, regardless of what the server advertises.

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::Value;
use tokio::sync::Mutex;
use understudy_config::SecretSource;
use understudy_config::tools::McpServerConfig;
use understudy_kube_read::iter_items;

use super::call::ToolCall;
use super::definition::ToolDefinition;
use crate::credentials::CredentialMasker;
use crate::http::{self, MAX_RESPONSE_BYTES, format_excerpt};
use crate::process;

const MAX_DESCRIPTION_CHARS: usize = 1000;

pub(super) struct McpClient {
    name: String,
    config: McpServerConfig,
    /// Opened on first use, shared by all runs and reopened after a failure.
    session: Mutex<Option<Arc<McpSession>>>,
}

struct McpSession {
    client: RunningService<RoleClient, ()>,
    tools: Vec<ToolDefinition>,
}

impl McpClient {
    pub fn new(name: &str, config: &McpServerConfig) -> Self {
        Self { name: name.into(), config: config.clone(), session: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the server's name and the model-facing name of each allowed tool.
    pub fn iter_allowed_tools(&self) -> impl Iterator<Item = (&str, String)> {
        self.config.allow.iter().map(|tool| {
            let name = format!("{}_{tool}", self.name);
            (
                tool.as_str(),
                name.chars()
                    .map(
                        |character| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' },
                    )
                    .take(64)
                    .collect(),
            )
        })
    }

    pub async fn list_tools(&self) -> Result<Vec<ToolDefinition>> {
        Ok(self.get_or_open_session().await?.tools.clone())
    }

    pub async fn call_tool(&self, tool: &str, call: &ToolCall) -> Result<String> {
        let arguments = call.arguments.as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let result = match self.get_or_open_session().await?.client.call_tool(request).await {
            Ok(result) => serde_json::to_value(result)?,
            Err(error) => {
                if !matches!(error, ServiceError::McpError(_)) {
                    self.disconnect();
                }
                return Err(self.sanitize_error(&error));
            }
        };
        let mut parts: Vec<_> = iter_items(&result["content"]).map(extract_text).collect();
        parts.extend(result.get("structuredContent").filter(|_| parts.is_empty()).map(Value::to_string));
        let masker = self.build_masker();
        let parts: Vec<_> =
            parts.iter().map(|part| understudy_redact::redact_document(&masker.mask_response(part))).collect();
        let text = parts.join("\n");
        ensure!(result["isError"] != true, "{}", masker.mask_error(&text));
        Ok(text)
    }

    /// Discards the session so that the next call reconnects. Calls in progress continue to use the old session.
    pub fn disconnect(&self) {
        if let Ok(mut session) = self.session.try_lock() {
            *session = None;
        }
    }

    async fn get_or_open_session(&self) -> Result<Arc<McpSession>> {
        let mut cached_session = self.session.lock().await;
        if let Some(session) = cached_session.as_ref().filter(|session| !session.client.is_transport_closed()) {
            return Ok(session.clone());
        }
        let client = self.connect().await?;
        let server_tools = client
            .list_all_tools()
            .await
            .map_err(|error| self.sanitize_error(&error))
            .context("cannot list its tools")?;
        let tools = self.iter_allowed_tools().filter_map(|(server_tool_name, name)| {
            let tool = server_tools.iter().find(|tool| tool.name == server_tool_name)?;
            let description = understudy_redact::redact_text(tool.description.as_deref().unwrap_or_default());
            let description = description.chars().take(MAX_DESCRIPTION_CHARS).collect();
            Some(ToolDefinition { name, description, parameters: (*tool.input_schema).clone().into() })
        });
        Ok(cached_session.insert(Arc::new(McpSession { tools: tools.collect(), client })).clone())
    }

    async fn connect(&self) -> Result<RunningService<RoleClient, ()>> {
        let Some(url) = &self.config.url else {
            let command_line = self.config.command.as_deref().unwrap_or_default();
            let child = TokioChildProcess::builder(process::build_command(command_line, &self.config.pass_env));
            // Discard the server's stderr, because it is not redacted.
            let child = child.stderr(Stdio::null()).max_line_length(MAX_RESPONSE_BYTES).spawn();
            let (child, _) = child
                .with_context(|| format!("cannot start {:?}", command_line.first().map_or_default(String::as_str)))?;
            return ().serve(child).await.map_err(|error| self.sanitize_error(&error));
        };
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .max_sse_event_size(MAX_RESPONSE_BYTES)
            .max_json_response_size(MAX_RESPONSE_BYTES);
        if let Some(key) = self.config.api_key.as_ref().map(SecretSource::read).transpose()? {
            config = config.auth_header(key);
        }
        let transport = StreamableHttpClientTransport::with_client(http::get_client()?, config);
        ().serve(transport).await.map_err(|error| self.sanitize_error(&error))
    }

    fn build_masker(&self) -> CredentialMasker {
        CredentialMasker::new(self.config.api_key.as_ref(), &self.config.pass_env)
    }

    /// Masks the credentials in `error` and removes the Rust type name with which rmcp prefixes transport errors.
    fn sanitize_error(&self, error: &impl std::error::Error) -> anyhow::Error {
        let text = self.build_masker().mask_error(&error.to_string());
        anyhow!(format_excerpt(text.rsplit("] error: ").next().unwrap_or_default()))
    }
}

fn extract_text(part: &Value) -> String {
    let text = part["text"].as_str().or(part["resource"]["text"].as_str());
    text.map_or_else(|| format!("[{} left out]", part["type"].as_str().unwrap_or("content")), Into::into)
}
