//! Resolves a pod, ReplicaSet, Job or ControllerRevision to the workload that it belongs to.
//!
//! Use the first function for which the source has the input:
//!
//! 1. [`follow_controller`], once per level, if the metadata of each owner is available.
//! 2. [`infer_pod_workload`], if only the pod's metadata is available.
//! 3. [`match_pod_to_workload`], if only the pod's name and the namespace's workloads are known.
//! 4. [`infer_owner_name`], if only the name is known.

use super::kind::Kind;
use super::pod_name::{
    MAX_PREFIX_LENGTH, infer_cron_job_name, infer_deployment_name, infer_workload_name, parse_ordinal,
};
use crate::target::Target;

/// The labels that hold the suffix of a ReplicaSet's name, each with the kind of workload that sets it.
const TEMPLATE_HASH_LABELS: [(&str, Kind); 2] =
    [("rollouts-pod-template-hash", Kind::Rollout), ("pod-template-hash", Kind::Deployment)];

/// The owner reference that has `controller: true`. Other owner references affect only garbage collection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ControllerRef<'a> {
    pub kind: &'a str,
    pub name: &'a str,
}

impl ControllerRef<'_> {
    /// Returns the kind, or `None` if it is unknown, as an operator's custom resource is.
    pub fn get_kind(self) -> Option<Kind> {
        Kind::from_name(self.kind)
    }

    /// Returns the controller's target. `namespace` is that of the object that it controls.
    pub fn to_target(self, namespace: &str) -> Target {
        Target::new(namespace, self.name, Some(self.kind))
    }
}

/// Returns `controller` if an object of `kind` is part of it, or `None` if the object is a workload itself.
///
/// The chain ends at a workload even if an operator owns it, because alerts and kubectl refer to the StatefulSet and
/// not to, for example, its `Kafka`. A static pod is not part of the node that owns it.
pub fn follow_controller(kind: Kind, controller: Option<ControllerRef<'_>>) -> Option<ControllerRef<'_>> {
    let is_generated = matches!(kind, Kind::Pod | Kind::ReplicaSet | Kind::Job | Kind::ControllerRevision);
    controller.filter(|controller| is_generated && controller.get_kind() != Some(Kind::Node))
}

/// Returns the workload of the pod `pod_name` from its own metadata, or the pod itself if it has no workload.
/// `get_label` looks up a label of the pod.
pub fn infer_pod_workload<S: AsRef<str>>(
    namespace: &str,
    pod_name: &str,
    controller: Option<ControllerRef>,
    get_label: impl Fn(&str) -> Option<S>,
) -> Target {
    let Some(controller) = follow_controller(Kind::Pod, controller) else {
        return Target::new_with_kind(namespace, pod_name, Kind::Pod);
    };
    let strip_template_hash = |&(label, kind): &(&str, Kind)| {
        let name = controller.name.strip_suffix(get_label(label)?.as_ref())?.strip_suffix('-')?;
        Some(Target::new_with_kind(namespace, name, kind))
    };
    match controller.get_kind() {
        Some(Kind::ReplicaSet) if let Some(workload) = TEMPLATE_HASH_LABELS.iter().find_map(strip_template_hash) => {
            workload
        }
        // The name alone does not distinguish a Deployment from a Rollout.
        Some(Kind::ReplicaSet) if let Some(name) = infer_deployment_name(controller.name) => {
            Target::new(namespace, name, None)
        }
        Some(Kind::Job) if let Some(name) = infer_cron_job_name(controller.name) => {
            Target::new_with_kind(namespace, name, Kind::CronJob)
        }
        _ => controller.to_target(namespace),
    }
}

/// Returns the one of `workloads` that would generate `pod_name`. If none would, it returns the inferred workload name
/// without a kind, or the pod itself if its name is not generated.
pub fn match_pod_to_workload<'a>(
    namespace: &str,
    pod_name: &str,
    mut workloads: impl Iterator<Item = (Kind, &'a str)> + Clone,
) -> Target {
    let inferred_name = infer_workload_name(pod_name);
    let prefix = pod_name.rsplit_once('-').map(|(prefix, _)| prefix);
    // This takes precedence, because the name of a StatefulSet or DaemonSet can end in what resembles a template hash.
    let is_direct_owner =
        |&(kind, name): &(Kind, &str)| matches!(kind, Kind::StatefulSet | Kind::DaemonSet) && Some(name) == prefix;
    let has_inferred_name = |&(_, name): &(Kind, &str)| {
        name == inferred_name || (inferred_name.len() >= MAX_PREFIX_LENGTH && name.starts_with(inferred_name))
    };
    match workloads.clone().find(is_direct_owner).or_else(|| workloads.find(has_inferred_name)) {
        Some((kind, name)) => Target::new_with_kind(namespace, name, kind),
        None if inferred_name == pod_name => Target::new_with_kind(namespace, pod_name, Kind::Pod),
        None => Target::new(namespace, inferred_name, None),
    }
}

/// Returns the name of the workload that would generate `name` for an object of `kind`, if any would.
pub fn infer_owner_name(kind: Kind, name: &str) -> Option<&str> {
    match kind {
        Kind::Pod => Some(infer_workload_name(name)).filter(|&owner_name| owner_name != name),
        Kind::ReplicaSet => infer_deployment_name(name),
        Kind::Job => infer_cron_job_name(name),
        _ => None,
    }
}

/// Returns the kind and name of the most likely controller of a deleted pod. The caller must confirm that it exists.
pub fn guess_pod_controller(pod_name: &str) -> Option<(Kind, &str)> {
    let kind = if parse_ordinal(pod_name).is_some() { Kind::StatefulSet } else { Kind::ReplicaSet };
    Some((kind, pod_name.rsplit_once('-')?.0))
}

/// Returns whether a pod of `controller` can belong to the workload `workload_name`. Selectors can overlap: `app=web`
/// also matches the pods of `web-canary`.
pub fn can_belong_to_workload(controller: ControllerRef, workload_name: &str) -> bool {
    let is_intermediate = matches!(controller.get_kind(), Some(Kind::ReplicaSet | Kind::Job));
    controller.name == workload_name
        || (is_intermediate && controller.name.rsplit_once('-').is_some_and(|(prefix, _)| prefix == workload_name))
}

/// Returns whether `label` is one that a controller adds to the pod template of its ReplicaSets.
pub fn is_template_hash_label(label: &str) -> bool {
    TEMPLATE_HASH_LABELS.iter().any(|&(hash_label, _)| hash_label == label)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_controller(text: &str) -> Option<ControllerRef<'_>> {
        text.split_once('/').map(|(kind, name)| ControllerRef { kind, name })
    }

    fn format_target(target: Target) -> String {
        format!("{}/{}", target.workload_kind.unwrap_or_default(), target.workload)
    }

    #[test]
    fn owner_chain_ends_at_workload() {
        for (kind, controller, expected) in [
            (Kind::Pod, "ReplicaSet/web-5d", true),
            (Kind::Pod, "StrimziPodSet/kafka", true),
            (Kind::Job, "CronJob/backup", true),
            (Kind::Pod, "Node/n1", false),
            (Kind::StatefulSet, "Kafka/events", false),
        ] {
            assert_eq!(follow_controller(kind, parse_controller(controller)).is_some(), expected, "{controller}");
        }
    }

    #[test]
    fn pod_workload_is_inferred_from_controller_and_template_hash() {
        for (controller, hash_label, expected) in [
            ("ReplicaSet/web-x1", "pod-template-hash", "Deployment/web"),
            ("ReplicaSet/web-x1", "rollouts-pod-template-hash", "Rollout/web"),
            ("ReplicaSet/web-549fd7c4f6", "", "/web"),
            ("ReplicaSet/web-x1", "", "ReplicaSet/web-x1"),
            ("StatefulSet/db-x1", "pod-template-hash", "StatefulSet/db-x1"),
            ("Job/backup-29981520", "", "CronJob/backup"),
            ("Job/migrate-2", "", "Job/migrate-2"),
            ("Cluster/postgres", "", "Cluster/postgres"),
            ("Node/n1", "", "Pod/pod"),
            ("", "", "Pod/pod"),
        ] {
            let get_label = |label: &str| (label == hash_label).then_some("x1");
            let workload = infer_pod_workload("shop", "pod", parse_controller(controller), get_label);
            assert_eq!(format_target(workload), expected, "{controller}");
        }
    }

    #[test]
    fn pod_name_is_matched_to_known_workloads() {
        let long_name = "a".repeat(60);
        let workloads = [(Kind::Deployment, "web"), (Kind::DaemonSet, "web-54977"), (Kind::Deployment, &long_name)];
        for (pod_name, expected) in [
            ("web-549fd7c4f6-w72wq", "Deployment/web"),
            ("web-54977-w72wq", "DaemonSet/web-54977"),
            (&format!("{}w72wq", &long_name[..58]), &format!("Deployment/{long_name}")),
            ("db-0", "/db"),
            ("debug", "Pod/debug"),
        ] {
            assert_eq!(format_target(match_pod_to_workload("shop", pod_name, workloads.into_iter())), expected);
        }
    }

    #[test]
    fn overlapping_selector_does_not_imply_ownership() {
        for (controller, expected) in [
            ("ReplicaSet/web-549fd7c4f6", true),
            ("StatefulSet/web", true),
            ("Job/web-manual", true),
            ("ReplicaSet/web-canary-549fd7c4f6", false),
            ("StatefulSet/web-canary", false),
        ] {
            assert_eq!(can_belong_to_workload(parse_controller(controller).unwrap(), "web"), expected, "{controller}");
        }
    }
}
