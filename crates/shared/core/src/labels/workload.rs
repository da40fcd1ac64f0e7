//! Finds the workload that an alert's kind, pod, app or SLO labels identify.

use super::reporter::{
    has_reporter_only_label, has_subject_label, is_from_kubernetes_exporter, is_infrastructure_namespace, is_reporter,
    is_reporter_pod, list_reporters,
};
use super::view::{APP_LABELS, LABELS_BY_KIND, LabelView, SCRAPE_POD_LABELS};
use crate::kubernetes::Kind;
use crate::kubernetes::names::is_object_name;
use crate::kubernetes::owner::infer_owner_name;
use crate::kubernetes::pod_name::infer_workload_name;
use crate::target::{IncidentTarget, ObjectRef, Target, TargetSource};

pub struct Workload<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub kind: Option<Kind>,
    pub found_by: TargetSource,
}

impl<'a> Workload<'a> {
    /// Returns the workload of the object `name`. For a generated object it uses the owner name that the pod names also
    /// yield, so that pod alerts join the same incident.
    pub fn from_object(namespace: &'a str, kind: Kind, name: &'a str) -> Self {
        match infer_owner_name(kind, name) {
            Some(name) => Self { namespace, name, kind: None, found_by: TargetSource::PodName },
            None => Self { namespace, name, kind: Some(kind), found_by: TargetSource::Label },
        }
    }

    pub fn from_pod(namespace: &'a str, pod: &'a str) -> Self {
        Self { namespace, name: infer_workload_name(pod), kind: None, found_by: TargetSource::PodName }
    }

    pub fn from_app(namespace: &'a str, name: &'a str) -> Self {
        Self { namespace, name, kind: None, found_by: TargetSource::AppLabel }
    }

    /// Builds the target. `pod` may be an unrecognized reporter, so it is related only if it has the workload's prefix.
    pub fn into_target(self, pod: Option<&str>) -> IncidentTarget {
        let pod = pod.filter(|pod| pod.starts_with(self.name));
        IncidentTarget {
            target: Target::new(self.namespace, self.name, self.kind.map(Kind::as_str)),
            found_by: self.found_by,
            related: pod.map(|pod| ObjectRef::new(Kind::Pod, pod)).into_iter().collect(),
            ..IncidentTarget::default()
        }
    }
}

/// Returns the alert's workload. `pod` is the pod that the alert refers to.
pub fn find_workload<'a>(view: &LabelView<'a>, pod: Option<&'a str>) -> Option<Workload<'a>> {
    let namespace = view.find_namespace()?;
    (match_kind_label(view, namespace).or_else(|| match_workload_label(view, namespace)))
        .or_else(|| pod.map(|pod| Workload::from_pod(namespace, pod)))
        .or_else(|| {
            // In an alert about a volume or a quota, the app labels come from the scrape target.
            let name = find_app_name(view, namespace).or_else(|| find_service_name(view, namespace));
            name.filter(|_| !view.has_non_workload_label()).map(|name| Workload::from_app(namespace, name))
        })
}

/// Returns the pod that the alert refers to, excluding a reporter's.
pub fn find_pod<'a>(view: &LabelView<'a>) -> Option<&'a str> {
    view.find_name(&["exported_pod"]).or_else(|| {
        let scrape_pod = || view.find_name(SCRAPE_POD_LABELS).filter(|_| !view.is_scraped_from_other_namespace());
        view.find_name(&["k8s_pod_name"]).or_else(scrape_pod).filter(|pod| !is_reporter_pod(view, pod))
    })
}

/// Returns the kind that `name` spells in any letter case, if a label can identify an object of that kind.
pub fn parse_kind(name: &str) -> Option<Kind> {
    LABELS_BY_KIND.iter().map(|&(kind, _)| kind).find(|kind| name.eq_ignore_ascii_case(kind.as_str()))
}

fn match_kind_label<'a>(view: &LabelView<'a>, namespace: &'a str) -> Option<Workload<'a>> {
    // These products use `job_name` and `replicaset` for their own concepts.
    let is_product_concept = |kind| {
        let products: &[&str] = match kind {
            Kind::Job => &["flink", "jenkins"],
            Kind::ReplicaSet => &["mongo"],
            _ => &[],
        };
        view.alertname_starts_with(products) && !is_from_kubernetes_exporter(view)
    };
    LABELS_BY_KIND.iter().filter(|&&(kind, _)| !is_product_concept(kind)).find_map(|&(kind, labels)| {
        let name = view.list_names(labels).find(|name| !is_reporter_workload(view, name))?;
        Some(Workload::from_object(namespace, kind, name))
    })
}

/// Matches the Kubernetes mixin's `workload` and `workload_type` labels.
fn match_workload_label<'a>(view: &LabelView<'a>, namespace: &'a str) -> Option<Workload<'a>> {
    let name = view.find_name(&["workload"]).filter(|name| !is_reporter_workload(view, name))?;
    Some(match view.get("workload_type").and_then(parse_kind) {
        Some(kind) => Workload { namespace, name, kind: Some(kind), found_by: TargetSource::Label },
        None => Workload::from_app(namespace, name),
    })
}

/// Returns whether the workload `name` only reported the alert. A collector can add the scrape target's workload to
/// any metric.
pub fn is_reporter_workload(view: &LabelView, name: &str) -> bool {
    has_subject_label(view) && !is_from_kubernetes_exporter(view) && is_reporter(view, name)
}

fn find_app_name<'a>(view: &LabelView<'a>, namespace: &str) -> Option<&'a str> {
    let exported_name = view.list_names(&["exported_app", "exported_service"]).find(|name| is_application(view, name));
    let has_reporter = has_reporter_only_label(view) || list_reporters(view).next().is_some();
    // Unless the metric has a namespace of its own, `namespace` is the reporter's and does not contain the subject.
    let is_reporter_namespace = has_reporter && is_infrastructure_namespace(namespace);
    if is_reporter_namespace && !view.has_any(&["exported_namespace"]) {
        return None;
    }
    if exported_name.is_some() || is_reporter_namespace || view.is_scraped_from_other_namespace() {
        return exported_name;
    }
    if view.get("dest_namespace").is_some_and(|destination| destination != namespace) {
        return None;
    }
    let ingress = view.get("ingress");
    let is_reporter_alias = |name: &str| {
        let is_proxy_prefix = ingress.is_some_and(|ingress| ingress != name)
            && view.list_names(&["pod", "controller_pod"]).any(|pod| infer_workload_name(pod) == name);
        let is_scrape_label = has_reporter_only_label(view) && view.has_any(SCRAPE_POD_LABELS);
        is_proxy_prefix || is_scrape_label || ((has_reporter || ingress.is_some()) && name.ends_with("-metrics"))
    };
    // The ingress controller's own label is `service`, and holds the backend.
    let labels = if ingress.is_some() { &["service", "app", "app_kubernetes_io_name"] } else { APP_LABELS };
    view.list_names(labels).find(|name| is_application(view, name) && !is_reporter_alias(name))
}

/// Returns the service that OpenTelemetry, Sloth or Pyrra labels identify.
fn find_service_name<'a>(view: &LabelView<'a>, namespace: &str) -> Option<&'a str> {
    // `namespace` can be that of the SLO object or of the scrape target.
    let is_subject_namespace = view.has_any(&["exported_namespace", "k8s_namespace_name"])
        || view.list_names(SCRAPE_POD_LABELS).next().is_none();
    if !is_subject_namespace || is_infrastructure_namespace(namespace) || namespace == "kube-system" {
        return None;
    }
    // Pyrra's `slo` label names the objective. Its alerts keep the `job` of the indicator's selector, which is the
    // Service name for a ServiceMonitor and `namespace/name` for a PodMonitor.
    let slo_job = view.get("job").filter(|_| view.has_any(&["slo"]) && !view.is_scraped_from_other_namespace());
    let slo_service = slo_job
        .map(|job| job.strip_prefix(namespace).and_then(|rest| rest.strip_prefix('/')).unwrap_or(job))
        .filter(|&job| is_object_name(job) && !job.starts_with("kubernetes-") && job != "apiserver");
    view.list_names(&["service_name", "sloth_service"]).chain(slo_service).find(|name| is_application(view, name))
}

fn is_application(view: &LabelView, name: &str) -> bool {
    // The Service named `kubernetes` is the API server.
    name != "kubernetes" && !is_reporter(view, name)
}
