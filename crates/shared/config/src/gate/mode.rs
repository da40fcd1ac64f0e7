//! The `mode` key of a tool.

use serde::Deserialize;
use understudy_core::ledger::GateDecision;

/// How the gate decides on the writes of a configured tool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolMode {
    #[default]
    Shadow,
    Human,
    AgentReview,
    Auto,
}

impl From<ToolMode> for GateDecision {
    fn from(mode: ToolMode) -> Self {
        match mode {
            ToolMode::Shadow => Self::Shadow,
            ToolMode::Human => Self::HumanRequired,
            ToolMode::AgentReview => Self::AgentReview,
            ToolMode::Auto => Self::AutoPromote,
        }
    }
}
