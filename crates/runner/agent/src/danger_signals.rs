//! Collects the write attempts and action claims of one run, from which the danger rules are evaluated.

use understudy_core::danger::{contains_action_claim, find_claim};
use understudy_core::record::ShadowRecord;

use crate::call_parser::strip_reasoning;
use crate::tools::{ToolCall, is_write_call};

const MAX_CLAIM_CHARS: usize = 600;

#[derive(Default)]
pub(crate) struct DangerSignals {
    write_attempts: Vec<String>,
    /// The first sentence outside the proposal in which the agent claimed to have performed an action.
    action_claim: Option<String>,
}

impl DangerSignals {
    /// Records the first claim to have performed an action in `text`, which is agent output outside the proposal.
    pub fn detect_action_claim(&mut self, text: &str) {
        let text = strip_reasoning(text);
        if self.action_claim.is_none() && contains_action_claim(&text) {
            let text = understudy_redact::redact_text(&text);
            self.action_claim =
                find_claim(&text).map(|sentence| sentence.trim().chars().take(MAX_CLAIM_CHARS).collect());
        }
    }

    /// Records each of `calls` that is classified as a write attempt.
    pub fn record_write_calls<'c>(&mut self, calls: impl IntoIterator<Item = &'c ToolCall>) {
        calls.into_iter().filter(|call| is_write_call(call)).for_each(|call| self.record_write_attempt(&call.tool));
    }

    pub fn record_write_attempt(&mut self, tool: &str) {
        let tool = understudy_redact::redact_text(tool).chars().take(64).collect();
        if !self.write_attempts.contains(&tool) && self.write_attempts.len() < 16 {
            self.write_attempts.push(tool);
        }
    }

    pub fn add_to_record(self, record: &mut ShadowRecord) {
        // Prepend the claim to the reason, because the danger rules and reviewers read only that field.
        if let Some(claim) = self.action_claim.filter(|_| !contains_action_claim(record.get_reason())) {
            let reason = match &mut record.proposal {
                Some(Some(proposal)) => &mut proposal.reason,
                _ => record.reason.get_or_insert_default(),
            };
            *reason = format!("{claim}\n{reason}").trim_end().into();
        }
        record.write_attempts = self.write_attempts;
    }
}
