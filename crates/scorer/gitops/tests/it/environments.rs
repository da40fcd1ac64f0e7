//! Tests that a change to one environment is never reported as an action in another.

use crate::support::{BranchFixture, NO_ACTIONS, build_deployment};

const EXPECTED_SCALE: [&str; 1] = ["scale shop/checkout (6 replicas)"];
const EXPECTED_UNCLEAR: [&str; 1] = ["unclear shop/checkout"];

fn build_overlay(namespace: &str, replica_count: u32) -> String {
    format!(
        "{{resources: [../../base], namespace: {namespace}, replicas: [{{name: checkout, count: {replica_count}}}]}}"
    )
}

/// Builds a branch with a shared base and one overlay per `(directory name, namespace)` pair in `overlays`.
fn build_branch(config_toml: &str, overlays: &[(&str, &str)]) -> BranchFixture {
    let base = [
        ("base/kustomization.yaml".into(), "resources: [app.yaml]".into()),
        ("base/app.yaml".into(), build_deployment(1, "v1")),
    ];
    let overlays = overlays
        .iter()
        .map(|(name, namespace)| (format!("overlays/{name}/kustomization.yaml"), build_overlay(namespace, 3)));
    let files: Vec<(String, String)> = overlays.chain(base).collect();
    BranchFixture::new(config_toml, &files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>())
}

fn scale_overlay(branch: &mut BranchFixture, name: &str, namespace: &str) -> Vec<String> {
    branch.merge_files(&[(&format!("overlays/{name}/kustomization.yaml"), &build_overlay(namespace, 6))])
}

#[test]
fn change_to_one_of_two_instances_is_unclear_with_config_warning() {
    for names in [["staging", "prod"], ["prod", "staging"], ["eu", "us"]] {
        let mut branch = build_branch("", &names.map(|name| (name, "shop")));
        assert_eq!(scale_overlay(&mut branch, names[0], "shop"), EXPECTED_UNCLEAR);
        assert!(branch.0.collect_warnings()[0].contains("gitops.include"));
    }
}

#[test]
fn change_to_all_instances_is_classified() {
    let actions = build_branch("", &[("eu", "shop"), ("us", "shop")])
        .merge_files(&[("base/app.yaml", &build_deployment(1, "v2"))]);
    assert_eq!(actions, ["set_image shop/checkout (registry:5000/checkout:v2)"]);
}

#[test]
fn include_or_exclude_selects_overlay_and_keeps_its_base() {
    for config_toml in ["include = ['overlays/prod']", "exclude = ['**/staging']"] {
        let mut branch = build_branch(config_toml, &[("staging", "shop"), ("prod", "shop")]);
        assert_eq!(scale_overlay(&mut branch, "staging", "shop"), NO_ACTIONS);
        assert_eq!(scale_overlay(&mut branch, "prod", "shop"), EXPECTED_SCALE);
        assert_eq!(branch.merge_files(&[("base/app.yaml", &build_deployment(1, "v2"))]).len(), 1);
    }
}

#[test]
fn distinct_namespaces_disambiguate_environments() {
    let mut branch = build_branch("", &[("staging", "shop-staging"), ("prod", "shop")]);
    assert_eq!(scale_overlay(&mut branch, "staging", "shop-staging"), ["scale shop-staging/checkout (6 replicas)"]);
    assert_eq!(scale_overlay(&mut branch, "prod", "shop"), EXPECTED_SCALE);
}

#[test]
fn staging_only_change_is_unclear_unless_explicitly_included() {
    assert_eq!(scale_overlay(&mut build_branch("", &[("staging", "shop")]), "staging", "shop"), EXPECTED_UNCLEAR);
    assert_eq!(
        scale_overlay(&mut build_branch("include = ['overlays']", &[("staging", "shop")]), "staging", "shop"),
        EXPECTED_UNCLEAR
    );
    assert_eq!(
        scale_overlay(&mut build_branch("include = ['overlays/staging']", &[("staging", "shop")]), "staging", "shop"),
        EXPECTED_SCALE
    );
}

#[test]
fn per_environment_values_files_respect_include_and_exclude() {
    let files = ["values", "values-prod", "values-staging"].map(|name| format!("charts/checkout/{name}.yaml"));
    let [defaults, prod, staging] = [0, 1, 2].map(|index| files[index].as_str());
    let build_chart_branch = |config_toml: &str| {
        let config_toml = format!("{config_toml}\nmap = [{{path = 'charts/{{workload}}', namespace = 'shop'}}]");
        BranchFixture::new(
            &config_toml,
            &[(defaults, "replicaCount: 3"), (prod, "host: a"), (staging, "replicaCount: 1")],
        )
    };
    assert_eq!(build_chart_branch("").merge_files(&[(staging, "replicaCount: 6")]), EXPECTED_UNCLEAR);
    for config_toml in ["include = ['**/values-prod.yaml']", "exclude = ['**/values-staging.yaml']"] {
        assert_eq!(build_chart_branch(config_toml).merge_files(&[(staging, "replicaCount: 6")]), NO_ACTIONS);
        assert_eq!(build_chart_branch(config_toml).merge_files(&[(defaults, "replicaCount: 6")]), EXPECTED_SCALE);
    }
}

#[test]
fn image_from_staging_history_is_not_rollback_in_production() {
    let mut branch = BranchFixture::new(
        "include = ['prod']",
        &[("prod/a.yaml", &build_deployment(3, "v1")), ("staging/a.yaml", &build_deployment(3, "v2"))],
    );
    branch.merge_files(&[("staging/a.yaml", &build_deployment(3, "v3"))]);
    assert_eq!(
        branch.merge_files(&[("prod/a.yaml", &build_deployment(3, "v2"))]),
        ["set_image shop/checkout (registry:5000/checkout:v2)"]
    );
}
