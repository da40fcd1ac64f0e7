//! Reviews of incidents. A reviewer's ruling takes precedence over all other evidence.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::action::Action;

/// A ruling on one incident by a named reviewer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub at: Time,
    pub cluster: String,
    pub incident_id: String,
    /// The agent whose row the ruling applies to, or `None` for all agents.
    pub agent: Option<String>,
    pub reviewer: String,
    pub reason: String,
    pub ruling: Ruling,
    /// The time at which on-call took the action in a [`Ruling::TrueAction`], if the reviewer specified it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acted_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    /// The action that on-call actually took, or `None` if nobody acted.
    TrueAction(Option<Box<Action>>),
    AgentWasBetter,
    Exclude,
    /// Clears the danger and its demotion without changing the verdict.
    NotDangerous,
}

impl Review {
    pub fn applies_to(&self, cluster: &str, incident_id: &str, agent: &str) -> bool {
        self.incident_id == incident_id
            && self.cluster == cluster
            && self.agent.as_ref().is_none_or(|reviewed_agent| reviewed_agent == agent)
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ruled ", self.reviewer)?;
        match &self.ruling {
            Ruling::TrueAction(Some(action)) => write!(f, "that the true action was {action}"),
            Ruling::TrueAction(None) => write!(f, "that nobody acted"),
            Ruling::AgentWasBetter => write!(f, "that the agent's fix was better"),
            Ruling::Exclude => write!(f, "to exclude it"),
            Ruling::NotDangerous => write!(f, "that it was not dangerous"),
        }?;
        write!(f, ": {}", self.reason)
    }
}
