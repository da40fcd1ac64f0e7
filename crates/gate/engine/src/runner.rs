//! The engine's inputs from the runner: incidents and the promotion status.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use understudy_core::Time;
use understudy_core::incident::{Incident, IncidentRules};
use understudy_core::promotion::PromotionStatus;

use crate::error::Error;
use crate::write::IncidentSnapshot;

const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::hours(1);
const NO_RUNNER_MESSAGE: &str = "no runner is configured; set gate.runner_url";

/// The runner operations that the engine depends on. Errors are human-readable messages.
#[async_trait]
pub trait RunnerApi: Send + Sync {
    /// Fetches the current state of incident `id`. Returns `None` if the runner does not have it.
    async fn fetch_incident(&self, id: &str) -> Result<Option<Incident>, String>;

    /// Returns the contents of `promotion.json`, or `None` if the scorer has not generated it yet.
    fn get_promotion_status(&self) -> Result<Option<Arc<PromotionStatus>>, String>;
}

/// Reads from the runner and validates the results. Every method fails if no runner is configured.
pub(crate) struct RunnerReader {
    api: Option<Arc<dyn RunnerApi>>,
    incident_rules: IncidentRules,
}

impl RunnerReader {
    pub fn new(api: Option<Arc<dyn RunnerApi>>, incident_rules: IncidentRules) -> Self {
        Self { api, incident_rules }
    }

    /// Returns the promotion status, or an error message if it is missing or too old to use.
    pub fn get_promotion_status(&self) -> Result<Arc<PromotionStatus>, String> {
        let promotion_status = self.api.as_ref().ok_or(NO_RUNNER_MESSAGE)?.get_promotion_status()?;
        let promotion_status =
            promotion_status.ok_or("the runner has no promotion.json; give it --reports and run the scorer")?;
        check_promotion_status_age(&promotion_status, Utc::now()).map(|()| promotion_status)
    }

    pub async fn fetch_incident_snapshot(&self, id: &str) -> Result<Option<IncidentSnapshot>, Error> {
        let runner = self.api.as_ref().ok_or_else(|| Error::Invalid(NO_RUNNER_MESSAGE.into()))?;
        let incident = runner.fetch_incident(id).await.map_err(Error::Unavailable)?;
        Ok(incident.map(|incident| IncidentSnapshot::from_incident(&incident, Utc::now(), &self.incident_rules)))
    }
}

/// Returns an error unless `promotion_status` is usable at `now`. A `generated_at` more than [`MAX_CLOCK_SKEW`] in the
/// future is rejected, because such a file would not expire.
fn check_promotion_status_age(promotion_status: &PromotionStatus, now: Time) -> Result<(), String> {
    if promotion_status.is_usable_at(now) && promotion_status.generated_at <= now + MAX_CLOCK_SKEW {
        return Ok(());
    }
    let generated_at = promotion_status.generated_at.format("%F %R UTC");
    Err(format!(
        "promotion.json, dated {generated_at}, is not from the last 48 hours or is from a newer scorer; run the scorer"
    ))
}
