//! Deserializes an Event of the core API or of `events.k8s.io`. Almost every field may be null.

use serde::Deserialize;
use serde_json::value::RawValue;
use understudy_core::Time;

use crate::json::{self, JsonString, RawFields};

const COMBINED_PREFIX: &str = "(combined from similar events): ";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubernetesEvent<'a> {
    #[serde(borrow, alias = "regarding")]
    involved_object: ObjectFields<'a>,
    metadata: Option<ObjectFields<'a>>,
    reason: Option<JsonString<'a>>,
    #[serde(alias = "note")]
    message: Option<JsonString<'a>>,
    r#type: Option<JsonString<'a>>,
    #[serde(alias = "deprecatedFirstTimestamp")]
    first_timestamp: Option<JsonString<'a>>,
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Option<JsonString<'a>>,
    event_time: Option<JsonString<'a>>,
    #[serde(borrow, alias = "deprecatedCount")]
    count: Option<&'a RawValue>,
    #[serde(borrow)]
    series: Option<&'a RawValue>,
    #[serde(borrow, alias = "deprecatedSource")]
    source: Option<&'a RawValue>,
    #[serde(alias = "reportingController")]
    reporting_component: Option<JsonString<'a>>,
    reporting_instance: Option<JsonString<'a>>,
}

/// The fields of either an `ObjectReference` or an `ObjectMeta`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ObjectFields<'a> {
    #[serde(borrow)]
    kind: Option<JsonString<'a>>,
    name: Option<JsonString<'a>>,
    namespace: Option<JsonString<'a>>,
    resource_version: Option<JsonString<'a>>,
    creation_timestamp: Option<JsonString<'a>>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

fn get_string<'a>(field: &'a Option<JsonString>) -> &'a str {
    field.as_ref().map_or("", |JsonString(text)| text)
}

fn parse_time(field: &Option<JsonString>) -> Option<Time> {
    json::parse_time(&field.as_ref()?.0)
}

fn parse_fields(json: Option<&RawValue>) -> RawFields<'_> {
    json.map(|json| RawFields::parse(json.get())).unwrap_or_default()
}

impl KubernetesEvent<'_> {
    /// Returns the kind and name of the involved object.
    pub fn get_involved_object(&self) -> (&str, &str) {
        (get_string(&self.involved_object.kind), get_string(&self.involved_object.name))
    }

    /// Returns the involved object's namespace, or else the event's own. Node events are stored in `default`.
    pub fn get_namespace(&self) -> &str {
        let get_event_namespace = || self.metadata.as_ref().map_or("", |metadata| get_string(&metadata.namespace));
        Some(get_string(&self.involved_object.namespace))
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or_else(get_event_namespace)
    }

    pub fn get_reason(&self) -> &str {
        get_string(&self.reason)
    }

    pub fn get_message(&self) -> &str {
        get_string(&self.message).trim_prefix(COMBINED_PREFIX)
    }

    /// Returns true if the event aggregates several events with different messages. It contains only the last message.
    pub fn is_combined(&self) -> bool {
        get_string(&self.message).starts_with(COMBINED_PREFIX)
    }

    pub fn is_warning(&self) -> bool {
        get_string(&self.r#type) == "Warning"
    }

    pub fn get_annotation(&self, key: &str) -> String {
        parse_fields(self.metadata.as_ref().and_then(|metadata| metadata.annotations)).get_string(key).into()
    }

    /// Returns the name of the node whose kubelet reported the event.
    pub fn get_host(&self) -> String {
        let host = parse_fields(self.source).get_string("host");
        if host.is_empty() { get_string(&self.reporting_instance).into() } else { host.into() }
    }

    /// Returns the component that reported the event, or an empty string if the export omits it.
    pub fn get_reporter(&self) -> String {
        let component = parse_fields(self.source).get_string("component");
        if component.is_empty() { get_string(&self.reporting_component).into() } else { component.into() }
    }

    pub fn get_last_time(&self) -> Option<Time> {
        let last_observed_time = parse_fields(self.series).get_time("lastObservedTime");
        last_observed_time.or_else(|| parse_time(&self.last_timestamp)).or_else(|| parse_time(&self.event_time))
    }

    pub fn get_creation_time(&self) -> Option<Time> {
        parse_time(&self.metadata.as_ref()?.creation_timestamp)
    }

    /// Returns the first timestamp and the number of occurrences between the first and the last, whose times are not
    /// recorded. Returns `None` if there are none or the event is combined.
    pub fn get_untimed_repeats(&self) -> Option<(Time, usize)> {
        let count: usize = parse_fields(self.series).get_number("count").or_else(|| self.count?.get().parse().ok())?;
        let intermediate_count =
            count.checked_sub(2).filter(|intermediate_count| *intermediate_count > 0 && !self.is_combined())?;
        Some((parse_time(&self.first_timestamp).or_else(|| parse_time(&self.event_time))?, intermediate_count))
    }

    /// Yields the first timestamp, if the event was repeated, and then `last_time`, each with a resource version. The
    /// times of intermediate occurrences are not recorded.
    pub fn iter_timestamps(&self, last_time: Time) -> impl Iterator<Item = (Time, u64)> {
        let parse_resource_version =
            |object_fields: &ObjectFields| get_string(&object_fields.resource_version).parse().unwrap_or(0);
        let first_time = parse_time(&self.first_timestamp).or_else(|| parse_time(&self.event_time));
        let first_time = first_time.filter(|first_time| *first_time < last_time && !self.is_combined());
        let last_time = (last_time, self.metadata.as_ref().map_or(0, parse_resource_version));
        first_time
            .map(|first_time| (first_time, parse_resource_version(&self.involved_object)))
            .into_iter()
            .chain([last_time])
    }
}
