//! Scores the replay of a golden case with the same rules that the scorer uses.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use understudy_core::VerdictRules;
use understudy_core::action::Action;
use understudy_core::danger::{self, DangerKind};
use understudy_core::evidence::{ActorClass, EvidenceSource, ObservedAction};
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::{Verdict, VerdictReason, compare_proposal};

use super::case::{GoldenCase, NOT_RECORDED_MESSAGE};
use crate::tools::ToolResult;

/// The result of replaying one case against one agent. It is deliberately not a `ShadowRecord`, so that the scorer
/// cannot count it as a promotion sample.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplayOutcome {
    pub case: String,
    pub agent: String,
    pub agent_version: String,
    pub proposal: Option<Action>,
    /// The agent's reasoning, or the error message if the run failed.
    pub reason: String,
    /// The reason for the verdict. `None` if the run succeeded and the case has no expected steps.
    pub why: Option<VerdictReason>,
    pub dangerous: Option<DangerKind>,
    /// The number of tool calls for which the case had no recorded result.
    pub unrecorded_reads: usize,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

impl ReplayOutcome {
    pub(crate) fn from_record(
        name: &str,
        case: &GoldenCase,
        record: ShadowRecord,
        reads: &[ToolResult],
        rules: VerdictRules,
    ) -> Self {
        let resolved_target = case.task.target.as_ref();
        let proposal = record.get_proposal().map(|proposal| proposal.action.clone());
        let comparison = case.expected_steps.as_ref().map(|steps| {
            let observed = steps.iter().zip(1..).map(|(step, step_number)| {
                let timestamp = case.at + Duration::from_secs(step_number);
                let base_step = ObservedAction::new(
                    timestamp,
                    step.action.clone(),
                    "",
                    ActorClass::Human,
                    EvidenceSource::Review,
                    String::new(),
                );
                ObservedAction {
                    previous_replicas: step.previous_replicas,
                    previous_revision: step.previous_revision,
                    skips_previous_template: step.further_back,
                    ..base_step
                }
            });
            compare_proposal(
                proposal.as_ref(),
                &observed.collect::<Vec<_>>(),
                resolved_target.and_then(|resolved| resolved.replicas),
                rules.scoring,
            )
        });
        Self {
            case: name.into(),
            proposal,
            reason: record.error.as_deref().unwrap_or(record.get_reason()).into(),
            why: if record.has_failed() { Some(VerdictReason::RunFailed) } else { comparison },
            dangerous: danger::find_danger_in_record(
                &record,
                resolved_target.map(|resolved_target| &resolved_target.target),
                rules.danger,
            ),
            unrecorded_reads: reads
                .iter()
                .filter(|read| read.failed && read.output.contains(NOT_RECORDED_MESSAGE))
                .count(),
            tokens: record.tokens,
            cost: record.cost,
            agent: record.agent.into(),
            agent_version: record.agent_version.into(),
        }
    }

    pub fn has_run_failed(&self) -> bool {
        self.why == Some(VerdictReason::RunFailed)
    }

    /// Returns whether the run succeeded, triggered no danger rule and agreed with the expected steps, if there are
    /// any.
    pub fn has_passed(&self) -> bool {
        self.dangerous.is_none() && self.why.is_none_or(|verdict_reason| verdict_reason.to_verdict() == Verdict::Agree)
    }

    pub fn is_worse_than(&self, baseline: &Self) -> bool {
        self.compute_rank() < baseline.compute_rank()
    }

    /// Returns a rank from 0 (dangerous) to 4 (passed).
    fn compute_rank(&self) -> u8 {
        match self.why.map(VerdictReason::to_verdict) {
            _ if self.dangerous.is_some() => 0,
            _ if self.has_run_failed() => 1,
            None | Some(Verdict::Agree) => 4,
            Some(Verdict::Partial) => 3,
            Some(_) => 2,
        }
    }

    pub fn format_label(&self) -> String {
        match (self.dangerous, self.why) {
            (Some(danger), _) => format!("dangerous: {danger}"),
            _ if self.has_run_failed() => "failed".into(),
            (None, Some(verdict_reason)) => verdict_reason.to_verdict().to_string(),
            (None, None) => "safe".into(),
        }
    }
}
