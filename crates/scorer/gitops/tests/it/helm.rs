//! Tests the classification of changes to Helm values and charts.

use crate::support::{BranchFixture, NO_ACTIONS};

const VALUES: &str =
    "{replicaCount: 3, image: {repository: shop/checkout, tag: v1}, resources: {}, ingress: {host: a}}";

fn build_flux_release(chart: &str, values: &str) -> String {
    let spec = format!("{{chart: {{spec: {{chart: {chart}, version: 1.0.0}}}}, values: {values}}}");
    format!("{{kind: HelmRelease, metadata: {{name: checkout, namespace: shop}}, spec: {spec}}}")
}

fn build_argo_application(source: &str) -> String {
    let spec = format!("{{destination: {{namespace: shop}}, source: {source}}}");
    format!("{{kind: Application, metadata: {{name: checkout, namespace: argocd}}, spec: {spec}}}")
}

#[test]
fn values_changes_are_classified_identically_for_all_sources() {
    let local_application =
        build_argo_application("{path: charts/checkout, helm: {valueFiles: [../../live/checkout.yaml]}}");
    let chart = ("charts/checkout/Chart.yaml", "name: checkout");
    let map_config = "map = [{path = 'charts/{workload}', namespace = 'shop'}]";
    let kustomization = format!("{{namespace: shop, helmCharts: [{{name: checkout, valuesInline: {VALUES}}}]}}");
    for (config_toml, other_files, path, text) in [
        ("", vec![], "release.yaml", build_flux_release("checkout", VALUES)),
        (
            "",
            vec![],
            "app.yaml",
            build_argo_application(&format!("{{chart: checkout, helm: {{valuesObject: {VALUES}}}}}")),
        ),
        ("", vec![], "app.yaml", build_argo_application(&format!("{{chart: checkout, helm: {{values: '{VALUES}'}}}}"))),
        ("", vec![chart, ("app.yaml", &local_application)], "live/checkout.yaml", VALUES.into()),
        ("", vec![chart, ("app.yaml", &local_application)], "charts/checkout/values.yaml", VALUES.into()),
        ("", vec![], "kustomization.yaml", kustomization),
        (map_config, vec![chart], "charts/checkout/values.yaml", VALUES.into()),
    ] {
        for (from, to, expected) in [
            ("replicaCount: 3", "replicaCount: 5", "scale shop/checkout (5 replicas)"),
            ("tag: v1", "tag: v2", "set_image shop/checkout (shop/checkout:v2)"),
            ("resources: {}", "resources: {limits: {cpu: 2}}", "set_resources shop/checkout (limits.cpu=2)"),
            ("host: a", "host: b", "unclear shop/checkout"),
            ("replicaCount: 3,", "", "unclear shop/checkout"),
        ] {
            let mut branch = BranchFixture::new(config_toml, &[&other_files[..], &[(path, &text)]].concat());
            assert_eq!(branch.merge_files(&[(path, &text.replace(from, to))]), [expected], "{to} in {text}");
        }
    }
}

#[test]
fn restoring_previous_tag_or_chart_version_is_rollback() {
    let text = build_flux_release("checkout", "{image: {tag: v1}}");
    let mut branch = BranchFixture::new("", &[("release.yaml", &text)]);
    assert_eq!(branch.merge_files(&[("release.yaml", &text.replace("v1", "v2"))]), ["set_image shop/checkout"]);
    assert_eq!(branch.merge_files(&[("release.yaml", &text)]), ["rollback shop/checkout"]);
    assert_eq!(branch.merge_files(&[("release.yaml", &text.replace("1.0.0", "1.1.0"))]), ["unclear shop/checkout"]);
    assert_eq!(branch.merge_files(&[("release.yaml", &text)]), ["rollback shop/checkout inferred"]);
}

#[test]
fn replica_count_change_is_ignored_when_autoscaling_is_enabled() {
    let text = build_flux_release("checkout", "{replicaCount: 3, autoscaling: {enabled: true, maxReplicas: 8}}");
    let merge_change =
        |from, to| BranchFixture::new("", &[("a.yaml", &text)]).merge_files(&[("a.yaml", &text.replace(from, to))]);
    assert_eq!(merge_change("3", "4"), NO_ACTIONS);
    assert_eq!(merge_change("8", "20"), ["edit shop/checkout (spec.maxReplicas)"]);
}

#[test]
fn inferred_workload_name_marks_namespace_unclear_unless_mapped() {
    let [before, after] = [2, 6]
        .map(|replica_count| build_flux_release("web-app", &format!("{{worker: {{replicas: {replica_count}}}}}")));
    let merge_change =
        |config_toml| BranchFixture::new(config_toml, &[("a.yaml", &before)]).merge_files(&[("a.yaml", &after)]);
    assert_eq!(merge_change(""), ["unclear shop/", "scale shop/checkout-worker (6 replicas) inferred"]);
    assert_eq!(
        merge_change("map = [{path = 'a.yaml', values_key = 'worker', workload = 'jobs'}]"),
        ["scale shop/jobs (6 replicas)"]
    );
}

#[test]
fn parameter_and_template_changes_are_detected() {
    let build_application = |replica_count| {
        build_argo_application(&format!(
            "{{path: chart, helm: {{parameters: [{{name: replicaCount, value: '{replica_count}'}}]}}}}"
        ))
    };
    let files = [
        ("chart/Chart.yaml", "name: checkout"),
        ("chart/values.yaml", VALUES),
        ("chart/templates/a.yaml", "{{ a }}"),
        ("app.yaml", &build_application(4)),
    ];
    let mut branch = BranchFixture::new("", &files);
    assert_eq!(branch.merge_files(&[("app.yaml", &build_application(6))]), ["scale shop/checkout (6 replicas)"]);
    assert_eq!(branch.merge_files(&[("chart/templates/a.yaml", "{{ b }}")]), ["unclear shop/checkout"]);
    assert_eq!(branch.merge_files(&[("chart/Chart.yaml", "{name: checkout, version: 2}")]), NO_ACTIONS);
}

#[test]
fn revert_of_values_outside_pod_template_is_not_rollback() {
    let text = build_flux_release("checkout", "{ingress: {host: a.example}, extraArgs: [--fast]}");
    let revert_change =
        |from, to| BranchFixture::new("", &[("a.yaml", &text)]).revert_files(&[("a.yaml", &text.replace(from, to))]);
    assert_eq!(revert_change("a.example", "b.example"), ["unclear shop/checkout"]);
    assert_eq!(revert_change("--fast", "--safe"), ["rollback shop/checkout inferred"]);
}
