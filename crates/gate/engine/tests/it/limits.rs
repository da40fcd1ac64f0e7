//! Tests the rate limits, the stop switch, expiry and the other conditions that block a write.

use std::assert_matches;

use serde_json::{Value, json};
use tempfile::tempdir;
use understudy_core::ledger::WriteStatus;
use understudy_gate_engine::{Error, ExecutionTrigger, WriteOutcome};

use crate::fixture::*;

async fn expect_blocked_write(fixture: &EngineFixture, key: &str) -> String {
    let error = fixture.engine.execute_write(key, build_alice_approval()).await.unwrap_err();
    assert_eq!(fixture.engine.get_reader().load_masked_write(key).await.unwrap().status, WriteStatus::Pending);
    error.to_string()
}

#[tokio::test]
async fn workload_cool_down_and_class_rate_limit_block_writes() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "autonomous", "[gate]\nmax_writes_per_hour = 2").await;
    let mut details = Vec::new();
    for (workload, replicas) in [("a", 2), ("a", 3), ("b", 2), ("c", 2)] {
        let mut arguments = build_scale_arguments(replicas);
        arguments["workload"] = workload.into();
        details.push(fixture.propose_write("scale", arguments).await.detail);
    }
    assert!(
        details[1].starts_with("a is cooling down") && details[3].contains("max_writes_per_hour (2)"),
        "{details:?}"
    );
    assert_eq!(fixture.count_attempts(), 2);
}

#[tokio::test]
async fn stop_switch_blocks_all_writes_across_restart() {
    let directory = tempdir().unwrap();
    EngineFixture::open(&directory, "")
        .await
        .engine
        .get_approver_actions()
        .stop_writes("alice", "a drill")
        .await
        .unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let write = fixture.propose_scale(3).await;
    assert_eq!(expect_blocked_write(&fixture, write.get_key()).await, "alice has stopped all writes: a drill");
    assert_eq!(
        (fixture.propose_write("note", json!({"n": 1})).await.status, fixture.count_attempts()),
        (WriteStatus::Pending, 0)
    );

    fixture.engine.get_approver_actions().resume_writes("alice", "", None).await.unwrap();
    assert_eq!(
        fixture.engine.execute_write(write.get_key(), build_alice_approval()).await.unwrap().status,
        WriteStatus::Applied
    );
}

#[tokio::test]
async fn execution_requires_reachable_runner_and_firing_alert() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let write = fixture.propose_scale(3).await;
    fixture.mock.lock().promotion_status = Value::Null;
    assert!(expect_blocked_write(&fixture, write.get_key()).await.contains("no promotion.json"));
    fixture.mock.lock().promotion_status = build_promotion_status("promoted");
    fixture.mock.lock().is_runner_unreachable = true;
    assert_eq!(expect_blocked_write(&fixture, write.get_key()).await, "no runner");

    fixture.mock.lock().is_runner_unreachable = false;
    fixture.mock.lock().is_alert_resolved = true;
    assert_eq!(
        expect_late_decision(fixture.engine.execute_write(write.get_key(), build_alice_approval()).await),
        WriteStatus::Stale
    );
    assert_eq!((fixture.propose_scale(4).await.status, fixture.count_attempts()), (WriteStatus::Refused, 0));
}

#[tokio::test]
async fn pending_write_expires_after_configured_duration() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "[gate]\nexpire_after = '1ns'").await;
    let (approved_late, undecided) = (fixture.propose_scale(3).await, fixture.propose_scale(4).await);
    assert_eq!(
        expect_late_decision(fixture.engine.execute_write(approved_late.get_key(), build_alice_approval()).await),
        WriteStatus::Expired
    );
    fixture.engine.reconcile_writes().await.unwrap();
    assert_eq!(
        (
            fixture.engine.get_reader().load_masked_write(undecided.get_key()).await.unwrap().status,
            fixture.count_attempts()
        ),
        (WriteStatus::Expired, 0)
    );
}

#[tokio::test]
async fn unknown_outcome_blocks_writes_to_same_workload() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", NO_LIMITS_CONFIG).await;
    fixture.mock.lock().outcomes.push(Some(WriteOutcome::new_unknown("no response")));
    fixture.engine.execute_write(fixture.propose_scale(3).await.get_key(), build_alice_approval()).await.unwrap();
    assert!(expect_blocked_write(&fixture, fixture.propose_scale(4).await.get_key()).await.contains("not known yet"));
}

#[tokio::test]
async fn calls_over_hourly_limit_are_rejected() {
    let directory = tempdir().unwrap();
    let mut fixture = EngineFixture::open(&directory, "").await;
    fixture.caller.max_calls_per_hour = Some(2);
    fixture.call_tool("read", json!({}), "Down").await.unwrap();
    fixture.call_tool("nothing", json!({}), "Down").await.unwrap_err();
    assert_matches!(fixture.call_tool("note", json!({"n": 1}), "Down").await, Err(Error::LimitExceeded(_)));
}

#[tokio::test]
async fn caller_retries_are_limited_to_ten_attempts() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open(&directory, "").await;
    fixture.mock.lock().outcomes = vec![Some(WriteOutcome::new_failed("")); 10];
    let write = fixture.propose_write("note", json!({"n": 1})).await;
    for _ in 0..12 {
        let _ = fixture.engine.execute_write(write.get_key(), ExecutionTrigger::RetryByCaller("bot".into())).await;
    }
    assert_eq!(fixture.count_attempts(), 10);
    let approver_retry =
        fixture.engine.execute_write(write.get_key(), ExecutionTrigger::RetryByApprover("alice".into()));
    assert_eq!(approver_retry.await.unwrap().status, WriteStatus::Applied);
}

#[tokio::test]
async fn depth_limit_applies_to_patch_sent_as_json_string() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open(&directory, "").await;
    let patch = format!("{}1{}", r#"{"spec":"#.repeat(126), "}".repeat(126));
    let edit = json!({"namespace": "shop", "workload": "web", "patch": patch, "reason": "r"});
    assert!(fixture.call_tool("edit", edit, "Down").await.unwrap_err().to_string().contains("at most 32 deep"));
    assert_eq!(fixture.load_events().await.len(), 2);
}
