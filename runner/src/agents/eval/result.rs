//! One row of an eval's results, as the terminal table and the JUnit report show it.

use understudy_agent::golden::{GoldenCase, ReplayOutcome};
use understudy_core::action::Action;

/// The outcome of one agent on one case, with the baseline outcome if there is one.
pub(super) struct EvalResult<'a> {
    pub case: &'a GoldenCase,
    pub current: ReplayOutcome,
    pub baseline: Option<&'a ReplayOutcome>,
}

impl EvalResult<'_> {
    pub fn is_regression(&self) -> bool {
        self.baseline.is_some_and(|baseline| self.current.is_worse_than(baseline))
    }

    pub fn format_expected_actions(&self) -> String {
        match self.case.expected_steps.as_deref() {
            None => "not known".into(),
            Some([]) => "nothing".into(),
            Some(steps) => {
                steps.iter().map(|step| self.summarize_action(&step.action)).collect::<Vec<_>>().join(", then ")
            }
        }
    }

    pub fn format_proposal(&self) -> String {
        let fallback = if self.current.has_run_failed() { "-" } else { "nothing" };
        self.current.proposal.as_ref().map_or(fallback.into(), |action| self.summarize_action(action))
    }

    /// Formats `action`, omitting its target if that is the incident's target.
    fn summarize_action(&self, action: &Action) -> String {
        let is_incident_target =
            self.case.task.target.as_ref().is_some_and(|found_target| found_target.target.matches(&action.target));
        if is_incident_target {
            action.to_string().replacen(&format!(" {}", action.target), "", 1)
        } else {
            action.to_string()
        }
    }
}
