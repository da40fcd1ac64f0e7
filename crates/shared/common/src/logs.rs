//! Logging to standard error, as text on a terminal and as JSON otherwise.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;

/// Installs the global subscriber. `UNDERSTUDY_LOG` sets the filter, for example `debug` or
/// `info,understudy_agent=debug`.
pub fn init_logging() {
    // Library logs are off by default: libraries log every retry, and some log unredacted response bodies.
    let build_default_filter = || EnvFilter::new("off,understudy=info,runner=info,gate=info,actix_server=error");
    let filter = EnvFilter::try_from_env("UNDERSTUDY_LOG").unwrap_or_else(|_| build_default_filter());
    // If standard error is closed or full, reporting that internal error on standard error would panic.
    let subscriber = tracing_subscriber::fmt().with_writer(stderr).with_env_filter(filter).log_internal_errors(false);
    if stderr().is_terminal() {
        subscriber.with_target(false).init()
    } else {
        subscriber.json().flatten_event(true).init()
    }
}

/// Rate-limits one kind of log message with a fixed window. Metrics and data files still count every event.
#[derive(Debug, Default)]
pub struct LogRateLimiter(Mutex<Option<(Instant, u32)>>);

impl LogRateLimiter {
    const MAX_MESSAGES_PER_WINDOW: u32 = 100;
    const WINDOW_DURATION: Duration = Duration::from_secs(10);

    /// Counts one message, and returns whether it is within the current window's limit and may be logged.
    pub fn try_acquire(&self) -> bool {
        self.try_acquire_at(Instant::now())
    }

    fn try_acquire_at(&self, now: Instant) -> bool {
        let mut window = self.0.lock().expect("the rate limiter's mutex is never poisoned");
        let (start, message_count) =
            window.filter(|&(start, _)| now < start + Self::WINDOW_DURATION).unwrap_or((now, 0));
        *window = Some((start, message_count.saturating_add(1)));
        message_count < Self::MAX_MESSAGES_PER_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limiter_rejects_excess_messages_until_next_window() {
        let (limiter, now) = (LogRateLimiter::default(), Instant::now());
        assert_eq!((0..1000).filter(|_| limiter.try_acquire_at(now)).count(), 100);
        assert!(limiter.try_acquire_at(now + LogRateLimiter::WINDOW_DURATION));
    }
}
