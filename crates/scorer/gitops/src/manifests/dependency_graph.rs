//! Tracks the dependencies between the files and directories of a repository.

use std::collections::{BTreeSet, HashMap};

/// The path of a file, a directory with a kustomization, or a chart's `templates` directory.
pub(super) type NodePath = String;

/// A directed graph with edges indexed in both directions.
#[derive(Default)]
pub(super) struct DependencyGraph {
    dependencies: HashMap<NodePath, BTreeSet<NodePath>>,
    dependents: HashMap<NodePath, BTreeSet<NodePath>>,
}

impl DependencyGraph {
    pub fn contains_dependent(&self, dependent: &str) -> bool {
        self.dependencies.contains_key(dependent)
    }

    pub fn iter_dependents(&self, node: &str) -> impl Iterator<Item = &NodePath> + use<'_> {
        self.dependents.get(node).into_iter().flatten()
    }

    /// Replaces the dependencies of `dependent`, or removes it if `dependencies` is `None`. Returns the added and
    /// removed dependencies.
    pub fn set_dependencies(&mut self, dependent: &str, dependencies: Option<Vec<NodePath>>) -> Vec<NodePath> {
        let old = self.dependencies.remove(dependent).unwrap_or_default();
        let new: BTreeSet<NodePath> = dependencies.iter().flatten().cloned().collect();
        let changed_nodes: Vec<NodePath> = old.symmetric_difference(&new).cloned().collect();
        for node in &changed_nodes {
            let dependents = self.dependents.entry(node.clone()).or_default();
            if !dependents.remove(dependent) {
                dependents.insert(dependent.into());
            }
        }
        self.dependencies.extend(dependencies.map(|_| (dependent.into(), new)));
        changed_nodes
    }
}
