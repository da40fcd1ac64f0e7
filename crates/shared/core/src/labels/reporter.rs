//! Recognizes reporters: components whose metrics describe something else, the alert's subject.
//!
//! Prometheus adds the scrape target's `pod`, `service` and `namespace` labels to any metric that lacks them, so these
//! labels often identify a reporter. A reporter is the target only of an alert about the reporter itself.

use super::view::{APP_LABELS, LabelView, SCRAPE_POD_LABELS};
use crate::kubernetes::pod_name::infer_workload_name;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Reports the state of the objects that it reconciles.
    Controller,
    /// Reports the traffic that it forwards, so errors and latency can be those of any backend.
    Proxy,
    /// Reports mostly about itself, and about something else only in metrics that have a subject label.
    Mixed,
}

/// Each entry has a role, the substrings of the `alertname` that refer to the product, and its component names.
const PRODUCTS: &[(Role, &[&str], &[&str])] = &[
    (
        Role::Controller,
        &["argo"],
        &[
            "application-controller",
            "applicationset-controller",
            "argocd-metrics",
            "argo-cd-metrics",
            "argocd-notifications",
            "argo-rollouts",
            "workflow-controller",
        ],
    ),
    (
        Role::Controller,
        &["flux"],
        &[
            "source-controller",
            "kustomize-controller",
            "helm-controller",
            "image-reflector-controller",
            "image-automation-controller",
            "flux-operator",
            "flux-system",
        ],
    ),
    (Role::Controller, &["certmanager"], &["cert-manager"]),
    (Role::Proxy, &["nginx", "ingress"], &["ingress-nginx", "nginx-ingress", "ingress-controller"]),
    (Role::Proxy, &["traefik"], &["traefik"]),
    (Role::Proxy, &["istio", "envoy"], &["istio", "ingressgateway", "egressgateway", "ztunnel", "waypoint"]),
    (Role::Proxy, &["linkerd"], &["linkerd-proxy", "linkerd-gateway"]),
    (Role::Proxy, &["otel", "opentelemetry", "collector"], &["otel-collector", "opentelemetry-collector", "otelcol"]),
    (
        Role::Mixed,
        &[],
        &[
            "argocd",
            "argo-cd",
            "notification-controller",
            "flagger",
            "istiod",
            "linkerd",
            "envoy",
            "contour",
            "haproxy",
            "kong",
            "caddy",
            "keda",
            "external-secrets",
            "velero",
            "kyverno",
            "karpenter",
            "cluster-autoscaler",
            "longhorn-manager",
            "trivy-operator",
            "alloy",
            "telegraf",
        ],
    ),
];

/// Substrings of the names of the exporters that report about pods and nodes.
const KUBERNETES_EXPORTERS: &[&str] = &["kube-state-m", "state-metrics", "kubelet", "cadvisor"];
/// Substrings of the names of other exporters that do not need to contain `exporter`.
const OTHER_EXPORTERS: &[&str] =
    &["node-problem-detector", "pushgateway", "blackbox", "kminion", "kafka-minion", "yace"];
/// Products that run outside their exporter's pod, and whose `node` label is not a Kubernetes node.
pub const MONITORED_PRODUCTS: &[&str] = &[
    "postgres",
    "pgbouncer",
    "patroni",
    "mysql",
    "mariadb",
    "mssql",
    "oracle",
    "redis",
    "valkey",
    "mongo",
    "memcached",
    "kafka",
    "rabbitmq",
    "nats",
    "pulsar",
    "zookeeper",
    "elasticsearch",
    "opensearch",
    "solr",
    "cassandra",
    "clickhouse",
    "couchdb",
    "consul",
    "nomad",
    "jenkins",
    "hadoop",
    "nginx",
    "haproxy",
    "apache",
    "ceph",
    "openstack",
    "vmware",
    "proxmox",
    "pve",
    "cloudwatch",
    "stackdriver",
    "snmp",
];
/// Other prefixes of the words that distinguish an exporter from an application such as `invoice-exporter`.
const EXPORTED_SOURCES: &[&str] = &[
    "prometheus",
    "metrics",
    "node",
    "statsd",
    "x509",
    "dcgm",
    "nvidia",
    "gpu",
    "sql",
    "ssl",
    "cert",
    "jmx",
    "json",
    "script",
    "process",
    "systemd",
    "smartctl",
    "ipmi",
    "ebpf",
    "windows",
    "php",
    "sidekiq",
    "celery",
    "github",
    "gitlab",
    "aws",
    "azure",
    "gcp",
    "cloudflare",
    "digitalocean",
    "vault",
    "domain",
    "ping",
    "speedtest",
    "wireguard",
    "zfs",
    "graphite",
    "influx",
    "collectd",
    "event",
    "sip",
    "flux",
    "argocd",
];

/// Labels that only a reporter's metrics have, whatever the reporter's name is.
const REPORTER_ONLY_LABELS: &[&str] =
    &["dest_namespace", "dest_server", "sync_status", "customresource_kind", "scaledObject", "scaledJob"];
/// Labels that identify the subject in a reporter's metrics.
const SUBJECT_LABELS: &[&str] = &[
    "name",
    "kind",
    "application",
    "app_name",
    "project",
    "repo",
    "ingress",
    "host",
    "backend",
    "upstream",
    "proxy",
    "route",
    "router",
    "server",
    "target",
    "url",
    "envoy_cluster_name",
    "exported_service",
    "exported_job",
    "sans",
    "cn",
    "secret_name",
    "issuer_name",
    "schedule",
    "nodepool",
    "node_group",
    "policy_name",
    "resource_name",
    "volume",
    "groupname",
];
/// Words of an `alertname` that refer to a subject.
const SUBJECT_WORDS: &[&str] = &[
    "app",
    "apps",
    "application",
    "applications",
    "service",
    "backend",
    "upstream",
    "certificate",
    "expiry",
    "expiring",
    "issuer",
    "kustomization",
    "release",
    "source",
    "resource",
    "rollout",
    "workflow",
    "sync",
    "synced",
];
/// Substrings of an `alertname` that refer to forwarded traffic.
const TRAFFIC_FRAGMENTS: &[&str] =
    &["4xx", "5xx", "http", "latency", "request", "response", "errorrate", "successrate", "budget"];
/// Words of an `alertname` that refer to the health of a process.
const HEALTH_WORDS: &[&str] = &[
    "down",
    "absent",
    "up",
    "memory",
    "heap",
    "cpu",
    "oom",
    "restart",
    "restarts",
    "restarting",
    "reload",
    "goroutines",
    "descriptors",
    "workqueue",
    "leader",
    "replicas",
];
/// Namespaces that conventionally contain reporters and alerting rules, and no applications.
const INFRASTRUCTURE_NAMESPACES: &[&str] = &[
    "monitoring",
    "observability",
    "prometheus",
    "openshift-monitoring",
    "cattle-monitoring-system",
    "argocd",
    "flux-system",
    "istio-system",
    "linkerd",
    "linkerd-viz",
    "ingress-nginx",
    "traefik",
    "cert-manager",
    "sloth",
    "pyrra",
];

/// Returns whether `name`, the name of a pod, Service or workload, only reported the alert and is not its subject.
pub fn is_reporter(view: &LabelView, name: &str) -> bool {
    if is_exporter(view, name) {
        return !is_about_exporter(view, name);
    }
    let product = PRODUCTS.iter().find(|(_, _, names)| names.iter().any(|words| contains_words(name, words)));
    let (role, product_names) = match product {
        Some(&(role, product_names, _)) => (role, product_names),
        None if view.get("controller_pod").is_some_and(|pod| pod == name || infer_workload_name(pod) == name) => {
            (Role::Proxy, &["nginx", "ingress"] as &[_])
        }
        None => {
            let is_operator = contains_words(name, "operator") || contains_words(name, "controller");
            return is_operator && view.has_any(&["name"]) && view.has_any(&["kind", "exported_namespace"]);
        }
    };
    if has_subject_label(view) {
        return true;
    }
    if role == Role::Mixed || is_scrape_failure(view) {
        return false;
    }
    let has_subject_word = view.alertname_has_word(SUBJECT_WORDS) && !view.alertname_has_word(&["controller"]);
    if view.alertname_contains(TRAFFIC_FRAGMENTS) {
        return has_subject_word || role == Role::Proxy;
    }
    let is_about_product = view.alertname_contains(product_names) || view.alertname_has_word(HEALTH_WORDS);
    has_subject_word || !is_about_product
}

/// Returns whether `pod`, the value of a pod label, only reported the alert.
pub fn is_reporter_pod(view: &LabelView, pod: &str) -> bool {
    // A Kubernetes exporter sets `pod` to another pod only in metrics about that pod.
    if is_from_kubernetes_exporter(view) && !is_exporter(view, pod) {
        return false;
    }
    let is_ingress_proxy = view.get("ingress").is_some_and(|ingress| !pod.starts_with(ingress));
    if is_ingress_proxy || has_reporter_only_label(view) {
        return true;
    }
    // The metrics of a standalone cAdvisor identify the container by `name`, and `pod` is cAdvisor's own.
    if pod.contains("cadvisor") && view.has_any(&["name"]) && view.get("job") != Some("kubelet") {
        return true;
    }
    // Other reporters also have alerts about pods and containers. The `uid` and `id` labels are Kubernetes exporters'.
    let is_about_other_pod = !is_from_kubernetes_exporter(view)
        && !view.has_any(&["uid", "id"])
        && (has_subject_label(view)
            || view.alertname_starts_with(MONITORED_PRODUCTS)
            || view.alertname_starts_with(EXPORTED_SOURCES));
    (!is_pod_alert(view) || is_about_other_pod) && is_reporter(view, pod)
}

/// Returns the names of the scrape target that identify a reporter.
pub fn list_reporters<'a>(view: &LabelView<'a>) -> impl Iterator<Item = &'a str> {
    let labels = [SCRAPE_POD_LABELS, APP_LABELS, &["job"]].into_iter().flatten();
    labels.filter_map(|label| view.get(label)).filter(|name| is_reporter(view, &name.replace(['_', '/'], "-")))
}

pub fn has_reporter_only_label(view: &LabelView) -> bool {
    view.has_any(REPORTER_ONLY_LABELS)
}

pub fn has_subject_label(view: &LabelView) -> bool {
    view.has_any(SUBJECT_LABELS)
        || has_reporter_only_label(view)
        // Traefik's services have the format `namespace-name-port@provider`, which cannot be split unambiguously.
        || view.get("service").is_some_and(|service| service.contains('@'))
        || view.get("service_name").is_some_and(|service| !service.starts_with("otelcol"))
}

pub fn is_from_kubernetes_exporter(view: &LabelView) -> bool {
    view.get("job").is_some_and(is_kubernetes_exporter)
}

pub fn is_infrastructure_namespace(namespace: &str) -> bool {
    INFRASTRUCTURE_NAMESPACES.contains(&namespace)
}

/// Returns whether the alert refers to one pod or container, so that its `pod` label is the subject.
pub fn is_pod_alert(view: &LabelView) -> bool {
    // Alerts such as `KubeTooManyPods` refer to a pod count and not to a specific pod.
    let has_pod_keyword = view.alertname_contains(&["pod", "container", "cputhrottl", "oomkill", "crashloop"])
        && !view.alertname_contains(&["pods"])
        && !view.alertname_starts_with(&["host", "node"]);
    (has_pod_keyword || view.has_any(&["uid"])) && !view.has_non_workload_label() && !view.has_kind_label()
}

pub fn is_exporter(view: &LabelView, name: &str) -> bool {
    if is_kubernetes_exporter(name) || OTHER_EXPORTERS.iter().any(|fragment| name.contains(fragment)) {
        return true;
    }
    let Some((prefix, _)) = name.split_once("exporter") else { return false };
    let is_known_source =
        |word: &str| MONITORED_PRODUCTS.iter().chain(EXPORTED_SOURCES).any(|source| word.starts_with(source));
    // The exporter `foo-exporter` reports the alert `FooDown`.
    let is_named_after_subject = prefix.split('-').any(|word| word.len() > 2 && view.alertname.starts_with(word))
        && !view.alertname_contains(&["exporter"]);
    name.split('-').any(is_known_source)
        || is_named_after_subject
        || view.has_any(&["target", "name", "groupname"])
        || view.find_namespace().is_some_and(is_infrastructure_namespace)
}

fn is_kubernetes_exporter(name: &str) -> bool {
    KUBERNETES_EXPORTERS.iter().any(|fragment| name.contains(fragment))
}

/// Returns whether the alert is about the exporter `name` itself.
fn is_about_exporter(view: &LabelView, name: &str) -> bool {
    // The kubelet has a Service but no workload. For the other two, `up` can have the labels of another job.
    if ["kubelet", "blackbox", "pushgateway"].iter().any(|fragment| name.contains(fragment)) || has_subject_label(view)
    {
        return false;
    }
    is_scrape_failure(view)
        || view.alertname_contains(&["exporterdown", "exporterabsent", "exporterscrape"])
        || (name.contains("kube-state-m") && view.alertname_contains(&["kubestatemetrics"]))
}

/// Returns whether the alert is based on `up`, whose labels all describe the scrape target.
fn is_scrape_failure(view: &LabelView) -> bool {
    view.alertname_starts_with(&["targetdown", "prometheustargetmissing", "prometheustargetflapping"])
}

/// Returns whether `name` contains `words` as a sequence of complete `-`-separated segments.
fn contains_words(name: &str, words: &str) -> bool {
    name.match_indices(words).any(|(index, _)| {
        let (before, after) = (&name[..index], &name[index + words.len()..]);
        (before.is_empty() || before.ends_with('-')) && (after.is_empty() || after.starts_with('-'))
    })
}
