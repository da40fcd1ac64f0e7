//! The forms in which a diff and a plan identify a Kubernetes object.

use serde_json::{Value, json};
use understudy_kube_read::ClusterObject;

pub fn format_object_id(object: &ClusterObject) -> String {
    let (kind, name) = (object.get_kind_name(), object.get_name());
    object.get_namespace().map_or_else(|| format!("{kind}/{name}"), |namespace| format!("{namespace}/{kind}/{name}"))
}

/// Builds the reference (kind, namespace, name and UID) that `fetch_referenced_object` accepts.
pub fn build_object_reference(object: &ClusterObject) -> Value {
    json!({"kind": object.get_kind_name(), "namespace": object.get_namespace(), "name": object.get_name(), "uid": object.get_uid()})
}
