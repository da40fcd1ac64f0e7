//! Tests the effects of approvers' decisions, and the errors for decisions that have no effect.

use std::assert_matches;

use serde_json::json;
use tempfile::tempdir;
use understudy_core::ledger::{GateDecision, LedgerEvent, WriteStatus};
use understudy_gate_engine::{Error, ExecutionTrigger, ResultState, WriteOutcome};

use crate::fixture::*;

fn build_approval(approver: &str) -> ExecutionTrigger {
    ExecutionTrigger::Approve { approver: approver.into(), reason: String::new() }
}

#[tokio::test]
async fn withdrawn_failed_or_partial_write_cannot_be_retried() {
    for (outcome, expected) in
        [(WriteStatus::Failed, WriteStatus::Rejected), (WriteStatus::Partial, WriteStatus::Partial)]
    {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open_at_level(&directory, "promoted", NO_LIMITS_CONFIG).await;
        fixture.mock.lock().outcomes.push(Some(WriteOutcome::new(outcome, "")));
        let write = fixture
            .engine
            .execute_write(fixture.propose_scale(3).await.get_key(), build_alice_approval())
            .await
            .unwrap();
        assert_eq!(
            fixture
                .engine
                .get_approver_actions()
                .reject_write(write.get_key(), "alice", "not now")
                .await
                .unwrap()
                .status,
            expected
        );
        for trigger in [
            ExecutionTrigger::RetryByCaller("bot".into()),
            ExecutionTrigger::RetryByApprover("alice".into()),
            build_alice_approval(),
        ] {
            assert_eq!(expect_late_decision(fixture.engine.execute_write(write.get_key(), trigger).await), expected);
        }
        assert_eq!((fixture.propose_scale(3).await.get_key(), fixture.count_attempts()), (write.get_key(), 1));
        let is_counted = |event: &&LedgerEvent| matches!(event, LedgerEvent::Ruling { approval: Some(_), .. });
        assert_eq!(
            fixture.load_events().await.iter().filter(is_counted).count(),
            1,
            "only the first ruling must count"
        );
    }
}

#[tokio::test]
async fn rejected_undo_does_not_block_new_undo() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let applied =
        fixture.engine.execute_write(fixture.propose_scale(3).await.get_key(), build_alice_approval()).await.unwrap();
    let first = fixture.engine.propose_undo(applied.get_key(), "alice").await.unwrap();
    fixture.engine.get_approver_actions().reject_write(first.get_key(), "bob", "wait").await.unwrap();
    let second = fixture.engine.propose_undo(applied.get_key(), "alice").await.unwrap();
    assert!(second.status == WriteStatus::Pending && second.get_key() != first.get_key());
}

#[tokio::test]
async fn conflicting_decision_fails_and_repeated_decision_is_idempotent() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", NO_LIMITS_CONFIG).await;
    let (engine, applied, rejected) = (&fixture.engine, fixture.propose_scale(3).await, fixture.propose_scale(4).await);
    for _ in 0..2 {
        engine.execute_write(applied.get_key(), build_alice_approval()).await.unwrap();
        engine.get_approver_actions().reject_write(rejected.get_key(), "alice", "no").await.unwrap();
    }
    assert_eq!(
        expect_late_decision(engine.execute_write(applied.get_key(), build_approval("bob")).await),
        WriteStatus::Applied
    );
    assert_eq!(
        expect_late_decision(
            engine.get_approver_actions().mark_outcome(applied.get_key(), "bob", false, "looked").await
        ),
        WriteStatus::Applied
    );
    assert_eq!(
        expect_late_decision(engine.execute_write(rejected.get_key(), build_alice_approval()).await),
        WriteStatus::Rejected
    );
    let error =
        engine.get_approver_actions().reject_write(applied.get_key(), "bob", "no").await.unwrap_err().to_string();
    assert_eq!(error, "the decision was not recorded, because the write is applied: done (approved by alice)");
    assert_eq!(fixture.count_attempts(), 1);
}

#[tokio::test]
async fn resume_rejects_outdated_stop_id() {
    let directory = tempdir().unwrap();
    let engine = EngineFixture::open(&directory, "").await.engine;
    engine.get_approver_actions().stop_writes("alice", "a drill").await.unwrap();
    let first_stop = engine.get_reader().get_active_stop().await.unwrap().unwrap();
    engine.get_approver_actions().resume_writes("alice", "", Some(first_stop.id)).await.unwrap();
    engine.get_approver_actions().stop_writes("alice", "a drill").await.unwrap();
    assert_matches!(
        engine.get_approver_actions().resume_writes("bob", "", Some(first_stop.id)).await,
        Err(Error::Blocked(_))
    );
    assert!(engine.get_reader().get_active_stop().await.unwrap().is_some());
}

#[tokio::test]
async fn resolved_alert_marks_pending_writes_stale_except_undos() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let applied =
        fixture.engine.execute_write(fixture.propose_scale(3).await.get_key(), build_alice_approval()).await.unwrap();
    let writes =
        [fixture.propose_scale(4).await, fixture.engine.propose_undo(applied.get_key(), "alice").await.unwrap()];
    for (is_alert_resolved, is_runner_unreachable, expected) in
        [(false, false, WriteStatus::Pending), (true, true, WriteStatus::Pending), (true, false, WriteStatus::Stale)]
    {
        fixture.mock.lock().is_alert_resolved = is_alert_resolved;
        fixture.mock.lock().is_runner_unreachable = is_runner_unreachable;
        fixture.engine.reconcile_writes().await.unwrap();
        for (write, expected) in writes.iter().zip([expected, WriteStatus::Pending]) {
            assert_eq!(fixture.engine.get_reader().load_masked_write(write.get_key()).await.unwrap().status, expected);
        }
    }
}

#[tokio::test]
async fn applied_write_is_deduplicated_only_while_result_is_present() {
    for (state, expected) in [
        (ResultState::Present, (GateDecision::AutoPromote, 1)),
        (ResultState::Replaced, (GateDecision::AutoPromote, 2)),
        (ResultState::Uncertain, (GateDecision::HumanRequired, 1)),
    ] {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open(&directory, "").await;
        let first = fixture.propose_write("note", json!({"n": 1})).await;
        fixture.mock.lock().result_state = Some(state);
        let second = fixture.propose_write("note", json!({"n": 1})).await;
        assert_eq!((second.decision, fixture.count_attempts()), expected, "{state:?}");
        assert_eq!(second.get_key() == first.get_key(), state == ResultState::Present);
    }
}

#[tokio::test]
async fn execution_fails_after_ledger_file_is_deleted() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let write = fixture.propose_scale(3).await;
    std::fs::remove_file(directory.path().join("ledger.sqlite")).unwrap();
    let error = fixture.engine.execute_write(write.get_key(), build_alice_approval()).await.unwrap_err().to_string();
    assert!(error.contains("was deleted") && fixture.count_attempts() == 0, "{error}");
}
