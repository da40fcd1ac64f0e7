//! The `events` tool, which lists the events of an object and its pods.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;
use understudy_core::Time;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::infer_owner_name;
use understudy_kube_read::{ClusterObject, ClusterReader, ListQuery};

use super::format::{format_time_ago, format_value, parse_count};
use crate::tools::call::ToolCall;

const PAGE_SIZE: u32 = 1000;
const MAX_PAGES: usize = 5;

pub(super) async fn list_events(reader: &ClusterReader, call: &ToolCall) -> Result<String> {
    let (namespace, name) = (call.get_string_argument("namespace"), call.get_string_argument("name"));
    let field_selector = if namespace.is_some() {
        String::new()
    } else {
        format!("involvedObject.name={}", call.require_string_argument("name")?)
    };
    let mut query = ListQuery { field_selector, limit: Some(PAGE_SIZE), ..ListQuery::default() };
    let mut events = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = reader.list_objects(Kind::Event, namespace, &query).await?;
        events.extend(page.items.into_iter().filter(|event| name.is_none_or(|name| is_event_for_object(event, name))));
        query.continue_token = page.continue_token;
        if query.continue_token.is_none() {
            break;
        }
    }
    events.sort_by_cached_key(|event| (event["type"] != "Warning", Reverse(get_event_time(event))));

    // Group equivalent events, so that pods that fail in the same way produce a single line.
    let (mut groups, mut group_indexes) = (Vec::<(&ClusterObject, u64)>::new(), HashMap::new());
    for event in &events {
        let object = &event["involvedObject"];
        let is_routine =
            event["type"] != "Warning" && matches!(get_involved_kind(event), Some(Kind::Pod | Kind::ReplicaSet));
        let detail = if is_routine { String::new() } else { format_value(&event["message"]) };
        let detail = detail.replace(&format_value(&object["name"]), "").replace(&format_value(&object["uid"]), "");
        let index = *group_indexes
            .entry((format_value(&object["kind"]), format_value(&event["reason"]), detail))
            .or_insert(groups.len());
        groups.resize(groups.len().max(index + 1), (event, 0));
        let occurrence_count = parse_count(&event["count"]).max(parse_count(&event["series"]["count"])).max(1);
        groups[index].1 = groups[index].1.saturating_add(occurrence_count);
    }
    let truncation_note =
        query.continue_token.map(|_| format!("[only the first {} events were searched]", MAX_PAGES as u32 * PAGE_SIZE));
    let lines: Vec<_> = truncation_note.into_iter().chain(groups.into_iter().map(format_event)).collect();
    Ok(if lines.is_empty() { "No events.".into() } else { lines.join("\n") })
}

fn is_event_for_object(event: &Value, name: &str) -> bool {
    let object = event["involvedObject"]["name"].as_str().unwrap_or_default();
    object == name || get_involved_kind(event).and_then(|kind| infer_owner_name(kind, object)) == Some(name)
}

fn get_involved_kind(event: &Value) -> Option<Kind> {
    Kind::from_name(event["involvedObject"]["kind"].as_str()?)
}

fn get_event_time(event: &ClusterObject) -> Option<Time> {
    let timestamps = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
    timestamps.into_iter().find_map(|time| time.as_str()?.parse().ok()).or_else(|| event.get_creation_time())
}

fn format_event((event, occurrences): (&ClusterObject, u64)) -> String {
    let [severity, reason, message] = ["type", "reason", "message"].map(|key| format_value(&event[key]));
    let [kind, name] = ["kind", "name"].map(|key| format_value(&event["involvedObject"][key]));
    let occurrences = if occurrences > 1 { format!(" x{occurrences}") } else { String::new() };
    format!("{} {severity} {reason}{occurrences} on {kind} {name} - {message}", format_time_ago(get_event_time(event)))
}
