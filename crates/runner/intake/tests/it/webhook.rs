//! Tests of webhook parsing, validation and redaction.

use serde_json::{Value, json};
use understudy_core::Time;
use understudy_core::grouping::{SubjectHistory, build_delivery};
use understudy_core::incident::IncidentRules;
use understudy_intake::LabelKey;
use understudy_intake::webhook::{self, MAX_ALERTS, MAX_ANNOTATION_BYTES, ParsedWebhook};

use crate::parse_time;

const START_TIME: &str = "2027-01-02T02:10:00Z";
const END_TIME: &str = "2027-01-02T02:24:00Z";
const RECEIVED_AT: &str = "2027-01-02T03:00:00Z";
const GO_ZERO_TIME: &str = "0001-01-01T00:00:00Z";

fn parse_body(body: &Value) -> ParsedWebhook {
    webhook::parse_webhook(body.to_string().as_bytes(), parse_time(RECEIVED_AT), &LabelKey::default()).unwrap()
}

fn parse_alert_times(group_status: &str, mut alert: Value) -> (Time, Option<Time>) {
    alert["labels"] = json!({"alertname": "Down"});
    let alert = parse_body(&json!({"status": group_status, "alerts": [alert]})).alerts.remove(0);
    (alert.starts_at, alert.ends_at)
}

#[test]
fn alert_status_takes_precedence_over_group_status_and_timestamps() {
    for (group_status, alert, expected_start, expected_end) in [
        ("firing", json!({"status": "firing", "startsAt": START_TIME, "endsAt": GO_ZERO_TIME}), START_TIME, None),
        (
            "firing",
            json!({"status": "resolved", "startsAt": START_TIME, "endsAt": END_TIME}),
            START_TIME,
            Some(END_TIME),
        ),
        ("resolved", json!({"status": "Firing", "startsAt": START_TIME, "endsAt": END_TIME}), START_TIME, None),
        (
            "firing",
            json!({"startsAt": "2027-01-01T21:10:00.000000000-05:00", "EndsAt": GO_ZERO_TIME}),
            START_TIME,
            None,
        ),
        ("firing", json!({"startsAt": START_TIME, "EndsAt": END_TIME}), START_TIME, Some(END_TIME)),
        ("firing", json!({"startsAt": START_TIME, "endsAt": "2027-01-02T03:04:00Z"}), START_TIME, None),
        ("resolved", json!({"startsAt": START_TIME}), START_TIME, Some(RECEIVED_AT)),
        ("firing", json!({"status": "resolved", "startsAt": END_TIME, "endsAt": START_TIME}), END_TIME, Some(END_TIME)),
        ("firing", json!({}), RECEIVED_AT, None),
    ] {
        assert_eq!(
            parse_alert_times(group_status, alert.clone()),
            (parse_time(expected_start), expected_end.map(parse_time)),
            "{alert}"
        );
    }
}

#[test]
fn invalid_alerts_are_rejected_individually() {
    let webhook = parse_body(&json!({"truncatedAlerts": 3, "alerts": [
        {"labels": {"alertname": "Down"}, "startsAt": "yesterday"},
        null,
        {"labels": {}},
        {"labels": {"alertname": "Down"}, "status": "pending"},
        {"labels": {"alertname": "Down", "long": "x ".repeat(40_000)}},
        {"labels": {"alertname": "Watchdog"}},
        {"labels": {"alertname": "Down", "code": 503, "gone": null}, "annotations": null, "values": {"A": 1.5}},
    ]}));
    let expected_errors =
        ["`startsAt` must be an RFC 3339", "object with `labels`", "no `labels`", "firing or resolved", "64 KiB"];
    assert_eq!(webhook.rejected.len(), expected_errors.len());
    for (rejected, expected_error) in webhook.rejected.iter().zip(expected_errors) {
        assert!(rejected.error.contains(expected_error), "{rejected:?}");
    }
    assert_eq!((webhook.ignored_count, webhook.truncated_count), (1, 3));
    assert_eq!(json!(webhook.alerts[0].labels), json!({"alertname": "Down", "code": "503"}));
}

#[test]
fn invalid_body_is_rejected_with_descriptive_error() {
    let open_brackets = "[".repeat(100_000);
    for (body, expected_error) in [
        ("".into(), "not a JSON object"),
        (r#"[{"labels": {"alertname": "Down"}}]"#.into(), "not a JSON object"),
        (r#"{"ruleName": "Down", "state": "ok"}"#.into(), "legacy alerting"),
        (r#"{"alerts": {}}"#.into(), "`alerts` to be a list"),
        ("{\n\"alerts\": [,".into(), "line 2"),
        (format!(r#"{{"alerts": {open_brackets}"#), "EOF"),
        (format!(r#"{{"alerts": [{}1]}}"#, "1,".repeat(MAX_ALERTS)), "more than 50000 items"),
    ] {
        let error = webhook::parse_webhook(String::as_bytes(&body), parse_time(RECEIVED_AT), &LabelKey::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected_error), "{error}");
    }
    let nested_body =
        format!(r#"{}{{"alerts": [{{"labels": {{"a": {open_brackets}{}}}}}]}}"#, '\u{feff}', "]".repeat(100_000));
    assert!(
        webhook::parse_webhook(nested_body.as_bytes(), parse_time(RECEIVED_AT), &LabelKey::default()).unwrap().rejected
            [0]
        .error
        .contains("recursion")
    );
}

#[test]
fn secrets_are_redacted_before_truncation_and_in_errors() {
    let url = "postgres://app:hunter2hunter2@db/shop";
    let long_description = format!("{}{url} and more", " ".repeat(MAX_ANNOTATION_BYTES - 25));
    let webhook = parse_body(&json!({"alerts": [
        {"labels": {"alertname": "Down", "dsn": url}, "annotations": {"description": long_description}},
        {"labels": {"alertname": "Down"}, "startsAt": url},
    ]}));
    assert!(!format!("{webhook:?}").contains("hunter2"), "{webhook:?}");
    assert!(webhook.alerts[0].annotations["description"].ends_with('…'));
}

/// `FUZZ_ROUNDS` overrides the number of mutated bodies.
#[test]
fn mutated_webhook_bodies_never_panic_and_yield_storable_alerts() {
    let seeds: Vec<_> = include_str!("../../../../../testdata/lifecycle/silences.jsonl").lines().collect();
    let pod_label = format!(r#""pod":"{}-549fd7c4fx7kqz","#, "a".repeat(48));
    let fragments = [
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "null",
        "é",
        "\\ud800",
        "\\u0000",
        "-",
        "0",
        "9999",
        "1e999",
        ":60",
        "+23:59",
        &pod_label,
        r#""job_name":"a-29981520","#,
        r#""job":"node-exporter","#,
        r#""exported_namespace":"","#,
        r#""startsAt":"9999-12-31T23:59:60-23:59","x"#,
        r#""endsAt":"9999-12-31T23:59:59-23:59","x"#,
    ];
    let round_count = std::env::var("FUZZ_ROUNDS").map_or(3000, |round_count| round_count.parse().unwrap());
    let (mut rng, rules, mut alert_count) = (fastrand::Rng::with_seed(9), IncidentRules::default(), 0);
    for _ in 0..round_count {
        let mut body = Vec::from(seeds[rng.usize(..seeds.len())]);
        for _ in 0..rng.usize(1..4) {
            let random_offset = rng.usize(..body.len().min(420));
            let key_offset = (random_offset..body.len() - 1)
                .find(|&offset| body[offset..].starts_with(b",\""))
                .map(|comma| comma + 1);
            let offset = key_offset.filter(|_| rng.bool()).unwrap_or(random_offset);
            let fragment = fragments[rng.usize(..fragments.len())];
            // A fragment that ends in `"x` replaces the next key's opening quote, which renames that key.
            let replaced_byte_count = if fragment.ends_with("\"x") { 1 } else { rng.usize(..3).min(rng.usize(..3)) };
            body.splice(offset..(offset + replaced_byte_count).min(body.len()), fragment.bytes());
        }
        for alert in webhook::parse_webhook(&body, parse_time(RECEIVED_AT), &LabelKey::default())
            .map_or_default(|webhook| webhook.alerts)
        {
            let delivery = build_delivery(alert, parse_time(RECEIVED_AT), "", &rules);
            let line = serde_json::to_string(&delivery).unwrap();
            assert_eq!(serde_json::from_str(&line).ok().as_ref(), Some(&delivery), "{line}");
            let mut history = SubjectHistory::default();
            history.add_episode(&delivery.incident_id, (&delivery).into(), &rules);
            assert_eq!(history.find_incident(&delivery, &rules), Some(&delivery.incident_id), "{line}");
            alert_count += 1;
        }
    }
    assert!(alert_count > round_count / 10, "the mutated bodies yielded only {alert_count} valid alerts");
}
