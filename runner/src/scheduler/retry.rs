//! Retries a run after a transient failure, so that a short outage of the agent's server does not fail the incident.
//!
//! No record is written between attempts. The run therefore stays pending in the journal, and a restart resumes it.

use std::sync::Arc;
use std::time::Duration;

use understudy_common::retry::RetryPolicy;
use understudy_core::Time;
use understudy_core::record::ShadowRecord;

use super::job::IncidentJob;

/// How long a run may be retried. It is measured from the arrival of the incident's first alert, so a restart does not
/// reset it.
const RETRY_PERIOD: Duration = Duration::from_mins(30);
const RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_secs(2), Duration::from_mins(1));

/// A run that is waiting for its first attempt or for a retry.
pub struct PendingRun {
    job: Arc<IncidentJob>,
    failure_count: usize,
    /// The record of the latest attempt, with the total tokens and cost of all attempts.
    last_failure: Option<Box<ShadowRecord>>,
}

impl PendingRun {
    pub fn new(job: Arc<IncidentJob>) -> Self {
        Self { job, failure_count: 0, last_failure: None }
    }

    pub fn job(&self) -> &Arc<IncidentJob> {
        &self.job
    }

    /// Adds the tokens and cost of the earlier attempts to `record`, which is the latest attempt's record.
    pub fn add_earlier_usage(&self, record: &mut ShadowRecord) {
        if let Some(earlier) = &self.last_failure {
            record.tokens = record.tokens.zip(earlier.tokens).map(|(latest, earlier)| latest.saturating_add(earlier));
            record.cost = record.cost.into_iter().chain(earlier.cost).reduce(|latest, earlier| latest + earlier);
        }
    }

    /// Returns the exponential backoff delay before the next attempt, which is at least the server's `retry_after`.
    /// Returns `None` if that attempt would start after `RETRY_PERIOD`.
    pub fn compute_delay(&self, retry_after: Duration, now: Time) -> Option<Duration> {
        let delay = RETRY_POLICY.compute_delay(self.failure_count, retry_after);
        let remaining = (self.job.received_at() + RETRY_PERIOD - now).to_std().ok()?;
        (delay < remaining.min(RETRY_PERIOD)).then_some(delay)
    }

    pub fn set_failure(&mut self, record: ShadowRecord) {
        (self.failure_count, self.last_failure) = (self.failure_count + 1, Some(record.into()));
    }

    pub fn take_failure(&mut self) -> Option<ShadowRecord> {
        self.last_failure.take().map(|record| *record)
    }

    /// Returns whether this run is a retry that was still queued when `RETRY_PERIOD` expired.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.last_failure.is_some() && now > self.job.received_at() + RETRY_PERIOD
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn delay_doubles_up_to_max_delay_within_retry_period() {
        let received_at: Time = "2027-01-02T02:00:00Z".parse().unwrap();
        let delivery =
            json!({"incident_id": "a", "received_at": received_at, "alert": {"labels": {}, "starts_at": received_at}});
        let mut run = PendingRun::new(IncidentJob::new(serde_json::from_value(delivery).unwrap(), false, None).into());
        for expected in [2, 4, 8, 16, 32, 60, 60] {
            assert_eq!(run.compute_delay(Duration::ZERO, received_at), Some(Duration::from_secs(expected)));
            run.set_failure(ShadowRecord::default());
        }
        let compute_delay = |retry_after, elapsed| {
            run.compute_delay(Duration::from_mins(retry_after), received_at + Duration::from_mins(elapsed))
        };
        assert_eq!(compute_delay(10, 19), Some(Duration::from_mins(10)));
        assert_eq!([compute_delay(10, 20), compute_delay(0, 29), compute_delay(0, 31)], [None; 3]);
    }
}
