//! Checks that each write is applied exactly once while three clients send the same approvals concurrently and the gate
//! is killed repeatedly.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::{Value, json};
use understudy_test_support::{Gate, wait_for_value, wait_until};

use super::audit::assert_every_write_was_authorized;
use super::fixture::{GATE_USERNAME, GateFixture, build_deployment_labels};

const APPROVAL_COUNT: usize = 200;
const CLIENT_COUNT: usize = 3;

pub fn check_exactly_once_writes() {
    let mut fixture = GateFixture::new("timeout = '5s'");
    let names: Vec<_> = (0..APPROVAL_COUNT).map(|index| format!("web-{index}")).collect();
    // The Deployments are paused and have no replicas, so the controllers only update their status.
    let deployment = |name: &String| {
        let pod_spec = json!({"containers": [{"name": "app", "image": "acme/web:1"}]});
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
        let spec = json!({"replicas": 0, "paused": true, "selector": {"matchLabels": labels}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": name}, "spec": spec})
    };
    fixture.cluster.apply_manifests(
        &json!({"apiVersion": "v1", "kind": "List", "items": names.iter().map(deployment).collect::<Value>()})
            .to_string(),
    );
    let contexts = fixture.fire_alerts(&names.iter().map(|name| build_deployment_labels(name)).collect::<Vec<_>>());
    let propose_write = |(index, context): (usize, &String)| {
        let kind = ["scale", "set_image"][index % 2];
        let arguments = json!({
            "kind": kind, "namespace": "shop", "workload": names[index], "replicas": 1, "image": "acme/web:2", "reason": "r",
        });
        wait_for_value("a report with an idempotency key", || {
            fixture.gate.call_tool(kind, arguments.clone(), context).get("idempotency_key").cloned()
        })
    };
    let keys: Vec<_> = contexts.iter().enumerate().map(propose_write).collect();

    let (url, completed_count, mut kill_count) = (fixture.gate.url.clone(), AtomicUsize::new(0), 0);
    // Returns whether the write is applied after one more approve and retry, or `None` if the gate did not respond.
    let approve_and_retry = |key: &Value| {
        let [_, result] = ["approve", "retry"].map(|write_command| {
            let response =
                Gate::try_send_request(&format!("{url}/v1/{write_command}"), "alice", &[], &json!({"keys": [key]}));
            let result = response.map_or_default(|response| response.into_json()["results"][0].take());
            assert!(
                !["stale", "expired", "refused"].iter().any(|terminal_status| result["status"] == *terminal_status),
                "{result}"
            );
            result
        });
        result.is_object().then(|| result["status"] == "applied")
    };
    thread::scope(|scope| {
        let client = || {
            let mut remaining_keys = keys.clone();
            let mut process_remaining_keys = || {
                remaining_keys.retain(|key| {
                    let is_done = wait_for_value("the gate to respond after a restart", || approve_and_retry(key));
                    completed_count.fetch_add(usize::from(is_done), SeqCst);
                    !is_done
                });
                remaining_keys.is_empty()
            };
            process_remaining_keys();
            wait_until("the interrupted attempts to be resolved", process_remaining_keys);
        };
        let clients: Vec<_> = (0..CLIENT_COUNT).map(|_| scope.spawn(client)).collect();
        let (mut rng, are_clients_finished) =
            (fastrand::Rng::with_seed(1), || clients.iter().all(|client| client.is_finished()));
        while !are_clients_finished() {
            let kill_threshold = completed_count.load(SeqCst) + rng.usize(1..24);
            wait_until("more writes to complete", || {
                completed_count.load(SeqCst) >= kill_threshold || are_clients_finished()
            });
            thread::sleep(std::time::Duration::from_micros(rng.u64(..30_000)));
            fixture.gate.restart();
            kill_count += 1;
        }
    });

    let status_codes_by_key = assert_every_write_was_authorized(&fixture.cluster, GATE_USERNAME, &fixture.gate);
    assert_eq!(status_codes_by_key.len(), APPROVAL_COUNT);
    // The server logs a 5xx status when the client dies, whether or not the write was applied. The check of
    // `metadata.generation` below covers that case.
    for (key, codes) in &status_codes_by_key {
        let success_count = codes.iter().filter(|&&code| code == 200).count();
        assert!(
            success_count == 1 || (success_count == 0 && codes.iter().any(|&code| code >= 500)),
            "{key}: {codes:?}"
        );
    }
    println!(
        "Writes whose status codes are not [200]: {:?}",
        status_codes_by_key.values().filter(|codes| **codes != [200]).collect::<Vec<_>>()
    );
    assert_eq!(fixture.gate.fetch_ledger_events("ruling").len(), APPROVAL_COUNT);
    let deployments = fixture.cluster.get_resource("-n shop deployments")["items"].take();
    assert!(deployments.as_array().unwrap().iter().all(|deployment| deployment["metadata"]["generation"] == 2));

    let outcomes = fixture.gate.fetch_ledger_events("outcome");
    let count_outcomes =
        |detail: &str| outcomes.iter().filter(|line| line["detail"].as_str().unwrap().contains(detail)).count();
    let (applied_count, unapplied_count) = (count_outcomes("it was written"), count_outcomes("it was never written"));
    println!(
        "{kill_count} kills interrupted {} attempts: {applied_count} applied, {unapplied_count} not applied",
        count_outcomes("the gate stopped")
    );
    assert!(applied_count + unapplied_count > 0, "no kill interrupted an attempt");
}
