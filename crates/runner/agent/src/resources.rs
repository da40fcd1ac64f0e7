//! The resources that all agents of a process share.

use std::path::Path;

use anyhow::Result;
use understudy_config::Config;
use understudy_kube_read::ClusterReader;

use crate::archive::TranscriptArchive;
use crate::incident_history::{IncidentHistory, PastIncident};
use crate::runbooks::Runbooks;
use crate::task::AgentTask;
use crate::tools::ToolRegistry;
use crate::transcript::Transcript;

pub(crate) struct SharedResources {
    tools: ToolRegistry,
    runbooks: Runbooks,
    incident_history: Option<IncidentHistory>,
    archive: Option<TranscriptArchive>,
}

impl SharedResources {
    pub fn new(config: &Config, reader: Option<ClusterReader>, data_directory: Option<&Path>) -> Result<Self> {
        Ok(Self {
            tools: ToolRegistry::new(&config.tools, reader)?,
            runbooks: Runbooks::load(&config.runbooks)?,
            incident_history: config.runner.reports.as_deref().map(IncidentHistory::new),
            archive: data_directory.map(|data_directory| TranscriptArchive::new(data_directory, config)),
        })
    }

    pub fn tools(&self) -> &ToolRegistry {
        &self.tools
    }

    pub fn runbooks(&self) -> &Runbooks {
        &self.runbooks
    }

    /// Returns the past incidents that are relevant to `task`. The list is empty unless `runner.reports` is configured.
    pub async fn find_past_incidents(&self, task: &AgentTask) -> Vec<PastIncident> {
        let Some(incident_history) = &self.incident_history else { return Vec::new() };
        incident_history.find_relevant_incidents(task).await
    }

    /// Archives `transcript`. Does nothing if there is no data directory.
    pub async fn store_transcript(&self, transcript: Transcript) {
        if let Some(archive) = &self.archive {
            archive.store_transcript(transcript).await;
        }
    }
}
