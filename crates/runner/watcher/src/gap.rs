//! Detects objects that changed between watch sessions, during an outage of either the API server or the runner.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::digest::compute_digest;
use understudy_core::evidence::ActorClass::{Automation, Gitops, Human, Unknown};
use understudy_core::kubernetes::Kind;
use understudy_core::target::Target;
use understudy_kube_read::MAX_WATCH_DURATION;
use understudy_storage::{DataDirectory, Error, WatchLogEntry, encode_line, read_line_at, replace_file};

use crate::cluster_cache::{CachedObject, ClusterCache};
use crate::watch_stream::WatchScope;

/// The interval between saves while there are unsaved changes. After a crash, changes made since the last save are
/// reported as changes during the gap.
const SAVE_INTERVAL: TimeDelta = TimeDelta::minutes(1);

/// Checkpoints a digest of each cached object in `digests.json`, and compares the next session's cache with it.
pub struct GapDetector {
    path: PathBuf,
    checkpoint: DigestCheckpoint,
    is_dirty: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct DigestCheckpoint {
    /// When the digests were captured, or `None` if there is no checkpoint to compare with.
    at: Option<Time>,
    /// Each object's key, the digest of its snapshot without the replica count, and the replica count.
    objects: Vec<(Target, u64, Option<u32>)>,
}

impl GapDetector {
    /// Loads the checkpoint. If the file is missing or invalid, the gap still has no coverage, but the changes made
    /// during it are not reported.
    pub fn load(directory: &DataDirectory) -> Self {
        let path = directory.get_watch_log_path().join("digests.json");
        Self { checkpoint: read_line_at(&path, 0).unwrap_or_default(), path, is_dirty: true }
    }

    /// Records an unclear action for each object in the newly listed `cache` that differs from the checkpoint, and for
    /// each checkpointed object in `scopes` that no longer exists.
    pub fn report_changes(&mut self, cache: &mut ClusterCache, scopes: &[WatchScope], now: Time) {
        // A watch may already have been disconnected at the save, undetected for up to `MAX_WATCH_DURATION`.
        let Some(gap_start) = self.checkpoint.at.map(|saved_at| saved_at - MAX_WATCH_DURATION) else { return };
        let previous = std::mem::take(&mut self.checkpoint.objects).into_iter();
        let mut previous: BTreeMap<_, _> =
            previous.map(|(target, digest, replicas)| (target, (digest, replicas))).collect();
        let mut changed = Vec::new();
        for (target, cached) in cache.iter_objects() {
            let Some((digest, replicas)) = previous.remove(target) else { continue };
            let classify_manager = |manager| cache.classify_manager(manager).class;
            let is_autoscaled = cached
                .managed_fields()
                .find_replicas_manager()
                .is_some_and(|candidate| classify_manager(candidate) == Automation);
            if digest != compute_snapshot_digest(cached) || (replicas != cached.snapshot().replicas && !is_autoscaled) {
                let has_human_manager = cached
                    .managed_fields()
                    .iter_manager_names()
                    .any(|candidate| matches!(classify_manager(candidate), Human | Gitops));
                // A human write to a ConfigMap that no workload uses is an unclear action on its entire namespace.
                let affected = cache
                    .find_affected_targets(target)
                    .into_iter()
                    .filter(|candidate| has_human_manager || !candidate.has_kind(Kind::ConfigMap));
                changed.extend(affected.map(|candidate| (candidate, "changed while unwatched", Human)));
            }
        }
        let is_in_scope = |candidate: &Target| {
            scopes
                .iter()
                .any(|scope| scope.namespace.is_none() || scope.namespace.as_deref() == candidate.namespace.as_deref())
        };
        let deleted = previous.into_keys().filter(|candidate| {
            is_in_scope(candidate)
                && !candidate.has_kind(Kind::ConfigMap)
                && !candidate.has_kind(Kind::HorizontalPodAutoscaler)
        });
        changed.extend(deleted.map(|candidate| (candidate, "deleted while unwatched", Unknown)));
        for (target, description, class) in changed {
            cache.record_unclear_change(target, description, class, gap_start, now);
        }
        (self.checkpoint.at, self.is_dirty) = (None, true);
    }

    /// Saves a checkpoint if one is due. Call it after `observations` are on disk.
    ///
    /// It saves immediately after an action that counts for scoring, so that a crash does not cause the same change to
    /// be reported again as unclear.
    pub fn save_if_due(
        &mut self,
        cache: &ClusterCache,
        observations: &[WatchLogEntry],
        now: Time,
    ) -> Result<(), Error> {
        let is_scored_action = |entry: &WatchLogEntry| matches!(entry, WatchLogEntry::Action { observed, .. } if observed.is_effective_human_action());
        self.is_dirty |= !observations.is_empty();
        // Saving without changes still advances the checkpoint time, which shortens any later unclear interval.
        let is_due = self
            .checkpoint
            .at
            .is_none_or(|saved_at| now - saved_at >= if self.is_dirty { SAVE_INTERVAL } else { SAVE_INTERVAL * 5 });
        if !is_due && !observations.iter().any(is_scored_action) {
            return Ok(());
        }
        self.capture_checkpoint(cache, now);
        self.is_dirty = false;
        let result = self.save_checkpoint();
        self.checkpoint.objects = Vec::new();
        result
    }

    pub fn capture_checkpoint(&mut self, cache: &ClusterCache, at: Time) {
        let objects = cache
            .iter_objects()
            .map(|(target, cached)| (target.clone(), compute_snapshot_digest(cached), cached.snapshot().replicas));
        self.checkpoint = DigestCheckpoint { at: Some(at), objects: objects.collect() };
    }

    pub fn save_checkpoint(&self) -> Result<(), Error> {
        let mut line = Vec::new();
        encode_line(&self.checkpoint, &mut line);
        replace_file(&self.path, |file| file.write_all(&line))
    }
}

fn compute_snapshot_digest(cached: &CachedObject) -> u64 {
    compute_digest(
        serde_json::to_vec(&cached.snapshot().with_replicas(None)).expect("a snapshot should serialize to JSON"),
    )
}
