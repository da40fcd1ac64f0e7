//! Tests that a write executes at most once under concurrency, crashes and retries.

use futures::future::join_all;
use serde_json::json;
use tempfile::tempdir;
use tokio::runtime::Runtime;
use understudy_core::ledger::WriteStatus;
use understudy_gate_engine::{ExecutionTrigger, WriteOutcome};

use crate::fixture::*;

fn build_approver_retry() -> ExecutionTrigger {
    ExecutionTrigger::RetryByApprover("alice".into())
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_identical_calls_execute_one_write() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", NO_LIMITS_CONFIG).await;
    let writes = join_all((0..20).map(|_| fixture.propose_scale(3))).await;
    join_all(writes.iter().map(|write| fixture.engine.execute_write(write.get_key(), build_alice_approval()))).await;
    assert_eq!(fixture.mock.lock().attempted_keys, [writes[0].get_key()]);
    join_all((0..20).map(|_| fixture.propose_write("note", json!({"n": 1})))).await;
    assert_eq!(fixture.count_attempts(), 2);
}

#[test]
fn outcome_after_crash_is_resolved_without_another_attempt() {
    let directory = tempdir().unwrap();
    let write = Runtime::new().unwrap().block_on(async {
        let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
        fixture.mock.lock().outcomes.push(None);
        let write = fixture.propose_scale(3).await;
        let attempt_started = async {
            while fixture.count_attempts() == 0 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            _ = fixture.engine.execute_write(write.get_key(), build_alice_approval()) => panic!("the attempt must not return"),
            () = attempt_started => write,
        }
    });
    Runtime::new().unwrap().block_on(async {
        let fixture = EngineFixture::open_at_level(&directory, "promoted", "[gate]\ntimeout = '1m'").await;
        // A `failed` resolution is ignored while the request could still be in flight.
        for (resolved_outcome, expected) in [
            (WriteOutcome::new_failed(""), WriteStatus::Unknown),
            (WriteOutcome::new_applied(""), WriteStatus::Applied),
        ] {
            fixture.mock.lock().resolved_outcome = Some(resolved_outcome);
            fixture.engine.reconcile_writes().await.unwrap();
            for trigger in [build_alice_approval(), build_approver_retry()] {
                let _ = fixture.engine.execute_write(write.get_key(), trigger).await;
                assert_eq!(
                    fixture.engine.get_reader().load_masked_write(write.get_key()).await.unwrap().status,
                    expected
                );
            }
            assert_eq!(fixture.propose_scale(3).await.get_key(), write.get_key());
        }
        assert_eq!(fixture.count_attempts(), 0);
    });
}

#[tokio::test]
async fn random_command_sequences_execute_only_after_approval_or_definite_failure() {
    let (directory, mut rng) = (tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let fixture = EngineFixture::open_at_level(
        &directory,
        "promoted",
        &format!("{NO_LIMITS_CONFIG}[promotion]\nmin_approvals = 0"),
    )
    .await;
    let mut final_statuses = std::collections::BTreeSet::new();
    for index in 0..40 {
        let mut arguments = build_scale_arguments(3);
        arguments["workload"] = format!("web-{index}").into();
        let mut write = fixture.propose_write("scale", arguments).await;
        for _ in 0..8 {
            let outcome = rng
                .choice([WriteStatus::Applied, WriteStatus::Failed, WriteStatus::Unknown, WriteStatus::Stale])
                .unwrap();
            fixture.mock.lock().outcomes = vec![Some(WriteOutcome::new(outcome, ""))];
            let (key, step, previous_attempt_count) = (write.get_key(), rng.u8(..7), fixture.count_attempts());
            let _ = match step {
                0 | 1 => fixture.engine.execute_write(key, build_alice_approval()).await,
                2 => fixture.engine.execute_write(key, build_approver_retry()).await,
                3 => fixture.engine.execute_write(key, ExecutionTrigger::RetryByCaller("bot".into())).await,
                4 => fixture.engine.execute_write(key, ExecutionTrigger::Promote("bot".into())).await,
                5 => fixture.engine.get_approver_actions().reject_write(key, "alice", "no").await,
                _ => fixture.engine.get_approver_actions().mark_outcome(key, "alice", rng.bool(), "looked").await,
            };
            let should_execute =
                matches!((write.status, step), (WriteStatus::Pending, 0 | 1) | (WriteStatus::Failed, 2 | 3));
            assert_eq!(
                fixture.count_attempts() - previous_attempt_count,
                usize::from(should_execute),
                "step {step} on {}",
                write.status
            );
            write = fixture.engine.get_reader().load_masked_write(key).await.unwrap();
        }
        final_statuses.insert(write.status.to_string());
    }
    assert!(final_statuses.len() >= 4, "{final_statuses:?}");
}

#[tokio::test]
async fn partial_write_stays_partial_after_failed_or_stale_retry() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let outcomes =
        [WriteOutcome::new_stale(), WriteOutcome::new_failed(""), WriteOutcome::new(WriteStatus::Partial, "")];
    fixture.mock.lock().outcomes = outcomes.map(Some).into();
    let write = fixture.propose_scale(3).await;
    for trigger in [build_alice_approval(), build_approver_retry(), build_approver_retry()] {
        assert_eq!(fixture.engine.execute_write(write.get_key(), trigger).await.unwrap().status, WriteStatus::Partial);
    }
    assert_eq!(
        fixture.engine.execute_write(write.get_key(), build_approver_retry()).await.unwrap().status,
        WriteStatus::Applied
    );
}
