//! Finds the node that an alert is about. A `node` label can also be the node on which the scrape target runs.

use std::net::IpAddr;

use super::reporter::{
    MONITORED_PRODUCTS, has_reporter_only_label, is_exporter, is_pod_alert, is_reporter, list_reporters,
};
use super::view::{LabelView, SCRAPE_POD_LABELS};
use crate::kubernetes::names::is_object_name;
use crate::target::{IncidentTarget, Target, TargetSource};

const NODE_LABELS: &[&str] = &["exported_node", "node", "k8s_node_name", "kubernetes_node", "nodename"];
/// Substrings of the names of the exporters that report about the node on which they run.
const NODE_EXPORTERS: &[&str] =
    &["node", "kubelet", "cadvisor", "dcgm", "nvidia", "gpu", "smartctl", "systemd", "process", "ebpf", "windows"];
/// Substrings of an `alertname` that refer to a node.
const NODE_FRAGMENTS: &[&str] = &["node", "cordon", "taint", "drain", "pressure", "schedul", "toomanypods"];

pub fn is_node_alert(view: &LabelView) -> bool {
    if view.has_non_workload_label() {
        return false;
    }
    if view.alertname_starts_with(&["kubenode", "kubernetesnode", "kubelet"]) {
        return true;
    }
    let pod = view.find_name(SCRAPE_POD_LABELS).or_else(|| view.find_name(&["k8s_pod_name"]));
    let has_node_prefix = view.alertname.starts_with("node") && !view.alertname.starts_with("nodejs");
    let has_host_prefix = view.alertname.starts_with("host")
        && view.alertname_has_word(&["host"])
        && view.find_namespace().is_none()
        && view.get("instance").is_some_and(|instance| instance.ends_with(":9100"));
    let has_application_pod = pod.is_some_and(|pod| !is_exporter(view, pod) && !is_reporter(view, pod));
    let is_node_exporter = |name: &str| name.replace('_', "-").contains("node-exporter");
    let scrape_name = pod.or_else(|| view.find_name(&["component", "app_kubernetes_io_name", "app", "service"]));
    let is_from_node_exporter = view.get("job").is_some_and(is_node_exporter)
        || (scrape_name.is_some_and(is_node_exporter) && !view.has_kind_label() && !view.has_any(&["exported_pod"]));
    // For a database's exporter, a node is a member of the database cluster.
    let is_from_other_reporter =
        list_reporters(view).any(|name| !is_node_level_exporter(name) && !is_cluster_level_exporter(name));
    ((has_node_prefix || has_host_prefix) && !has_application_pod && !is_from_other_reporter)
        || (is_from_node_exporter && !is_pod_alert(view))
}

/// Returns the node of an alert for which [`is_node_alert`] is true.
pub fn find_alerting_node(view: &LabelView) -> Option<IncidentTarget> {
    match_node_label(view).or_else(|| parse_node_from_instance(view))
}

/// Returns the node of an alert that identifies no workload, unless its labels indicate another subject.
pub fn find_fallback_node(view: &LabelView) -> Option<IncidentTarget> {
    let has_other_subject = view.has_non_workload_label()
        || view.has_kind_label()
        || has_reporter_only_label(view)
        || view.has_any(&["ingress", "sloth_service"])
        || view.alertname_starts_with(MONITORED_PRODUCTS)
        || view.list_names(&["app", "app_kubernetes_io_name"]).any(|app| !is_reporter(view, app));
    // A `node` label that Prometheus renamed comes from the metric.
    let is_about_node = view.has_any(&["exported_node"])
        || view.alertname_contains(NODE_FRAGMENTS)
        || (view.has_any(&["condition"]) && view.has_any(&["status"]) && !view.has_any(&["name"]));
    let reports_about_node =
        |name: &str| is_node_level_exporter(name) || (is_cluster_level_exporter(name) && is_about_node);
    let is_reporter_node = view.is_scraped_from_other_namespace() || !list_reporters(view).all(reports_about_node);
    match_node_label(view).filter(|_| !has_other_subject && !is_reporter_node)
}

fn is_node_level_exporter(name: &str) -> bool {
    NODE_EXPORTERS.iter().any(|fragment| name.contains(fragment))
}

/// Returns whether the exporter `name` reports about every node in the cluster.
fn is_cluster_level_exporter(name: &str) -> bool {
    ["state-m", "state_m", "collector", "otelcol"].iter().any(|fragment| name.contains(fragment))
}

fn match_node_label(view: &LabelView) -> Option<IncidentTarget> {
    Some(IncidentTarget { target: Target::new_node(view.find_name(NODE_LABELS)?), ..IncidentTarget::default() })
}

/// Returns the node named by the `instance` label. In some installations that label holds an IP address or the
/// exporter's host name, which are rejected because no action's target would match them.
fn parse_node_from_instance(view: &LabelView) -> Option<IncidentTarget> {
    let host = view.get("instance")?.split(':').next()?;
    let is_exporter_host = host.contains(".svc") || host.contains("exporter") || host.contains("state-metrics");
    let is_name = is_object_name(host) && host != "localhost" && host.parse::<IpAddr>().is_err() && !is_exporter_host;
    is_name.then(|| IncidentTarget {
        target: Target::new_node(host),
        found_by: TargetSource::AppLabel,
        ..IncidentTarget::default()
    })
}
