//! Defines an object as deployed by one root, and the key that identifies it in a cluster.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;
use understudy_core::change::ObjectSnapshot;
use understudy_core::kubernetes::Kind;
use understudy_core::target::{self, Target};

use super::object::{HELM_RELEASE_KIND, ManifestObject, OPAQUE_KIND};

/// A group of kinds that are classified the same way. Changes are reported in variant order, most significant last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum KindCategory {
    Opaque,
    Other(Arc<str>),
    Config(Arc<str>),
    Autoscaler,
    /// Any workload kind. They share a category because one environment may use Helm where another uses a manifest.
    Workload,
}

impl KindCategory {
    pub(super) fn from_kind(kind: &Arc<str>) -> Self {
        match (Kind::from_name(kind), &**kind) {
            (_, OPAQUE_KIND) => Self::Opaque,
            (Some(Kind::ConfigMap | Kind::Secret), _) => Self::Config(kind.clone()),
            (Some(Kind::HorizontalPodAutoscaler), _) => Self::Autoscaler,
            (Some(known_kind), _) if known_kind.is_workload() => Self::Workload,
            (Some(Kind::CronJob | Kind::Job), _) | (_, HELM_RELEASE_KIND) => Self::Workload,
            _ => Self::Other(kind.clone()),
        }
    }
}

/// Identifies an object uniquely within a cluster. Two roots that deploy the same key target different clusters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectKey {
    pub namespace: Option<Arc<str>>,
    pub category: KindCategory,
    pub name: Arc<str>,
}

/// A manifest object with the location that deploys it and lazily computed data about it.
#[derive(Debug)]
pub(crate) struct DeployedObject {
    object: ManifestObject,
    location: SourceLocation,
    is_pinned: bool,
    snapshot: OnceCell<Option<ObjectSnapshot>>,
    config_references: OnceCell<Vec<target::ObjectRef>>,
}

/// The root's path, and the name of the Application or Flux Kustomization that deploys it, if any.
pub(crate) type SourceLocation = (Arc<str>, Option<Arc<str>>);

impl PartialEq for DeployedObject {
    fn eq(&self, other: &Self) -> bool {
        (&self.object, &self.location, self.is_pinned) == (&other.object, &other.location, other.is_pinned)
    }
}

impl DeployedObject {
    pub(super) fn new(object: ManifestObject, location: SourceLocation, is_pinned: bool) -> Self {
        Self { object, location, is_pinned, snapshot: OnceCell::new(), config_references: OnceCell::new() }
    }

    pub fn object(&self) -> &ManifestObject {
        &self.object
    }

    pub fn location(&self) -> &SourceLocation {
        &self.location
    }

    /// Returns whether the Application that deploys the object tracks a revision other than the branch being read.
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    pub fn to_key(&self) -> ObjectKey {
        let ManifestObject { namespace, kind, name, .. } = &self.object;
        ObjectKey { namespace: namespace.clone(), category: KindCategory::from_kind(kind), name: name.clone() }
    }

    pub fn is_release(&self) -> bool {
        *self.object.kind == *HELM_RELEASE_KIND
    }

    /// Returns the target for this object. It includes the kind unless the object is a Helm release.
    pub fn to_target(&self) -> Target {
        let kind = (!self.is_release()).then(|| (*self.object.kind).into());
        Target { workload_kind: kind, ..self.build_sibling_target(&self.object.name) }
    }

    /// Returns the target `workload` in this object's namespace. An empty `workload` matches any workload there.
    pub fn build_sibling_target(&self, workload: &str) -> Target {
        let namespace = self.object.namespace.as_deref().map(Into::into);
        Target { namespace, workload: workload.into(), workload_kind: None }
    }

    /// Returns the cached snapshot of the rendered manifest, or `None` if a patch fails to apply.
    pub fn get_snapshot(&self) -> Option<&ObjectSnapshot> {
        let build_snapshot = || {
            let mut manifest = self.object.render_manifest()?;
            if let Some(string_data) = manifest.get("stringData").cloned() {
                json_patch::merge(manifest.to_mut(), &serde_json::json!({"data": string_data}));
            }
            Some(ObjectSnapshot::from_object(Kind::from_name(&self.object.kind), &manifest))
        };
        self.snapshot.get_or_init(build_snapshot).as_ref()
    }

    /// Returns the rendered manifest without `apiVersion`, `metadata` and `status`, or `None` if a patch fails to
    /// apply.
    pub fn extract_content(&self) -> Option<Value> {
        let mut manifest = self.object.render_manifest()?.into_owned();
        manifest.as_object_mut()?.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "metadata" | "status"));
        Some(manifest)
    }

    /// Returns whether this workload's pods mount `config` or read environment variables from it.
    pub fn references_config(&self, config: &ManifestObject) -> bool {
        let find_references = || Some(self.get_snapshot()?.template.as_ref()?.list_config_references());
        let references = self.config_references.get_or_init(|| find_references().unwrap_or_default());
        // A reference to a former name of `config` matches only if the same root built both objects.
        let is_config_name = |name: &str| {
            name == &*config.name
                || (config.iter_names().any(|config_name| config_name == name)
                    && self.object.source_paths.ends_with(get_root_path(config)))
        };
        references.iter().any(|reference| reference.kind == *config.kind && is_config_name(&reference.name))
    }
}

/// Returns the last of `config.source_paths` as a one-element slice. Workloads built with `config` end in the same
/// path.
fn get_root_path(config: &ManifestObject) -> &[Arc<str>] {
    &config.source_paths[config.source_paths.len() - 1..]
}
