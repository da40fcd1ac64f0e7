//! Tests of the config rewriting in `runner tap`.

use super::*;

const RECEIVERS: &str = "receivers:\n- name: default\n- name: chat\n";

fn tap_config(original: &str) -> anyhow::Result<String> {
    let url = parse_webhook_url("http://runner:9466/").unwrap();
    add_tap(original, &TapArgs { file: "-".into(), url, token_file: Some("/secrets/token".into()) })
        .map(|(modified, _)| modified)
}

#[test]
fn tap_preserves_comments_and_formatting() {
    let original = "\
# Ask before changing.
route:
  receiver: default
  routes:
    # The old release.
    - match: {version: 1.10}
      receiver: chat

receivers:
  - name: default
  - name: chat
";
    let expected = r#"# Ask before changing.
route:
  receiver: default
  routes:
    - receiver: "understudy"
      continue: true
      group_by: ["..."]
      group_interval: "1m"
      repeat_interval: "4h"
    # The old release.
    - match: {version: 1.10}
      receiver: chat
    - receiver: "default"

receivers:
  - name: "understudy"
    webhook_configs:
    - url: "http://runner:9466/shadow/alert"
      http_config:
        authorization:
          credentials_file: "/secrets/token"
      send_resolved: true
  - name: default
  - name: chat
"#;
    assert_eq!(tap_config(original).unwrap(), expected);
}

#[test]
fn tap_picks_minimal_layout_and_is_idempotent_for_every_yaml_style() {
    for (routes, route_count, is_nested) in [
        ("", 2, false),
        ("  routes: []\n", 2, false),
        ("  routes:   # none yet\n", 2, false),
        ("  \"routes\":\n  - receiver: chat\n", 2, false),
        ("  routes:\n  - {receiver: chat, match: {a: b}}\n  group_wait: 1s\n", 3, false),
        ("  routes: [\n    {receiver: chat, match: {a: b}},\n  ]\n", 3, false),
        ("  routes:\n  - receiver: chat\n    continue: yes\n    matchers:\n    - |\n      a=b\n", 2, true),
        ("  routes: [{receiver: chat, match: {a: b}, continue: true}]\n", 2, true),
    ] {
        let route = format!("route:\n  receiver: default\n{routes}");
        let block_style = format!("{route}{RECEIVERS}");
        let flow_receivers = format!("---\nreceivers: [{{name: default}}, {{name: chat}}]\n{}", route.trim_end());
        for original in [
            block_style.replace('\n', "\r\n"),
            parse_config(&block_style).unwrap().to_string(),
            flow_receivers,
            block_style,
        ] {
            let modified = tap_config(&original).unwrap_or_else(|error| panic!("{error}:\n{original}"));
            let routes = &parse_config(&modified).unwrap()["route"]["routes"];
            assert_eq!(
                (routes.as_array().unwrap().len(), routes[1]["routes"].is_array()),
                (route_count, is_nested),
                "{modified}"
            );
            assert_eq!(tap_config(&modified).unwrap(), modified);
        }
    }
}

#[test]
fn unsupported_config_is_rejected_with_hint() {
    let naive_tap = "route:\n  receiver: default\n  routes:\n  - {receiver: understudy, continue: true}\n";
    for (original, hint) in [
        (format!("{naive_tap}{RECEIVERS}- name: understudy\n"), "divert them from the root receiver"),
        (format!("route: {{receiver: default}}\n{RECEIVERS}"), "one key per line"),
        ("alertmanager:\n  config: {}\n".into(), "Helm values"),
        ("route:\n  key: hunter2\n receiver: [\n".into(), "line 3"),
    ] {
        let error = format!("{:#}", tap_config(&original).unwrap_err());
        assert!(error.contains(hint) && !error.contains("hunter2"), "{error}");
    }
}
