//! A tool call: who makes it, what the caller requests and what the tool receives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use understudy_core::action::ActionKind;
use understudy_core::actor::matches_wildcard;
use understudy_core::target::Target;
use understudy_core::{Name, Time};

/// Key-value pairs that identify the subject of a call. The calling application sets them; a model cannot.
pub type CallContext = BTreeMap<String, String>;

/// The [`CallContext`] key whose value is an incident ID.
pub const INCIDENT_ID_KEY: &str = "incident_id";

/// The identity and permissions of an authenticated caller.
#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    pub agent: Name,
    pub version: Name,
    /// Patterns for the tools that the caller may call, in which `*` matches any text.
    pub tools: Vec<String>,
    pub context: CallContext,
    pub max_calls_per_hour: Option<u32>,
    /// Whether the writes of an autonomous class execute without a call to `promote`.
    pub auto_promote: bool,
    /// Whether the gate relays an earlier proposal. A target that is missing now may have existed when the agent ran.
    pub is_relayed: bool,
}

impl Caller {
    /// Creates the caller as which the gate relays an earlier proposal. `auto_promote` is set because no agent is
    /// connected to call `promote`.
    pub fn new_relayed(name: String, agent: Name, version: Name) -> Self {
        let (tools, context) = (ActionKind::PROPOSABLE.map(|kind| kind.as_str().into()).into(), CallContext::new());
        Self { name, agent, version, tools, context, max_calls_per_hour: None, auto_promote: true, is_relayed: true }
    }

    pub(crate) fn can_call(&self, tool: &str) -> bool {
        self.tools.iter().any(|pattern| matches_wildcard(pattern, tool))
    }
}

#[derive(Debug, Clone, Default)]
pub struct CallRequest {
    pub tool: String,
    pub arguments: Value,
    pub context: CallContext,
    /// An optional request ID chosen by the application. Calls with the same ID are deduplicated without a time limit.
    pub id: Option<String>,
}

/// The input to a tool. It is identical in the shadow run and in every attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub key: String,
    pub at: Time,
    pub arguments: Value,
    /// The target of the incident that the call's context identifies.
    #[serde(rename = "about")]
    pub incident_target: Option<Target>,
}
