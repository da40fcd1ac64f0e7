//! The retry policy: exponential backoff, extended to the delay that the server requests.
//!
//! Throughout this module, `retry_after` is the server's requested delay, or zero if it requested none.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use backon::{BackoffBuilder, BlockingRetryable, ExponentialBuilder, Retryable};
use chrono::{DateTime, Utc};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy(ExponentialBuilder);

impl RetryPolicy {
    /// Creates a policy whose backoff doubles from `min_delay` up to `max_delay`.
    pub const fn new(min_delay: Duration, max_delay: Duration) -> Self {
        Self(ExponentialBuilder::new().with_min_delay(min_delay).with_max_delay(max_delay).without_max_times())
    }

    /// Lengthens each backoff by a random 0 to 100 percent, so that concurrent clients do not retry simultaneously.
    pub const fn with_jitter(self) -> Self {
        Self(self.0.with_jitter())
    }

    /// Returns the delay before the retry with the zero-based `retry_index`, for callers that schedule retries
    /// themselves.
    pub fn compute_delay(&self, retry_index: usize, retry_after: Duration) -> Duration {
        self.0.build().nth(retry_index).expect("the number of retries is unlimited").max(retry_after)
    }

    /// Runs `operation`, and retries it up to `max_retries` times unless the delay would end after `deadline`.
    /// `get_retry_after` returns `None` for a permanent error.
    pub async fn retry_async<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        max_retries: usize,
        deadline: Instant,
        operation: impl FnMut() -> F,
        get_retry_after: impl Fn(&E) -> Option<Duration>,
    ) -> Result<T, E> {
        let adjust_delay = move |error: &E, backoff: Option<Duration>| {
            Some(backoff?.max(get_retry_after(error)?)).filter(|&delay| delay < deadline - Instant::now())
        };
        operation.retry(self.0.with_max_times(max_retries)).adjust(adjust_delay).await
    }

    /// Runs `operation`, and retries it up to `max_retries` times. `get_retry_after` returns `None` for a permanent
    /// error. `notify` receives the error and the delay before each retry.
    pub fn retry_blocking<T, E>(
        &self,
        max_retries: usize,
        operation: impl FnMut() -> Result<T, E>,
        get_retry_after: impl Fn(&E) -> Option<Duration>,
        notify: impl FnMut(&E, Duration),
    ) -> Result<T, E> {
        // backon's blocking API has no `adjust`, so the retry condition passes `retry_after` to the delay iterator.
        let retry_after = Mutex::new(Duration::ZERO);
        let lock_retry_after = || retry_after.lock().expect("the mutex is never poisoned");
        let delays = self.0.with_max_times(max_retries).build().map(|backoff| backoff.max(*lock_retry_after()));
        let is_transient = |error: &E| get_retry_after(error).map(|delay| *lock_retry_after() = delay).is_some();
        BlockingRetryable::retry(operation, delays).sleep(thread::sleep).when(is_transient).notify(notify).call()
    }
}

/// Parses `retry-after-ms`, or else `Retry-After` as seconds or as an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_header = |name: &str| headers.get(name)?.to_str().ok();
    let parse_delay = |name, units_per_second: f64| {
        Duration::try_from_secs_f64(get_header(name)?.parse::<f64>().ok()? / units_per_second).ok()
    };
    let parse_date_delay =
        || (DateTime::parse_from_rfc2822(get_header(RETRY_AFTER.as_str())?).ok()?.to_utc() - Utc::now()).to_std().ok();
    parse_delay("retry-after-ms", 1000.0).or_else(|| parse_delay(RETRY_AFTER.as_str(), 1.0)).or_else(parse_date_delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(1), Duration::from_millis(4));

    #[test]
    fn delay_doubles_up_to_max_delay_and_is_at_least_retry_after() {
        let policy = RetryPolicy::new(Duration::from_secs(2), Duration::from_secs(10));
        for (retry_index, retry_after, expected) in
            [(0, 0, 2), (2, 0, 8), (3, 0, 10), (999, 0, 10), (1, 3, 4), (1, 60, 60)]
        {
            assert_eq!(policy.compute_delay(retry_index, Duration::from_secs(retry_after)).as_secs(), expected);
        }
    }

    #[test]
    fn blocking_retry_stops_at_max_retries_or_permanent_error() {
        // Each error is its own `retry_after` in milliseconds.
        for (errors, expected_delays) in [([Some(0), Some(9), Some(0)], &[1, 9][..]), ([Some(0), None, None], &[1])] {
            let (mut errors, mut delays) = (errors.into_iter(), Vec::new());
            let result: Result<(), _> = POLICY.retry_blocking(
                2,
                || Err(errors.next().unwrap()),
                |error| error.map(Duration::from_millis),
                |_, delay| delays.push((delay.as_secs_f64() * 1000.0).round() as u64),
            );
            assert!(result.is_err());
            assert_eq!(delays, expected_delays);
        }
    }

    #[tokio::test]
    async fn async_retry_stops_at_max_retries_permanent_error_or_deadline() {
        for (retry_after, expected_attempt_count) in [(Some(0), 3), (None, 1), (Some(60), 1)] {
            let (mut attempt_count, deadline) = (0, Instant::now() + Duration::from_mins(1));
            let fail_attempt = || {
                attempt_count += 1;
                async { Err::<(), ()>(()) }
            };
            let result = POLICY.retry_async(2, deadline, fail_attempt, |()| retry_after.map(Duration::from_secs)).await;
            assert_eq!((result, attempt_count), (Err(()), expected_attempt_count));
        }
    }

    #[test]
    fn retry_after_is_parsed_as_seconds_milliseconds_or_date() {
        let parse_header = |name: &str, value: &str| {
            parse_retry_after(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(parse_header("retry-after", "7"), Some(Duration::from_secs(7)));
        assert_eq!(parse_header("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        assert_eq!([parse_header("retry-after", "-1"), parse_header("retry-after", "soon")], [None; 2]);
        let date = (Utc::now() + Duration::from_hours(1)).to_rfc2822();
        assert!(parse_header("retry-after", &date).is_some_and(|delay| (3500..=3600).contains(&delay.as_secs())));
    }
}
