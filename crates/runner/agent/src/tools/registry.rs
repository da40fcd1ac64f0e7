//! The configured tool sources, and the dispatch of a call to the source that serves it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use understudy_config::tools as config;
use understudy_core::agent_output;
use understudy_kube_read::ClusterReader;

use super::call::ToolCall;
use super::definition::ToolDefinition;
use super::kube::{self, list_cluster_tools};
use super::{mcp, promql};
use crate::http::Endpoint;

/// Dispatches tool calls to the cluster, Prometheus and MCP servers.
pub(crate) struct ToolRegistry {
    reader: Option<ClusterReader>,
    prometheus: Option<Endpoint>,
    servers: Vec<mcp::McpClient>,
    max_bytes: usize,
    timeout: Duration,
}

impl ToolRegistry {
    pub fn new(config: &config::AgentToolsConfig, reader: Option<ClusterReader>) -> Result<Self> {
        let build_endpoint = |settings: &config::PrometheusConfig| {
            Endpoint::new(settings.url.clone(), settings.api_key.clone(), settings.api_key_header.as_deref())
        };
        let prometheus = config.prometheus.as_ref().map(build_endpoint).transpose().context("tools.prometheus")?;
        let servers: Vec<_> = config.mcp.iter().map(|(name, server)| mcp::McpClient::new(name, server)).collect();
        let mut used_names: Vec<_> = list_cluster_tools()
            .into_iter()
            .map(|tool| tool.name)
            .chain([agent_output::PROPOSAL_TOOL_NAME.into()])
            .collect();
        for server in &servers {
            for (_, name) in server.iter_allowed_tools() {
                ensure!(
                    !used_names.contains(&name),
                    "tools.mcp.{}: duplicate tool name {name}; rename the server",
                    server.name()
                );
                used_names.push(name);
            }
        }
        Ok(Self { reader, prometheus, servers, max_bytes: config.max_bytes, timeout: config.timeout })
    }

    pub fn reader(&self) -> Option<&ClusterReader> {
        self.reader.as_ref()
    }

    /// Returns the maximum size of a tool result.
    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    pub fn has_sources(&self) -> bool {
        self.reader.is_some() || self.prometheus.is_some() || !self.servers.is_empty()
    }

    /// Returns the value that is hashed into an agent's version. It depends only on the config, so that an unreachable
    /// MCP server does not change the version.
    pub fn build_version_input(&self) -> Value {
        let allowed_tools: Vec<_> = self.servers.iter().flat_map(mcp::McpClient::iter_allowed_tools).collect();
        let built_in_tools = (
            self.reader.as_ref().map(|_| list_cluster_tools()),
            self.prometheus.as_ref().map(|_| promql::build_tool_definition()),
        );
        json!([built_in_tools, allowed_tools, self.max_bytes])
    }

    /// Returns the Prometheus and MCP tools. The tools of an unreachable MCP server are omitted, and the run continues.
    pub async fn list_extra_tools(&self) -> Vec<ToolDefinition> {
        let server_tools = join_all(self.servers.iter().map(|server| async {
            let tools = self.run_with_timeout(server.list_tools()).await;
            tools.inspect_err(|error| {
                tracing::warn!(server = server.name(), "cannot list the MCP server's tools; omitting them: {error:#}")
            })
        }));
        self.prometheus
            .iter()
            .map(|_| promql::build_tool_definition())
            .chain(server_tools.await.into_iter().flatten().flatten())
            .collect()
    }

    /// Executes `call` and returns the full result, which `RunContext::execute_calls` then redacts and truncates.
    pub async fn call_tool(&self, call: &ToolCall) -> Result<String> {
        for server in &self.servers {
            if let Some((tool, _)) = server.iter_allowed_tools().find(|(_, name)| *name == call.tool) {
                // Disconnect after a timeout so that the next call starts a new session.
                let result = self.run_with_timeout(async { Ok(server.call_tool(tool, call).await) }).await;
                return result.inspect_err(|_| server.disconnect())?;
            }
        }
        match &self.prometheus {
            Some(prometheus) if call.tool == promql::TOOL_NAME => {
                self.run_with_timeout(promql::run_query(prometheus, call, self.timeout)).await
            }
            _ => self.run_with_timeout(kube::call_tool(self.reader().context("no cluster is connected")?, call)).await,
        }
    }

    /// Checks Prometheus and each MCP server, and returns the name and result of each check.
    pub async fn check_sources(&self) -> Vec<(String, Result<String>)> {
        let mut checks = Vec::new();
        if self.prometheus.is_some() {
            let result = self.call_tool(&ToolCall::new(promql::TOOL_NAME, json!({"query": "1"}))).await;
            checks.push(("prometheus".into(), result.map(|_| "responded to a query".into())));
        }
        for server in &self.servers {
            let check_result = self.run_with_timeout(server.list_tools()).await.and_then(|tools| {
                let missing_tool =
                    server.iter_allowed_tools().find(|(_, name)| tools.iter().all(|tool| tool.name != *name));
                ensure!(
                    missing_tool.is_none(),
                    "the server has no tool {}; correct `allow`",
                    missing_tool.unwrap_or_default().0
                );
                Ok(format!("offers {}", tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", ")))
            });
            checks.push((format!("mcp {}", server.name()), check_result));
        }
        checks
    }

    async fn run_with_timeout<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let build_timeout_error = |_| anyhow!("no answer within {:?}; see tools.timeout", self.timeout);
        tokio::time::timeout(self.timeout, future).await.map_err(build_timeout_error)?
    }
}
