//! Parses the webhook bodies of Alertmanager and Grafana, and hand-written bodies in the same format.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, FixedOffset};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use understudy_core::alert::{Alert, Labels};
use understudy_core::labels::is_meta_alert;
use understudy_core::{Name, Time};

use crate::label_key::LabelKey;

pub const MAX_ALERTS: usize = 50_000;
pub const MAX_ALERT_BYTES: usize = 1 << 20;
pub const MAX_LABEL_BYTES: usize = 64 << 10;
/// Longer annotation values are truncated. Labels are never truncated, because they identify the alert.
pub const MAX_ANNOTATION_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct ParsedWebhook {
    /// The valid alerts, with secrets redacted.
    pub alerts: Vec<Alert>,
    /// The number of meta-alerts, such as Watchdog, that were ignored.
    pub ignored_count: usize,
    pub rejected: Vec<RejectedAlert>,
    /// The number of alerts that the sender omitted from the body (`truncatedAlerts`) and will not resend.
    pub truncated_count: u64,
}

#[derive(Debug, Serialize)]
pub struct RejectedAlert {
    /// The zero-based index of the alert in the body's `alerts` array.
    pub index: usize,
    pub error: String,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidBodyError {
    #[error("the body is not a JSON object; send it from Alertmanager's webhook_configs or a Grafana webhook")]
    NotAnObject,
    #[error("the body is not a valid webhook: {0}")]
    Malformed(String),
    #[error("the body has no `alerts` list; custom payloads and Grafana's legacy alerting are not supported")]
    NoAlerts,
}

#[derive(Deserialize)]
struct RawWebhook<'a> {
    #[serde(default, borrow, alias = "Alerts", deserialize_with = "deserialize_bounded_alerts")]
    alerts: Option<Vec<&'a RawValue>>,
    #[serde(alias = "Status")]
    status: Option<String>,
    #[serde(rename = "truncatedAlerts")]
    truncated_count: Option<u64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an alert, which is an object with `labels`")]
struct RawAlert {
    #[serde(alias = "Status")]
    status: Option<String>,
    #[serde(alias = "Labels")]
    labels: Option<BTreeMap<Name, Value>>,
    #[serde(alias = "Annotations")]
    annotations: Option<BTreeMap<Name, Value>>,
    #[serde(rename = "startsAt", alias = "StartsAt", alias = "starts_at")]
    starts_at: Option<String>,
    #[serde(rename = "endsAt", alias = "EndsAt", alias = "ends_at")]
    ends_at: Option<String>,
}

/// Parses a webhook body. Each alert is parsed separately, so an invalid one is listed in `rejected` and does not
/// affect the others.
pub fn parse_webhook(body: &[u8], received_at: Time, label_key: &LabelKey) -> Result<ParsedWebhook, InvalidBodyError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(InvalidBodyError::NotAnObject);
    }
    let body: RawWebhook =
        serde_json::from_slice(body).map_err(|json_error| InvalidBodyError::Malformed(sanitize_error(&json_error)))?;
    let mut webhook = ParsedWebhook { truncated_count: body.truncated_count.unwrap_or(0), ..ParsedWebhook::default() };
    for (index, raw_alert) in body.alerts.ok_or(InvalidBodyError::NoAlerts)?.into_iter().enumerate() {
        match parse_alert(raw_alert.get(), body.status.as_deref(), received_at, label_key) {
            Ok(alert) if is_meta_alert(&alert.labels) => webhook.ignored_count += 1,
            Ok(alert) => webhook.alerts.push(alert),
            Err(error) => webhook.rejected.push(RejectedAlert { index, error: sanitize_error(&error) }),
        }
    }
    Ok(webhook)
}

fn parse_alert(
    json: &str,
    group_status: Option<&str>,
    received_at: Time,
    label_key: &LabelKey,
) -> Result<Alert, String> {
    if json.len() > MAX_ALERT_BYTES {
        return Err(format!("the alert exceeds {} KiB; shorten its annotations", MAX_ALERT_BYTES >> 10));
    }
    let raw_alert: RawAlert = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let mut labels = stringify_values(raw_alert.labels);
    if labels.is_empty() {
        return Err("the alert has no `labels`".into());
    }
    if labels.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_LABEL_BYTES {
        return Err(format!("`labels` exceeds {} KiB; move long text to annotations", MAX_LABEL_BYTES >> 10));
    }
    label_key.redact_labels(&mut labels);
    let mut annotations = stringify_values(raw_alert.annotations);
    understudy_redact::redact_labels(&mut annotations);
    annotations.values_mut().for_each(|text| truncate_text(text, MAX_ANNOTATION_BYTES));

    let (start, end) =
        (parse_timestamp("startsAt", raw_alert.starts_at)?, parse_timestamp("endsAt", raw_alert.ends_at)?);
    let is_resolved = match raw_alert.status.as_deref().filter(|status| !status.is_empty()) {
        Some(status) if status.eq_ignore_ascii_case("firing") => false,
        Some(status) if status.eq_ignore_ascii_case("resolved") => true,
        Some(status) => return Err(format!("`status` must be firing or resolved, not {status:?}")),
        // The alert has no status. A resolved group implies that all of its alerts are resolved.
        None => {
            group_status.is_some_and(|status| status.eq_ignore_ascii_case("resolved"))
                || end.is_some_and(|end| end <= received_at)
        }
    };
    let ends_at = is_resolved.then(|| end.unwrap_or(received_at));
    let starts_at = start.or(ends_at).unwrap_or(received_at);
    Ok(Alert { labels, annotations, starts_at, ends_at: ends_at.map(|end| end.max(starts_at)) })
}

/// Converts the values to strings and drops nulls. A template emits numbers and booleans when its quotes are missing.
fn stringify_values(values: Option<BTreeMap<Name, Value>>) -> Labels {
    let pairs = values.into_iter().flatten().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text.into())),
        other => Some((name, other.to_string().into())),
    });
    pairs.collect()
}

/// Parses an RFC 3339 timestamp. Returns `None` for an empty `text` and for a time at or before the Unix epoch, because
/// Go serializes an unset time as the year 1.
fn parse_timestamp(field: &str, text: Option<String>) -> Result<Option<Time>, String> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let parsed = DateTime::<FixedOffset>::parse_from_rfc3339(text.trim())
        .map_err(|_| format!("`{field}` must be an RFC 3339 timestamp, such as 2027-01-02T02:10:00Z, not {text:?}"))?;
    Ok(Some(parsed.to_utc()).filter(|time| time.timestamp() > 0))
}

/// Redacts and truncates the message of `error`, which may quote the request body and will be logged.
fn sanitize_error(error: &impl fmt::Display) -> String {
    let mut text = understudy_redact::redact_text(&error.to_string()).into();
    truncate_text(&mut text, 300);
    text.into()
}

fn truncate_text(text: &mut Name, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
}

/// Deserializes the `alerts` array, failing as soon as it exceeds [`MAX_ALERTS`] so that memory use is bounded.
fn deserialize_bounded_alerts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<&'de RawValue>>, D::Error> {
    struct BoundedAlertsVisitor;
    impl<'de> Visitor<'de> for BoundedAlertsVisitor {
        type Value = Vec<&'de RawValue>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("`alerts` to be a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut alerts = Vec::new();
            while let Some(alert) = list.next_element()? {
                if alerts.len() == MAX_ALERTS {
                    return Err(A::Error::custom(format!(
                        "`alerts` has more than {MAX_ALERTS} items; add labels to the route's group_by"
                    )));
                }
                alerts.push(alert);
            }
            Ok(alerts)
        }
    }
    deserializer.deserialize_seq(BoundedAlertsVisitor).map(Some)
}
