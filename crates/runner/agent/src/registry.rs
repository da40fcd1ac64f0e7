//! Builds the configured agents and the resources that they share.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use understudy_config::{Config, agents};
use understudy_kube_read::ClusterReader;

use crate::agent::Agent;
use crate::resources::SharedResources;
use crate::trace;

/// Builds the agents in `config`, or a default `rules` agent if none is configured. If `data_directory` is given, runs
/// write their transcripts there.
pub fn build_agents(
    config: &Config,
    reader: Option<ClusterReader>,
    data_directory: Option<&Path>,
) -> Result<Vec<Agent>> {
    trace::init_tracing(config.runs.otlp_url.as_ref())?;
    let resources = Arc::new(SharedResources::new(config, reader, data_directory)?);
    let mut agents = config.agents.0.clone();
    if agents.is_empty() {
        agents.insert("rules".into(), agents::AgentConfig::Rules(agents::RulesAgentConfig::default()));
    }
    let build_agent =
        |(name, config): (String, _)| Agent::new(&name, config, &resources).with_context(|| format!("agents.{name}"));
    agents.into_iter().map(build_agent).collect()
}
