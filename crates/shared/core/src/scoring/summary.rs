//! A compact summary of a verdict row, with the fields needed for counts, rates and promotion status. Reports hold only
//! these summaries in memory.

use super::{ScoringRules, Verdict, VerdictFlag, VerdictReason, VerdictRow, compare_proposal};
use crate::Time;
use crate::action::{Action, ActionKind};
use crate::record::SKIPPED_ERROR_PREFIX;

/// The result of an agent's run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunStatus {
    Completed,
    Failed,
    /// The agent was not run.
    Skipped,
}

/// The subset of a [`VerdictRow`] that is used for aggregation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct VerdictSummary<'a> {
    pub incident_id: &'a str,
    pub agent: &'a str,
    pub agent_version: &'a str,
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub alertname: &'a str,
    pub started_at: Time,
    /// Whether the row is scored and its incident ended at least `count_after` ago, so that the exports for that day
    /// should have arrived.
    pub is_final: bool,
    pub run_status: RunStatus,
    /// The finish time of the run, if it precedes `started_at`. That happens when the alert's sender reported an
    /// incorrect start time.
    pub early_run_at: Option<Time>,
    pub proposed_kind: Option<ActionKind>,
    pub seconds_to_proposal: Option<u32>,
    /// The kind of on-call's last step.
    pub human_kind: Option<ActionKind>,
    pub seconds_to_fix: Option<u32>,
    pub verdict: Verdict,
    pub why: VerdictReason,
    pub inferred: bool,
    /// Whether the trivial baseline proposal, a restart of the target, would have agreed.
    pub restart_agrees: bool,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

impl<'a> VerdictSummary<'a> {
    pub fn from_row(row: &'a VerdictRow, rules: &ScoringRules, now: Time) -> Self {
        let compute_elapsed_seconds =
            |at: Time| (at >= row.started_at).then(|| (at - row.started_at).num_seconds().try_into().ok())?;
        let compare_restart =
            |target| compare_proposal(Some(&Action::new(ActionKind::RolloutRestart, target)), &row.steps, None, rules);
        let restarted_target = row.target.as_ref().filter(|_| row.get_human_kind() == Some(ActionKind::RolloutRestart));
        Self {
            incident_id: &row.incident_id,
            agent: &row.agent,
            agent_version: &row.agent_version,
            cluster: &row.cluster,
            namespace: row.get_namespace(),
            alertname: &row.alertname,
            started_at: row.started_at,
            is_final: row.verdict.is_scored() && row.ended_at.is_some_and(|end| end + rules.count_after <= now),
            run_status: match &row.error {
                None => RunStatus::Completed,
                Some(error) if error.starts_with(SKIPPED_ERROR_PREFIX) => RunStatus::Skipped,
                Some(_) => RunStatus::Failed,
            },
            early_run_at: row.proposed_at.filter(|&at| at < row.started_at),
            proposed_kind: row.get_proposed_kind(),
            seconds_to_proposal: row.proposed_at.and_then(compute_elapsed_seconds),
            human_kind: row.get_human_kind(),
            seconds_to_fix: row.steps.last().and_then(|step| compute_elapsed_seconds(step.at)),
            verdict: row.verdict,
            why: row.why,
            inferred: row.flags.contains(&VerdictFlag::Inferred),
            restart_agrees: restarted_target.cloned().map(compare_restart).map(VerdictReason::to_verdict)
                == Some(Verdict::Agree),
            tokens: row.tokens,
            cost: row.cost,
        }
    }

    /// Returns a copy whose strings are the results of `copy_string`, so that it can outlive its row.
    pub fn map_strings<'b>(self, copy_string: impl FnMut(&str) -> &'b str) -> VerdictSummary<'b> {
        let [incident_id, agent, agent_version, cluster, namespace, alertname] =
            [self.incident_id, self.agent, self.agent_version, self.cluster, self.namespace, self.alertname]
                .map(copy_string);
        VerdictSummary {
            incident_id,
            agent,
            agent_version,
            cluster,
            namespace,
            alertname,
            started_at: self.started_at,
            is_final: self.is_final,
            run_status: self.run_status,
            early_run_at: self.early_run_at,
            proposed_kind: self.proposed_kind,
            seconds_to_proposal: self.seconds_to_proposal,
            human_kind: self.human_kind,
            seconds_to_fix: self.seconds_to_fix,
            verdict: self.verdict,
            why: self.why,
            inferred: self.inferred,
            restart_agrees: self.restart_agrees,
            tokens: self.tokens,
            cost: self.cost,
        }
    }

    /// Returns the kind that the row is counted under: the proposed kind, or on-call's kind if there is no proposal.
    pub fn get_action_kind(&self) -> Option<ActionKind> {
        self.proposed_kind.or(self.human_kind)
    }

    pub fn is_same_incident(&self, other: &Self) -> bool {
        self.incident_id == other.incident_id && self.cluster == other.cluster
    }
}
