//! Builds a kustomization's objects from its resources, components, generators and charts.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use understudy_core::kubernetes::Kind;

use super::file::FileIndex;
use super::helm;
use super::json::{iter_items, iter_strings};
use super::object::{ManifestEdit, ManifestObject};
use super::path::{join_path, split_path};
use super::transform::{self, transform_objects};

/// The limit on objects and kustomizations processed per root. It is far above realistic sizes and stops exponential
/// expansion.
const MAX_BUILD_STEPS: usize = 200_000;

/// The fields that this module implements or that affect only metadata.
const SUPPORTED_FIELDS: [&str; 12] = [
    "apiVersion",
    "bases",
    "buildMetadata",
    "components",
    "configMapGenerator",
    "generatorOptions",
    "helmCharts",
    "kind",
    "metadata",
    "resources",
    "secretGenerator",
    "sortOptions",
];

/// The fields that reference files whose effect is unknown.
const PLUGIN_FIELDS: [&str; 4] = ["configurations", "generators", "replacements", "transformers"];

const GENERATOR_FIELDS: [(&str, Kind); 2] =
    [("configMapGenerator", Kind::ConfigMap), ("secretGenerator", Kind::Secret)];

/// Returns every file and directory that `spec`, the kustomization in `directory`, references.
pub(super) fn list_referenced_paths(directory: &str, spec: &Value) -> Vec<String> {
    let list_fields = ["resources", "bases", "components", "patches", "patchesJson6902", "patchesStrategicMerge"];
    let listed_paths =
        list_fields.into_iter().chain(PLUGIN_FIELDS).flat_map(|key| iter_items(&spec[key])).filter_map(get_entry_path);
    let generator_paths = GENERATOR_FIELDS
        .iter()
        .flat_map(|(key, _)| iter_items(&spec[key]))
        .flat_map(iter_generator_files)
        .map(|(_, path)| path);
    let values_paths = iter_items(&spec["helmCharts"]).flat_map(iter_values_files);
    listed_paths.chain(generator_paths).chain(values_paths).map(|path| join_path(directory, path)).collect()
}

fn get_entry_path(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry["path"].as_str()).filter(|path| !path.contains('\n'))
}

/// Iterates over the `(data key, path)` pairs of a generator's files.
fn iter_generator_files(generator: &Value) -> impl Iterator<Item = (&str, &str)> {
    let paths =
        iter_strings(&generator["files"]).chain(iter_strings(&generator["envs"])).chain(generator["env"].as_str());
    paths.map(|path| path.split_once('=').unwrap_or((split_path(path).1, path)))
}

fn iter_values_files(chart: &Value) -> impl Iterator<Item = &str> {
    chart["valuesFile"].as_str().into_iter().chain(iter_strings(&chart["additionalValuesFiles"]))
}

/// The built objects of each resource path. An entry is removed when one of its files changes.
pub(super) type BuildCache = HashMap<String, Vec<ManifestObject>>;

pub(super) fn build_kustomization(directory: &str, files: &FileIndex, cache: &mut BuildCache) -> Vec<ManifestObject> {
    KustomizationBuilder { files, cache, directory_stack: Vec::new(), step_count: 0 }.build_directory(directory)
}

struct KustomizationBuilder<'a> {
    files: &'a FileIndex,
    cache: &'a mut BuildCache,
    directory_stack: Vec<String>,
    /// The number of objects and kustomizations processed so far.
    step_count: usize,
}

impl KustomizationBuilder<'_> {
    /// Builds the kustomization in `directory`. The last returned object is opaque and represents all unsupported
    /// content.
    fn build_directory(&mut self, directory: &str) -> Vec<ManifestObject> {
        let (mut objects, mut unsupported) = (Vec::new(), Vec::new());
        let is_built = self.add_kustomization(directory, &mut objects, &mut unsupported);
        let mut opaque_object = ManifestObject::new_opaque(
            directory,
            if is_built || !unsupported.is_empty() { unsupported.into() } else { Value::Null },
        );
        let spec = self.files.find_kustomization(directory).and_then(|file| file.get_first_document());
        opaque_object.namespace = spec.and_then(|spec| transform::get_namespace(spec));
        objects.push(opaque_object);
        objects
    }

    /// Applies the kustomization in `directory` to `objects`, which for a component are those of the including
    /// kustomization. Returns `false` if it is missing, unparsable, cyclic or beyond the depth or step limit.
    fn add_kustomization(
        &mut self,
        directory: &str,
        objects: &mut Vec<ManifestObject>,
        unsupported: &mut Vec<Value>,
    ) -> bool {
        let file = self.files.find_kustomization(directory);
        let can_enter = self.step_count < MAX_BUILD_STEPS
            && self.directory_stack.len() < 64
            && !self.directory_stack.iter().any(|ancestor| ancestor == directory);
        let Some(spec) = file.and_then(|file| file.get_first_document()).filter(|_| can_enter) else {
            unsupported.extend(file.map(|file| file.to_canonical_value()));
            return false;
        };
        self.step_count += 1;
        self.directory_stack.push(directory.into());
        let inherited_count = objects.len();
        for entry in iter_strings(&spec["resources"]).chain(iter_strings(&spec["bases"])) {
            self.add_resource(join_path(directory, entry), objects);
        }
        for (key, kind) in GENERATOR_FIELDS {
            iter_items(&spec[key])
                .for_each(|generator| self.apply_generator(kind.as_str(), generator, directory, objects));
        }
        objects.extend(iter_items(&spec["helmCharts"]).map(|chart| self.build_chart_release(chart, directory)));
        for entry in iter_strings(&spec["components"]) {
            if !self.add_kustomization(&join_path(directory, entry), objects, unsupported) {
                unsupported.push(entry.into());
            }
        }
        self.directory_stack.pop();

        let path: Arc<str> = directory.into();
        objects.iter_mut().skip(inherited_count).for_each(|object| object.source_paths.push(path.clone()));
        unsupported.extend(self.collect_unsupported_fields(spec, directory));
        unsupported.extend(transform_objects(objects, spec, |patch| self.files.get(&join_path(directory, patch))));
        true
    }

    fn add_resource(&mut self, path: String, objects: &mut Vec<ManifestObject>) {
        if !self.cache.contains_key(&path) {
            let resource_objects = match self.files.get(&path) {
                Some(file) => ManifestObject::extract_from_file(file, &path)
                    .unwrap_or_else(|| vec![ManifestObject::new_opaque(&path, file.to_canonical_value())]),
                None => self.build_directory(&path),
            };
            self.cache.insert(path.clone(), resource_objects);
        }
        let resource_objects = &self.cache[&path];
        self.step_count += resource_objects.len();
        objects.extend_from_slice(if self.step_count < MAX_BUILD_STEPS { resource_objects } else { &[] });
    }

    fn apply_generator(&self, kind: &str, generator: &Value, directory: &str, objects: &mut Vec<ManifestObject>) {
        let name = generator["name"].as_str().unwrap_or_default();
        let literals = iter_strings(&generator["literals"]).filter_map(|literal| literal.split_once('='));
        let mut data: Map<_, _> = literals.map(|(key, value)| (key.into(), value.trim_matches('"').into())).collect();
        for (key, path) in iter_generator_files(generator) {
            data.insert(
                key.into(),
                self.files.get(&join_path(directory, path)).map_or(Value::Null, |file| file.format_digest()),
            );
        }
        let existing_object = objects
            .iter_mut()
            .find(|object| *object.kind == *kind && object.iter_names().any(|object_name| object_name == name));
        match (existing_object, generator["behavior"].as_str()) {
            (Some(object), Some("merge")) => object.edits.push(ManifestEdit::Patch(Arc::new(json!({"data": data})))),
            (Some(object), Some("replace")) => (object.body, object.edits) = (Arc::new(json!({"data": data})), vec![]),
            _ => {
                let body = json!({"metadata": {"namespace": generator["namespace"]}, "data": data});
                objects.push(ManifestObject::new(kind, name, Arc::new(body), directory));
            }
        }
    }

    fn build_chart_release(&self, chart: &Value, directory: &str) -> ManifestObject {
        let layers = iter_values_files(chart)
            .filter_map(|path| self.files.get(&join_path(directory, path))?.get_first_document());
        let values = helm::merge_layers(layers.map(AsRef::as_ref).chain([&chart["valuesInline"]]));
        let name = chart["name"].as_str().unwrap_or_default();
        let release_name = chart["releaseName"].as_str().unwrap_or(name);
        let mut object =
            helm::build_release(release_name, name, values, json!([chart["repo"], chart["version"]]), directory);
        object.namespace = chart["namespace"].as_str().map(Into::into);
        object
    }

    fn collect_unsupported_fields(&self, spec: &Value, directory: &str) -> Vec<Value> {
        let is_unsupported =
            |key: &str| !SUPPORTED_FIELDS.contains(&key) && !transform::TRANSFORM_FIELDS.contains(&key);
        let fields = spec.as_object().into_iter().flatten().filter(|(key, _)| is_unsupported(key));
        let plugins = PLUGIN_FIELDS.into_iter().flat_map(|key| iter_items(&spec[key])).filter_map(get_entry_path);
        let plugins =
            plugins.filter_map(|path| Some(self.files.get(&join_path(directory, path))?.to_canonical_value()));
        fields.map(|field| json!(field)).chain(plugins).collect()
    }
}
