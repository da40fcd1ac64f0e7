//! Recognizes the records of pull request exports, and passes them to `understudy_gitops`.

use serde_json::{Map, Value};
use understudy_gitops::ForgeRecord;

use crate::json::RawFields;

/// Every pull request record from a supported forge contains at least one of these keys.
const IDENTIFYING_KEYS: [&str; 5] = ["number", "iid", "filename", "new_path", "pull_requests"];

/// Returns `None` if `fields` is not a pull request record, and `Some(Err(_))` if a required field is missing.
pub fn parse_record(fields: &RawFields) -> Option<Result<ForgeRecord, &'static str>> {
    IDENTIFYING_KEYS.iter().find(|key| fields.contains_key(key))?;
    let parsed_fields =
        fields.iter().filter_map(|(key, json)| Some((key.to_owned(), serde_json::from_str(json).ok()?)));
    ForgeRecord::from_json(&Value::Object(parsed_fields.collect::<Map<_, _>>()))
}
