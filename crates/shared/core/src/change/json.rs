//! Converts between values and the JSON text in which snapshots and patches store them.

use serde_json::Value;

/// Parses JSON that this module serialized. Invalid input yields an empty object.
pub(super) fn parse_json(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| Value::Object(Default::default()))
}

/// Serializes `value`. This is faster than `Value::to_string`, which writes through a formatter.
pub(super) fn serialize_json(value: &Value) -> String {
    serde_json::to_string(value).expect("serializing a JSON value cannot fail")
}
