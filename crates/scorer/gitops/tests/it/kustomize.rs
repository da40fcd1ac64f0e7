//! Tests building kustomizations and classifying changes to them.

use crate::support::{BranchFixture, NO_ACTIONS, build_deployment};

const OVERLAY_PATH: &str = "live/kustomization.yaml";
const OVERLAY_HEADER: &str = "resources: [../base]\nnamespace: store\n";

fn build_branch(overlay: &str) -> BranchFixture {
    let base =
        "resources: [checkout.yaml]\nconfigMapGenerator: [{name: settings, literals: [POOL=5], files: [app.ini]}]";
    let (overlay, checkout) = (format!("{OVERLAY_HEADER}{overlay}"), build_deployment(3, "v1"));
    let files = [
        ("base/kustomization.yaml", base),
        ("base/checkout.yaml", &checkout),
        ("base/app.ini", "a"),
        (OVERLAY_PATH, &overlay),
    ];
    BranchFixture::new("", &files)
}

fn update_overlay(branch: &mut BranchFixture, text: &str) -> Vec<String> {
    branch.merge_files(&[(OVERLAY_PATH, &format!("{OVERLAY_HEADER}{text}"))])
}

#[test]
fn kustomization_fields_follow_kustomize_semantics() {
    let expected_scale = "scale store/checkout (6 replicas)";
    for (text, expected) in [
        ("replicas: [{name: checkout, count: 6}]", expected_scale),
        (
            "images: [{name: 'registry:5000/checkout', newTag: 42}]",
            "set_image store/checkout (registry:5000/checkout:42)",
        ),
        ("images: [{name: 'registry:5000/checkout', newName: mirror}]", "set_image store/checkout (mirror:v1)"),
        ("patches: [{patch: '{kind: Deployment, metadata: {name: checkout}, spec: {replicas: 6}}'}]", expected_scale),
        (
            "patches: [{target: {name: 'check.ut'}, patch: '[{op: replace, path: /spec/replicas, value: 6}]'}]",
            expected_scale,
        ),
        (
            "patches: [{target: {kind: Deployment}, patch: '[{op: remove, path: /spec/absent}]'}]",
            "unclear store/checkout",
        ),
        ("patches: [{target: {labelSelector: 'tier in (a)'}, patch: '{spec: {replicas: 6}}'}]", "unclear store/"),
        ("commonAnnotations: {restartedAt: now}", "rollout_restart store/checkout"),
        (
            "configMapGenerator: [{name: settings, behavior: merge, literals: [POOL=9]}]",
            "config_change store/checkout (settings, POOL)",
        ),
        ("replacements: [{source: {name: a}}]", "unclear store/"),
    ] {
        assert_eq!(update_overlay(&mut build_branch(""), text), [expected], "{text}");
    }
}

#[test]
fn base_change_propagates_to_overlay_unless_overridden() {
    let change = [("base/checkout.yaml", &*build_deployment(5, "v1"))];
    assert_eq!(build_branch("").merge_files(&change), ["scale store/checkout (5 replicas)"]);
    assert_eq!(build_branch("namePrefix: eu-").merge_files(&change), ["scale store/eu-checkout (5 replicas)"]);
    assert_eq!(build_branch("replicas: [{name: checkout, count: 9}]").merge_files(&change), NO_ACTIONS);
    let actions = build_branch("namePrefix: eu-").merge_files(&[("base/app.ini", "b")]);
    assert_eq!(actions, ["config_change store/eu-checkout (eu-settings, app.ini)"]);
}

#[test]
fn patch_files_and_components_are_applied() {
    let build_patch = |memory: &str| {
        let container = format!("{{name: app, resources: {{limits: {{memory: {memory}}}}}}}");
        format!(
            "{{kind: Deployment, metadata: {{name: checkout}}, spec: {{template: {{spec: {{containers: [{container}]}}}}}}}}"
        )
    };
    let mut branch = build_branch("");
    let component = ("big/kustomization.yaml", "kind: Component\npatchesStrategicMerge: [memory.yaml]");
    assert_eq!(branch.merge_files(&[component, ("big/memory.yaml", &build_patch("1Gi"))]), NO_ACTIONS);
    assert_eq!(
        update_overlay(&mut branch, "components: [../big]"),
        ["set_resources store/checkout (limits.memory=1Gi)"]
    );
    assert_eq!(
        branch.merge_files(&[("big/memory.yaml", &build_patch("2Gi"))]),
        ["set_resources store/checkout (limits.memory=2Gi)"]
    );
}

#[test]
fn removing_image_override_is_rollback() {
    let mut branch = build_branch("");
    update_overlay(&mut branch, "images: [{name: 'registry:5000/checkout', newTag: v2}]");
    assert_eq!(update_overlay(&mut branch, ""), ["rollback store/checkout"]);
}

#[test]
fn any_change_to_remote_base_is_unclear() {
    let build_remote_overlay =
        |extra_fields: &str| format!("namespace: shop\nresources: ['https://git.example/base?ref=v1']\n{extra_fields}");
    for text in [
        build_remote_overlay("").replace("v1", "v2"),
        build_remote_overlay("replicas: [{name: checkout, count: 6}]"),
        build_remote_overlay("images: [{name: checkout, newTag: v2}]"),
        build_remote_overlay(
            "patches: [{patch: '{kind: Deployment, metadata: {name: checkout}, spec: {replicas: 6}}'}]",
        ),
    ] {
        assert_eq!(
            BranchFixture::new("", &[(OVERLAY_PATH, &build_remote_overlay(""))]).merge_files(&[(OVERLAY_PATH, &text)]),
            ["unclear shop/"],
            "{text}"
        );
    }
}

#[test]
fn transform_of_chart_output_is_unclear() {
    let chart = "namespace: shop\nhelmCharts: [{name: checkout}]\n";
    let scaled_overlay = format!("{chart}replicas: [{{name: checkout, count: 6}}]");
    assert_eq!(
        BranchFixture::new("", &[(OVERLAY_PATH, chart)]).merge_files(&[(OVERLAY_PATH, &scaled_overlay)]),
        ["unclear shop/checkout"]
    );
}

#[test]
fn build_terminates_on_cyclic_kustomizations() {
    let mut branch = build_branch("");
    let cyclic_file = ("base/kustomization.yaml", "resources: [checkout.yaml, ., ../base]");
    branch.merge_files(&[cyclic_file]);
    assert_eq!(
        branch.merge_files(&[("base/checkout.yaml", &build_deployment(5, "v1"))]),
        ["scale store/checkout (5 replicas)"]
    );
}

#[test]
fn build_terminates_on_exponentially_expanding_kustomizations() {
    let build_level =
        |depth| (format!("l{depth}/kustomization.yaml"), format!("resources: [../l{0}, ../l{0}]", depth + 1));
    let files: Vec<_> = (0..60).map(build_level).collect();
    let branch = BranchFixture::new(
        "include = ['none']",
        &files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>(),
    );
    assert!(branch.0.collect_warnings()[0].contains("deploys no workload"));
}

#[test]
fn argo_cd_and_flux_bind_directory_to_namespace() {
    let build_checkout = |replicas| build_deployment(replicas, "v1").replace("  namespace: shop\n", "");
    let build_application = |extra_fields: &str| {
        let spec = format!("{{destination: {{namespace: shop}}, source: {{path: apps/checkout, {extra_fields}}}}}");
        format!("{{kind: Application, metadata: {{name: checkout, namespace: argocd}}, spec: {spec}}}")
    };
    let flux = "{kind: Kustomization, metadata: {name: apps}, spec: {path: ./apps, targetNamespace: shop}}";
    for (binding, expected) in [
        (&*build_application(""), "scale shop/checkout (5 replicas)"),
        (flux, "scale shop/checkout (5 replicas)"),
        (&build_application("targetRevision: v1.4"), "unclear shop/checkout"),
    ] {
        let mut branch =
            BranchFixture::new("", &[("sync.yaml", binding), ("apps/checkout/app.yaml", &build_checkout(3))]);
        assert_eq!(branch.merge_files(&[("apps/checkout/app.yaml", &build_checkout(5))]), [expected]);
    }
    let mut branch = BranchFixture::new(
        "",
        &[("sync.yaml", &build_application("")), ("apps/checkout/app.yaml", &build_checkout(3))],
    );
    let actions =
        branch.merge_files(&[("sync.yaml", &build_application("kustomize: {images: ['registry:5000/checkout:v2']}"))]);
    assert_eq!(actions, ["set_image shop/checkout (registry:5000/checkout:v2)"]);
}

/// An update rebuilds only the affected roots, and must yield the same actions as a branch built from scratch.
#[test]
fn incremental_rebuild_matches_full_rebuild() {
    let build_application =
        |path| format!("{{kind: Application, metadata: {{name: a}}, spec: {{source: {{path: {path}}}}}}}");
    let texts = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
    let choices = [
        ("base/checkout.yaml", vec![build_deployment(3, "v1"), build_deployment(4, "v1"), String::new()]),
        ("base/kustomization.yaml", texts(&["resources: [checkout.yaml]", "resources: []", ""])),
        ("a/kustomization.yaml", texts(&["{resources: [../base], namespace: a}", "resources: [../base]", ""])),
        (
            "b/kustomization.yaml",
            texts(&["{resources: [../a], replicas: [{name: checkout, count: 7}]}", "resources: [../base]", ""]),
        ),
        ("sync.yaml", vec![build_application("base"), build_application("a"), String::new()]),
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let (mut incremental_branch, mut state) = (BranchFixture::new("", &[]), std::collections::BTreeMap::new());
    for _ in 0..1000 {
        let (path, texts) = &choices[random.usize(..choices.len())];
        let change = [(*path, texts[random.usize(..texts.len())].as_str())];
        let mut rebuilt_branch = BranchFixture::new("", &state.clone().into_iter().collect::<Vec<_>>());
        assert_eq!(
            incremental_branch.merge_files(&change),
            rebuilt_branch.merge_files(&change),
            "{change:?} on {state:?}"
        );
        state.extend(change);
    }
}
