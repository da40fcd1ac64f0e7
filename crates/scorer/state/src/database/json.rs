//! Converts between values and the JSON text of columns.

use rusqlite::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode_json(value: &impl Serialize) -> String {
    // Most rows fit, so the buffer is rarely reallocated.
    let mut bytes = Vec::with_capacity(1024);
    serde_json::to_writer(&mut bytes, value).expect("a stored type must serialize as JSON");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

pub fn decode_json<T: DeserializeOwned>(text: &str) -> rusqlite::Result<T> {
    serde_json::from_str(text).map_err(to_corruption_error)
}

/// Reports unreadable stored content as a database error, so that the user gets the hint for a damaged state.
pub fn to_corruption_error(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into())
}
