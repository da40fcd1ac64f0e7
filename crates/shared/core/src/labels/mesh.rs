//! Finds the destination of the traffic that an Istio or Linkerd metric describes.
//!
//! The proxies at both ends report a request. In the client's metrics, `namespace`, `pod` and `deployment` identify the
//! client, which is not the target.

use super::reporter::is_infrastructure_namespace;
use super::view::{LabelView, SCRAPE_POD_LABELS};
use super::workload::{Workload, find_workload};
use crate::kubernetes::Kind;
use crate::kubernetes::names::is_object_name;
use crate::kubernetes::pod_name::infer_workload_name;

const LINKERD_LABELS_BY_KIND: &[(Kind, &str)] = &[
    (Kind::Deployment, "dst_deployment"),
    (Kind::StatefulSet, "dst_statefulset"),
    (Kind::DaemonSet, "dst_daemonset"),
    (Kind::CronJob, "dst_cronjob"),
    (Kind::ReplicaSet, "dst_replicaset"),
];
/// The labels that hold the name of the destination's application or Service, in order of precedence.
const SERVICE_LABELS: &[&str] =
    &["destination_canonical_service", "destination_app", "destination_service_name", "dst_service"];
const NAMESPACE_LABELS: &[&str] =
    &["destination_workload_namespace", "destination_service_namespace", "destination_namespace", "dst_namespace"];

/// Returns whether the alert is about traffic to a destination, even if the labels do not identify that destination.
pub fn has_destination(view: &LabelView) -> bool {
    view.has_any(&["destination_workload", "dst_pod", "backend_namespace"])
        || view.has_any(SERVICE_LABELS)
        || view.has_any(NAMESPACE_LABELS)
        || LINKERD_LABELS_BY_KIND.iter().any(|(_, label)| view.get(label).is_some())
        || view.get("destination_service").is_some_and(|host| host.contains('.') || view.has_any(&["reporter"]))
        || (view.get("direction") == Some("outbound") && view.has_any(&["authority"]))
}

/// Returns whether the scrape target is the destination.
pub fn is_reported_by_destination(view: &LabelView) -> bool {
    let scrape_namespace = view.find_name(&["namespace", "kubernetes_namespace"]);
    if view.find_name(NAMESPACE_LABELS).zip(scrape_namespace).is_some_and(|(a, b)| a != b) {
        return false;
    }
    match view.get("reporter").or_else(|| view.get("direction")) {
        Some(side) => matches!(side, "destination" | "inbound"),
        None => view.find_name(SCRAPE_POD_LABELS).map(infer_workload_name).is_some_and(|workload| {
            view.list_names(&["destination_workload"]).chain(view.list_names(SERVICE_LABELS)).any(|name| {
                // Istio's convention for the workloads of one service is `name-v1`, `name-v2` and so on.
                let version = workload.strip_prefix(name).and_then(|suffix| suffix.strip_prefix("-v"));
                workload == name || version.is_some_and(|version| version.parse::<u32>().is_ok())
            })
        }),
    }
}

/// Returns the destination's workload. `pod` is the destination's pod.
pub fn find_destination<'a>(view: &LabelView<'a>, pod: Option<&'a str>) -> Option<Workload<'a>> {
    let host = ["destination_service", "authority"].iter().find_map(|label| parse_service_host(view.get(label)?));
    let namespace = (view.find_name(NAMESPACE_LABELS).or_else(|| view.find_name(&["backend_namespace"])))
        .or(host.map(|(namespace, _)| namespace))
        .or_else(|| find_implied_namespace(view))?;
    let match_linkerd_kind =
        |&(kind, label): &(Kind, &str)| Some(Workload::from_object(namespace, kind, view.find_name(&[label])?));
    (LINKERD_LABELS_BY_KIND.iter().find_map(match_linkerd_kind))
        .or_else(|| {
            // A kind label of the destination itself is more specific than `destination_workload`.
            let scraped_workload = is_reported_by_destination(view).then(|| find_workload(view, pod)).flatten();
            match (view.find_name(&["destination_workload"]), scraped_workload) {
                (Some(name), workload) => {
                    let is_equivalent = |workload: &Workload| workload.name == name && workload.kind.is_some();
                    workload.filter(is_equivalent).or(Some(Workload::from_app(namespace, name)))
                }
                (None, workload) => workload,
            }
        })
        .or_else(|| pod.map(|pod| Workload::from_pod(namespace, pod)))
        .or_else(|| {
            // A name with a dot is a host outside the cluster.
            let mut names = view.list_names(SERVICE_LABELS).chain(view.list_names(&["backend_name"]));
            let name = names.find(|name| !name.contains('.'));
            name.or(host.map(|(_, name)| name)).map(|name| Workload::from_app(namespace, name))
        })
}

/// Returns the alert's own namespace, unless the labels indicate that it can be the client's.
fn find_implied_namespace<'a>(view: &LabelView<'a>) -> Option<&'a str> {
    let has_client_labels = view.has_any(&["reporter", "direction"]) || view.has_any(SCRAPE_POD_LABELS);
    let is_implied = is_reported_by_destination(view) || !(has_client_labels || view.has_any(NAMESPACE_LABELS));
    view.find_namespace().filter(|namespace| is_implied && !is_infrastructure_namespace(namespace))
}

/// Returns the namespace and the Service name in a `host` of the form `name.namespace.svc[.domain][:port]`.
fn parse_service_host(host: &str) -> Option<(&str, &str)> {
    let mut segments = host.split(['.', ':']);
    let (name, namespace) = (segments.next()?, segments.next()?);
    (segments.next()? == "svc" && is_object_name(name) && is_object_name(namespace)).then_some((namespace, name))
}
