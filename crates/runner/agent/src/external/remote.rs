//! The endpoint and the configured request fields of an `http`, `holmes` or `a2a` agent.

use anyhow::Result;
use serde_json::{Value, json};
use understudy_config::agents as config;

use crate::http::Endpoint;

/// An external agent that is accessed over HTTP.
pub(crate) struct RemoteAgent {
    endpoint: Endpoint,
    config: config::RemoteAgentConfig,
}

impl RemoteAgent {
    pub fn new(config: config::RemoteAgentConfig) -> Result<Self> {
        let endpoint = Endpoint::new(config.url.clone(), config.api_key.clone(), config.api_key_header.as_deref())?;
        Ok(Self { endpoint: endpoint.into_non_idempotent(), config })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Returns the settings that are hashed into the agent's version.
    pub fn build_version_input(&self) -> Value {
        json!([self.config.url, self.config.body, self.config.version])
    }

    /// Returns `body` with the fields of `config.body` added. Configured fields replace existing ones.
    pub fn merge_configured_fields(&self, mut body: Value) -> Value {
        for (key, value) in &self.config.body {
            body[key] = value.clone();
        }
        body
    }
}
