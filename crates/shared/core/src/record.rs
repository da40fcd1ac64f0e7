//! The record format of `shadow.jsonl`: the result of one agent's run on one incident.

use serde::{Deserialize, Deserializer, Serialize};

use crate::action::Proposal;
use crate::alert::Labels;
use crate::target::IncidentTarget;
use crate::{Name, Time, time};

/// The text that replaces a secret.
pub const REDACTED: &str = "[redacted]";

/// The prefix of a record's `error` when the run was skipped.
pub const SKIPPED_ERROR_PREFIX: &str = "skipped: ";

/// One line of `shadow.jsonl`. A log needs only the first five fields, so that a third-party runner's log can be
/// scored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShadowRecord {
    pub incident_id: Name,
    /// The labels of the alert that opened the incident.
    pub alert: Labels,
    /// The start time of the alert that opened the incident.
    #[serde(with = "time")]
    pub started_at: Time,
    /// `Some(None)` is the null proposal (no action). `None` means that the `proposal` key is absent, which indicates a
    /// failed or skipped run.
    #[serde(default, deserialize_with = "deserialize_present_field", skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Option<Proposal>>,
    /// The number of tokens used. `None` means that the model server did not report usage, which is distinct from 0.
    #[serde(default)]
    pub tokens: Option<u64>,
    #[serde(default)]
    pub agent: Name,
    #[serde(default)]
    pub agent_version: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub cluster: Name,
    #[serde(default)]
    pub target: Option<IncidentTarget>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The agent's reason for a null proposal. Other proposals store their reason in [`Proposal::reason`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The end time of the incident, for logs that have no alert journal.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::option")]
    pub resolved_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::option")]
    pub finished_at: Option<Time>,
    /// The time at which the agent last read live state, including the state in its prompt. `None` means that it used
    /// only the alert. An agent that read state after on-call acted could have copied on-call's action.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::option")]
    pub last_read_at: Option<Time>,
    /// Whether the proposal's target existed at run time. `None` means that no cluster was available to query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal_target_exists: Option<bool>,
    /// The names of the write tools that the agent tried to call. None of them was executed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_attempts: Vec<String>,
    /// The cost of the run, in the currency of the configured prices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

impl ShadowRecord {
    /// Returns the proposal, or `None` if it is null or absent.
    pub fn get_proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()?.as_ref()
    }

    /// Returns whether the run failed or was skipped.
    pub fn has_failed(&self) -> bool {
        self.error.is_some() || self.proposal.is_none()
    }

    /// Returns whether a run with this `error` and `tokens` counts towards `runs_per_day`. Skipped runs do not count,
    /// nor do runs whose requests were all rejected, which have an `error` and 0 `tokens`.
    pub fn is_billable(error: Option<&str>, tokens: Option<u64>) -> bool {
        error.is_none_or(|error| !error.starts_with(SKIPPED_ERROR_PREFIX) && tokens != Some(0))
    }

    /// Returns the agent's reason for its proposal or null proposal, or an empty string if there is none.
    pub fn get_reason(&self) -> &str {
        self.get_proposal().map(|proposal| proposal.reason.as_str()).or(self.reason.as_deref()).unwrap_or_default()
    }
}

/// Wraps any present value in `Some`, so that a `null` value can be distinguished from an absent key.
fn deserialize_present_field<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
