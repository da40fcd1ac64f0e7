//! Reads the references from one object to another: a pod spec's ConfigMaps and Secrets, and an HPA's scale target.
//!
//! The referenced object need not exist. `affected_workloads` follows the same references in the opposite direction.

use std::collections::BTreeSet;

use serde_json::Value;

use super::kind::Kind;
use crate::target::{ObjectRef, Target};

/// Kubernetes mounts this ConfigMap into every pod.
const ROOT_CA_CONFIG_MAP: &str = "kube-root-ca.crt";

/// Returns the spec of the pod template of `workload`, or its own spec if it is a pod.
pub fn get_pod_spec(workload: &Value) -> &Value {
    let template_pointers = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];
    template_pointers.into_iter().find_map(|pointer| workload.pointer(pointer)).unwrap_or(&workload["spec"])
}

/// Returns the kind and name of each ConfigMap and Secret that `pod_spec` mounts or reads environment variables from.
pub fn list_config_references(pod_spec: &Value) -> BTreeSet<(Kind, &str)> {
    let (mut references, mut pending) = (BTreeSet::new(), vec![("", "", pod_spec)]);
    while let Some((parent_key, key, value)) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.iter().map(|(child_key, field)| (key, &**child_key, field))),
            Value::Array(items) => pending.extend(items.iter().map(|item| (parent_key, key, item))),
            Value::String(name) => references.extend(get_config_kind(parent_key, key).map(|kind| (kind, &**name))),
            _ => {}
        }
    }
    references
}

/// Returns the sorted names of the ConfigMaps that configure `workload`. It omits `kube-root-ca.crt`, which Kubernetes
/// mounts into every pod.
pub fn list_config_map_names(workload: &Value) -> Vec<&str> {
    let references = list_config_references(get_pod_spec(workload)).into_iter();
    references
        .filter(|&(kind, name)| kind == Kind::ConfigMap && name != ROOT_CA_CONFIG_MAP)
        .map(|(_, name)| name)
        .collect()
}

/// Returns the ConfigMaps, Secrets and claims that the pods of `workload` need, and the workload that supplies its
/// template.
pub fn list_required_objects(workload: &Value) -> Vec<ObjectRef> {
    let pod_spec = get_pod_spec(workload);
    let configs = list_config_references(pod_spec).into_iter().filter(|&(_, name)| name != ROOT_CA_CONFIG_MAP);
    let volumes = pod_spec["volumes"].as_array().into_iter().flatten();
    let claims = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    // A Rollout can take its template from a Deployment, and Flagger copies the Deployment NAME to NAME-primary.
    let template_source = (workload["spec"]["workloadRef"]["name"].as_str())
        .or_else(|| workload["metadata"]["name"].as_str()?.strip_suffix("-primary"));
    (configs.chain(claims.map(|name| (Kind::PersistentVolumeClaim, name))))
        .chain(template_source.map(|name| (Kind::Deployment, name)))
        .map(|(kind, name)| ObjectRef::new(kind, name))
        .collect()
}

/// Returns the names of the Services to which `ingress` routes.
pub fn list_ingress_backends(ingress: &Value) -> impl Iterator<Item = &str> {
    let rules = ingress["spec"]["rules"].as_array().into_iter().flatten();
    let paths = rules.flat_map(|rule| rule["http"]["paths"].as_array().into_iter().flatten());
    let backends = paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]]);
    backends.filter_map(|backend| backend["service"]["name"].as_str())
}

/// Returns the kind of the referenced object if the field at the dotted `path` names a ConfigMap or Secret.
pub fn find_config_kind_at_path(path: &str) -> Option<Kind> {
    let mut keys = path.rsplit('.');
    let key = keys.next()?;
    get_config_kind(keys.next()?, key)
}

fn get_config_kind(parent_key: &str, key: &str) -> Option<Kind> {
    match (parent_key, key) {
        ("configMap" | "configMapRef" | "configMapKeyRef", "name") => Some(Kind::ConfigMap),
        ("secret" | "secretRef" | "secretKeyRef", "name") | ("secret", "secretName") => Some(Kind::Secret),
        _ => None,
    }
}

/// Returns the workload that `hpa`, an object in `namespace`, scales.
pub fn parse_scale_target(namespace: &str, hpa: &Value) -> Option<Target> {
    let reference = &hpa["spec"]["scaleTargetRef"];
    Some(Target::new(namespace, reference["name"].as_str()?, reference["kind"].as_str()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn config_references_are_found_in_volumes_and_environment() {
        let (config_map, secret) = (Some(Kind::ConfigMap), Some(Kind::Secret));
        let name = json!({"name": "a"});
        for (pod_spec, expected) in [
            (json!({"volumes": [{"name": "b", "configMap": name}]}), config_map),
            (json!({"volumes": [{"secret": {"secretName": "a"}}]}), secret),
            (json!({"volumes": [{"projected": {"sources": [{"secret": name}]}}]}), secret),
            (json!({"initContainers": [{"envFrom": [{"configMapRef": name}]}]}), config_map),
            (json!({"containers": [{"env": [{"name": "b", "valueFrom": {"secretKeyRef": name}}]}]}), secret),
            (json!({"containers": [{"name": "a", "volumeMounts": [name]}]}), None),
        ] {
            assert!(list_config_references(&pod_spec).into_iter().eq(expected.map(|kind| (kind, "a"))), "{pod_spec}");
        }
    }

    #[test]
    fn config_map_names_are_read_from_pod_workload_and_cron_job() {
        let volumes = ["kube-root-ca.crt", "settings"].map(|name| json!({"configMap": {"name": name}}));
        let pod = json!({"spec": {"volumes": volumes}});
        let workload = json!({"spec": {"template": pod}});
        for object in [&pod, &workload, &json!({"spec": {"jobTemplate": workload}})] {
            assert_eq!(list_config_map_names(object), ["settings"], "{object}");
        }
    }
}
