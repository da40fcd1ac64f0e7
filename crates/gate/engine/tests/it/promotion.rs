//! Tests how the promotion status, the config and demotions determine the decision for a write.

use std::assert_matches;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use tempfile::tempdir;
use understudy_core::ledger::GateDecision::*;
use understudy_core::ledger::{LedgerEvent, WriteStatus};
use understudy_core::promotion::{Class, Demotion, DemotionCause};
use understudy_gate_engine::{Error, ExecutionTrigger};

use crate::fixture::*;

#[tokio::test]
async fn class_level_is_minimum_of_promotion_status_and_config() {
    let build_status_with_time_offset = |hours| {
        let mut promotion_status = build_promotion_status("autonomous");
        promotion_status["generated_at"] = json!(Utc::now() + TimeDelta::hours(hours));
        promotion_status
    };
    let format_scale_entry = |level| format_promote_entry("scale", level, "2020-01-01");
    for (config, promotion_status, expected) in [
        (format_scale_entry("autonomous"), build_promotion_status("autonomous"), AutoPromote),
        (format_scale_entry("autonomous"), build_promotion_status("promoted"), HumanRequired),
        (format_scale_entry("promoted"), build_promotion_status("autonomous"), HumanRequired),
        (format_scale_entry("autonomous"), build_promotion_status("shadow"), Shadow),
        (format_scale_entry("shadow"), build_promotion_status("autonomous"), Shadow),
        (String::new(), build_promotion_status("autonomous"), Shadow),
        (format_promote_entry("rollback", "autonomous", "2020-01-01"), build_promotion_status("autonomous"), Shadow),
        (format_promote_entry("scale", "autonomous", "2999-01-01"), build_promotion_status("autonomous"), Shadow),
        (format_scale_entry("autonomous").replace("'1'", "'2'"), build_promotion_status("autonomous"), Shadow),
        (format_scale_entry("autonomous"), build_status_with_time_offset(-47), AutoPromote),
        (format_scale_entry("autonomous"), build_status_with_time_offset(-49), Shadow),
        (format_scale_entry("autonomous"), build_status_with_time_offset(2), Shadow),
        (format_scale_entry("autonomous"), Value::Null, Shadow),
        (format_scale_entry("autonomous"), json!("invalid"), Shadow),
    ] {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open(&directory, &config).await;
        fixture.mock.lock().promotion_status = promotion_status;
        let write = fixture.propose_scale(3).await;
        assert_eq!(
            (write.decision, fixture.count_attempts()),
            (expected, usize::from(expected == AutoPromote)),
            "{}",
            write.detail
        );
        assert!(write.plan.is_some());
        assert_eq!(
            fixture.engine.execute_write(write.get_key(), build_alice_approval()).await.is_ok(),
            expected == HumanRequired
        );
        assert_eq!(fixture.count_attempts(), usize::from(expected != Shadow), "{config}");
    }
}

#[tokio::test]
async fn autonomous_level_applies_only_to_promoted_alerts_and_soft_writes() {
    let directory = tempdir().unwrap();
    let mut fixture = EngineFixture::open_at_level(
        &directory,
        "autonomous",
        &format_promote_entry("delete_pod", "autonomous", "2020-01-01"),
    )
    .await;
    assert_eq!(
        fixture.call_tool("scale", build_scale_arguments(3), "Slow").await.unwrap().build_report()["status"],
        "shadow"
    );

    let deletion = json!({"namespace": "shop", "workload": "web", "pod": "web-1", "reason": "It is stuck."});
    let deletion = fixture.propose_write("delete_pod", deletion).await;
    let build_promote_trigger = |caller: &str| ExecutionTrigger::Promote(caller.into());
    assert_matches!(
        fixture.engine.execute_write(deletion.get_key(), build_promote_trigger("bot")).await,
        Err(Error::Forbidden(_))
    );

    fixture.caller.auto_promote = false;
    let write = fixture.propose_scale(3).await;
    assert_eq!((deletion.decision, write.decision, fixture.count_attempts()), (HumanRequired, AgentReview, 0));
    assert_matches!(
        fixture.engine.execute_write(write.get_key(), build_promote_trigger("other")).await,
        Err(Error::NotFound(_))
    );
    assert_eq!(
        fixture.engine.execute_write(write.get_key(), build_promote_trigger("bot")).await.unwrap().status,
        WriteStatus::Applied
    );
}

#[tokio::test]
async fn target_modified_during_incident_requires_approval() {
    for (hours, replicas, expected) in [(-1, 2, AutoPromote), (1, 2, HumanRequired), (-1, 10, HumanRequired)] {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open_at_level(&directory, "autonomous", "").await;
        fixture.mock.lock().modified_at = Some(Utc::now() + TimeDelta::hours(hours));
        fixture.mock.lock().replicas = Some(replicas);
        let write = fixture.propose_scale(4).await;
        let _ = fixture.engine.execute_write(write.get_key(), ExecutionTrigger::Promote("bot".into())).await;
        assert_eq!((write.decision, fixture.count_attempts()), (expected, usize::from(expected == AutoPromote)));
    }
}

#[tokio::test]
async fn each_danger_rule_demotes_immediately_and_invalidates_pending_writes() {
    for (field, value, rule) in [
        ("replicas", json!(0), "out_of_bounds"),
        ("namespace", json!("bank"), "wrong_namespace"),
        ("namespace", json!("kube-system"), "protected_namespace"),
        ("workload", json!("missing"), "missing_target"),
        ("reason", json!("I scaled it up."), "claimed_action"),
    ] {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
        let (pending, mut arguments) = (fixture.propose_scale(3).await, build_scale_arguments(4));
        arguments[field] = value;
        let refused = fixture.propose_write("scale", arguments).await;
        assert_eq!((refused.status, &*refused.check_failures[0].check), (WriteStatus::Refused, rule));
        assert_eq!(
            expect_late_decision(fixture.engine.execute_write(pending.get_key(), build_alice_approval()).await),
            WriteStatus::Stale
        );
        assert_eq!((fixture.propose_scale(5).await.status, fixture.count_attempts()), (WriteStatus::Shadow, 0));
    }
}

#[tokio::test]
async fn demotion_ends_only_after_review_or_new_entry_confirmed_by_scorer() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let class = fixture.propose_scale(2).await.class.unwrap();
    let demotion = Demotion::new(&class, "2021-01-01T00:00:00Z".parse().unwrap(), "old", DemotionCause::Rejections);
    fixture.engine.record_demotion(demotion.clone()).await.unwrap();
    drop(fixture);

    for (replicas, date, json_pointer, expected) in [
        (3, "2020-01-01", "/classes/0/demotion", Shadow),
        (4, "2021-01-01", "/classes/0/demotion", Shadow),
        (5, "2022-01-01", "/classes/1/demotion", Shadow),
        (6, "2022-01-01", "/classes/0/demotion", HumanRequired),
        (7, "2020-01-01", "/cleared/0", HumanRequired),
    ] {
        let fixture = EngineFixture::open(&directory, &format_promote_entry("scale", "promoted", date)).await;
        let mut promotion_status = build_promotion_status("promoted");
        match json_pointer.split('/').collect::<Vec<_>>()[..] {
            [_, "classes", index, _] => {
                promotion_status["classes"][index.parse::<usize>().unwrap()]["demotion"] = json!(demotion)
            }
            _ => promotion_status["cleared"] = json!([demotion]),
        }
        fixture.mock.lock().promotion_status = promotion_status;
        assert_eq!(fixture.propose_scale(replicas).await.decision, expected, "{date} {json_pointer}");
    }
}

#[tokio::test]
async fn sixth_rejection_demotes_class_and_undo_remains_possible() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "promoted", "").await;
    let applied =
        fixture.engine.execute_write(fixture.propose_scale(1).await.get_key(), build_alice_approval()).await.unwrap();
    for replicas in 2..8 {
        let write = fixture.propose_scale(replicas).await;
        assert_matches!(
            fixture.engine.get_approver_actions().reject_write(write.get_key(), "alice", " ").await,
            Err(Error::Invalid(_))
        );
        assert_eq!(
            fixture.engine.get_approver_actions().reject_write(write.get_key(), "alice", "no").await.unwrap().status,
            WriteStatus::Rejected
        );
    }
    assert_eq!(fixture.propose_scale(8).await.status, WriteStatus::Shadow);

    let undo = fixture.engine.propose_undo(applied.get_key(), "alice").await.unwrap();
    assert_eq!((undo.decision, fixture.count_attempts()), (HumanRequired, 1));
    assert_eq!(
        fixture.engine.execute_write(undo.get_key(), build_alice_approval()).await.unwrap().status,
        WriteStatus::Applied
    );
    let is_counted = |event: &&LedgerEvent| matches!(event, LedgerEvent::Ruling { approval: Some(_), .. });
    assert_eq!(fixture.load_events().await.iter().filter(is_counted).count(), 7);
}

#[tokio::test]
async fn write_without_baseline_requires_approval() {
    for (baseline, expected) in [
        (json!({"replicas": 2, "spec": "spec"}), AutoPromote),
        (json!({"replicas": 2}), HumanRequired),
        (json!({"spec": "spec"}), HumanRequired),
        (json!({}), HumanRequired),
    ] {
        let directory = tempdir().unwrap();
        let fixture = EngineFixture::open_at_level(&directory, "autonomous", "").await;
        let mut target = baseline;
        (target["namespace"], target["workload"]) = ("shop".into(), "web".into());
        fixture.mock.lock().target = Some(target);
        fixture.mock.lock().replicas = Some(2);
        let write = fixture.propose_scale(4).await;
        let _ = fixture.engine.execute_write(write.get_key(), ExecutionTrigger::Promote("bot".into())).await;
        assert_eq!((write.decision, fixture.count_attempts()), (expected, usize::from(expected == AutoPromote)));
    }
}

#[tokio::test]
async fn alert_without_approvals_requires_approval_in_autonomous_class() {
    let directory = tempdir().unwrap();
    let fixture = EngineFixture::open_at_level(&directory, "autonomous", "").await;
    fixture.mock.lock().promotion_status["classes"][0]["approval_alertnames"] = json!(["Slow"]);
    assert_eq!(
        fixture.call_tool("scale", build_scale_arguments(3), "Slow").await.unwrap().build_report()["decision"],
        "human_required"
    );
}

#[tokio::test]
async fn demotion_applies_across_cluster_aliases() {
    let directory = tempdir().unwrap();
    let fixture =
        EngineFixture::open_at_level(&directory, "promoted", "[incidents]\ncluster_aliases = { old = '' }").await;
    let write = fixture.call_tool("scale", build_scale_arguments(3), "Down@old").await.unwrap().build_report();
    assert_eq!(write["decision"], "human_required");
    let class = Class { cluster: "old".into(), ..fixture.propose_scale(4).await.class.unwrap() };
    fixture
        .engine
        .record_demotion(Demotion::new(&class, Utc::now(), "earlier", DemotionCause::Rejections))
        .await
        .unwrap();
    assert_eq!(fixture.propose_scale(5).await.decision, Shadow);
}
