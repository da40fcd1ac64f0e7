//! Finds the workloads that a write to a ConfigMap, Secret or HPA affects. The write counts as an action on each.

use crate::change::{ObjectSnapshot, PodTemplate};
use crate::evidence::ActorClass;
use crate::target::{ObjectRef, Target};

/// The words that are commonly added to a workload's name to form the name of its HPA.
const HPA_NAME_AFFIXES: [&str; 8] = ["", "hpa", "keda", "autoscaler", "scaler", "scaledobject", "cpu", "memory"];

/// Returns the `workloads` whose pods reference the ConfigMap or Secret `config`. Each workload is paired with its
/// template at the time of the write, if that is known, and must be in the namespace of `config`.
pub fn find_config_consumers<'a, W>(
    config: &ObjectRef,
    workloads: impl IntoIterator<Item = (W, Option<&'a PodTemplate>)>,
) -> impl Iterator<Item = W> {
    let consumers = workloads
        .into_iter()
        .filter(|(_, template)| template.is_some_and(|template| template.references_config(config)));
    consumers.map(|(workload, _)| workload)
}

/// Returns whether a write by `actor_class` is an action even if the ConfigMap or Secret has no known consumer.
/// Controllers store their status in such objects, and rewrite them every few seconds.
pub fn is_unreferenced_config_write_relevant(actor_class: ActorClass) -> bool {
    matches!(actor_class, ActorClass::Human | ActorClass::Gitops | ActorClass::Gate)
}

/// Returns the workload that the HPA `hpa_name` scales, from its `snapshot` if that is known.
///
/// Otherwise the result has no kind, and is the longest of `workload_names` that `hpa_name` is derived from: `web` for
/// `web`, `web-hpa` or `keda-hpa-web`.
pub fn find_scale_target<'a>(
    namespace: &str,
    hpa_name: &str,
    snapshot: Option<&ObjectSnapshot>,
    workload_names: impl IntoIterator<Item = &'a str>,
) -> Option<Target> {
    let has_only_affixes = |text: &str| text.split('-').all(|word| HPA_NAME_AFFIXES.contains(&word));
    let matches_hpa_name = |name: &&str| {
        hpa_name.split_once(name).is_some_and(|(prefix, suffix)| has_only_affixes(prefix) && has_only_affixes(suffix))
    };
    snapshot.and_then(|snapshot| snapshot.get_scale_target(namespace)).or_else(|| {
        let name = workload_names.into_iter().filter(matches_hpa_name).max_by_key(|name| name.len())?;
        Some(Target::new(namespace, name, None))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::Kind;

    #[test]
    fn config_consumer_must_reference_same_kind_and_name() {
        let template = PodTemplate::from_json(json!({"spec": {"volumes": [{"configMap": {"name": "settings"}}]}}));
        for (kind, name, expected) in [
            (Kind::ConfigMap, "settings", Some("web")),
            (Kind::Secret, "settings", None),
            (Kind::ConfigMap, "setting", None),
        ] {
            let workloads = [("db", None), ("web", template.as_ref())];
            assert!(find_config_consumers(&ObjectRef::new(kind, name), workloads).eq(expected), "{kind} {name}");
        }
    }

    #[test]
    fn scale_target_is_guessed_from_name_only_without_snapshot() {
        let hpa = json!({"spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "db"}}});
        let snapshot = ObjectSnapshot::from_object(Kind::HorizontalPodAutoscaler, &hpa);
        for (hpa_name, snapshot, expected) in [
            ("web-hpa", Some(&snapshot), Some(Target::new_with_kind("shop", "db", Kind::StatefulSet))),
            ("keda-hpa-web", None, Some(Target::new("shop", "web", None))),
            ("web-cpu-hpa", None, Some(Target::new("shop", "web-cpu", None))),
            ("web-canary", None, None),
        ] {
            assert_eq!(find_scale_target("shop", hpa_name, snapshot, ["web", "web-cpu"]), expected, "{hpa_name}");
        }
    }
}
