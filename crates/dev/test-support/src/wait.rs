//! Polling helpers, so that tests wait for a condition instead of sleeping for a fixed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test reaches this timeout, so it is set high enough for a heavily loaded machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `poll` until it returns `Some`, and returns that value. Panics after `WAIT_TIMEOUT`; `description` completes
/// the message "timed out waiting for ...".
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}");
        // The interval grows with the elapsed time, so short waits have low latency and long waits use little CPU.
        sleep((started_at.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(250)));
    }
}

/// Polls `condition` until it returns true. Times out like [`wait_for_value`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}
