//! Represents a manifest together with the edits that kustomizations apply to it.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use understudy_core::change::apply_strategic_merge;

use super::file::RepositoryFile;
use super::json::format_scalar;

/// The synthetic kind of content whose effect is unknown, such as a template, a generator program or a remote base.
pub(super) const OPAQUE_KIND: &str = "";

/// The synthetic kind of a Helm release. Its body has the chart's `name`, the `values`, and a `source` that identifies
/// the version of the templates.
pub(super) const HELM_RELEASE_KIND: &str = "Helm release";

/// A manifest and its pending edits. Edits are applied lazily, so that finding the few changed objects of a large root
/// is cheap.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ManifestObject {
    pub kind: Arc<str>,
    pub name: Arc<str>,
    pub namespace: Option<Arc<str>>,
    /// The object's name before each prefix or suffix was added. Patches and references may use any of these names.
    pub former_names: Vec<Arc<str>>,
    /// The object's own file, followed by each path that included it.
    pub source_paths: Vec<Arc<str>>,
    pub(super) body: Arc<Value>,
    pub(super) edits: Vec<ManifestEdit>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum ManifestEdit {
    /// A strategic merge patch, or a JSON patch if the value is an array.
    Patch(Arc<Value>),
    /// An entry of a kustomization's `images`.
    Image(Arc<Value>),
    Replicas(u64),
}

impl ManifestObject {
    pub(super) fn new(kind: &str, name: &str, body: Arc<Value>, path: &str) -> Self {
        let namespace = body["metadata"]["namespace"].as_str().filter(|name| is_literal(name)).map(Into::into);
        let (kind, name, source_paths) = (kind.into(), name.into(), vec![path.into()]);
        Self { kind, name, namespace, former_names: Vec::new(), source_paths, body, edits: Vec::new() }
    }

    pub(super) fn new_opaque(path: &str, content: Value) -> Self {
        Self::new(OPAQUE_KIND, path, Arc::new(json!({"spec": content})), path)
    }

    /// Returns the objects in `file`, or `None` if it contains no manifest. Any other documents are combined into one
    /// opaque object.
    pub(super) fn extract_from_file(file: &RepositoryFile, path: &str) -> Option<Vec<Self>> {
        let parse_object = |document: &Arc<Value>| {
            let name = document["metadata"]["name"].as_str().filter(|name| is_literal(name))?;
            Some(Self::new(document["kind"].as_str()?, name, document.clone(), path))
        };
        let documents = file.documents()?;
        let mut objects: Vec<Self> = documents.iter().filter_map(parse_object).collect();
        if objects.len() < documents.len() {
            objects.first()?;
            let other_documents: Vec<_> =
                documents.iter().filter(|document| parse_object(document).is_none()).collect();
            objects.push(Self::new_opaque(path, json!(other_documents)));
        }
        Some(objects)
    }

    /// Returns whether this object represents objects that are defined by a remote base or a chart and cannot be
    /// inspected.
    pub(super) fn is_external(&self) -> bool {
        *self.kind == *HELM_RELEASE_KIND || (*self.kind == *OPAQUE_KIND && self.body["spec"].is_null())
    }

    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        self.former_names.iter().chain([&self.name]).map(AsRef::as_ref)
    }

    /// Returns the manifest with all edits applied, or `None` if a patch fails to apply.
    pub fn render_manifest(&self) -> Option<Cow<'_, Value>> {
        let mut manifest = Cow::Borrowed(self.body.as_ref());
        for edit in &self.edits {
            let manifest = manifest.to_mut();
            match edit {
                ManifestEdit::Patch(patch) if patch.is_array() => {
                    let patch: json_patch::Patch = serde::Deserialize::deserialize(patch.as_ref()).ok()?;
                    json_patch::patch_unsafe(manifest, &patch).ok()?;
                }
                ManifestEdit::Patch(patch) => apply_strategic_merge(manifest, patch),
                ManifestEdit::Image(rule) => apply_image_rule(manifest, rule),
                ManifestEdit::Replicas(replica_count) => {
                    apply_strategic_merge(manifest, &json!({"spec": {"replicas": replica_count}}))
                }
            }
        }
        Some(manifest)
    }

    /// Returns a superset of the image names that the manifest contains after its current edits.
    pub(super) fn collect_image_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        collect_images(&self.body["spec"], &mut names);
        for edit in &self.edits {
            match edit {
                ManifestEdit::Patch(patch) => collect_images(patch, &mut names),
                ManifestEdit::Image(rule) => names.extend(rule["newName"].as_str()),
                ManifestEdit::Replicas(_) => {}
            }
        }
        names
    }
}

/// Returns whether `name` is non-empty and contains no placeholder for a tool to substitute.
pub(super) fn is_literal(name: &str) -> bool {
    !name.is_empty() && !name.contains(['$', '{'])
}

/// Splits `image` into its name and its tag or digest, including the leading `:` or `@`.
pub(super) fn split_image(image: &str) -> (&str, &str) {
    let last_segment_offset = image.rfind('/').unwrap_or(0);
    image.split_at(
        image[last_segment_offset..]
            .find([':', '@'])
            .map_or(image.len(), |separator_offset| last_segment_offset + separator_offset),
    )
}

fn collect_images<'a>(value: &'a Value, names: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_images(item, names)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("image", Value::String(image)) => names.push(split_image(image).0),
                    ("value", Value::String(image)) if fields.contains_key("op") => names.push(split_image(image).0),
                    _ => collect_images(field, names),
                }
            }
        }
        _ => {}
    }
}

fn apply_image_rule(value: &mut Value, rule: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| apply_image_rule(item, rule)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(image) if key == "image" => rewrite_image(image, rule),
                    _ => apply_image_rule(field, rule),
                }
            }
        }
        _ => {}
    }
}

fn rewrite_image(image: &mut String, rule: &Value) {
    let (name, version) = split_image(image);
    if rule["name"].as_str().is_some_and(|rule_name| split_image(rule_name).0 == name) {
        let parts = [(":", "newTag"), ("@", "digest")];
        let new_version: String = parts
            .iter()
            .filter_map(|(separator, key)| Some(format!("{separator}{}", format_scalar(&rule[key])?)))
            .collect();
        *image = format!(
            "{}{}",
            rule["newName"].as_str().unwrap_or(name),
            if new_version.is_empty() { version } else { &new_version }
        );
    }
}
