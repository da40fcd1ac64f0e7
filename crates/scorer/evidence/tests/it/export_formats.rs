//! Tests the formats in which cloud providers, log shippers and shells export audit entries.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn build_aks_row(entry: &Value) -> Value {
    let format_field = |key: &str| if entry[key].is_null() { "None".into() } else { entry[key].to_string() };
    json!({
        "AuditId": entry["auditID"], "Stage": entry["stage"], "Verb": entry["verb"], "RequestUri": entry["requestURI"],
        "User": format_field("user"), "UserAgent": entry["userAgent"], "ObjectRef": format_field("objectRef"),
        "ResponseStatus": entry["responseStatus"], "RequestObject": format_field("requestObject"),
        "ResponseObject": format_field("responseObject"), "RequestReceivedTime": entry["requestReceivedTimestamp"],
    })
}

fn build_gke_entry(entry: &Value) -> Value {
    let get_object_field = |key: &str| entry["objectRef"][key].as_str().unwrap_or_default();
    let group = if get_object_field("apiGroup").is_empty() { "core" } else { get_object_field("apiGroup") };
    let path = [
        group,
        "v1/namespaces",
        get_object_field("namespace"),
        get_object_field("resource"),
        get_object_field("name"),
        get_object_field("subresource"),
    ];
    let typed_body = |body: &Value| {
        let mut typed_body = if body.is_array() { json!({}) } else { body.clone() };
        typed_body.as_object_mut().map(|fields| fields.insert("@type".into(), "k8s.io/Patch".into()));
        typed_body
    };
    json!({"insertId": entry["auditID"], "timestamp": entry["requestReceivedTimestamp"], "protoPayload": {
        "serviceName": "k8s.io",
        "methodName": format!("io.k8s.{group}.v1.{}.{}", get_object_field("resource"), entry["verb"].as_str().unwrap()),
        "resourceName": path.join("/").trim_end_matches('/'),
        "authenticationInfo": {"principalEmail": entry["user"]["username"]},
        "requestMetadata": {"callerSuppliedUserAgent": entry["userAgent"]},
        "status": if entry["responseStatus"]["code"].as_u64() < Some(300) { json!({}) } else { json!({"code": 10}) },
        "request": typed_body(&entry["requestObject"]),
        "response": typed_body(&entry["responseObject"]),
    }})
}

#[test]
fn all_export_formats_yield_same_actions() {
    // Two workloads are sufficient: one with a ConfigMap change and one with a rollback.
    let is_selected =
        |line: &&str| line.contains("ResponseComplete") && (line.contains("billing-sync") || line.contains("returns"));
    let sample: Vec<&str> = get_sample_lines().into_iter().filter(is_selected).collect();
    let entries = parse_json_values(&join_lines(&sample));
    let wrap_lines = |wrap: &dyn Fn(&str) -> Value| sample.iter().map(|line| wrap(line)).collect::<Vec<Value>>();
    let messages =
        wrap_lines(&|line| json!({"logStreamName": "kube-apiserver-audit-1", "timestamp": 1, "message": line}));
    let azure_records = wrap_lines(
        &|line| json!({"category": "kube-audit", "resourceId": "/x", "properties": {"log": line.to_owned() + "\n"}}),
    );
    let format_pretty = |value: Value| serde_json::to_string_pretty(&value).unwrap();
    let (unwrapped_log, (first_half, second_half)) = (join_lines(&sample), sample.split_at(sample.len() / 2));
    let utf16 =
        format!("\u{feff}{}", unwrapped_log.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();

    let text_exports = [
        ("a BOM", format!("\u{feff}{unwrapped_log}")),
        ("newest first", join_lines(sample.iter().rev())),
        ("indented", join_lines(entries.iter().cloned().map(format_pretty))),
        ("an array", format_pretty(json!(entries))),
        ("webhook", join_lines(entries.chunks(20).map(|items| json!({"kind": "EventList", "items": items})))),
        ("filter-log-events", format_pretty(json!({"events": messages, "searchedLogStreams": []}))),
        ("CloudWatch to S3", join_lines(sample.iter().map(|line| format!("2027-01-02T13:06:00.000Z {line}")))),
        (
            "Firehose",
            messages.chunks(20).map(|events| json!({"logGroup": "g", "logEvents": events}).to_string()).collect(),
        ),
        (
            "Logs Insights",
            json!({"results": wrap_lines(&|line| json!([{"field": "@message", "value": line}]))}).to_string(),
        ),
        ("AKS", join_lines(&azure_records)),
        (
            "AzureDiagnostics",
            format_pretty(json!(wrap_lines(&|line| json!({"Category": "kube-audit", "log_s": line})))),
        ),
        ("Event Hubs", json!({"records": azure_records}).to_string()),
        ("AKSAudit", format_pretty(entries.iter().map(build_aks_row).collect())),
        ("GKE", format_pretty(entries.iter().rev().map(build_gke_entry).collect())),
        (
            "logcli",
            join_lines(wrap_lines(&|line| json!({"labels": {}, "line": line, "timestamp": format_timestamp(0)}))),
        ),
        (
            "Loki",
            json!({"data": {"result": [{"stream": {}, "values": wrap_lines(&|line| json!(["1", line]))}]}}).to_string(),
        ),
        ("Fluent Bit", join_lines(sample.iter().map(|line| format!("kube.audit: [1798895160.5, {line}]")))),
        ("Fluent Bit, unparsed", join_lines(wrap_lines(&|line| json!({"log": line})))),
    ];
    let other_exports: [(_, Vec<Vec<u8>>); 4] = [
        (
            "gzip members",
            vec![[compress_gzip(&join_lines(first_half)), compress_gzip(&join_lines(second_half))].concat()],
        ),
        ("zstd", vec![zstd::encode_all(unwrapped_log.as_bytes(), 1).unwrap()]),
        ("PowerShell", vec![utf16]),
        (
            "rotated and overlapping",
            vec![join_lines(second_half).into(), compress_gzip(&unwrapped_log), join_lines(first_half).into()],
        ),
    ];
    let expected = format_counted_actions(&read_files(&[&unwrapped_log]));
    assert_eq!(expected.len(), 4, "{expected:?}");
    for (name, files) in text_exports.map(|(name, text)| (name, vec![text.into()])).into_iter().chain(other_exports) {
        let evidence = read_files(&files);
        assert_eq!(format_counted_actions(&evidence), expected, "{name}");
        assert!(evidence.file_reports.iter().all(|file| !file.has_warnings()), "{name}: {:?}", evidence.file_reports);
        assert_eq!(evidence.findings.coverage.len(), 1, "{name}");
    }
}

#[test]
fn export_without_evidence_has_warning_and_no_coverage() {
    for export in [
        json!({"events": [{"logStreamName": "authenticator", "timestamp": 1, "message": "access granted"}]}),
        json!({"category": "cluster-autoscaler", "resourceId": "/x", "properties": {"log": "I0420 no scale up\n"}}),
        json!({"timestamp": format_timestamp(0), "protoPayload": {"serviceName": "container.googleapis.com"}}),
        json!({"apiVersion": "v1", "items": [], "kind": "List"}),
    ] {
        let evidence = read_files(&[export.to_string()]);
        let file_report = &evidence.file_reports[0];
        assert!(
            evidence.findings.coverage.is_empty() && file_report.has_warnings() && file_report.malformed_count == 0,
            "{export}"
        );
    }
}
