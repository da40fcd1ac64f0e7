//! Read access to an alert's labels, and the label names that several rules share.

use crate::Name;
use crate::alert::{Labels, get_alertname};
use crate::kubernetes::Kind;
use crate::kubernetes::names::is_object_name;

/// The pod labels that Prometheus fills with the scrape target's pod if the metric has none.
pub const SCRAPE_POD_LABELS: &[&str] = &["pod", "pod_name", "kubernetes_pod_name"];
pub const APP_LABELS: &[&str] = &["app", "app_kubernetes_io_name", "service"];
pub const LABELS_BY_KIND: &[(Kind, &[&str])] = &[
    (Kind::Deployment, &["exported_deployment", "deployment", "k8s_deployment_name"]),
    (Kind::StatefulSet, &["exported_statefulset", "statefulset", "k8s_statefulset_name"]),
    (Kind::DaemonSet, &["exported_daemonset", "daemonset", "k8s_daemonset_name"]),
    (Kind::Rollout, &["rollout"]),
    (Kind::CronJob, &["cronjob", "k8s_cronjob_name"]),
    (Kind::Job, &["job_name", "k8s_job_name"]),
    (Kind::ReplicaSet, &["replicaset", "k8s_replicaset_name"]),
    (Kind::HorizontalPodAutoscaler, &["horizontalpodautoscaler", "hpa", "k8s_hpa_name"]),
];
const NAMESPACE_LABELS: &[&str] = &[
    "exported_namespace",
    "destination_workload_namespace",
    "k8s_namespace_name",
    "namespace",
    "kubernetes_namespace",
];
const NON_WORKLOAD_LABELS: &[&str] = &[
    "persistentvolumeclaim",
    "persistentvolume",
    "poddisruptionbudget",
    "resourcequota",
    "k8s_persistentvolumeclaim_name",
    "k8s_resourcequota_name",
];

/// An alert's labels, in which a dotted name such as `k8s.pod.name` is also found as `k8s_pod_name`.
pub struct LabelView<'a> {
    labels: &'a Labels,
    /// The labels whose names contain `.` or `/`, with those characters replaced by `_`.
    escaped_labels: Vec<(String, &'a str)>,
    /// The `alertname` in lowercase, without separators.
    pub alertname: String,
}

impl<'a> LabelView<'a> {
    pub fn new(labels: &'a Labels) -> Self {
        let dotted_labels = labels.iter().filter(|(name, _)| name.contains(['.', '/']));
        let escaped_labels = dotted_labels.map(|(name, value)| (name.replace(['.', '/'], "_"), value.as_str()));
        let mut alertname = get_alertname(labels).to_lowercase();
        alertname.retain(char::is_alphanumeric);
        Self { labels, escaped_labels: escaped_labels.collect(), alertname }
    }

    /// Returns the value of the label `name`. As in Prometheus, an empty value is equivalent to a missing label.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let find_escaped = || self.escaped_labels.iter().find(|(key, _)| key == name).map(|&(_, value)| value);
        self.labels.get(name).map(Name::as_str).or_else(find_escaped).filter(|value| !value.is_empty())
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.get(name).is_some())
    }

    /// Returns the values of the labels `names` that are valid object names. `unknown` is a placeholder in mesh metrics.
    pub fn list_names(&self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        names.iter().filter_map(|name| self.get(name)).filter(|&value| is_object_name(value) && value != "unknown")
    }

    pub fn find_name(&self, names: &[&str]) -> Option<&'a str> {
        self.list_names(names).next()
    }

    pub fn find_namespace(&self) -> Option<&'a str> {
        self.find_name(NAMESPACE_LABELS)
    }

    pub fn has_kind_label(&self) -> bool {
        LABELS_BY_KIND.iter().any(|(_, names)| self.find_name(names).is_some())
    }

    /// Returns whether a label identifies an object that has no workload, such as a volume or a quota.
    pub fn has_non_workload_label(&self) -> bool {
        self.find_name(NON_WORKLOAD_LABELS).is_some()
    }

    /// Returns whether the metric refers to a namespace other than the scrape target's. The `namespace`, `pod`, `app`
    /// and `service` labels then describe the scrape target.
    pub fn is_scraped_from_other_namespace(&self) -> bool {
        let scrape_namespace = self.find_name(&["namespace", "kubernetes_namespace"]);
        match self.find_name(&["exported_namespace"]) {
            Some(namespace) => scrape_namespace != Some(namespace),
            None => self.find_name(&["k8s_namespace_name"]).zip(scrape_namespace).is_some_and(|(a, b)| a != b),
        }
    }

    pub fn alertname_contains(&self, fragments: &[&str]) -> bool {
        fragments.iter().any(|fragment| self.alertname.contains(fragment))
    }

    pub fn alertname_starts_with(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.alertname.starts_with(prefix))
    }

    /// Returns whether the `alertname`, split at separators and camel case boundaries, has one of the lowercase `words`.
    pub fn alertname_has_word(&self, words: &[&str]) -> bool {
        let bytes = get_alertname(self.labels).as_bytes();
        let is_boundary = |index: usize| {
            let (Some(previous), Some(current)) = (bytes[..index].last(), bytes.get(index)) else { return true };
            let starts_word =
                !previous.is_ascii_uppercase() || bytes.get(index + 1).is_some_and(u8::is_ascii_lowercase);
            !previous.is_ascii_alphabetic()
                || !current.is_ascii_alphabetic()
                || (current.is_ascii_uppercase() && starts_word)
        };
        let boundaries: Vec<_> = (0..=bytes.len()).filter(|&index| is_boundary(index)).collect();
        boundaries
            .array_windows()
            .any(|&[start, end]| words.iter().any(|word| bytes[start..end].eq_ignore_ascii_case(word.as_bytes())))
    }
}
