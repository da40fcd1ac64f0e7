//! Formats the fields that Kubernetes objects of all kinds have in common.

use chrono::Utc;
use serde_json::Value;
use understudy_core::Time;
use understudy_kube_read::{ClusterObject, FieldManagerEntry, ListPage, iter_items};

use crate::tools::output::format_age;

/// Formats a string without quotes, null as an empty string and any other value as JSON.
pub(super) fn format_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(super) fn parse_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub(super) fn format_relative_time(time: &Value) -> String {
    format_time_ago(time.as_str().and_then(|time| time.parse().ok()))
}

pub(super) fn format_time_ago(time: Option<Time>) -> String {
    time.map_or("at an unknown time".into(), |time| format!("{} ago", format_age(time, Utc::now())))
}

/// Formats the time of the latest write in `managedFields`, excluding writes to the `status` subresource.
pub(super) fn format_last_change(object: &ClusterObject) -> String {
    let writes = object.iter_managed_fields().filter(|entry| !entry.is_status());
    format_time_ago(writes.filter_map(FieldManagerEntry::get_time).max())
}

pub(super) fn format_conditions(object: &Value) -> impl Iterator<Item = String> {
    iter_items(&object["status"]["conditions"]).map(|condition| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| format_value(&condition[key]));
        format!("{kind}={status} since {}: {reason} {message}", format_relative_time(&condition["lastTransitionTime"]))
            .trim_end()
            .into()
    })
}

/// Returns a note on the omitted items, or `None` if `page` is the last page.
pub(super) fn format_pagination_note(page: &ListPage) -> Option<String> {
    let remaining_count = page.remaining_item_count.map_or("more".into(), |count| count.to_string());
    page.continue_token.as_ref().map(|_| format!("[{remaining_count} left out after the first {}]", page.items.len()))
}
