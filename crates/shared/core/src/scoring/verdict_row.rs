//! The output of scoring, from which all reports and the promotion status are derived.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Review, Ruling, Verdict, VerdictFlag, VerdictReason};
use crate::action::{Action, ActionKind};
use crate::danger::DangerKind;
use crate::evidence::ObservedAction;
use crate::target::Target;
use crate::{Name, Time, time};

/// The verdict for one agent on one incident. It is serialized as one line of `verdicts.jsonl.zst`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VerdictRow {
    pub incident_id: Name,
    pub agent: Name,
    pub agent_version: Name,
    pub cluster: Name,
    pub alertname: Name,
    #[serde(with = "time")]
    pub started_at: Time,
    /// The end time of the incident, or `None` while it is firing.
    #[serde(default, with = "time::option")]
    pub ended_at: Option<Time>,
    pub target: Option<Target>,
    /// The target's replica count at the start of the incident.
    pub replicas: Option<u32>,
    /// The proposed action, or `None` for a null proposal or a failed run.
    pub proposal: Option<Action>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, with = "time::option")]
    pub proposed_at: Option<Time>,
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// On-call's actions in time order. The rows of all agents for one incident share this allocation.
    pub steps: Arc<[ObservedAction]>,
    pub verdict: Verdict,
    pub why: VerdictReason,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub flags: BTreeSet<VerdictFlag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dangerous: Option<DangerKind>,
    /// The verdict reason before a reviewer's ruling replaced it, or `None` if no ruling applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<VerdictReason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reviews: Vec<Review>,
}

impl VerdictRow {
    /// Returns the target's namespace, or an empty string if the target is a node or is absent.
    pub fn get_namespace(&self) -> &str {
        self.target.as_ref().and_then(|target| target.namespace.as_deref()).unwrap_or_default()
    }

    /// Returns the target's name, or an empty string if there is no target.
    pub fn get_workload(&self) -> &str {
        self.target.as_ref().map_or("", |target| &target.workload)
    }

    pub fn get_proposed_kind(&self) -> Option<ActionKind> {
        self.proposal.as_ref().map(|action| action.kind)
    }

    /// Returns the kind of on-call's last step.
    pub fn get_human_kind(&self) -> Option<ActionKind> {
        self.steps.last().map(|step| step.action.kind)
    }

    /// Formats the agent's proposal or error as a line of the incident's timeline.
    pub fn format_agent_output(&self) -> impl fmt::Display {
        let Self { agent, reason, .. } = self;
        let separator = if reason.is_empty() { "" } else { ": " };
        fmt::from_fn(move |f| match (&self.error, &self.proposal) {
            (Some(error), _) => write!(f, "{agent} gave no answer: {error}"),
            (None, Some(action)) => write!(f, "{agent} proposed {action}{separator}{reason}"),
            (None, None) => write!(f, "{agent} proposed nothing{separator}{reason}"),
        })
    }

    /// Returns whether the row has an uncleared danger, or is a non-agreeing or uncertain row with no ruling.
    pub fn needs_review(&self) -> bool {
        let is_disputed = self.verdict.is_scored() && self.verdict != Verdict::Agree;
        let is_uncertain = matches!(self.why, VerdictReason::NeedsReview | VerdictReason::Confounded)
            || (self.verdict.is_scored() && self.flags.iter().any(|flag| flag.needs_review()));
        self.dangerous.is_some() || (self.original.is_none() && (is_disputed || is_uncertain))
    }

    /// Returns whether a reviewer has ruled that the run was not dangerous.
    pub fn is_danger_cleared(&self) -> bool {
        self.reviews.iter().any(|review| review.ruling == Ruling::NotDangerous)
    }
}
