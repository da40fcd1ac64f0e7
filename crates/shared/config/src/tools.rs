//! The `[tools]` table: the data sources that agents may read in addition to the cluster, and the limits of a tool
//! call.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::endpoint::validate_command_or_url;
use crate::{SecretSource, validate_url};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentToolsConfig {
    /// The maximum size of one tool result.
    pub max_bytes: usize,
    /// The timeout of one tool call.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub prometheus: Option<PrometheusConfig>,
    pub mcp: BTreeMap<String, McpServerConfig>,
}

impl Default for AgentToolsConfig {
    fn default() -> Self {
        Self { max_bytes: 6000, timeout: Duration::from_secs(10), prometheus: None, mcp: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrometheusConfig {
    /// The base URL, without `/api/v1`.
    pub url: Url,
    pub api_key: Option<SecretSource>,
    pub api_key_header: Option<String>,
}

/// Configures an MCP server, which is either a `command` that uses the stdio transport or a `url` that uses streamable
/// HTTP.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServerConfig {
    pub command: Option<Vec<String>>,
    /// The environment variables that `command` inherits in addition to `PATH`.
    #[serde(default)]
    pub pass_env: Vec<String>,
    pub url: Option<Url>,
    /// The key to send as a bearer token.
    pub api_key: Option<SecretSource>,
    /// The allowlist of tools that are offered to agents and may be called. The server's read-only annotations are
    /// ignored.
    pub allow: Vec<String>,
}

impl McpServerConfig {
    fn validate(&self) -> Result<(), String> {
        if self.allow.is_empty() || self.allow.iter().any(|tool| tool.contains('*')) {
            return Err("allow: list each tool that agents may call, by its full name".into());
        }
        validate_command_or_url(self.command.as_deref(), self.url.as_ref())
    }
}

impl AgentToolsConfig {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if !(500..=1_000_000).contains(&self.max_bytes) {
            return Err("tools.max_bytes: must be between 500 and 1000000".into());
        }
        if self.timeout.is_zero() {
            return Err("tools.timeout: must be more than zero".into());
        }
        if let Some(prometheus) = &self.prometheus {
            validate_url(&prometheus.url).map_err(|message| format!("tools.prometheus.{message}"))?;
        }
        self.mcp
            .iter()
            .try_for_each(|(name, server)| server.validate().map_err(|message| format!("tools.mcp.{name}.{message}")))
    }
}
