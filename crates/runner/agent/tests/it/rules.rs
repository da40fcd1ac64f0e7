//! Tests the rules agent.

use super::*;

async fn run_rules_agent(config: &str, task: &AgentTask) -> String {
    let record = build_agent(config).run(task).await.record;
    assert_eq!((record.agent.as_str(), record.tokens, &record.error), ("rules", Some(0), &None));
    record.get_proposal().map_or("nothing".into(), |proposal| proposal.action.to_string())
}

#[tokio::test]
async fn default_rules_require_no_model_cluster_or_config() {
    let pod = "web-7d9f8b6c5d-x2x9k";
    for (labels, expected) in [
        (json!({"alertname": "KubePodCrashLooping", "namespace": "shop", "pod": pod}), "rollback shop/web".into()),
        (
            json!({"alertname": "KubePodNotReady", "namespace": "shop", "pod": pod}),
            format!("delete_pod shop/web ({pod})"),
        ),
        (json!({"alertname": "KubeNodeNotReady", "node": "n1"}), "drain node n1".into()),
        (json!({"alertname": "NodeDiskLatency", "node": "n1"}), "nothing".into()),
        (json!({"alertname": "Unheard", "namespace": "shop", "app": "web"}), "nothing".into()),
    ] {
        assert_eq!(run_rules_agent("", &build_task_with_labels(labels)).await, expected);
    }
}

#[tokio::test]
async fn most_specific_rule_applies_and_table_change_updates_version() {
    let config = "[agents.rules]\nkind = 'rules'\ntable = { '*' = 'none', 'High*' = 'Rollout restart' }";
    assert_eq!(run_rules_agent(config, &build_task()).await, "rollout_restart shop/web");
    assert_ne!(build_agent(config).version(), build_agent("").version());
}

#[tokio::test]
async fn using_replica_count_sets_last_read_at() {
    let mut task = build_task();
    assert_eq!(build_agent("").run(&task).await.record.last_read_at, None);
    task.target.as_mut().unwrap().replicas = Some(3);
    assert_eq!(run_rules_agent("", &task).await, "scale shop/web (5 replicas)");
    assert!(build_agent("").run(&task).await.record.last_read_at.is_some());
}

#[tokio::test]
async fn alert_without_target_fails_run() {
    assert_run_failed(
        &build_agent("").run(&build_task_with_labels(json!({"alertname": "Anything"}))).await.record,
        "no target",
    );
}

#[tokio::test]
async fn rule_patterns_support_wildcards_and_ignore_case() {
    let matching_patterns = ["*", "highlatency", "High*", "*Latency", "*igh*ten*", "HighLatency*"];
    for pattern in matching_patterns.into_iter().chain(["High", "Latency*", "*High", "HighL*Latency"]) {
        let config = format!("[agents.rules]\nkind = 'rules'\ntable = {{ '{pattern}' = 'rollback' }}");
        assert_eq!(
            run_rules_agent(&config, &build_task()).await != "nothing",
            matching_patterns.contains(&pattern),
            "{pattern}"
        );
    }
}
