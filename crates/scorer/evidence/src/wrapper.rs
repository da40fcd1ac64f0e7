//! The envelopes in which cloud providers and log shippers wrap a record.

use understudy_core::Time;

use crate::json::{self, RawFields};

/// The keys that hold a list of records in Kubernetes, CloudWatch, Event Hubs, Cloud Logging, Logs Insights and Loki.
pub const LIST_KEYS: [&str; 8] = ["items", "events", "logEvents", "records", "entries", "results", "result", "values"];
/// The keys that hold a single record, as an object or as a string.
pub const WRAPPER_KEYS: [&str; 13] = [
    "message",
    "@message",
    "log",
    "log_s",
    "line",
    "properties",
    "jsonPayload",
    "textPayload",
    "data",
    "object",
    "value",
    "_source",
    "event",
];
const TIME_KEYS: [&str; 5] = ["time", "timestamp", "@timestamp", "TimeGenerated", "date"];
const MAX_WRAPPER_DEPTH: u8 = 8;

/// The wrappers that enclose a value.
#[derive(Clone, Copy, Default)]
pub struct WrapperChain<'a> {
    depth: u8,
    /// The fields of the innermost wrapper that holds only this value, and the chain that encloses that wrapper.
    innermost: Option<(&'a RawFields<'a>, &'a WrapperChain<'a>)>,
}

impl<'a> WrapperChain<'a> {
    pub fn is_too_deep(&self) -> bool {
        self.depth >= MAX_WRAPPER_DEPTH
    }

    pub fn increment_depth(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    /// Returns the chain for the value of `key` in `fields`. The time of a list's wrapper is not that of its elements.
    pub fn enter_field(&'a self, fields: &'a RawFields<'a>, key: &str) -> Self {
        Self { depth: self.depth, innermost: (!LIST_KEYS.contains(&key)).then_some((fields, self)) }
    }

    /// Returns the timestamp of the innermost wrapper that has one.
    pub fn find_time(&self) -> Option<Time> {
        let (fields, outer_chain) = self.innermost?;
        let parse_field = |key| fields.get_time(key).or_else(|| parse_epoch_time(fields.get_raw(key)?));
        TIME_KEYS.into_iter().find_map(parse_field).or_else(|| outer_chain.find_time())
    }
}

/// Parses a number of seconds (Fluent Bit) or milliseconds (CloudWatch) since the Unix epoch.
fn parse_epoch_time(json: &str) -> Option<Time> {
    let number: f64 = json.parse().ok()?;
    let mut times = [number * 1000.0, number].into_iter().filter_map(|ms| Time::from_timestamp_millis(ms as i64));
    times.find(json::is_plausible_time)
}
