//! Masks secrets in an object's JSON and removes default values from it.

use std::borrow::Cow;

use serde_json::Value;

use crate::digest::compute_digest;
use crate::kubernetes::owner::is_template_hash_label;
use crate::quantity;

/// The top-level fields of an object that an action can change.
pub(super) const MUTABLE_SECTIONS: [&str; 3] = ["spec", "data", "binaryData"];

/// Fields that hold maps with user-defined keys. Keys inside them are never interpreted as Kubernetes field names.
const FREE_FORM_MAP_KEYS: [&str; 6] = ["data", "binaryData", "annotations", "labels", "matchLabels", "nodeSelector"];

/// The part of a value's path that masking and pruning depend on. List indexes are omitted.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyContext<'a> {
    parent: &'a str,
    key: &'a str,
    in_update_strategy: bool,
}

impl<'a> KeyContext<'a> {
    pub fn with_child_key(self, key: &'a str) -> Self {
        Self { parent: self.key, key, in_update_strategy: self.in_update_strategy || key == "updateStrategy" }
    }
}

/// Replaces every string in `value` with a digest, except names, images, labels, quantities and default values.
pub(super) fn mask_value(context: KeyContext, value: &mut Value) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter_mut().for_each(|item| mask_value(context, item)),
        Value::Object(fields) => {
            for (key, field) in fields {
                // A patch's `$setElementOrder` list uses the same merge keys as the list that it orders, so mask both
                // in the same way.
                mask_value(context.with_child_key(key.trim_prefix("$setElementOrder/")), field);
            }
        }
        _ => mask_scalar(context, value),
    }
}

fn mask_scalar(context: KeyContext, value: &mut Value) {
    let KeyContext { parent, key, .. } = context;
    // YAML parses `value: 8080` as a number, whereas the API stores a string.
    let get_text = || value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed);
    *value = match (parent, key) {
        ("labels" | "matchLabels", _) if value.is_string() => return,
        ("labels" | "matchLabels", _) => get_text().into(),
        ("limits" | "requests", _) => quantity::canonicalize_quantity(&get_text()).into(),
        _ if FREE_FORM_MAP_KEYS.contains(&parent) => build_masked_value(&get_text()),
        // Exports that pass through other systems can convert integers to strings or floats.
        _ if key == "replicas" || value.is_f64() => match get_text().trim_end_matches(".0").parse::<u64>() {
            Ok(number) if key != "value" => number.into(),
            _ => build_masked_value(&get_text()),
        },
        _ if is_default(context, value) => return,
        (_, "name" | "secretName" | "image" | "kind" | "mountPath" | "$patch") | ("taints", "key") => return,
        (_, "value" | "args" | "command") => build_masked_value(&get_text()),
        _ if value.is_string() => build_masked_value(&get_text()),
        _ => return,
    };
}

fn build_masked_value(text: &str) -> Value {
    // The digest is deliberately truncated to 32 bits, which is enough to detect a change but not enough to confirm a
    // guess of a long secret.
    format!("#{:08x}", compute_digest(text) >> 32).into()
}

/// Removes nulls, empty collections, default values and controller-added fields from `value`. Returns `false` if
/// nothing remains.
pub(super) fn prune_value(context: KeyContext, value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => {
            items.retain_mut(|item| prune_value(context, item));
            !items.is_empty()
        }
        Value::Object(fields) => {
            if context.key == "taints" && fields.get("key").and_then(Value::as_str).is_some_and(is_automatic_taint) {
                return false;
            }
            fields.retain(|key, field| {
                !is_derived(context.with_child_key(key)) && prune_value(context.with_child_key(key), field)
            });
            !fields.is_empty()
        }
        _ => FREE_FORM_MAP_KEYS.contains(&context.parent) || !is_default(context, value),
    }
}

fn is_automatic_taint(key: &str) -> bool {
    key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/")
}

fn is_derived(context: KeyContext) -> bool {
    match (context.parent, context.key) {
        ("labels" | "matchLabels", label) if is_template_hash_label(label) => true,
        (parent, _) if FREE_FORM_MAP_KEYS.contains(&parent) => false,
        ("volumeClaimTemplates", "apiVersion" | "kind" | "status") => true,
        // `serviceAccount` is a deprecated alias of `serviceAccountName`.
        (_, key) => key.starts_with('$') || matches!(key, "creationTimestamp" | "serviceAccount"),
    }
}

fn is_default(context: KeyContext, value: &Value) -> bool {
    let KeyContext { parent, key, in_update_strategy } = context;
    match value {
        Value::Bool(is_true) => {
            !is_true && matches!(key, "paused" | "unschedulable" | "suspend" | "readOnly" | "hostNetwork")
        }
        Value::Number(number) => match (key, number.as_u64().unwrap_or(u64::MAX)) {
            ("maxSurge", 0) | ("maxUnavailable", 1) => in_update_strategy,
            ("periodSeconds", 10) => parent.ends_with("Probe"),
            pair => matches!(
                pair,
                ("terminationGracePeriodSeconds", 30)
                    | ("revisionHistoryLimit", 10)
                    | ("progressDeadlineSeconds", 600)
                    | ("timeoutSeconds" | "successThreshold" | "minReplicas", 1)
                    | ("failureThreshold", 3)
                    | ("defaultMode", 0o644)
                    | ("partition" | "minReadySeconds" | "initialDelaySeconds", 0)
            ),
        },
        Value::String(text) => match (key, text.as_str()) {
            ("maxSurge" | "maxUnavailable", "25%") => !in_update_strategy,
            ("restartPolicy", "Always") => parent == "spec",
            ("apiVersion", "v1") => parent == "fieldRef",
            (_, "") => !matches!(key, "args" | "command"),
            pair => matches!(
                pair,
                ("terminationMessagePath", "/dev/termination-log")
                    | ("terminationMessagePolicy", "File")
                    | ("imagePullPolicy", "IfNotPresent")
                    | ("dnsPolicy", "ClusterFirst")
                    | ("schedulerName", "default-scheduler")
                    | ("protocol", "TCP")
                    | ("scheme", "HTTP")
                    | ("divisor", "0")
                    | ("type", "RollingUpdate")
                    | ("podManagementPolicy", "OrderedReady")
                    | ("whenDeleted" | "whenScaled", "Retain")
                    | ("volumeMode", "Filesystem")
            ),
        },
        _ => false,
    }
}
