//! Masked, normalized snapshots of Kubernetes objects and pod templates.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::classify::is_restart_marker;
use super::json::{parse_json, serialize_json};
use super::mask::{KeyContext, MUTABLE_SECTIONS, mask_value, prune_value};
use super::merge::{apply_strategic_merge, remove_dropped_fields};
use super::patch::MaskedPatch;
use crate::digest::compute_digest;
use crate::kubernetes::Kind;
use crate::kubernetes::field_path::{FieldDifference, collect_leaves, compute_differences};
use crate::kubernetes::references::{list_config_references, parse_scale_target};
use crate::target::{ObjectRef, Target};

pub(super) const TEMPLATE_PATH: &str = "spec.template";

/// The spec or data of an object, with secrets masked. It is cheap to clone. Two equal snapshots mean that the object
/// did not change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ObjectSnapshot {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<PodTemplate>,
    /// All fields other than `replicas` and `template`, as JSON text, which uses a tenth of the memory of a `Value`.
    #[serde(rename = "rest")]
    other_fields_json: Arc<str>,
}

/// A normalized pod template, which is equal whether it is read from a workload, a ReplicaSet or a ControllerRevision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate {
    json: Arc<str>,
    fingerprint: TemplateFingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct TemplateFingerprint {
    /// The hash of all fields except restart markers.
    #[serde(rename = "substance")]
    pub content_hash: u64,
    /// The hash of the restart markers, such as the `restartedAt` annotation.
    #[serde(rename = "stamps")]
    pub restart_marker_hash: u64,
}

impl ObjectSnapshot {
    /// Creates a snapshot of a complete object or manifest of the given `kind`. `metadata` and `status` are omitted.
    pub fn from_object(kind: impl Into<Option<Kind>>, object: &Value) -> Self {
        let sections = MUTABLE_SECTIONS.into_iter().filter_map(|key| Some((key.into(), object.get(key)?.clone())));
        Self::from_sections(kind.into(), sections.collect())
    }

    /// Creates a snapshot from an object's `spec`, `data` and `binaryData`, for callers that parse only those fields.
    pub fn from_sections(kind: Option<Kind>, mut sections: Map<String, Value>) -> Self {
        if let (Some(Kind::Node), Some(Value::Object(spec))) = (kind, sections.get_mut("spec")) {
            spec.retain(|key, _| key == "unschedulable" || key == "taints");
        }
        let mut object = Value::Object(sections);
        mask_value(KeyContext::default(), &mut object);
        Self::from_masked_json(object)
    }

    fn from_masked_json(mut object: Value) -> Self {
        let mut take_spec_field = |key| object.get_mut("spec")?.as_object_mut()?.remove(key);
        let replicas = take_spec_field("replicas").and_then(|count| count.as_u64()?.try_into().ok());
        let template = take_spec_field("template").and_then(PodTemplate::from_masked_json);
        prune_value(KeyContext::default(), &mut object);
        Self { replicas, template, other_fields_json: serialize_json(&object).into() }
    }

    fn to_masked_json(&self) -> Value {
        let mut object = parse_json(&self.other_fields_json);
        let template = self.template.iter().map(|template| json!({"spec": {"template": template.to_masked_json()}}));
        for fragment in template.chain(self.replicas.map(|count| json!({"spec": {"replicas": count}}))) {
            apply_strategic_merge(&mut object, &fragment);
        }
        object
    }

    /// Computes a digest of the spec of the live `object`, for detecting later modification. The digest excludes
    /// `replicas`, which an autoscaler may change.
    pub fn compute_spec_digest(object: &Value) -> Box<str> {
        let Self { template, other_fields_json, .. } =
            Self::from_object(object["kind"].as_str().and_then(Kind::from_name), object);
        let template = template.map_or(0, |pod_template| {
            pod_template.fingerprint.content_hash ^ pod_template.fingerprint.restart_marker_hash
        });
        format!("{:016x}", compute_digest(other_fields_json.as_bytes()) ^ template).into()
    }

    /// Returns the state after applying `patch`. Returns `None` if the patch cannot be applied, which means that it was
    /// created for a different state.
    pub fn apply_patch(&self, patch: &MaskedPatch) -> Option<Self> {
        let mut object = self.to_masked_json();
        patch.apply_to(&mut object)?;
        Some(Self::from_masked_json(object))
    }

    /// Returns the state after a server-side apply of `manifest`, which removes only fields that the `previous`
    /// manifest set.
    pub fn apply_manifest(&self, manifest: &Self, previous: Option<&Self>) -> Self {
        let (mut object, manifest) = (self.to_masked_json(), manifest.to_masked_json());
        if let Some(previous) = previous {
            remove_dropped_fields(&mut object, &previous.to_masked_json(), &manifest);
        }
        apply_strategic_merge(&mut object, &manifest);
        let applied = Self::from_masked_json(object);
        applied.with_replicas(applied.replicas.or(self.replicas))
    }

    /// Returns the differences from `self` to `after` in all fields other than `replicas` and `template`.
    pub(super) fn diff_other_fields(&self, after: &Self) -> Vec<FieldDifference> {
        if self.other_fields_json == after.other_fields_json {
            return Vec::new();
        }
        compute_differences("", &parse_json(&self.other_fields_json), &parse_json(&after.other_fields_json))
    }

    pub fn with_replicas(&self, replicas: Option<u32>) -> Self {
        Self { replicas, ..self.clone() }
    }

    /// Returns the workload that this HPA scales. `namespace` is the namespace of the HPA.
    pub fn get_scale_target(&self, namespace: &str) -> Option<Target> {
        parse_scale_target(namespace, &parse_json(&self.other_fields_json))
    }

    pub fn is_cordoned(&self) -> bool {
        parse_json(&self.other_fields_json)["spec"]["unschedulable"] == true
    }
}

impl From<PodTemplate> for ObjectSnapshot {
    /// Creates a snapshot of a workload for which only the pod template is known.
    fn from(template: PodTemplate) -> Self {
        Self { replicas: None, template: Some(template), other_fields_json: "{}".into() }
    }
}

impl PodTemplate {
    /// Creates a template from the value at `spec.template`. Returns `None` if it is empty after normalization.
    pub fn from_json(mut template: Value) -> Option<Self> {
        mask_value(KeyContext::default(), &mut template);
        Self::from_masked_json(template)
    }

    fn from_masked_json(mut template: Value) -> Option<Self> {
        prune_value(KeyContext::default(), &mut template).then(|| {
            let (mut content_lines, mut restart_marker_lines) = (String::new(), String::new());
            for (field_path, value) in collect_leaves(TEMPLATE_PATH, &template) {
                let lines = if is_restart_marker(&field_path) { &mut restart_marker_lines } else { &mut content_lines };
                lines.push_str(&field_path.path);
                lines.extend(field_path.list_keys.iter().flat_map(|list_key| ["/", list_key]));
                writeln!(lines, "={value}").expect("writing to a String cannot fail");
            }
            let fingerprint = TemplateFingerprint {
                content_hash: compute_digest(&content_lines),
                restart_marker_hash: compute_digest(&restart_marker_lines),
            };
            Self { json: serialize_json(&template).into(), fingerprint }
        })
    }

    pub(super) fn fingerprint(&self) -> TemplateFingerprint {
        self.fingerprint
    }

    pub(super) fn to_masked_json(&self) -> Value {
        parse_json(&self.json)
    }

    /// Returns whether `self` and `other` are equal, ignoring the order of named list elements.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }

    /// Returns the ConfigMaps and Secrets that the pods mount or read environment variables from, sorted and
    /// deduplicated.
    pub fn list_config_references(&self) -> Vec<ObjectRef> {
        let template = self.to_masked_json();
        list_config_references(&template["spec"]).into_iter().map(|(kind, name)| ObjectRef::new(kind, name)).collect()
    }

    pub fn references_config(&self, config: &ObjectRef) -> bool {
        self.json.contains(&*config.name) && self.list_config_references().contains(config)
    }

    pub fn get_label(&self, key: &str) -> Option<String> {
        parse_json(&self.json)["metadata"]["labels"][key].as_str().map(Into::into)
    }
}
