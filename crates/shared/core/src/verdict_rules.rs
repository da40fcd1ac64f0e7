//! The rules that are applied together to produce a verdict.

use crate::danger::DangerRules;
use crate::incident::IncidentRules;
use crate::scoring::ScoringRules;

/// The config sections that a verdict depends on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct VerdictRules<'a> {
    pub incidents: &'a IncidentRules,
    pub scoring: &'a ScoringRules,
    pub danger: &'a DangerRules,
}
