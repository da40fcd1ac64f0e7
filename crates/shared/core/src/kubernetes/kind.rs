//! The kinds of Kubernetes object that Understudy has rules for, and their names in the API and in kubectl.

use strum::{AsRefStr, Display, EnumString, IntoStaticStr, VariantArray};

/// A known kind. A field that must also hold other kinds, such as `Target::workload_kind`, stores the kind's name.
///
/// The order of the variants determines the order in which the objects of a namespace are processed.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, AsRefStr, Display, EnumString, IntoStaticStr, VariantArray,
)]
pub enum Kind {
    ConfigMap,
    ControllerRevision,
    CronJob,
    DaemonSet,
    Deployment,
    EndpointSlice,
    Event,
    HorizontalPodAutoscaler,
    Ingress,
    Job,
    LimitRange,
    Namespace,
    NetworkPolicy,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    ResourceQuota,
    /// The workload of Argo Rollouts.
    Rollout,
    /// The autoscaler of KEDA.
    ScaledObject,
    Secret,
    Service,
    StatefulSet,
    /// The unit that Argo CD syncs.
    Application,
    /// Any other resource in an audit log. The name of such an object is `PLURAL.GROUP/NAME`.
    Other,
}

impl Kind {
    /// The kinds whose controller replaces their pods when their template changes.
    pub const WORKLOADS: [Self; 4] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Rollout];

    /// The kinds that affect a workload's pods from outside its spec, by selecting them or by limiting their namespace.
    pub const SUPPORTING: [Self; 7] = [
        Self::Service,
        Self::Ingress,
        Self::NetworkPolicy,
        Self::PodDisruptionBudget,
        Self::ResourceQuota,
        Self::LimitRange,
        Self::PersistentVolumeClaim,
    ];

    /// Parses the exact value of an object's `kind` field.
    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// Parses the API group and the plural name in a request path. The core group is empty.
    pub fn from_resource(group: &str, plural: &str) -> Option<Self> {
        Self::iter_api_kinds().find(|kind| kind.get_plural() == plural && kind.is_in_group(group))
    }

    /// Parses kubectl's syntax, ignoring case: a name, plural or short name, with an optional `.VERSION` and `.GROUP`.
    pub fn from_alias(alias: &str) -> Option<Self> {
        let alias = alias.to_ascii_lowercase();
        let (name, qualifier) = alias.split_once('.').unwrap_or((&alias, ""));
        let (version, unversioned_group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        let has_version = matches!(version.as_bytes(), [b'v', b'0'..=b'9', ..]);
        let group = if has_version { unversioned_group } else { qualifier };
        Self::iter_api_kinds().find(|kind| {
            let has_name = kind.as_str().eq_ignore_ascii_case(name)
                || kind.get_plural() == name
                || kind.get_short_name() == Some(name);
            has_name && (group.is_empty() || kind.is_in_group(group))
        })
    }

    /// Returns the name of the kind that `alias` denotes in kubectl's syntax, or `alias` itself if it is unknown.
    pub fn normalize_name(alias: &str) -> &str {
        Self::from_alias(alias).map_or(alias, |kind| kind.as_str())
    }

    /// Returns the value of the `kind` field, such as `StatefulSet`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Returns the value of the `apiVersion` field, such as `apps/v1`.
    pub fn get_api_version(self) -> &'static str {
        self.get_api_names().0
    }

    /// Returns the API group, which is empty for the core group.
    pub fn get_group(self) -> &'static str {
        self.get_api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Returns the resource name in request paths and RBAC rules, such as `statefulsets`.
    pub fn get_plural(self) -> &'static str {
        self.get_api_names().1
    }

    pub fn get_short_name(self) -> Option<&'static str> {
        self.get_api_names().2
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Namespace | Self::Node | Self::PersistentVolume)
    }

    /// Returns whether the kind is one of [`Kind::WORKLOADS`].
    pub fn is_workload(self) -> bool {
        Self::WORKLOADS.contains(&self)
    }

    /// Returns whether an object of this kind can be an incident's target: it is a node or a pod, or it owns pods.
    pub fn runs_pods(self) -> bool {
        self.is_workload() || matches!(self, Self::CronJob | Self::Job | Self::ReplicaSet | Self::Pod | Self::Node)
    }

    /// Returns whether the kind holds configuration that pods reference.
    pub fn is_config(self) -> bool {
        matches!(self, Self::ConfigMap | Self::Secret)
    }

    fn iter_api_kinds() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied().filter(|&kind| kind != Self::Other)
    }

    fn is_in_group(self, group: &str) -> bool {
        // Kubernetes served these kinds from the `extensions` group until version 1.16.
        group == self.get_group()
            || (group == "extensions" && matches!(self, Self::Deployment | Self::DaemonSet | Self::ReplicaSet))
    }

    /// Returns the API version, the plural and the short name.
    fn get_api_names(self) -> (&'static str, &'static str, Option<&'static str>) {
        match self {
            Self::ConfigMap => ("v1", "configmaps", Some("cm")),
            Self::ControllerRevision => ("apps/v1", "controllerrevisions", None),
            Self::CronJob => ("batch/v1", "cronjobs", Some("cj")),
            Self::DaemonSet => ("apps/v1", "daemonsets", Some("ds")),
            Self::Deployment => ("apps/v1", "deployments", Some("deploy")),
            Self::EndpointSlice => ("discovery.k8s.io/v1", "endpointslices", None),
            Self::Event => ("v1", "events", Some("ev")),
            Self::HorizontalPodAutoscaler => ("autoscaling/v2", "horizontalpodautoscalers", Some("hpa")),
            Self::Ingress => ("networking.k8s.io/v1", "ingresses", Some("ing")),
            Self::Job => ("batch/v1", "jobs", None),
            Self::LimitRange => ("v1", "limitranges", Some("limits")),
            Self::Namespace => ("v1", "namespaces", Some("ns")),
            Self::NetworkPolicy => ("networking.k8s.io/v1", "networkpolicies", Some("netpol")),
            Self::Node => ("v1", "nodes", Some("no")),
            Self::PersistentVolume => ("v1", "persistentvolumes", Some("pv")),
            Self::PersistentVolumeClaim => ("v1", "persistentvolumeclaims", Some("pvc")),
            Self::Pod => ("v1", "pods", Some("po")),
            Self::PodDisruptionBudget => ("policy/v1", "poddisruptionbudgets", Some("pdb")),
            Self::ReplicaSet => ("apps/v1", "replicasets", Some("rs")),
            Self::ResourceQuota => ("v1", "resourcequotas", Some("quota")),
            Self::Rollout => ("argoproj.io/v1alpha1", "rollouts", Some("ro")),
            Self::ScaledObject => ("keda.sh/v1alpha1", "scaledobjects", None),
            Self::Secret => ("v1", "secrets", None),
            Self::Service => ("v1", "services", Some("svc")),
            Self::StatefulSet => ("apps/v1", "statefulsets", Some("sts")),
            Self::Application => ("argoproj.io/v1alpha1", "applications", None),
            Self::Other => ("", "", None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_kind_parses_to_that_kind() {
        for kind in Kind::iter_api_kinds() {
            assert_eq!(Kind::from_name(kind.as_str()), Some(kind));
            assert_eq!(Kind::from_resource(kind.get_group(), kind.get_plural()), Some(kind));
            for alias in [kind.as_str(), kind.get_plural()].into_iter().chain(kind.get_short_name()) {
                assert_eq!(Kind::from_alias(&alias.to_uppercase()), Some(kind), "{alias}");
            }
        }
    }

    #[test]
    fn alias_with_other_api_group_is_not_normalized() {
        for (alias, expected) in [
            ("deployments.apps", "Deployment"),
            ("deployment.extensions", "Deployment"),
            ("hpa.v2.autoscaling", "HorizontalPodAutoscaler"),
            ("rollouts.argoproj.io", "Rollout"),
            ("pods.v1", "Pod"),
            ("nodes.longhorn.io", "nodes.longhorn.io"),
            ("Kafka", "Kafka"),
            ("", ""),
        ] {
            assert_eq!(Kind::normalize_name(alias), expected);
        }
        assert_eq!(Kind::from_resource("serving.knative.dev", "services"), None);
    }
}
