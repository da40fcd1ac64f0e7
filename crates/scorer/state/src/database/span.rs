//! Time spans as they are stored, and the SQL that finds the rows which overlap one.

use std::time::Duration;

use rusqlite::{Result, Row};
use understudy_core::Time;

/// The length above which a row is in its table's `long_*` index. It must match `schema.sql`.
const LONG_SPAN_NANOS: i64 = 172_800_000_000_000;

/// A closed interval in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

/// Converts `time` to nanoseconds, saturating outside the years 1677 to 2262, which preserves order.
pub fn to_nanos(time: Time) -> i64 {
    time.timestamp_nanos_opt().unwrap_or(if time < Time::UNIX_EPOCH { i64::MIN } else { i64::MAX })
}

impl Span {
    pub const ALL_TIME: Self = Self { start: i64::MIN, end: i64::MAX };

    pub fn new(from: Time, to: Time) -> Self {
        Self { start: to_nanos(from.min(to)), end: to_nanos(from.max(to)) }
    }

    /// Returns the span from `time` on.
    pub fn new_open_ended(time: Time) -> Self {
        Self { start: to_nanos(time), end: i64::MAX }
    }

    /// Reads `start_time` and `end_time` from the columns at `index` and `index + 1`.
    pub fn from_row(row: &Row, index: usize) -> Result<Self> {
        Ok(Self { start: row.get(index)?, end: row.get(index + 1)? })
    }

    pub fn to_times(self) -> (Time, Time) {
        (Time::from_timestamp_nanos(self.start), Time::from_timestamp_nanos(self.end))
    }

    pub fn is_long(self) -> bool {
        self.end.saturating_sub(self.start) > LONG_SPAN_NANOS
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// Returns the smallest span that contains `self` and `other`.
    pub fn extend_to(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn with_margin(self, margin: Duration) -> Self {
        let margin = margin.as_nanos().try_into().unwrap_or(i64::MAX);
        Self { start: self.start.saturating_sub(margin), end: self.end.saturating_add(margin) }
    }
}

/// Builds a query for `columns` of the rows in `table` that overlap the span `?1..=?2` and satisfy `condition`.
pub fn build_overlap_query(columns: &str, table: &str, condition: &str) -> String {
    let overlap = format!("start_time <= ?2 AND end_time >= ?1 AND {condition}");
    format!(
        "SELECT {columns} FROM {table} INDEXED BY {table}_by_time
         WHERE start_time >= ?1 - {LONG_SPAN_NANOS} AND end_time - start_time <= {LONG_SPAN_NANOS} AND {overlap}
         UNION ALL
         SELECT {columns} FROM {table} INDEXED BY long_{table} WHERE end_time - start_time > {LONG_SPAN_NANOS} AND {overlap}"
    )
}

/// The condition that a row is in no namespace or in one of the JSON array `?3`. A null `?3` selects every row.
pub const NAMESPACE_CONDITION: &str =
    "(?3 IS NULL OR namespace IS NULL OR namespace IN (SELECT value FROM json_each(?3)))";
