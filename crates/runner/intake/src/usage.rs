//! Counts an agent's runs and tokens against its daily budget.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use understudy_core::Time;

/// The number of billable runs and of tokens that one agent used on one day.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DailyUsage {
    /// The UTC date to which the counts apply.
    day: NaiveDate,
    pub runs: u64,
    pub tokens: u64,
}

impl DailyUsage {
    /// Returns the usage for the date of `now`, which is zero on a new day.
    ///
    /// The counts are kept if `day` is one day ahead of `now`, so that setting the clock back across midnight does not
    /// reset the budget. A `day` further ahead came from an incorrect clock and is reset; otherwise its counts would
    /// apply until that date.
    pub fn reset_if_new_day(self, now: Time) -> Self {
        if !(0..=1).contains(&(self.day - now.date_naive()).num_days()) {
            Self { day: now.date_naive(), runs: 0, tokens: 0 }
        } else {
            self
        }
    }

    pub fn add_usage(&mut self, now: Time, run_count: u64, token_count: u64) {
        *self = self.reset_if_new_day(now);
        self.runs += run_count;
        self.tokens = self.tokens.saturating_add(token_count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_resets_only_at_utc_midnight() {
        let parse_time = |time: &str| time.parse::<Time>().unwrap();
        let mut usage = DailyUsage::default();
        usage.add_usage(parse_time("2027-01-02T00:00:00Z"), 1, 10);
        usage.add_usage(parse_time("2027-01-01T23:59:59Z"), 1, 5);
        assert_eq!((usage.reset_if_new_day(parse_time("2027-01-02T23:59:59Z")).runs, usage.tokens), (2, 15));
        assert_eq!(usage.reset_if_new_day(parse_time("2027-01-03T00:00:00Z")).runs, 0);
        assert_eq!(
            usage.reset_if_new_day(parse_time("2026-01-02T00:00:00Z")).runs,
            0,
            "usage dated a year ahead should reset"
        );
    }
}
