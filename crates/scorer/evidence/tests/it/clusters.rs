//! Tests that evidence about several clusters is refused.

use serde_json::{Value, json};
use understudy_evidence::Error;

use crate::support::*;

fn format_resource_id(cluster: &str) -> String {
    format!("/subscriptions/1/resourceGroups/rg/providers/Microsoft.ContainerService/managedClusters/{cluster}")
}

/// Returns an entry that the prefilter skips.
fn get_read_entry() -> &'static str {
    get_recorded_log().lines().find(|line| line.contains(r#""verb":"get""#)).unwrap()
}

fn build_storage_record(cluster: &str) -> String {
    json!({"resourceId": format_resource_id(cluster), "properties": {"log": get_read_entry()}}).to_string()
}

#[test]
fn export_with_several_clusters_is_refused() {
    let (entry, time) = (get_read_entry(), format_timestamp(0));
    let record_builders: [&dyn Fn(&str) -> String; 5] = [
        &build_storage_record,
        &|cluster| json!({"ResourceId": format_resource_id(cluster), "log_s": entry}).to_string(),
        &|cluster| {
            json!({"_ResourceId": format_resource_id(cluster), "AuditId": "1", "Verb": "get", "TimeGenerated": time})
                .to_string()
        },
        &|cluster| {
            let resource = json!({"labels": {"cluster_name": cluster, "location": "us", "project_id": "shop"}});
            json!({"protoPayload": {"serviceName": "k8s.io"}, "resource": resource, "timestamp": time}).to_string()
        },
        &|cluster| {
            format!(r#"{{"logGroup":"/aws/eks/{cluster}/cluster","logEvents":[{}]}}"#, json!({"message": entry}))
        },
    ];
    let layouts: [fn([String; 2]) -> Vec<String>; 4] = [
        |records| vec![join_lines(records)],
        |records| vec![records.concat()],
        |records| vec![format!("[{}]", records.join(",\n"))],
        |records| records.into(),
    ];
    for (build_record, build_files) in
        record_builders.iter().flat_map(|builder| layouts.map(|layout| (builder, layout)))
    {
        read_files(&build_files(["blue", "blue"].map(build_record)));
        let files = build_files(["blue", "green"].map(build_record));
        let error = try_read_files(&files).expect_err(&files[0]);
        let has_expected_text = ["/blue", "/green", "CLUSTER=PATH"].iter().all(|text| error.to_string().contains(text));
        assert!(matches!(error, Error::MultipleClusters { .. }) && has_expected_text, "{error}");
    }
}

#[test]
fn resource_id_case_and_entry_bodies_do_not_add_clusters() {
    let mut entry: Value = serde_json::from_str(get_read_entry()).unwrap();
    entry["responseObject"] = json!({"resourceId": format_resource_id("green")});
    let records = [build_storage_record("blue"), build_storage_record("BLUE"), json!({"log": entry}).to_string()];
    assert_eq!(read_files(&[join_lines(records)]).file_reports[0].entry_count, 3);
}
