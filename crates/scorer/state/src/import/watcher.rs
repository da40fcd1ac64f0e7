//! Imports the actions and the coverage that a runner's watcher recorded.

use anyhow::Result;
use understudy_core::Time;
use understudy_core::evidence::Coverage;
use understudy_storage::{DataDirectory, WatchLogContents, read_watch_log};

use super::evidence::select_default_clusters;
use super::incident_batch::get_cluster_or_default;
use crate::database::actions::ActorBasis;
use crate::metadata::DirectoryCursors;
use crate::store::FactStore;

/// Stores the watch log of `directory` from `cursors.watched_from` on, and advances that date.
pub fn read_observations(
    store: &mut FactStore,
    cursors: &mut DirectoryCursors,
    directory: &DataDirectory,
    default_cluster: &str,
    warn: &dyn Fn(String),
) -> Result<()> {
    let Some(WatchLogContents { cluster, actions, coverage }) = read_watch_log(directory, cursors.watched_from)? else {
        return Ok(());
    };
    let watched_until = coverage.iter().map(|interval| interval.to).max();
    cursors.watched_from = watched_until.and_then(|until| until.date_naive().pred_opt()).or(cursors.watched_from);
    let clusters = match get_cluster_or_default(&cluster, default_cluster) {
        "" => select_default_clusters(&store.settings().resolve_clusters(&cursors.clusters)),
        cluster => vec![cluster.into()],
    };
    if clusters.is_empty() {
        let path = directory.as_path().display();
        warn(format!(
            "{path} has alerts from several clusters; start its runner with --cluster to specify the watched cluster"
        ));
    }
    // A former name gets the observations up to the rename. After that, the name may belong to another cluster.
    let former_clusters = cursors.former_clusters.iter().filter(|(name, _)| !clusters.contains(name));
    for (cluster, &until) in former_clusters.chain(clusters.iter().map(|name| (name, &Time::MAX_UTC))) {
        let to_actor_basis =
            |is_field_manager| if is_field_manager { ActorBasis::FieldManager } else { ActorBasis::Fixed };
        let selected_actions = actions.iter().filter(|(action, _)| action.get_earliest_time() <= until);
        store.add_reported_actions(
            cluster,
            selected_actions.map(|(action, is_field_manager)| (action.clone(), to_actor_basis(*is_field_manager))),
        )?;
        let clipped_intervals =
            coverage.iter().map(|interval| Coverage { to: interval.to.min(until), ..interval.clone() });
        store.add_coverage(cluster, &Vec::from_iter(clipped_intervals))?;
    }
    Ok(())
}
