//! The incident that an agent is asked to investigate.

use serde::{Deserialize, Serialize};
use understudy_core::Name;
use understudy_core::alert::Alert;
use understudy_core::target::IncidentTarget;

/// The input of a run: the state of an incident at the time it was opened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentTask {
    pub incident_id: Name,
    #[serde(default)]
    pub cluster: Name,
    pub alert: Alert,
    pub target: Option<IncidentTarget>,
}
