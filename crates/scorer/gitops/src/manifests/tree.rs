//! Maintains the set of objects that a repository deploys, rebuilding only the roots that a change affects.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::binding::DirectoryBinding;
use super::dependency_graph::{DependencyGraph, NodePath};
use super::deployed_object::{DeployedObject, KindCategory, ObjectKey};
use super::file::{FileChanges, FileIndex, RepositoryFile, get_extension, is_deployable, is_kustomization};
use super::helm::ReleaseBuilder;
use super::kustomize;
use super::object::{HELM_RELEASE_KIND, ManifestObject};
use super::path::{iter_ancestors, split_path};
use crate::scope::PathScope;

/// The limit on rebuilds of one node per update. It guarantees termination when Applications bind each other's
/// directories in a cycle.
const MAX_REBUILDS_PER_NODE: u8 = 8;

/// A repository's files and the objects that they deploy.
pub(crate) struct ManifestTree {
    scope: PathScope,
    branch: String,
    files: FileIndex,
    /// The paths that each kustomization references.
    kustomize_graph: DependencyGraph,
    /// The paths that each root with Helm releases depends on.
    helm_graph: DependencyGraph,
    build_cache: RefCell<kustomize::BuildCache>,
    roots: HashMap<NodePath, RootOutput>,
    /// The bindings of each directory, each with the root that defines it.
    bindings: HashMap<String, Vec<(NodePath, DirectoryBinding)>>,
    deployed_objects: BTreeMap<ObjectKey, Vec<Rc<DeployedObject>>>,
}

/// The objects and bindings that building one root produces.
#[derive(Default)]
struct RootOutput {
    deployed_objects: Vec<Rc<DeployedObject>>,
    bindings: Vec<DirectoryBinding>,
}

/// The old and new versions of the objects that an update may have changed.
#[derive(Default)]
pub(crate) struct ObjectDiff {
    pub before: Vec<Rc<DeployedObject>>,
    pub after: Vec<Rc<DeployedObject>>,
}

impl ManifestTree {
    pub fn new(scope: PathScope, branch: &str) -> Self {
        let (files, kustomize_graph, helm_graph, build_cache, roots, bindings, deployed_objects) = Default::default();
        Self {
            scope,
            branch: branch.into(),
            files,
            kustomize_graph,
            helm_graph,
            build_cache,
            roots,
            bindings,
            deployed_objects,
        }
    }

    pub fn scope(&self) -> &PathScope {
        &self.scope
    }

    /// Applies the changed `files`, where `None` deletes a path, and returns the resulting object diff.
    pub fn update_files(&mut self, files: FileChanges) -> ObjectDiff {
        let paths: Vec<String> = files.iter().map(|(path, _)| path.clone()).collect();
        let is_added_or_removed =
            |(path, file): &&(String, Option<RepositoryFile>)| file.is_none() || self.files.get(path).is_none();
        let added_or_removed_paths: Vec<String> =
            files.iter().filter(is_added_or_removed).map(|(path, _)| path.clone()).collect();
        self.files.apply_changes(files);
        let mut dirty_nodes = self.invalidate_nodes(&paths, &added_or_removed_paths);
        let mut rebuilt_nodes: BTreeMap<NodePath, (Vec<Rc<DeployedObject>>, u8)> = BTreeMap::new();
        while let Some(node) = dirty_nodes.pop_first() {
            if rebuilt_nodes.get(&node).is_none_or(|(_, rebuild_count)| *rebuild_count < MAX_REBUILDS_PER_NODE) {
                let before = self.rebuild_node(&node, &mut dirty_nodes);
                rebuilt_nodes.entry(node).or_insert((before, 0)).1 += 1;
            }
        }
        let mut diff = ObjectDiff::default();
        for (node, (before, _)) in rebuilt_nodes {
            let after = self.roots.get_mut(&node).map_or(&mut [][..], |root| &mut root.deployed_objects);
            diff.add_changed_objects(before, after);
        }
        for removed in &diff.before {
            self.deployed_objects
                .entry(removed.to_key())
                .or_default()
                .retain(|instance| !Rc::ptr_eq(instance, removed));
        }
        for new in &diff.after {
            self.deployed_objects.entry(new.to_key()).or_default().push(new.clone());
        }
        diff
    }

    /// Returns the instances of `key`, one per environment that deploys it.
    pub fn get_instances(&self, key: &ObjectKey) -> &[Rc<DeployedObject>] {
        self.deployed_objects.get(key).map_or_default(Vec::as_slice)
    }

    pub fn iter_workloads(&self, namespace: &Option<Arc<str>>) -> impl Iterator<Item = &Rc<DeployedObject>> {
        let start_key = ObjectKey { namespace: namespace.clone(), category: KindCategory::Workload, name: "".into() };
        self.deployed_objects
            .range(start_key..)
            .take_while(move |(key, _)| key.namespace == *namespace)
            .flat_map(|(_, instances)| instances)
    }

    pub fn collect_namespaces(&self) -> BTreeSet<String> {
        let workloads = self
            .deployed_objects
            .iter()
            .filter(|(key, instances)| key.category == KindCategory::Workload && !instances.is_empty());
        workloads.filter_map(|(key, _)| key.namespace.as_deref().map(Into::into)).collect()
    }

    /// Updates `kustomize_graph` for the changed `paths`, evicts their nodes and all transitive dependents from
    /// `build_cache`, and returns the nodes to rebuild.
    fn invalidate_nodes(&mut self, paths: &[String], added_or_removed_paths: &[String]) -> BTreeSet<NodePath> {
        let mut dirty_nodes = BTreeSet::new();
        for path in paths.iter().filter(|path| is_kustomization(path)) {
            let directory = split_path(path).0;
            let spec = self.files.find_kustomization(directory).and_then(RepositoryFile::get_first_document);
            let references = spec.map_or_default(|spec| kustomize::list_referenced_paths(directory, spec));
            if spec.is_some() != self.kustomize_graph.contains_dependent(directory) {
                dirty_nodes.extend(self.list_nodes(directory));
            }
            dirty_nodes.extend(self.kustomize_graph.set_dependencies(directory, spec.map(|_| references)));
        }
        let mut pending_nodes: Vec<NodePath> =
            paths.iter().flat_map(|path| [path, self.resolve_node(path)]).map(Into::into).collect();
        // An Application must be rebuilt when its directory is created, is deleted or becomes a chart.
        let directories: BTreeSet<&str> = added_or_removed_paths.iter().flat_map(|path| iter_ancestors(path)).collect();
        let matching_bindings = directories.into_iter().filter_map(|directory| self.bindings.get(directory)).flatten();
        dirty_nodes.extend(matching_bindings.map(|(owner_node, _)| owner_node.clone()));
        let mut visited_nodes = BTreeSet::new();
        while let Some(node) = pending_nodes.pop() {
            if !visited_nodes.contains(&node) {
                pending_nodes.extend(
                    self.kustomize_graph.iter_dependents(&node).chain(self.helm_graph.iter_dependents(&node)).cloned(),
                );
                self.build_cache.get_mut().remove(&node);
                visited_nodes.insert(node);
            }
        }
        dirty_nodes.append(&mut visited_nodes);
        dirty_nodes
    }

    /// Returns the node that contains `path`: a kustomization's directory, a chart's `templates` directory, or `path`
    /// itself.
    fn resolve_node<'p>(&self, path: &'p str) -> &'p str {
        if is_kustomization(path) {
            return split_path(path).0;
        }
        let is_templates =
            |directory: &&str| split_path(directory).1 == "templates" && self.files.is_chart(split_path(directory).0);
        iter_ancestors(path).find(is_templates).unwrap_or(path)
    }

    fn list_nodes(&self, directory: &str) -> Vec<NodePath> {
        self.files.iter_directory(directory).map(|(path, _)| self.resolve_node(path).into()).collect()
    }

    /// Rebuilds `node` and returns the objects that it deployed before. Adds the nodes affected by the result to
    /// `dirty_nodes`.
    fn rebuild_node(&mut self, node: &str, dirty_nodes: &mut BTreeSet<NodePath>) -> Vec<Rc<DeployedObject>> {
        let mut release_builder = ReleaseBuilder::new(&self.files);
        let root = self.build_root(node, &mut release_builder);
        let mut dependency_paths = release_builder.into_dependency_paths();
        dependency_paths.retain(|path| path != node);
        dirty_nodes
            .extend(self.helm_graph.set_dependencies(node, (!dependency_paths.is_empty()).then_some(dependency_paths)));

        let old = self.roots.remove(node).unwrap_or_default();
        if old.bindings != root.bindings {
            for binding in &old.bindings {
                self.bindings
                    .entry(binding.directory.clone())
                    .or_default()
                    .retain(|(owner_node, _)| owner_node != node);
            }
            for binding in &root.bindings {
                self.bindings.entry(binding.directory.clone()).or_default().push((node.into(), binding.clone()));
            }
            let changed_bindings = old.bindings.iter().filter(|binding| !root.bindings.contains(binding));
            let changed_bindings =
                changed_bindings.chain(root.bindings.iter().filter(|binding| !old.bindings.contains(binding)));
            dirty_nodes.extend(changed_bindings.flat_map(|binding| self.list_nodes(&binding.directory)));
        }
        if !(root.deployed_objects.is_empty() && root.bindings.is_empty()) {
            self.roots.insert(node.into(), root);
        }
        old.deployed_objects
    }

    fn build_root(&self, node: &str, release_builder: &mut ReleaseBuilder) -> RootOutput {
        let has_dependents =
            self.kustomize_graph.iter_dependents(node).chain(self.helm_graph.iter_dependents(node)).next().is_some();
        let matching_bindings = self.find_bindings(node, has_dependents);
        if has_dependents && matching_bindings.is_empty() {
            return RootOutput::default();
        }
        let mut objects = self.build_objects(node, release_builder);
        let mut root = RootOutput::default();
        for object in &mut objects {
            root.bindings.extend(DirectoryBinding::extract_from_object(object, &self.files, &self.branch));
        }
        let objects_by_binding = match matching_bindings {
            [] => vec![(None, objects)],
            [(_, single_binding)] => vec![(Some(single_binding), single_binding.apply_to_objects(objects))],
            _ => matching_bindings
                .iter()
                .map(|(_, binding)| (Some(binding), binding.apply_to_objects(objects.clone())))
                .collect(),
        };
        for (binding, objects) in objects_by_binding {
            let location = (Arc::<str>::from(node), binding.map(|binding| binding.name.clone()));
            for object in objects {
                let release_objects = release_builder.build_from_object(&object);
                let object = release_objects.is_empty().then_some(object);
                let build_deployed_object = |object| {
                    DeployedObject::new(
                        object,
                        location.clone(),
                        binding.is_some_and(|object_binding| object_binding.is_pinned),
                    )
                };
                let included_objects = release_objects
                    .into_iter()
                    .chain(object)
                    .filter(|object| self.scope.is_included(&object.source_paths));
                root.deployed_objects
                    .extend(included_objects.map(|object| Rc::new(build_deployed_object(self.apply_mappings(object)))));
            }
        }
        root
    }

    /// Returns the bindings of the nearest bound ancestor of `node`. A bound directory with a kustomization deploys
    /// only that kustomization, and not the other nodes below it.
    fn find_bindings(&self, node: &str, has_dependents: bool) -> &[(NodePath, DirectoryBinding)] {
        let directories = iter_ancestors(node).take(if has_dependents { 1 } else { usize::MAX });
        let nearest_entry = directories
            .filter_map(|directory| self.bindings.get_key_value(directory))
            .find(|(_, directory_bindings)| !directory_bindings.is_empty());
        nearest_entry
            .filter(|(directory, _)| *directory == node || self.files.find_kustomization(directory).is_none())
            .map_or(&[], |(_, directory_bindings)| directory_bindings)
    }

    fn build_objects(&self, node: &str, release_builder: &mut ReleaseBuilder) -> Vec<ManifestObject> {
        if let Some(file) = self.files.find_kustomization(node) {
            let is_component = file.get_first_document().is_some_and(|spec| spec["kind"] == "Component");
            return if is_component {
                Vec::new()
            } else {
                kustomize::build_kustomization(node, &self.files, &mut self.build_cache.borrow_mut())
            };
        }
        let (directory, name) = split_path(node);
        // A manifest is not deployed if its directory has a kustomization that does not reference it.
        let is_unreferenced = self.files.find_kustomization(directory).is_some() && !name.starts_with(".argocd-source");
        let Some(file) = self.files.get(node).filter(|_| is_deployable(node) && !is_unreferenced) else {
            return Vec::new();
        };
        let is_mapped = || self.scope.find_workload(&[node], None).is_some();
        match ManifestObject::extract_from_file(file, node) {
            _ if self.resolve_node(node) != node => Vec::new(),
            Some(objects) => objects,
            None if get_extension(node) == "json" && !is_mapped() => Vec::new(),
            None if name != "Chart.yaml"
                && file.get_first_document().is_some_and(|values| is_values_file(node, values) || is_mapped()) =>
            {
                vec![release_builder.build_from_values_file(node, &self.scope)]
            }
            None => vec![ManifestObject::new_opaque(node, file.to_canonical_value())],
        }
    }

    /// Applies `[[gitops.map]]` to `object`: sets its namespace if it has none, and its name if it is a Helm release.
    fn apply_mappings(&self, mut object: ManifestObject) -> ManifestObject {
        if object.namespace.is_none() {
            object.namespace = self.scope.find_namespace(&object.source_paths).map(Into::into);
        }
        if *object.kind == *HELM_RELEASE_KIND
            && let Some(name) = self.scope.find_workload(&object.source_paths, None)
        {
            object.name = name.into();
        }
        object
    }
}

fn is_values_file(path: &str, document: &serde_json::Value) -> bool {
    path.contains("values") || ["replicaCount", "image"].iter().any(|key| document.get(key).is_some())
}

impl ObjectDiff {
    /// Adds the objects that differ between `before` and `after`. An unchanged object in `after` is replaced by its old
    /// instance to preserve the cached snapshot.
    fn add_changed_objects(&mut self, before: Vec<Rc<DeployedObject>>, after: &mut [Rc<DeployedObject>]) {
        if before.len() != after.len() {
            self.before.extend(before);
            self.after.extend(after.iter().cloned());
            return;
        }
        for (old, new) in before.into_iter().zip(after) {
            if old == *new {
                *new = old;
            } else {
                self.before.push(old);
                self.after.push(new.clone());
            }
        }
    }
}
