//! Computes the objects that a repository's files deploy.
//!
//! A root is a kustomization or file that no other one references. Each root is built into objects, to which an Argo CD
//! Application or a Flux Kustomization may then assign a namespace. Helm templates are not rendered: a release is
//! represented by a single object that holds its values.

mod binding;
mod dependency_graph;
mod deployed_object;
mod file;
mod helm;
mod json;
mod kustomize;
mod object;
mod path;
mod transform;
mod tree;

pub(crate) use deployed_object::{DeployedObject, KindCategory, ObjectKey, SourceLocation};
pub(crate) use file::is_deployable;
pub use file::{FileChanges, RepositoryFile};
pub(crate) use json::format_scalar;
pub(crate) use tree::{ManifestTree, ObjectDiff};
