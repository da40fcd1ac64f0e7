//! Records the changes in a cluster using read-only permissions, so that scoring needs no audit log export.
//!
//! `watch_stream` lists and watches resources. `cluster_cache` converts each object update into observations, using
//! `managed_fields` to attribute writes, `pod_tracker` to classify pod deletions and `pod_edits` for other writes
//! to pods. `gap` detects changes made between sessions. This module runs them and records the coverage: the intervals
//! in which the scorer may conclude from the absence of an action that nobody acted.

mod cluster_cache;
mod gap;
mod managed_fields;
mod object;
mod observations;
mod pod_edits;
mod pod_tracker;
#[cfg(test)]
mod tests;
mod watch_stream;

use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use chrono::{TimeDelta, Utc};
use futures::StreamExt;
use prometheus::IntGauge;
use tokio::time::{MissedTickBehavior, interval, sleep};
use understudy_common::retry::RetryPolicy;
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::actor::ActorRules;
use understudy_core::evidence::{ActorClass, Coverage, EvidenceSource};
use understudy_core::target::Target;
use understudy_kube_read::ClusterReader;
use understudy_storage::{DataDirectory, WatchLog};

use crate::cluster_cache::ClusterCache;
use crate::gap::GapDetector;
use crate::watch_stream::{MergedUpdateStream, WatchError, WatchScope};

const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// Coverage ends this long before the current time, because the event of a more recent change may not have arrived.
const EVENT_LATENCY_MARGIN: TimeDelta = TimeDelta::milliseconds(250);
/// A longer interval between two ticks means that the process or its host was suspended.
const MAX_TICK_DELAY: TimeDelta = TimeDelta::seconds(30);
const SESSION_RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_secs(1), Duration::from_secs(30));
/// A session that lasted longer than this resets the backoff.
const STABLE_SESSION_DURATION: TimeDelta = TimeDelta::minutes(2);

/// Watches one cluster, and writes the observed actions and the coverage to the data directory.
pub struct Watcher {
    reader: ClusterReader,
    namespaces: Vec<String>,
    actors: ActorRules,
    log: WatchLog,
    gap_detector: GapDetector,
    /// The current session, or `None` while the watches are down.
    session: Option<WatchSession>,
    write_failed: bool,
    /// Set to 1 during a session and to 0 otherwise.
    watching_gauge: IntGauge,
}

/// An uninterrupted interval of watching.
struct WatchSession {
    started_at: Time,
    last_tick_at: Time,
    scopes: Vec<WatchScope>,
    cache: ClusterCache,
}

impl Watcher {
    pub fn open(
        reader: ClusterReader,
        config: &Config,
        directory: &DataDirectory,
        watching_gauge: IntGauge,
    ) -> Result<Self, understudy_storage::Error> {
        Ok(Self {
            reader,
            namespaces: config.runner.watch_namespaces.clone(),
            actors: config.actors.clone(),
            log: WatchLog::open(directory, &config.runner.cluster)?,
            gap_detector: GapDetector::load(directory),
            session: None,
            write_failed: false,
            watching_gauge,
        })
    }

    /// Watches until `shutdown` completes, reconnecting after any outage. It blocks on file I/O and on parsing large
    /// lists, so run it on a dedicated thread.
    pub async fn run(mut self, shutdown: impl Future) {
        tokio::select! {
            _ = shutdown => self.end_session(None),
            () = self.run_sessions() => {}
        }
    }

    async fn run_sessions(&mut self) {
        let (mut retry_index, mut last_failure) = (0, String::new());
        loop {
            let started_at = Utc::now();
            let failure = match self.start_session().await {
                Ok(updates) => {
                    let watch_error = self.process_updates(updates).await;
                    self.end_session(Some(&watch_error));
                    last_failure.clear();
                    watch_error.source
                }
                Err(failure) => failure,
            };
            let failure = format!("{failure:#}");
            if failure != last_failure {
                tracing::warn!(error = failure, "not watching the cluster; this interval will have no coverage");
            }
            last_failure = failure;
            // Back off, because listing all resources is expensive and the API server may be overloaded.
            if Utc::now() - started_at > STABLE_SESSION_DURATION {
                retry_index = 0;
            }
            sleep(SESSION_RETRY_POLICY.compute_delay(retry_index, Duration::ZERO)).await;
            retry_index += 1;
        }
    }

    async fn start_session(&mut self) -> anyhow::Result<MergedUpdateStream> {
        let mut cache = ClusterCache::new(self.actors.clone());
        let (scopes, updates) = watch_stream::start_watches(&self.reader, &self.namespaces, &mut cache).await?;
        let now = Utc::now();
        self.gap_detector.report_changes(&mut cache, &scopes, now);
        tracing::info!(objects = cache.iter_objects().count(), "watching the cluster");
        self.watching_gauge.set(1);
        self.session = Some(WatchSession { started_at: now, last_tick_at: now, scopes, cache });
        Ok(updates)
    }

    async fn process_updates(&mut self, updates: MergedUpdateStream) -> WatchError {
        let (mut updates, mut ticks) = (pin!(updates), interval(TICK_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let update = tokio::select! {
                biased;
                _ = ticks.tick() => None,
                Some(update) = updates.next() => Some(update),
            };
            let (now, session) =
                (Utc::now(), self.session.as_mut().expect("`start_session` should have set the session"));
            if now - session.last_tick_at > MAX_TICK_DELAY {
                return WatchError {
                    source: anyhow!("the runner was suspended"),
                    last_received_at: session.last_tick_at,
                    is_detected_late: true,
                };
            }
            match update {
                Some(Ok(update)) => session.cache.apply_update(&update.object, update.is_deleted, now),
                Some(Err(watch_error)) => return watch_error,
                None => self.flush_tick(now),
            }
        }
    }

    /// Classifies the due pod deletions, extends the coverage, and writes the buffered observations.
    fn flush_tick(&mut self, now: Time) {
        let Some(WatchSession { started_at, last_tick_at, scopes, cache }) = &mut self.session else { return };
        *last_tick_at = now;
        cache.resolve_due_deletions(now);
        let covered_until =
            cache.get_oldest_pending_deletion_time().unwrap_or(now).min(now - EVENT_LATENCY_MARGIN).max(*started_at);
        let build_coverage = |scope: &WatchScope| Coverage {
            source: EvidenceSource::Watcher,
            from: *started_at,
            to: covered_until,
            namespace: scope.namespace.clone(),
            inferred: scope.has_inaccessible_resources,
        };
        self.log.set_coverage(scopes.iter().map(build_coverage).collect());
        let observations = cache.take_observations();
        observations.iter().for_each(|entry| self.log.add_entry(entry));
        let result = self.log.flush(now).and_then(|()| self.gap_detector.save_if_due(cache, &observations, now));
        self.track_write_error(result);
    }

    /// Ends the session and saves a checkpoint. `watch_error` is `None` on shutdown.
    fn end_session(&mut self, watch_error: Option<&WatchError>) {
        let now = Utc::now();
        if watch_error.is_none_or(|watch_error| !watch_error.is_detected_late) {
            self.flush_tick(now);
        }
        let Some(WatchSession { scopes, mut cache, last_tick_at, .. }) = self.session.take() else { return };
        self.watching_gauge.set(0);
        cache.flush_pending_deletions();
        if let Some(WatchError { last_received_at, .. }) = watch_error
            .filter(|watch_error| watch_error.is_detected_late && watch_error.last_received_at < last_tick_at)
        {
            // Coverage for `last_received_at..last_tick_at` is already on disk and the scorer may have read it, so it
            // cannot be retracted. Record an `Unclear` action over that interval instead.
            for WatchScope { namespace, .. } in scopes {
                let scope_target = Target { namespace: namespace.map(Into::into), ..Target::default() };
                cache.record_unclear_change(
                    scope_target,
                    "lost connection",
                    ActorClass::Human,
                    *last_received_at,
                    last_tick_at,
                );
            }
        }
        cache.take_observations().iter().for_each(|entry| self.log.add_entry(entry));
        self.log.end_session();
        self.gap_detector
            .capture_checkpoint(&cache, watch_error.map_or(now, |watch_error| watch_error.last_received_at));
        let result = self.log.flush(now).and_then(|()| self.gap_detector.save_checkpoint());
        self.track_write_error(result);
    }

    /// Logs the first of a series of consecutive write failures.
    fn track_write_error(&mut self, result: Result<(), understudy_storage::Error>) {
        let failed_before = std::mem::replace(&mut self.write_failed, result.is_err());
        if let (Err(error), false) = (result, failed_before) {
            tracing::error!(error = format!("{:#}", anyhow!(error)), "cannot write the watcher's files; retrying");
        }
    }
}
