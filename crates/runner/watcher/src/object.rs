//! Accessors for the values in an object's `metadata`, `spec` and `status`.

use serde_json::Value;
use understudy_core::digest::compute_digest;
use understudy_core::kubernetes::Kind;
use understudy_kube_read::{ClusterObject, iter_items};

/// Returns `value` as a string, or `""` if it is not one.
pub fn read_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns `value` as a `u32`, or 0 if it is not one.
pub fn read_count(value: &Value) -> u32 {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
}

/// Returns the status condition of type `condition_type` if its status is `True`.
pub fn find_true_condition<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    iter_items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == condition_type && condition["status"] == "True")
}

/// Computes a digest of the annotations of a Service or an Ingress, except those that only record how it was applied.
/// It is constant for other kinds.
pub fn compute_annotations_digest(object: &ClusterObject) -> u32 {
    const BOOKKEEPING_PREFIXES: [&str; 3] = ["kubectl.kubernetes.io/", "meta.helm.sh/", "argocd.argoproj.io/"];
    let is_configured_by_annotations = matches!(object.get_kind(), Some(Kind::Service | Kind::Ingress));
    let annotations = object.metadata().annotations.iter().flatten().filter(|(key, _)| {
        is_configured_by_annotations && !BOOKKEEPING_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    });
    compute_digest(String::from_iter(annotations.map(|(key, value)| format!("{key}={value}\n")))) as u32
}
