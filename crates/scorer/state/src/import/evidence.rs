//! Imports the paths of `--evidence`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use understudy_config::Config;
use understudy_evidence::{EvidenceSummary, FileReport, read_facts};

use super::input_path::InputPath;
use crate::database::actions::ActorBasis;
use crate::store::FactStore;

/// Stores the evidence in `inputs`, and returns one report per file. `incident_clusters` determines the cluster of an
/// input that names none.
pub fn read_evidence(
    store: &mut FactStore,
    inputs: &[InputPath],
    incident_clusters: &BTreeSet<String>,
    config: &Config,
    progress: &(dyn Fn(u64) + Sync),
    warn: &dyn Fn(String),
) -> Result<Vec<FileReport>> {
    let mut paths_by_cluster: BTreeMap<Option<&String>, Vec<PathBuf>> = BTreeMap::new();
    inputs
        .iter()
        .for_each(|input| paths_by_cluster.entry(input.cluster.as_ref()).or_default().push(input.path.clone()));
    let cluster_list = incident_clusters.iter().filter(|name| !name.is_empty()).cloned().collect::<Vec<_>>().join(", ");
    let mut all_reports = Vec::new();
    for (input_cluster, paths) in paths_by_cluster {
        let clusters =
            input_cluster.map_or_else(|| select_default_clusters(incident_clusters), |cluster| vec![cluster.clone()]);
        match input_cluster {
            Some(name)
                if !incident_clusters.contains(config.incidents.resolve_cluster(name))
                    && !incident_clusters.is_empty() =>
            {
                warn(format!("evidence is tied to cluster `{name}`, but the incidents' clusters are [{cluster_list}]"));
            }
            None if incident_clusters.iter().any(|name| !clusters.contains(name)) => {
                warn(format!(
                    "evidence that names no cluster is not used for {cluster_list}; give it as --evidence CLUSTER=PATH"
                ));
            }
            _ => {}
        }
        let Some(first_cluster) = clusters.first() else { continue };
        let config = Config {
            gitops: config.gitops.resolve_for_cluster(config.incidents.resolve_cluster(first_cluster)),
            ..config.clone()
        };
        let EvidenceSummary { coverage, sheets, gitops_actions, file_reports } =
            read_facts(&paths, &config, progress, |facts| store.add_facts(&clusters, facts))?;
        for cluster in &clusters {
            store.add_coverage(cluster, &coverage)?;
            store.add_reported_actions(
                cluster,
                gitops_actions.iter().map(|action| (action.clone(), ActorBasis::Fixed)),
            )?;
            for ((path, _), removed_count) in sheets.iter().zip(store.replace_sheets(cluster, &sheets)?) {
                if removed_count > 0 && cluster == first_cluster {
                    warn(format!(
                        "{}: rows that an earlier run read are gone, and no longer apply ({removed_count} in all); \
                         to keep earlier rows, save each export under its own name",
                        path.display()
                    ));
                }
            }
        }
        all_reports.extend(file_reports);
    }
    Ok(all_reports)
}

/// Returns the clusters that evidence without a cluster name applies to. If `incident_clusters` has several named ones,
/// the evidence could be about any of them, so it applies only to incidents that name no cluster either.
pub fn select_default_clusters(incident_clusters: &BTreeSet<String>) -> Vec<String> {
    let is_ambiguous = incident_clusters.iter().filter(|name| !name.is_empty()).count() > 1;
    let clusters = incident_clusters.iter().rev().filter(|name| name.is_empty() || !is_ambiguous).cloned();
    clusters.chain(incident_clusters.is_empty().then(String::new)).collect()
}
