//! Parses Argo CD Applications and Flux Kustomizations, which bind a directory to a destination and may override its
//! manifests.

use std::sync::Arc;

use serde_json::{Value, json};

use super::file::FileIndex;
use super::helm::{get_destination_namespace, iter_sources};
use super::json::iter_strings;
use super::object::{ManifestObject, is_literal, split_image};
use super::path::join_path;
use super::transform::{self, transform_objects};

/// A directory that an Application or a Flux Kustomization deploys, with the overrides that it applies.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct DirectoryBinding {
    pub directory: String,
    pub name: Arc<str>,
    /// Whether the binding tracks a revision other than the branch being read.
    pub is_pinned: bool,
    /// The namespace for objects that do not specify one.
    default_namespace: Option<Arc<str>>,
    /// The overrides, in kustomization format.
    overrides: Value,
    source_paths: Vec<Arc<str>>,
}

impl DirectoryBinding {
    /// Returns the bindings that `object` defines. If a bound directory exists in `files`, also removes the override
    /// fields from `object`; a change to its remaining fields is classified as unclear.
    pub fn extract_from_object(object: &mut ManifestObject, files: &FileIndex, branch: &str) -> Vec<Self> {
        let manifest =
            matches!(&*object.kind, "Application" | "Kustomization").then(|| object.render_manifest()).flatten();
        let Some(spec) = manifest.map(|manifest| manifest["spec"].clone()) else { return Vec::new() };
        let is_flux = &*object.kind == "Kustomization";
        let default_namespace = match is_flux {
            true => spec["targetNamespace"].as_str().filter(|name| is_literal(name)).map(Into::into),
            false => get_destination_namespace(&spec),
        };
        let build_binding = |source: &Value| {
            let directory = join_path("", source["path"].as_str()?);
            let directory = Some(directory).filter(|directory| !files.is_chart(directory))?;
            let revision = source["targetRevision"].as_str().unwrap_or_default().trim_start_matches("refs/heads/");
            Some(Self {
                directory,
                name: object.name.clone(),
                is_pinned: !["", "HEAD", branch].contains(&revision) && !is_trunk_alias(revision, branch),
                default_namespace: default_namespace.clone(),
                overrides: if is_flux {
                    build_flux_overrides(source)
                } else {
                    build_argo_overrides(&source["kustomize"])
                },
                source_paths: object.source_paths.clone(),
            })
        };
        let bindings: Vec<_> = iter_sources(&spec).chain(is_flux.then_some(&spec)).filter_map(build_binding).collect();
        if bindings.iter().any(|binding| files.iter_directory(&binding.directory).next().is_some()) {
            let mut removal_patch = json!({"source": spec.get("source").map(|_| json!({"kustomize": null}))});
            transform::TRANSFORM_FIELDS.into_iter().for_each(|key| removal_patch[key] = Value::Null);
            let mut remaining_body = json!({"kind": &*object.kind, "spec": spec});
            json_patch::merge(&mut remaining_body["spec"], &removal_patch);
            (object.body, object.edits) = (Arc::new(remaining_body), Vec::new());
        }
        // A change to `object` affects its destination namespace, not the namespace that contains it.
        object.namespace = default_namespace;
        bindings
    }

    pub fn apply_to_objects(&self, mut objects: Vec<ManifestObject>) -> Vec<ManifestObject> {
        transform_objects(&mut objects, &self.overrides, |_| None);
        for object in &mut objects {
            object.namespace = object.namespace.take().or_else(|| self.default_namespace.clone());
            object.source_paths.extend(self.source_paths.iter().cloned());
        }
        objects
    }
}

fn is_trunk_alias(revision: &str, branch: &str) -> bool {
    [revision, branch].iter().all(|name| matches!(*name, "main" | "master" | "HEAD"))
}

fn build_flux_overrides(spec: &Value) -> Value {
    let mut overrides = json!({"namespace": spec["targetNamespace"]});
    ["images", "patches", "namePrefix", "nameSuffix"].into_iter().for_each(|key| overrides[key] = spec[key].clone());
    overrides
}

/// Converts an Application's `kustomize` section to kustomization format. Argo CD specifies images in the syntax of
/// `kustomize edit set image`: `[name=]image:tag`.
fn build_argo_overrides(kustomize: &Value) -> Value {
    let Value::Object(mut overrides) = kustomize.clone() else { return Value::Null };
    let image = |text: &str| {
        let (name, image) = text.split_once('=').unwrap_or((text, text));
        let (new_name, version) = split_image(image);
        json!({"name": name, "newName": new_name, "newTag": version.strip_prefix(':'), "digest": version.strip_prefix('@')})
    };
    overrides.insert("images".into(), iter_strings(&kustomize["images"]).map(image).collect());
    overrides.into()
}
