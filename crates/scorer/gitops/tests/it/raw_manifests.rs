//! Tests manifests that are applied without kustomize or Helm.

use crate::support::{BranchFixture, NO_ACTIONS, build_deployment};

fn build_branch() -> BranchFixture {
    BranchFixture::new("", &[("shop/checkout.yaml", &build_deployment(3, "v1"))])
}

fn update_deployment(branch: &mut BranchFixture, text: &str) -> Vec<String> {
    branch.merge_files(&[("shop/checkout.yaml", text)])
}

#[test]
fn field_changes_map_to_action_kinds() {
    let restart_annotation = "  template:\n    metadata: {annotations: {kubectl.kubernetes.io/restartedAt: now}}";
    for (from, to, expected) in [
        ("replicas: 3", "replicas: 5", "scale shop/checkout (5 replicas)"),
        (":v1", ":v2", "set_image shop/checkout (registry:5000/checkout:v2)"),
        ("512Mi", "1Gi", "set_resources shop/checkout (limits.memory=1Gi)"),
        ("  template:", restart_annotation, "rollout_restart shop/checkout"),
        ("  template:", "  paused: true\n  template:", "edit shop/checkout (spec.paused)"),
        ("name: checkout", "name: basket", "unclear shop/checkout"),
    ] {
        assert_eq!(update_deployment(&mut build_branch(), &build_deployment(3, "v1").replace(from, to)), [expected]);
    }
}

#[test]
fn reformatting_moving_labelling_and_creating_yield_no_actions() {
    let text = build_deployment(3, "v1");
    let as_json = serde_saphyr::from_str::<serde_json::Value>(&text).unwrap().to_string();
    for equivalent_text in [
        format!("\u{feff}# Owned by payments\n---\n{text}---\n").replace('\n', "\r\n"),
        text.replace("512Mi", "\"0.5Gi\""),
        text.replace("  namespace:", "  labels: {team: payments}\n  namespace:"),
        format!("{text}---\n{}", text.replace("name: checkout", "name: basket")),
        format!("kind: List\nitems: [{as_json}]"),
    ] {
        assert_eq!(update_deployment(&mut build_branch(), &equivalent_text), NO_ACTIONS, "{equivalent_text}");
    }
    assert_eq!(build_branch().merge_files(&[("shop/checkout.yaml", ""), ("apps/checkout.json", &as_json)]), NO_ACTIONS);
    let mut branch = BranchFixture::new("", &[("README.md", "a"), (".github/ci.yml", "a: 1"), ("package.json", "{}")]);
    assert_eq!(
        branch.merge_files(&[("README.md", "b"), (".github/ci.yml", "a: 2"), ("package.json", "[]")]),
        NO_ACTIONS
    );
}

#[test]
fn restoring_previous_image_is_rollback_without_request_time() {
    let mut branch = build_branch();
    update_deployment(&mut branch, &build_deployment(3, "v2"));
    let actions = branch.apply_merge(false, &[("shop/checkout.yaml", ""), ("moved.yaml", &build_deployment(4, "v1"))]);
    assert_eq!(
        crate::support::format_actions(&actions),
        ["scale shop/checkout (4 replicas)", "rollback shop/checkout"]
    );
    assert!(actions.iter().all(|action| action.requested_at.is_none()));
}

#[test]
fn rollback_past_previous_revision_is_flagged() {
    let mut branch = build_branch();
    update_deployment(&mut branch, &build_deployment(3, "v2").replace("512Mi", "1Gi"));
    assert_eq!(
        update_deployment(&mut branch, &build_deployment(3, "v1").replace("512Mi", "1Gi")),
        ["rollback shop/checkout"]
    );
    update_deployment(&mut branch, &build_deployment(3, "v3"));
    assert_eq!(update_deployment(&mut branch, &build_deployment(3, "v2")), ["rollback shop/checkout further back"]);
}

#[test]
fn revert_is_rollback_only_if_pod_template_changes() {
    assert_eq!(
        build_branch().revert_files(&[("shop/checkout.yaml", &build_deployment(3, "v0"))]),
        ["rollback shop/checkout"]
    );
    assert_eq!(
        build_branch().revert_files(&[("shop/checkout.yaml", &build_deployment(2, "v1"))]),
        ["scale shop/checkout (2 replicas)"]
    );
}

#[test]
fn config_and_hpa_changes_target_their_workload_and_omit_values() {
    let build_manifests = |value: &str, max_replicas: u32| {
        format!(
            "{{kind: ConfigMap, metadata: {{name: settings, namespace: shop}}, data: {{POOL: {value}, MODE: a}}}}
---
{{kind: Secret, metadata: {{name: keys, namespace: shop}}, stringData: {{TOKEN: {value}}}}}
---
kind: HorizontalPodAutoscaler
metadata: {{name: load, namespace: shop}}
spec: {{maxReplicas: {max_replicas}, scaleTargetRef: {{kind: Deployment, name: checkout}}}}"
        )
    };
    let mut branch = BranchFixture::new(
        "",
        &[("checkout.yaml", &build_deployment(3, "v1")), ("rest.yaml", &build_manifests("hunter2", 5))],
    );
    let actions = branch.apply_merge(false, &[("rest.yaml", &build_manifests("hunter3", 9))]);
    let expected = [
        "config_change shop/checkout (settings, POOL)",
        "config_change shop/keys (TOKEN)",
        "edit shop/checkout (spec.maxReplicas)",
    ];
    assert_eq!(crate::support::format_actions(&actions), expected);
    assert!(!serde_json::to_string(&actions).unwrap().contains("hunter"));
}

#[test]
fn unclassifiable_change_is_unclear_on_most_specific_target() {
    let build_object = |kind: &str, name: &str, port: u32| {
        format!("{{kind: {kind}, metadata: {{name: {name}, namespace: shop}}, spec: {{port: {port}}}}}")
    };
    for (path, before, after, expected) in [
        (
            "a.yaml",
            build_object("Service", "checkout", 1),
            build_object("Service", "checkout", 2),
            "unclear shop/checkout",
        ),
        ("a.yaml", build_object("Ingress", "front", 1), build_object("Ingress", "front", 2), "unclear shop/"),
        ("main.jsonnet", "1".into(), "2".into(), "unclear anywhere"),
        ("a.yaml", "{{ broken".into(), "{{ still broken".into(), "unclear anywhere"),
    ] {
        let mut branch = build_branch();
        branch.merge_files(&[(path, &before)]);
        assert_eq!(branch.merge_files(&[(path, &after)]), [expected]);
    }
    assert_eq!(update_deployment(&mut build_branch(), "kind: [oops"), ["unclear shop/checkout"]);
}

#[test]
fn missing_namespace_is_resolved_from_config_or_reported() {
    let [before, after] = [3, 5].map(|replicas| build_deployment(replicas, "v1").replace("  namespace: shop\n", ""));
    let mut branch = BranchFixture::new("", &[("apps/shop/checkout.yaml", &before)]);
    assert_eq!(branch.merge_files(&[("apps/shop/checkout.yaml", &after)]), ["unclear anywhere"]);
    assert!(branch.0.collect_warnings()[0].contains("apps/shop/checkout.yaml does not specify a namespace"));

    let mut branch = BranchFixture::new("map = [{path = 'apps/{namespace}'}]", &[("apps/shop/checkout.yaml", &before)]);
    assert_eq!(branch.merge_files(&[("apps/shop/checkout.yaml", &after)]), ["scale shop/checkout (5 replicas)"]);
}
