//! Tests call routing, argument validation and deduplication.

use std::assert_matches;

use serde_json::json;
use tempfile::tempdir;
use understudy_core::ledger::{LedgerEvent, WriteStatus};
use understudy_gate_engine::{CallRequest, Error};

use crate::fixture::*;

#[tokio::test]
async fn read_executes_and_invalid_calls_are_rejected_and_logged() {
    let directory = tempdir().unwrap();
    let mut fixture = EngineFixture::open_at_level(&directory, "autonomous", "").await;
    let read_report = fixture.call_tool("read", json!({"n": 1}), "Down").await.unwrap().build_report();
    assert_eq!(read_report["result"], json!({"asked": {"n": 1}, "password": "[redacted]"}));

    fixture.caller.tools = vec!["note".into(), "sc*".into()];
    let other_kind = json!({"kind": "drain", "workload": "n", "reason": "r"});
    let calls = [
        ("nothing", json!({}), "Down", "unknown tool `nothing` for bot; available: [note, scale]"),
        ("read", json!({}), "Down", "unknown tool `read`"),
        ("note", json!({"n": "1"}), "Down", "`n`: value is not of type"),
        ("note", json!({"m": 1}), "Down", "'m' was unexpected"),
        ("note", json!([]), "Down", "must be a JSON object"),
        ("scale", json!({"namespace": "shop", "workload": "web", "reason": "r"}), "Down", "`replicas` is required"),
        ("scale", other_kind.clone(), "Down", "`kind` must be scale"),
        ("propose_action", other_kind, "Down", "unknown tool `drain`"),
        ("scale", build_scale_arguments(3), "Down@staging", "the incident is in cluster `staging`"),
    ];
    for (tool, arguments, incident_id, expected_error) in calls.clone() {
        let error = fixture.call_tool(tool, arguments, incident_id).await.unwrap_err().to_string();
        assert!(error.contains(expected_error), "{error}");
    }
    let dismissal_count =
        fixture.load_events().await.iter().filter(|event| matches!(event, LedgerEvent::Dismissal { .. })).count();
    assert_eq!((dismissal_count, fixture.count_attempts()), (calls.len(), 0));
}

#[tokio::test]
async fn incident_id_in_arguments_does_not_replace_context() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "autonomous", "").await;
    let mut arguments = build_scale_arguments(3);
    arguments["incident_id"] = "Down".into();
    let request = CallRequest { tool: "scale".into(), arguments, ..CallRequest::default() };
    assert_matches!(fixture.engine.call_tool(&fixture.caller, request).await, Err(Error::Invalid(_)));
}

#[tokio::test]
async fn identical_calls_are_deduplicated_unless_request_ids_differ() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open(&directory, "").await;
    let first = fixture.propose_write("note", json!({"n": 1, "reason": "because"})).await;
    let duplicate = fixture.propose_write("note", json!({"n": 1, "reason": "in other words"})).await;
    assert_eq!(
        (duplicate.get_key(), duplicate.status, fixture.count_attempts()),
        (first.get_key(), WriteStatus::Applied, 1)
    );

    let call_with_id = |id: &str, n: u32| {
        let request = CallRequest {
            tool: "note".into(),
            arguments: json!({"n": n}),
            id: Some(id.into()),
            ..CallRequest::default()
        };
        fixture.engine.call_tool(&fixture.caller, request)
    };
    for id in ["a", "b", "a"] {
        call_with_id(id, 1).await.unwrap();
    }
    assert_matches!(call_with_id("a", 2).await, Err(Error::Invalid(_)));
    assert_eq!(fixture.count_attempts(), 3);
}
