//! The `[gitops]` table, which maps the paths of a repository to workloads.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GitopsConfig {
    /// The deployed branch. Defaults to the branch that is checked out in the clone.
    pub branch: Option<String>,
    /// The paths that belong to this cluster's environment. An empty list includes the entire repository.
    pub include: Vec<String>,
    /// Maps each cluster of a fleet to the paths that are added to `include` for that cluster.
    pub clusters: BTreeMap<String, Vec<String>>,
    pub exclude: Vec<String>,
    /// Whether every change goes through Git, so that an interval without commits proves that nobody acted.
    pub complete: bool,
    /// How much history is read, measured back from the clone's newest commit.
    #[serde(with = "humantime_serde")]
    pub lookback: Duration,
    pub map: Vec<PathMapping>,
}

/// Supplies the namespace or workload for the files under `path` that do not specify it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PathMapping {
    /// A glob that may contain `*`, `**`, `{namespace}` and `{workload}`.
    pub path: String,
    pub namespace: Option<String>,
    pub workload: Option<String>,
    /// For a chart with several workloads, the top-level values key that configures `workload`.
    pub values_key: Option<String>,
}

impl Default for GitopsConfig {
    fn default() -> Self {
        let (branch, include, clusters, exclude, map) = Default::default();
        Self { branch, include, clusters, exclude, complete: false, lookback: Duration::from_hours(365 * 24), map }
    }
}

impl GitopsConfig {
    /// Returns a copy whose `include` also contains the paths that `clusters` lists for the cluster `name`.
    pub fn resolve_for_cluster(&self, name: &str) -> Self {
        let include = self.include.iter().chain(self.clusters.get(name).into_iter().flatten()).cloned().collect();
        Self { include, ..self.clone() }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        self.include.iter().try_for_each(|path| validate_path("gitops.include", path))?;
        self.clusters.values().flatten().try_for_each(|path| validate_path("gitops.clusters", path))?;
        self.exclude.iter().try_for_each(|path| validate_path("gitops.exclude", path))?;
        self.map.iter().try_for_each(PathMapping::validate)
    }
}

impl PathMapping {
    fn validate(&self) -> Result<(), String> {
        let path = &self.path;
        validate_path("gitops.map", path)?;
        let has_workload = self.workload.is_some() || path.contains("{workload}");
        if !has_workload && self.values_key.is_some() {
            return Err(format!("gitops.map: `{path}` has a values_key, so it needs a workload"));
        }
        if !has_workload && self.namespace.is_none() && !path.contains("{namespace}") {
            return Err(format!("gitops.map: `{path}` maps to nothing; set a namespace, a workload or both"));
        }
        Ok(())
    }
}

fn validate_path(key: &str, path: &str) -> Result<(), String> {
    let without_placeholders = path.replacen("{namespace}", "", 1).replacen("{workload}", "", 1);
    if without_placeholders.contains(['{', '}', '\\']) || path.len() > 1024 {
        return Err(format!(
            "{key}: cannot use `{path}`; write a path from the repository's root with `/`, \
             `*`, `**`, and at most one each of {{namespace}} and {{workload}}"
        ));
    }
    Ok(())
}
