//! An object that was read from the cluster, with typed metadata.

use std::collections::BTreeMap;
use std::ops::Deref;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use understudy_core::Time;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::{ControllerRef, follow_controller, infer_pod_workload};
use understudy_core::kubernetes::revision::parse_revision_numbers;
use understudy_core::target::Target;

use crate::error::Error;
use crate::managed_fields::{FieldManagerEntry, convert_time};

/// An object of any kind. It dereferences to its JSON, for the sections that depend on the kind, such as `spec`.
#[derive(Debug, Clone)]
pub struct ClusterObject {
    metadata: ObjectMeta,
    /// The object as the server sent it, with `kind` set and `metadata.managedFields` moved to `metadata`.
    json: Value,
}

impl Deref for ClusterObject {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}

impl ClusterObject {
    /// Parses `json`. `kind` is a parameter because the items of a list response omit it.
    pub fn parse(kind: impl AsRef<str>, mut json: Value) -> Result<Self, Error> {
        let fields = json.as_object_mut().ok_or(Error::Malformed)?;
        fields.insert("kind".into(), kind.as_ref().into());
        // These entries are often the largest part of an object, so they are not stored twice.
        let managed_fields =
            fields.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()?.remove("managedFields"));
        let parse_metadata = || -> serde_json::Result<_> {
            let metadata = Option::<ObjectMeta>::deserialize(&json["metadata"])?.unwrap_or_default();
            Ok(ObjectMeta { managed_fields: serde_json::from_value(managed_fields.unwrap_or_default())?, ..metadata })
        };
        Ok(Self { metadata: parse_metadata().map_err(|_| Error::Malformed)?, json })
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    pub fn into_json(self) -> Value {
        self.json
    }

    /// Returns the kind, or `None` if it is not a [`Kind`].
    pub fn get_kind(&self) -> Option<Kind> {
        Kind::from_name(self.get_kind_name())
    }

    pub fn get_kind_name(&self) -> &str {
        self.json["kind"].as_str().unwrap_or_default()
    }

    pub fn get_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn get_namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    pub fn get_uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn get_label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn get_annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn get_creation_time(&self) -> Option<Time> {
        convert_time(self.metadata.creation_timestamp.as_ref()?)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn iter_managed_fields(&self) -> impl Iterator<Item = FieldManagerEntry<'_>> {
        self.metadata.managed_fields.iter().flatten().map(FieldManagerEntry::new)
    }

    pub fn to_target(&self) -> Target {
        Target {
            namespace: self.get_namespace().map(Into::into),
            workload: self.get_name().into(),
            workload_kind: Some(self.get_kind_name().into()),
        }
    }

    /// Returns the owner reference that has `controller: true`.
    pub fn find_controller_reference(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }

    pub fn find_controller(&self) -> Option<ControllerRef<'_>> {
        self.find_controller_reference().map(|OwnerReference { kind, name, .. }| ControllerRef { kind, name })
    }

    /// Returns the controller that this object is part of, or `None` if the object is a workload itself.
    pub fn find_parent(&self) -> Option<Target> {
        let parent = follow_controller(self.get_kind()?, self.find_controller())?;
        Some(parent.to_target(self.get_namespace().unwrap_or_default()))
    }

    /// Returns the controller that this object is part of, or else the object itself.
    pub fn get_parent_or_self(&self) -> Target {
        self.find_parent().unwrap_or_else(|| self.to_target())
    }

    /// Infers the workload of this pod without reading its owners.
    pub fn infer_pod_workload(&self) -> Target {
        let namespace = self.get_namespace().unwrap_or_default();
        infer_pod_workload(namespace, self.get_name(), self.find_controller(), |key| self.get_label(key))
    }

    /// Returns the current revision number of a revision, a Deployment or a Rollout.
    pub fn find_revision_number(&self) -> Option<u64> {
        parse_revision_numbers(self.json["revision"].as_u64(), |key| self.get_annotation(key)).pop_last()
    }

    /// Returns whether `other` is in this object's namespace and matches its `spec.selector`.
    pub fn selects_object(&self, other: &Self) -> bool {
        self.get_namespace() == other.get_namespace()
            && self
                .parse_selector()
                .is_some_and(|selector| selector.matches(other.metadata.labels.as_ref().unwrap_or(&BTreeMap::new())))
    }

    /// Parses the pod selector. Returns `None` if it is absent or invalid, in which case it selects nothing.
    pub(crate) fn parse_selector(&self) -> Option<Selector> {
        let selector =
            &self.json["spec"][if self.get_kind() == Some(Kind::NetworkPolicy) { "podSelector" } else { "selector" }];
        if self.get_kind() == Some(Kind::Service) {
            let labels = BTreeMap::<String, String>::deserialize(selector).ok()?;
            return (!labels.is_empty()).then(|| labels.into_iter().collect());
        }
        LabelSelector::deserialize(selector).ok()?.try_into().ok()
    }
}

/// Iterates over the elements of `array`. The iterator is empty if the value is not a JSON array.
pub fn iter_items(array: &Value) -> impl Iterator<Item = &Value> + Clone {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_controller_reference_is_followed() {
        let owners =
            json!([{"kind": "Workflow", "name": "cleanup"}, {"kind": "Job", "name": "migrate", "controller": true}]);
        let pod =
            ClusterObject::parse(Kind::Pod, json!({"metadata": {"namespace": "shop", "ownerReferences": owners}}));
        assert_eq!(pod.unwrap().find_parent(), Some(Target::new_with_kind("shop", "migrate", Kind::Job)));
    }

    #[test]
    fn empty_selector_selects_all_pods_except_for_service() {
        let pod = ClusterObject::parse(Kind::Pod, json!({"metadata": {"labels": {"app": "web"}}})).unwrap();
        let expression = json!({"key": "app", "operator": "NotIn", "values": ["web"]});
        for (kind, selector, expected) in [
            (Kind::PodDisruptionBudget, json!({}), true),
            (Kind::PodDisruptionBudget, json!(null), false),
            (Kind::Deployment, json!({"matchLabels": {"app": "web"}}), true),
            (Kind::Deployment, json!({"matchExpressions": [expression]}), false),
            (Kind::Service, json!({"app": "web"}), true),
            (Kind::Service, json!({}), false),
        ] {
            let object = ClusterObject::parse(kind, json!({"spec": {"selector": selector}})).unwrap();
            assert_eq!(object.selects_object(&pod), expected, "{kind} {selector}");
        }
    }
}
