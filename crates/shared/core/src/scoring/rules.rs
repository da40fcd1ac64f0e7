//! The configurable time windows and tolerances used in scoring.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The `[scoring]` config section.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScoringRules {
    /// The window length for an incident that has neither journal entries nor `resolved_at`.
    #[serde(with = "humantime_serde")]
    pub assumed_window: Duration,
    /// How long before an incident's start an action is considered a possible fix. An alert starts only after its
    /// rule's `for` duration, so the problem begins before the alert.
    #[serde(with = "humantime_serde")]
    pub lead_time: Duration,
    /// The maximum expected difference between two clocks.
    #[serde(with = "humantime_serde")]
    pub clock_skew: Duration,
    /// The maximum delay between the merge of a pull request and its sync to the cluster.
    #[serde(with = "humantime_serde")]
    pub sync_lag: Duration,
    /// The minimum duration without entries that is treated as a gap in an audit log.
    #[serde(with = "humantime_serde")]
    pub audit_gap: Duration,
    /// The delay between the end of an incident and its addition to the counter, which allows that day's exports to
    /// arrive.
    #[serde(with = "humantime_serde")]
    pub count_after: Duration,
    /// The maximum difference between two replica counts that agree. On-call's counts are estimates, so a small
    /// difference is the same decision.
    pub replica_tolerance: u32,
    /// The maximum difference between two CPU or memory quantities that agree, as a fraction of the larger quantity.
    pub resource_tolerance: f64,
}

impl Default for ScoringRules {
    fn default() -> Self {
        Self {
            assumed_window: Duration::from_hours(2),
            lead_time: Duration::from_mins(15),
            clock_skew: Duration::from_mins(1),
            sync_lag: Duration::from_mins(30),
            audit_gap: Duration::from_mins(10),
            count_after: Duration::from_hours(24),
            replica_tolerance: 1,
            resource_tolerance: 0.25,
        }
    }
}
