//! Imports the output of runners: either a data directory or a standalone `shadow.jsonl`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use understudy_core::incident::AlertDelivery;
use understudy_core::scoring::IncidentRecords;
use understudy_storage::{ClusterNames, DataDirectory};

use super::cursor::read_new_lines;
use super::incident_batch::{build_incident_records, encode_incidents, get_cluster_or_default, merge_entries};
use super::input_path::InputPath;
use super::{standalone_log, watcher};
use crate::database::incidents::EncodedIncident;
use crate::metadata::{DirectoryCursors, StateMetadata};
use crate::pipeline::run_pipeline;
use crate::store::FactStore;

/// The number of a standalone log's incidents that are encoded at once.
const BATCH_SIZE: usize = 2048;

/// Stores the incidents in `inputs`. Returns the canonical names of the clusters that have incidents in them.
pub fn read_shadow_inputs(
    store: &mut FactStore,
    metadata: &mut StateMetadata,
    inputs: &[InputPath],
    warn: &dyn Fn(String),
) -> Result<BTreeSet<String>> {
    let mut input_clusters = BTreeSet::new();
    let mut unnamed_input: Option<&Path> = None;
    for InputPath { cluster, path } in inputs {
        let default_cluster = cluster.as_deref().unwrap_or_default();
        let Some(directory) = find_data_directory(path)? else {
            let file = if path.is_dir() { DataDirectory::new(path).get_shadow_log_path() } else { path.clone() };
            input_clusters.extend(read_standalone_log(store, &file, default_cluster, warn)?);
            continue;
        };
        let key = format!("{default_cluster}={}", std::path::absolute(directory.as_path())?.display());
        let cursors = metadata.cursors.entry(key).or_default();
        read_data_directory(store, cursors, &directory, default_cluster, warn)?;
        watcher::read_observations(store, cursors, &directory, default_cluster, warn)?;
        if cursors.clusters.contains("")
            && let Some(other_path) = unnamed_input.replace(path).filter(|other_path| other_path != path)
        {
            bail!(
                "neither {} nor {} specifies the cluster of its incidents, so one could earn the other's \
                 promotions; pass each as --shadow CLUSTER=PATH",
                other_path.display(),
                path.display()
            );
        }
        input_clusters.extend(cursors.clusters.iter().cloned());
    }
    metadata.incident_clusters.extend(input_clusters.iter().cloned());
    Ok(metadata.settings.resolve_clusters(&input_clusters))
}

/// Stores the incidents of the standalone log at `path`, and returns their clusters.
fn read_standalone_log(
    store: &mut FactStore,
    path: &Path,
    default_cluster: &str,
    warn: &dyn Fn(String),
) -> Result<BTreeSet<String>> {
    let (settings, mut clusters) = (store.settings().clone(), BTreeSet::new());
    let mut incidents =
        merge_entries(standalone_log::read_incidents(path, &settings.incidents, warn)?, default_cluster).into_iter();
    let batches =
        std::iter::from_fn(|| (incidents.len() > 0).then(|| Ok(incidents.by_ref().take(BATCH_SIZE).collect())));
    run_pipeline(
        batches,
        |batch| Ok(encode_incidents(batch, &settings)),
        |batch| save_incidents(store, &batch, &mut clusters),
    )?;
    Ok(clusters)
}

/// Stores `incidents`, and adds their clusters to `clusters`.
fn save_incidents(store: &mut FactStore, incidents: &[EncodedIncident], clusters: &mut BTreeSet<String>) -> Result<()> {
    for incident in incidents {
        store.add_incident(incident)?;
        if !clusters.contains(&*incident.contents.incident.cluster) {
            clusters.insert(incident.contents.incident.cluster.to_string());
        }
    }
    Ok(())
}

/// Stores the journal entries and the records of `directory` that follow `cursors`, and advances them.
/// `default_cluster` is used for data that has no cluster name.
fn read_data_directory(
    store: &mut FactStore,
    cursors: &mut DirectoryCursors,
    directory: &DataDirectory,
    default_cluster: &str,
    warn: &dyn Fn(String),
) -> Result<()> {
    // The runner may be appending. It journals an alert before it writes the record, so every record that exists
    // before the journal is read has its alerts in the journal.
    let shadow_log_length = directory.get_shadow_log_path().metadata().map_or(0, |file| file.len());
    let (settings, runner_names) = (store.settings().clone(), ClusterNames::read(directory)?);
    let former_names = Mutex::new(BTreeMap::new());
    // An alert without a cluster label was journaled under the runner's cluster name at the time it was received.
    let convert_delivery = |delivery: AlertDelivery| {
        let is_unlabelled =
            || delivery.alert.labels.get(&*settings.incidents.cluster_label).is_none_or(|name| name.is_empty());
        if runner_names.as_ref().is_some_and(|names| names.current != delivery.cluster) && is_unlabelled() {
            let mut former_names = former_names.lock().expect("the mutex is poisoned only if a reader thread panicked");
            let until = former_names.entry(delivery.cluster.to_string()).or_insert(delivery.received_at);
            *until = delivery.received_at.max(*until);
        }
        IncidentRecords::from(delivery)
    };
    let prepare_batch = |entries: &mut dyn Iterator<Item = IncidentRecords>| {
        encode_incidents(merge_entries(entries, default_cluster), &settings)
    };
    let mut save_batch = |batch: Vec<_>| save_incidents(store, &batch, &mut cursors.clusters);
    let (journal_path, shadow_path) = (directory.get_journal_path(), directory.get_shadow_log_path());
    read_new_lines(&mut cursors.journal, &journal_path, u64::MAX, convert_delivery, prepare_batch, &mut save_batch)?
        .into_iter()
        .for_each(warn);
    read_new_lines(
        &mut cursors.shadow,
        &shadow_path,
        shadow_log_length,
        build_incident_records,
        prepare_batch,
        save_batch,
    )?
    .into_iter()
    .for_each(warn);

    let recorded_names = runner_names.iter().flat_map(|names| names.former.clone());
    for (former_name, until) in former_names.into_inner()?.into_iter().chain(recorded_names) {
        let stored_until = cursors
            .former_clusters
            .entry(get_cluster_or_default(&former_name, default_cluster).into())
            .or_insert(until);
        *stored_until = until.max(*stored_until);
    }
    cursors.runner_cluster = runner_names.map(|names| get_cluster_or_default(&names.current, default_cluster).into());
    Ok(())
}

/// Returns the data directory that `path` is, or that contains `path` as its `shadow.jsonl`. The directory is preferred
/// because only its journal records when incidents ended. Returns `None` if there is no journal.
fn find_data_directory(path: &Path) -> Result<Option<DataDirectory>> {
    let is_directory = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir();
    let directory =
        DataDirectory::new(if is_directory { path.into() } else { std::path::absolute(path)?.with_file_name("") });
    let has_journal = || understudy_storage::read_line_at::<AlertDelivery>(&directory.get_journal_path(), 0).is_ok();
    if !is_directory {
        return Ok(
            (path.file_name() == directory.get_shadow_log_path().file_name() && has_journal()).then_some(directory)
        );
    }
    ensure!(
        directory.get_shadow_log_path().exists() || has_journal(),
        "{} has no shadow.jsonl; set --shadow to the runner's --data directory",
        path.display()
    );
    Ok(directory.get_journal_path().exists().then_some(directory))
}
