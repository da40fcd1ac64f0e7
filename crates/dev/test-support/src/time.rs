//! Compares the timestamps in JSON records.

pub type Time = chrono::DateTime<chrono::Utc>;

/// Returns whether `timestamp` is an RFC 3339 string later than `time`.
pub(crate) fn is_after(timestamp: &serde_json::Value, time: Time) -> bool {
    timestamp.as_str().and_then(|text| text.parse::<Time>().ok()).is_some_and(|parsed| parsed > time)
}
