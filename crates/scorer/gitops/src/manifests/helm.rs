//! Builds Helm releases from values files, Flux HelmReleases and Argo CD Applications.

use std::sync::Arc;

use serde_json::{Value, json};

use super::file::{FileIndex, parse_documents};
use super::json::{iter_items, iter_strings};
use super::object::{HELM_RELEASE_KIND, ManifestObject, is_literal};
use super::path::{join_path, split_path};
use crate::scope::PathScope;

pub(super) fn build_release(name: &str, chart: &str, values: Value, source: Value, path: &str) -> ManifestObject {
    ManifestObject::new(
        HELM_RELEASE_KIND,
        name,
        Arc::new(json!({"name": chart, "values": values, "source": source})),
        path,
    )
}

/// Merges `layers` of values key by key. Later layers take precedence.
pub(super) fn merge_layers<'a>(layers: impl IntoIterator<Item = &'a Value>) -> Value {
    let mut values = json!({});
    layers.into_iter().filter(|layer| layer.is_object()).for_each(|layer| json_patch::merge(&mut values, layer));
    values
}

/// Builds releases and records the paths that they depend on.
pub(super) struct ReleaseBuilder<'a> {
    files: &'a FileIndex,
    dependency_paths: Vec<String>,
}

impl<'a> ReleaseBuilder<'a> {
    pub fn new(files: &'a FileIndex) -> Self {
        Self { files, dependency_paths: Vec::new() }
    }

    pub fn into_dependency_paths(self) -> Vec<String> {
        self.dependency_paths
    }

    /// Builds a release from the unreferenced values file at `path`, merged over the chart's `values.yaml`.
    pub fn build_from_values_file(&mut self, path: &str, scope: &PathScope) -> ManifestObject {
        let directory = split_path(path).0;
        let chart = if self.files.is_chart(split_path(directory).0) { split_path(directory).0 } else { directory };
        let defaults = join_path(chart, "values.yaml");
        // An excluded file must not depend on `values.yaml`: that would stop `values.yaml` from being a root, and it
        // may be the only values file of the scored cluster.
        let is_layer = path != defaults && !scope.is_excluded(&[path]);
        let file_values = self.files.get(path).and_then(|file| file.get_first_document());
        let defaults = is_layer.then(|| self.read_values(defaults)).flatten();
        let source = self.fingerprint_templates(chart);
        let name = self.get_chart_name(chart);
        build_release(
            &name,
            &name,
            merge_layers(defaults.into_iter().chain(file_values.map(AsRef::as_ref))),
            source,
            path,
        )
    }

    /// Returns the releases that `object` defines if it is a Flux HelmRelease or an Argo CD Application.
    pub fn build_from_object(&mut self, object: &ManifestObject) -> Vec<ManifestObject> {
        let manifest =
            matches!(&*object.kind, "HelmRelease" | "Application").then(|| object.render_manifest()).flatten();
        let Some(manifest) = manifest else { return Vec::new() };
        let spec = &manifest["spec"];
        let mut releases: Vec<_> = match &*object.kind {
            "HelmRelease" => vec![self.build_from_flux(object, spec)],
            _ => iter_sources(spec).filter_map(|source| self.build_from_argo(object, spec, source)).collect(),
        };
        releases.iter_mut().for_each(|release| release.source_paths.extend(object.source_paths.iter().cloned()));
        releases
    }

    fn build_from_flux(&mut self, object: &ManifestObject, spec: &Value) -> ManifestObject {
        let chart = &spec["chart"]["spec"];
        let directory = join_path("", chart["chart"].as_str().unwrap_or_default());
        let values_files = iter_strings(&chart["valuesFiles"]).map(|path| join_path("", path)).collect::<Vec<_>>();
        let paths = if values_files.is_empty() { vec![join_path(&directory, "values.yaml")] } else { values_files };
        let layers: Vec<_> = paths.iter().filter_map(|path| self.read_values(path.clone())).collect();
        let values = merge_layers(layers.into_iter().chain([&spec["values"]]));
        let target_namespace = spec["targetNamespace"].as_str();
        let name = match (spec["releaseName"].as_str(), target_namespace) {
            (Some(name), _) => name.into(),
            (None, Some(target_namespace)) => format!("{target_namespace}-{}", object.name),
            (None, None) => object.name.to_string(),
        };
        let other_fields = ["chartRef", "postRenderers", "valuesFrom", "suspend"].map(|key| &spec[key]);
        let source = json!([chart["version"], self.fingerprint_templates(&directory), other_fields]);
        let mut release = build_release(&name, split_path(&directory).1, values, source, &object.source_paths[0]);
        release.namespace =
            target_namespace.map_or(object.namespace.clone(), |name| is_literal(name).then(|| name.into()));
        release.source_paths.extend(paths.into_iter().map(Into::into));
        release
    }

    fn build_from_argo(&mut self, object: &ManifestObject, spec: &Value, source: &Value) -> Option<ManifestObject> {
        let helm = &source["helm"];
        let directory = source["path"].as_str().map(|path| join_path("", path));
        let is_local = directory.as_ref().is_some_and(|directory| self.files.is_chart(directory));
        if !(is_local || helm.is_object() || source["chart"].is_string()) {
            return None;
        }
        let directory = directory.unwrap_or_else(|| source["chart"].as_str().unwrap_or_default().into());
        let resolve_path = |path: &str| match path.split_once('/') {
            // `$values/` refers to the root of another source, which is assumed to be this repository.
            Some((reference, relative_path)) if reference.is_empty() || reference.starts_with('$') => {
                join_path("", relative_path)
            }
            _ => join_path(&directory, path),
        };
        let paths: Vec<_> = iter_strings(&helm["valueFiles"]).map(resolve_path).collect();
        let defaults = is_local.then(|| join_path(&directory, "values.yaml"));
        let layers: Vec<_> = defaults.iter().chain(&paths).filter_map(|path| self.read_values(path.clone())).collect();
        let inline_values = helm["values"].as_str().and_then(parse_documents).unwrap_or_default();
        let inline_values = helm.get("valuesObject").or(inline_values.first().map(AsRef::as_ref));
        let parameters: Vec<_> = iter_items(&helm["parameters"]).filter_map(parse_parameter).collect();
        let values = merge_layers(layers.into_iter().chain(inline_values).chain(&parameters));
        let name = helm["releaseName"].as_str().unwrap_or(&object.name);
        let fingerprint = json!([source["targetRevision"], self.fingerprint_templates(&directory)]);
        let mut release =
            build_release(name, &self.get_chart_name(&directory), values, fingerprint, &object.source_paths[0]);
        release.namespace = get_destination_namespace(spec);
        release.source_paths.extend(paths.into_iter().chain(is_local.then_some(directory)).map(Into::into));
        Some(release)
    }

    /// Returns the first document of the file at `path` and records `path` as a dependency.
    fn read_values(&mut self, path: String) -> Option<&'a Value> {
        let values = self.files.get(&path).and_then(|file| file.get_first_document());
        self.dependency_paths.push(path);
        values.map(AsRef::as_ref)
    }

    fn get_chart_name(&self, directory: &str) -> String {
        let chart = self.files.get(&join_path(directory, "Chart.yaml")).and_then(|file| file.get_first_document());
        chart.and_then(|chart| chart["name"].as_str()).unwrap_or(split_path(directory).1).into()
    }

    /// Returns a fingerprint of the templates, `appVersion` and dependencies of the chart in `directory`, or null if
    /// there is no chart. The chart's own `version` is omitted because it does not change what is deployed.
    fn fingerprint_templates(&mut self, directory: &str) -> Value {
        let Some(chart) = self.read_values(join_path(directory, "Chart.yaml")) else { return Value::Null };
        let templates = join_path(directory, "templates");
        let digests: Vec<_> = self.files.iter_directory(&templates).map(|(_, file)| file.format_digest()).collect();
        self.dependency_paths.push(templates);
        json!([chart["appVersion"], chart["dependencies"], digests])
    }
}

/// Iterates over `source` and `sources` of an Application's `spec`.
pub(super) fn iter_sources(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.get("source").into_iter().chain(iter_items(&spec["sources"]))
}

pub(super) fn get_destination_namespace(spec: &Value) -> Option<Arc<str>> {
    spec["destination"]["namespace"].as_str().filter(|name| is_literal(name)).map(Into::into)
}

/// Converts a Helm parameter with a dotted name, such as `image.tag`, to a layer of nested values.
fn parse_parameter(parameter: &Value) -> Option<Value> {
    let keys = parameter["name"].as_str()?.rsplitn(32, '.');
    Some(keys.fold(parameter["value"].clone(), |value, key| json!({key: value})))
}
