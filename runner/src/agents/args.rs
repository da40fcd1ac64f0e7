//! The flags that select the agents and the cluster.

use std::path::PathBuf;

use anyhow::Result;
use understudy_agent::Agent;
use understudy_config::Config;
use understudy_kube_read::ClusterReader;
use understudy_storage::DataDirectory;

use super::model_override::ModelOverride;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "agents")]
pub struct AgentArgs {
    #[command(flatten)]
    model_override: ModelOverride,
    /// Read-only cluster credentials [default: KUBECONFIG, then the pod's service account, then no cluster]
    #[arg(long, env = "UNDERSTUDY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl AgentArgs {
    pub async fn connect_to_cluster(&self) -> Result<Option<ClusterReader>> {
        Ok(ClusterReader::connect(self.kubeconfig.as_deref()).await?)
    }

    /// Builds the selected agents. They store transcripts only if `data_directory` is given.
    pub fn build_agents(
        &self,
        config: &Config,
        data_directory: Option<&DataDirectory>,
        reader: Option<ClusterReader>,
    ) -> Result<Vec<Agent>> {
        understudy_agent::build_agents(
            &self.model_override.apply_to_config(config)?,
            reader,
            data_directory.map(DataDirectory::as_path),
        )
    }
}
