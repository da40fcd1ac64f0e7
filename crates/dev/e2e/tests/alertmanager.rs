//! Verifies the output of `runner tap` with amtool, and tests the runner behind a real Alertmanager.

use std::path::Path;

use chrono::{TimeDelta, Utc};
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::tempdir;
use understudy_test_support::{
    Alertmanager, CommandRunExt, Runner, create_tool_command, create_workspace_command, http, path_to_str,
    read_json_lines, wait_until, write_file,
};

const RECEIVERS: [&str; 4] = ["default", "pager", "chat", "null"];
const LABELS: [&str; 2] = ["team", "severity"];

/// Generates a random route with up to `depth` levels of children. It has no matcher or one in any of the three
/// syntaxes, and `continue`, the receiver and the children are each optional.
fn generate_route(rng: &mut Rng, depth: u32) -> Value {
    let (label, value) = (LABELS[rng.usize(..2)], ["a", "b"][rng.usize(..2)]);
    let mut route = match rng.u8(..9) {
        0 => json!({}),
        1 | 2 => json!({"match": {label: value}}),
        3 => json!({"match_re": {label: "a|b"}}),
        4 => json!({"matchers": [format!("{label}!={value}")]}),
        _ => json!({"matchers": [format!("{label}={value}")]}),
    };
    route["continue"] = (rng.u8(..3) == 0).into();
    if rng.u8(..5) > 0 {
        route["receiver"] = RECEIVERS[rng.usize(..4)].into();
    }
    if depth > 0 && rng.bool() {
        route["routes"] = generate_routes(rng, depth - 1);
    }
    route
}

fn generate_routes(rng: &mut Rng, depth: u32) -> Value {
    (0..rng.usize(..4)).map(|_| generate_route(rng, depth)).collect()
}

fn resolve_receivers(config: &Path, labels: &[String]) -> Vec<String> {
    let arguments = ["config", "routes", "test", "--config.file", path_to_str(config), "alertname=Down"];
    create_tool_command("amtool").args(arguments).args(labels).run().trim().split(',').map(Into::into).collect()
}

#[test]
#[ignore = "run by cargo xtask lab alertmanager"]
fn tap_adds_runner_receiver_and_preserves_existing_routing() {
    let (directory, mut rng) = (tempdir().unwrap(), Rng::with_seed(6));
    let mut strategy_counts = [("No route moves", 0), ("A last route", 0), ("one level down", 0)];
    for tree_index in 0..40 {
        let root = json!({"receiver": "default", "routes": generate_routes(&mut rng, 2)});
        let config = json!({"route": root, "receivers": RECEIVERS.map(|name| json!({"name": name}))});
        let text = if tree_index % 4 == 0 { config.to_string() } else { serde_saphyr::to_string(&config).unwrap() };
        let original_config = write_file(directory.path().join("old.yml"), &text);
        let tap_output = create_workspace_command("runner").arg("tap").arg(&original_config).output().unwrap();
        let summary = String::from_utf8_lossy(&tap_output.stderr);
        strategy_counts
            .iter_mut()
            .find(|(summary_fragment, _)| summary.contains(summary_fragment))
            .unwrap_or_else(|| panic!("{summary}{text}"))
            .1 += 1;
        let tapped_config = write_file(directory.path().join("new.yml"), tap_output.stdout);
        // These values cover every label set that the matchers can distinguish.
        for values in ["aa", "ab", "ac", "ba", "bb", "bc", "ca", "cb", "cc"] {
            let labels: Vec<_> =
                LABELS.iter().zip(values.chars()).map(|(name, value)| format!("{name}={value}")).collect();
            let expected = [vec!["understudy".into()], resolve_receivers(&original_config, &labels)].concat();
            assert_eq!(resolve_receivers(&tapped_config, &labels), expected, "{labels:?} in\n{text}");
        }
    }
    assert!(strategy_counts.iter().all(|&(_, tree_count)| tree_count >= 5), "{strategy_counts:?}");
}

#[test]
#[ignore = "run by cargo xtask lab alertmanager"]
fn tapped_alertmanager_authenticates_and_polling_detects_silenced_resolution() {
    let directory = tempdir().unwrap();
    let token = write_file(directory.path().join("token"), "sesame");
    let config = write_file(directory.path().join("understudy.toml"), format!("[runner]\ntoken_file = {token:?}\n"));
    let mut runner = Runner::start(&directory.path().join("data"), &["--config", path_to_str(&config)]);
    let original_config = "route:\n  receiver: default\n  group_wait: 0s\nreceivers:\n- name: default\n";
    let tap_arguments = ["tap", "-", "--url", &runner.url, "--token-file", path_to_str(&token)];
    let alertmanager = Alertmanager::start(
        &create_workspace_command("runner").args(tap_arguments).set_stdin_text(original_config).run(),
    );

    let build_labels = |name| json!({"alertname": "Down", "namespace": "shop", "deployment": name});
    let [resolved_alert, _firing_alert] = ["ending", "lasting"].map(|name| alertmanager.fire_alert(build_labels(name)));
    runner.wait_for_records(2);
    let silence = json!({
        "matchers": [{"name": "namespace", "value": "shop", "isRegex": false}], "createdBy": "lab", "comment": "Known.",
        "startsAt": Utc::now(), "endsAt": Utc::now() + TimeDelta::hours(1),
    });
    http::post_json(&format!("{}/api/v2/silences", alertmanager.url), &silence.to_string()).expect_success();
    // This alert is silenced from its start, so the runner can see it only by polling.
    let undelivered_alert = alertmanager.fire_alert(build_labels("unseen"));

    let polling_config = format!("alertmanager_url = '{}'\nalertmanager_poll = '50ms'", alertmanager.url);
    write_file(&config, format!("[runner]\ntoken_file = {token:?}\n{polling_config}"));
    runner.restart();
    wait_until("the first Alertmanager poll", || runner.process.read_log().contains("listed Alertmanager's alerts"));
    alertmanager.resolve_alert(&undelivered_alert);
    alertmanager.resolve_alert(&resolved_alert);
    let journal = runner.data_directory.join("alerts.jsonl");
    wait_until("the resolution to be journaled", || read_json_lines(&journal).len() > 2);
    let journal = read_json_lines(&journal);
    let first_delivery = journal.iter().find(|line| line["target"]["workload"] == "ending").unwrap();
    assert_eq!((journal.len(), &journal[2]["incident_id"]), (3, &first_delivery["incident_id"]));
    assert!(journal[2]["alert"]["ends_at"].is_string());
}
