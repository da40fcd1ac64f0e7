//! Tests the scenarios that cannot be reproduced on demand with a real control plane. `cargo xtask lab watcher` covers
//! the others.

use chrono::TimeDelta;
use serde_json::{Value, json};
use understudy_core::Time;
use understudy_core::actor::ActorRules;
use understudy_kube_read::ClusterObject;
use understudy_storage::{DataDirectory, WatchLog, WatchLogEntry, read_watch_log};

use crate::cluster_cache::ClusterCache;
use crate::gap::GapDetector;
use crate::watch_stream::WatchScope;

fn build_time(offset_seconds: i64) -> Time {
    Time::from_timestamp_secs(1_800_000_000).unwrap() + TimeDelta::seconds(offset_seconds)
}

fn build_object(name: &str, owner: Option<(&str, &str)>, spec: Value) -> Value {
    let owners =
        Vec::from_iter(owner.map(|(kind, name)| json!({"kind": kind, "name": name, "uid": name, "controller": true})));
    json!({"metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners}, "spec": spec})
}

fn parse_object(kind: &str, json: &Value) -> ClusterObject {
    ClusterObject::parse(kind, json.clone()).unwrap()
}

fn build_workload(name: &str, replicas: u32, image: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
    build_object(name, None, json!({"replicas": replicas, "template": template}))
}

/// Sets `managedFields` from `entries`, each of which is a manager, its last write time in seconds, and a `spec` field
/// that it owns.
fn add_managed_fields(mut object: Value, entries: &[(&str, Option<i64>, &str)]) -> Value {
    let build_entry = |&(manager, time, field): &(&str, Option<i64>, &str)| json!({"manager": manager, "time": time.map(build_time), "fieldsV1": {"f:spec": {format!("f:{field}"): {}}}});
    object["metadata"]["managedFields"] = entries.iter().map(build_entry).collect();
    object
}

fn build_replica_set(replicas: u32) -> Value {
    build_object("web-rs", Some(("Deployment", "web")), json!({"replicas": replicas}))
}

fn build_pod(name: &str) -> Value {
    let owner = if name.starts_with("db") { ("StatefulSet", "db") } else { ("ReplicaSet", "web-rs") };
    build_object(name, Some(owner), json!({"nodeName": "n1"}))
}

fn build_disrupted_pod(reason: &str) -> Value {
    let mut pod = build_pod("web-a");
    pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": reason}]);
    pod
}

fn build_node(spec: Value, cordoned_by: &str) -> Value {
    add_managed_fields(json!({"metadata": {"name": "n1"}, "spec": spec}), &[(cordoned_by, Some(0), "unschedulable")])
}

/// Builds a cache with `node`, a Deployment `web` and a StatefulSet `db`. Each workload has two pods.
fn build_cache(node: Value) -> ClusterCache {
    let mut cache = ClusterCache::new(ActorRules::default());
    let objects =
        [("Node", node), ("ReplicaSet", build_replica_set(2)), ("Deployment", build_workload("web", 2, "web:1"))];
    let pods = ["web-a", "web-b", "db-0", "db-1"].map(|name| ("Pod", build_pod(name)));
    for (kind, object) in objects.into_iter().chain([("StatefulSet", build_workload("db", 2, "db:1"))]).chain(pods) {
        cache.add_listed_object(&parse_object(kind, &object), build_time(0));
    }
    cache
}

fn take_action_summaries(cache: &mut ClusterCache) -> Vec<String> {
    let summarize_entry = |entry| match entry {
        WatchLogEntry::Action { observed, .. } => {
            format!("{} {} {}", observed.actor_class, observed.action.kind, observed.action.target)
        }
        WatchLogEntry::Coverage(_) => unreachable!(),
    };
    cache.take_observations().into_iter().map(summarize_entry).collect()
}

/// Applies `updates`, each a time in seconds, a kind and an object, and returns the recorded actions. An update of kind
/// `Pod` is a deletion.
fn apply_updates(mut cache: ClusterCache, updates: &[(i64, &str, Value)]) -> Vec<String> {
    for (time, kind, object) in updates {
        cache.resolve_due_deletions(build_time(*time));
        cache.apply_update(&parse_object(kind, object), *kind == "Pod", build_time(*time));
    }
    cache.resolve_due_deletions(build_time(updates.last().unwrap().0 + 3));
    take_action_summaries(&mut cache)
}

fn build_default_cache() -> ClusterCache {
    build_cache(build_node(json!({}), ""))
}

const NO_ACTIONS: [&str; 0] = [];

#[test]
fn scale_down_accounts_only_for_surplus_pods_in_any_update_order() {
    let (scaled_down, pod_a, pod_b) = (build_replica_set(1), build_pod("web-a"), build_pod("web-b"));
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "ReplicaSet", scaled_down.clone()), (90, "Pod", pod_a.clone())]),
        NO_ACTIONS
    );
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "Pod", pod_a.clone()), (10, "ReplicaSet", scaled_down.clone())]),
        NO_ACTIONS
    );
    let down_and_up =
        [(9, "ReplicaSet", scaled_down.clone()), (9, "Pod", pod_a.clone()), (10, "ReplicaSet", build_replica_set(2))];
    assert_eq!(apply_updates(build_default_cache(), &down_and_up), NO_ACTIONS);
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "ReplicaSet", scaled_down), (9, "Pod", pod_a), (10, "Pod", pod_b)]),
        ["human delete_pod shop/web"]
    );
}

#[test]
fn controller_event_accounts_only_for_concurrent_deletion() {
    let event = json!({"involvedObject": {"uid": "db"}, "message": "delete Pod db-1 in StatefulSet db successful"});
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "Pod", build_pod("db-1")), (10, "Event", event.clone())]),
        NO_ACTIONS
    );
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "Event", event), (60, "Pod", build_pod("db-1"))]),
        ["human delete_pod shop/db"]
    );
}

#[test]
fn rolling_update_accounts_for_old_pod_deletions_until_inactivity_timeout() {
    let mut rolling_update = add_managed_fields(build_workload("db", 2, "db:2"), &[("flagger", Some(9), "template")]);
    rolling_update["status"] = json!({"replicas": 2, "updatedReplicas": 0});
    let delete_pod_at = |time| {
        apply_updates(
            build_default_cache(),
            &[(9, "StatefulSet", rolling_update.clone()), (time, "Pod", build_pod("db-1"))],
        )
    };
    assert_eq!(delete_pod_at(300), ["automation set_image shop/db"]);
    assert_eq!(delete_pod_at(900), ["automation set_image shop/db", "unknown unclear shop/db"]);
}

#[test]
fn eviction_is_drain_only_on_cordoned_node_and_never_manual_deletion() {
    let eviction = [(9, "Pod", build_disrupted_pod("EvictionByEvictionAPI"))];
    let build_cordoned_cache = |manager| build_cache(build_node(json!({"unschedulable": true}), manager));
    let tainted_cache = build_cache(build_node(json!({"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}), ""));
    assert_eq!(
        apply_updates(build_cordoned_cache("kubectl"), &eviction),
        ["human drain node n1", "human drain shop/web"]
    );
    assert_eq!(apply_updates(build_cordoned_cache("kured"), &eviction), ["automation drain node n1"]);
    assert_eq!(apply_updates(tainted_cache, &eviction), NO_ACTIONS);
    assert_eq!(apply_updates(build_default_cache(), &eviction), ["unknown unclear shop/web"]);
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "Pod", build_disrupted_pod("PreemptionByScheduler"))]),
        NO_ACTIONS
    );
    assert_eq!(
        apply_updates(build_default_cache(), &[(9, "Pod", build_disrupted_pod("DeletionByTaintManager"))]),
        NO_ACTIONS
    );
}

#[test]
fn delayed_eviction_is_unclear_until_it_starts_another_drain() {
    for (time, expected) in
        [(500, None), (1000, Some("automation unclear node n1")), (2000, Some("automation drain node n1"))]
    {
        let first = build_disrupted_pod("EvictionByEvictionAPI");
        let mut second = build_pod("web-b");
        second["status"] = first["status"].clone();
        let cache = build_cache(build_node(json!({"unschedulable": true}), "kured"));
        let actions = apply_updates(cache, &[(9, "Pod", first), (time, "Pod", second)]);
        assert_eq!(actions, Vec::from_iter(["automation drain node n1"].into_iter().chain(expected)));
    }
}

#[test]
fn deletion_pending_at_session_end_is_recorded_as_unclear() {
    let mut cache = build_default_cache();
    cache.apply_update(&parse_object("Pod", &build_pod("web-a")), true, build_time(9));
    assert_eq!(cache.get_oldest_pending_deletion_time(), Some(build_time(9)));
    cache.flush_pending_deletions();
    assert_eq!(take_action_summaries(&mut cache), ["unknown unclear shop/web"]);
}

#[test]
fn write_is_attributed_to_manager_whose_entry_changed() {
    let build_deployment =
        |replicas, image, entries: &[_]| add_managed_fields(build_workload("web", replicas, image), entries);
    let (helm, hpa) = (("helm", Some(0), "template"), ("kube-controller-manager", None, "replicas"));
    let gate = ("understudy-gate", Some(0), "paused");
    for (before, updated, expected) in [
        (build_deployment(2, "web:1", &[helm, hpa]), build_deployment(3, "web:1", &[helm, hpa]), "automation scale"),
        (
            build_deployment(2, "web:1", &[helm, hpa]),
            build_deployment(3, "web:1", &[helm, ("kubectl", None, "replicas")]),
            "human scale",
        ),
        (build_deployment(2, "web:1", &[helm, hpa]), build_deployment(0, "web:1", &[helm]), "human scale"),
        (build_deployment(2, "web:1", &[helm, hpa]), build_deployment(2, "web:2", &[helm, hpa]), "human set_image"),
        (build_deployment(2, "web:1", &[helm, gate]), build_deployment(2, "web:2", &[helm, gate]), "unknown set_image"),
        (build_deployment(2, "web:1", &[helm, gate]), build_deployment(2, "web:2", &[helm]), "unknown set_image"),
        (
            build_deployment(2, "web:1", &[helm]),
            build_deployment(2, "web:2", &[("understudy-gate", Some(9), "template")]),
            "gate set_image",
        ),
        (build_deployment(2, "web:1", &[]), build_deployment(2, "web:2", &[]), "unknown set_image"),
    ] {
        let mut cache = build_default_cache();
        cache.add_listed_object(&parse_object("Deployment", &before), build_time(0));
        assert_eq!(apply_updates(cache, &[(9, "Deployment", updated)]), [format!("{expected} shop/web")], "{before}");
    }
}

#[test]
fn scale_to_zero_under_keda_has_unknown_actor() {
    let hpa = build_object("keda-hpa-web", None, json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}}));
    let mut cache = build_default_cache();
    cache.add_listed_object(
        &parse_object("HorizontalPodAutoscaler", &add_managed_fields(hpa, &[("keda", Some(0), "maxReplicas")])),
        build_time(0),
    );
    assert_eq!(
        apply_updates(cache, &[(9, "Deployment", build_workload("web", 0, "web:1"))]),
        ["unknown scale shop/web"]
    );
}

#[test]
fn changes_to_unwatched_workloads_are_recorded_as_unclear() {
    let canary = build_object("api-rs", Some(("Rollout", "api")), json!({"replicas": 1}));
    assert_eq!(apply_updates(build_default_cache(), &[(9, "ReplicaSet", canary)]), ["unknown unclear shop/api"]);
    let (mut cache, mut job) =
        (build_default_cache(), build_object("backup-29981520", Some(("CronJob", "backup")), json!({})));
    cache.apply_update(&parse_object("Job", &job), true, build_time(9));
    job["status"]["conditions"] = json!([{"type": "Complete", "status": "True"}]);
    cache.apply_update(&parse_object("Job", &job), true, build_time(9));
    assert_eq!(take_action_summaries(&mut cache), ["unknown unclear shop/backup"]);
}

/// Saves a checkpoint of the default cache at `saved_at`, and returns the cache of a session that starts at
/// `restarted_at` and lists `deployment`.
fn simulate_restart(saved_at: Time, restarted_at: Time, deployment: &Value) -> ClusterCache {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    WatchLog::open(&directory, "").unwrap();
    GapDetector::load(&directory).save_if_due(&build_default_cache(), &[], saved_at).unwrap();
    let (mut cache, cluster_scope) =
        (build_default_cache(), WatchScope { namespace: None, has_inaccessible_resources: false });
    cache.add_listed_object(&parse_object("Deployment", deployment), restarted_at);
    GapDetector::load(&directory).report_changes(&mut cache, &[cluster_scope], restarted_at);
    cache
}

#[test]
fn changes_during_gap_are_unclear_except_autoscaled_replica_counts() {
    let build_scaled_deployment =
        |manager| add_managed_fields(build_workload("web", 3, "web:1"), &[(manager, None, "replicas")]);
    for (deployment, expected) in [
        (build_workload("web", 2, "web:1"), None),
        (build_scaled_deployment("kube-controller-manager"), None),
        (build_scaled_deployment("kubectl"), Some("human unclear shop/web")),
        (build_workload("web", 2, "web:2"), Some("human unclear shop/web")),
    ] {
        let mut cache = simulate_restart(build_time(0), build_time(99), &deployment);
        assert_eq!(take_action_summaries(&mut cache), Vec::from_iter(expected));
    }
}

#[test]
fn unclear_interval_includes_undetected_watch_failure_before_shutdown() {
    // The watch disconnected at second 1, and on-call set the image at second 2.
    let mut cache = simulate_restart(build_time(280), build_time(290), &build_workload("web", 2, "web:2"));
    let [WatchLogEntry::Action { observed, .. }] = &cache.take_observations()[..] else {
        panic!("expected exactly one unclear action")
    };
    assert!(observed.get_earliest_time() <= build_time(2), "{observed:?}");
}

#[test]
fn watch_log_marks_field_managers_for_later_classification() {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = DataDirectory::new(temp_directory.path());
    assert!(read_watch_log(&directory, None).unwrap().is_none());
    let (mut cache, mut log) = (build_default_cache(), WatchLog::open(&directory, "prod").unwrap());
    let updated = add_managed_fields(build_workload("web", 2, "web:2"), &[("terraform", Some(9), "template")]);
    cache.apply_update(&parse_object("Deployment", &updated), false, build_time(9));
    log.add_entry(&cache.take_observations()[0]);
    log.flush(build_time(9)).unwrap();

    let day = build_time(9).date_naive();
    let read_actors = |since| {
        let watched = read_watch_log(&directory, since).unwrap().unwrap();
        Vec::from_iter(
            watched
                .actions
                .iter()
                .map(|(action, is_manager)| format!("{} {} {is_manager}", watched.cluster, action.actor)),
        )
    };
    assert_eq!(read_actors(None), ["prod terraform true"]);
    assert_eq!(read_actors(Some(day)), ["prod terraform true"]);
    assert_eq!(read_actors(day.succ_opt()), NO_ACTIONS);
}
