//! Lists each watched resource once, then merges the watches that continue from those lists into one stream of updates.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use chrono::{TimeDelta, Utc};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{StreamExt, future};
use serde_json::Value;
use tokio::time::sleep;
use understudy_common::retry::RetryPolicy;
use understudy_core::Time;
use understudy_core::kubernetes::Kind;
use understudy_kube_read::{ClusterObject, ClusterReader, Error, ListQuery};

use crate::cluster_cache::ClusterCache;

/// The resources that every scope must be able to read. Without any one of them a change could be missed or
/// misclassified.
const REQUIRED_KINDS: [Kind; 7] = [
    Kind::ReplicaSet,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::HorizontalPodAutoscaler,
    Kind::ConfigMap,
    Kind::Pod,
];

const ACCESS_RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_secs(5), Duration::from_secs(640));

pub type MergedUpdateStream = SelectAll<UpdateStream>;
type UpdateStream = BoxStream<'static, Result<ObjectUpdate, WatchError>>;

pub struct ObjectUpdate {
    pub object: ClusterObject,
    pub is_deleted: bool,
}

/// A failure that ends the watch session.
pub struct WatchError {
    pub source: anyhow::Error,
    /// When the failed watch was last known to be connected.
    pub last_received_at: Time,
    /// Whether the watch may have been disconnected since `last_received_at` without being detected.
    pub is_detected_late: bool,
}

/// A namespace, or the entire cluster, that the watcher has permission to watch.
pub struct WatchScope {
    /// The namespace, or `None` for the entire cluster.
    pub namespace: Option<String>,
    /// Whether any optional resource (a CronJob, Job, Rollout or supporting kind) cannot be read in this scope.
    pub has_inaccessible_resources: bool,
}

/// Populates `cache` from lists and opens watches at the listed resource versions. An empty `namespaces` means the
/// entire cluster. Returns the accessible scopes and the merged updates.
pub async fn start_watches(
    reader: &ClusterReader,
    namespaces: &[String],
    cache: &mut ClusterCache,
) -> anyhow::Result<(Vec<WatchScope>, MergedUpdateStream)> {
    let mut optional_kinds = [&[Kind::CronJob, Kind::Job][..], &Kind::SUPPORTING].concat();
    match reader.discover_resource(Kind::Rollout.get_api_version(), Kind::Rollout.as_str()).await {
        Err(error) if is_inaccessible(&error) => {}
        rollouts => optional_kinds.extend(rollouts?.map(|_| Kind::Rollout)),
    }
    let mut lister = ResourceLister { reader, cache, cursors: Vec::new(), inaccessible: Vec::new() };
    let mut scopes = Vec::new();
    if namespaces.is_empty() {
        let list_cluster = async {
            lister.list_resource(Kind::Node, None).await?;
            lister.list_scope(None, &optional_kinds).await
        };
        scopes.push(list_cluster.await.map_err(|error| match error.get_status_code() {
            Some(403) => {
                anyhow!("{error}; grant that permission, or list the accessible namespaces in --watch-namespaces")
            }
            _ => error.into(),
        })?);
    } else {
        lister.list_if_accessible(Kind::Node, None).await?;
    }
    for namespace in namespaces {
        let cursor_count = lister.cursors.len();
        match lister.list_scope(Some(namespace), &optional_kinds).await {
            Err(error) if is_inaccessible(&error) && namespaces.len() > 1 => {
                tracing::warn!(namespace, %error, "not watching this namespace until the permission is granted");
                lister.cursors.truncate(cursor_count);
            }
            scope => scopes.push(scope?),
        }
    }
    ensure!(!scopes.is_empty(), "the credentials cannot access any namespace in --watch-namespaces");

    let mut streams = MergedUpdateStream::new();
    for cursor in lister.cursors {
        let error_context = format!("cannot watch {}", cursor.kind.get_plural());
        streams.push(WatchStream::open(reader.clone(), cursor).await.context(error_context)?.into_updates());
    }
    streams.extend(scopes.iter().map(|scope| watch_deletion_events(reader.clone(), scope.namespace.clone())));
    streams.extend(
        lister.inaccessible.into_iter().map(|(kind, namespace)| poll_until_accessible(reader.clone(), kind, namespace)),
    );
    Ok((scopes, streams))
}

/// Polls `kind` with exponential backoff and yields an error once it is accessible, which restarts the session with
/// that resource included. An API server briefly denies all requests while it starts, and that must not leave a
/// namespace permanently unwatched.
fn poll_until_accessible(reader: ClusterReader, kind: Kind, namespace: Option<String>) -> UpdateStream {
    let wait_for_access = async move {
        for retry_index in 0.. {
            sleep(ACCESS_RETRY_POLICY.compute_delay(retry_index, Duration::ZERO)).await;
            if reader
                .list_objects(kind, namespace.as_deref(), &ListQuery { limit: Some(1), ..ListQuery::default() })
                .await
                .is_ok()
            {
                break;
            }
        }
        Err(WatchError {
            source: anyhow!("restarting the watches because {} became accessible", kind.get_plural()),
            last_received_at: Utc::now(),
            is_detected_late: false,
        })
    };
    stream::once(wait_for_access).boxed()
}

fn is_inaccessible(error: &Error) -> bool {
    matches!(error.get_status_code(), Some(403 | 404))
}

struct ResourceLister<'a> {
    reader: &'a ClusterReader,
    cache: &'a mut ClusterCache,
    cursors: Vec<WatchCursor>,
    inaccessible: Vec<(Kind, Option<String>)>,
}

/// The resource version from which the watch of one resource in one scope continues.
struct WatchCursor {
    kind: Kind,
    namespace: Option<String>,
    resource_version: String,
}

impl ResourceLister<'_> {
    /// Lists all resources of one scope.
    ///
    /// Revisions are listed before their workloads. In the opposite order, a template set between the two lists would
    /// be in the history before its update arrived, and the update would be misclassified as a rollback.
    async fn list_scope(&mut self, namespace: Option<&str>, optional_kinds: &[Kind]) -> Result<WatchScope, Error> {
        self.list_resource(Kind::ControllerRevision, namespace).await?;
        // ControllerRevisions need no watch: later templates are read from the workloads' own updates.
        self.cursors.pop();
        for kind in REQUIRED_KINDS {
            self.list_resource(kind, namespace).await?;
        }
        let mut has_inaccessible_resources = false;
        for &kind in optional_kinds {
            has_inaccessible_resources |= !self.list_if_accessible(kind, namespace).await?;
        }
        Ok(WatchScope { namespace: namespace.map(Into::into), has_inaccessible_resources })
    }

    /// Lists `kind`, and returns `false` instead of an error if the response is 403 or 404.
    async fn list_if_accessible(&mut self, kind: Kind, namespace: Option<&str>) -> Result<bool, Error> {
        match self.list_resource(kind, namespace).await {
            Err(error) if is_inaccessible(&error) => Ok(false),
            result => result.map(|()| true),
        }
    }

    async fn list_resource(&mut self, kind: Kind, namespace: Option<&str>) -> Result<(), Error> {
        // Small pages bound memory use. A single ConfigMap can be 1 MiB.
        let mut query =
            ListQuery { limit: Some(if kind == Kind::ConfigMap { 20 } else { 100 }), ..ListQuery::default() };
        loop {
            let page = self.reader.list_objects(kind, namespace, &query).await;
            if page.as_ref().is_err_and(is_inaccessible) {
                self.inaccessible.push((kind, namespace.map(Into::into)));
            }
            let page = page?;
            page.items.iter().for_each(|object| self.cache.add_listed_object(object, Utc::now()));
            if page.continue_token.is_none() {
                self.cursors.push(WatchCursor {
                    kind,
                    namespace: namespace.map(Into::into),
                    resource_version: page.resource_version,
                });
                return Ok(());
            }
            query.continue_token = page.continue_token;
        }
    }
}

/// The watch of one resource in one scope. The server closes a watch every few minutes; it is then reopened at the last
/// received resource version.
struct WatchStream {
    reader: ClusterReader,
    cursor: WatchCursor,
    events: BoxStream<'static, Result<Value, Error>>,
    opened_at: Time,
    last_received_at: Time,
}

impl WatchStream {
    async fn open(reader: ClusterReader, cursor: WatchCursor) -> Result<Self, Error> {
        let events = reader.watch_objects(cursor.kind, cursor.namespace.as_deref(), &cursor.resource_version).await?;
        Ok(Self { reader, cursor, events, opened_at: Utc::now(), last_received_at: Utc::now() })
    }

    /// Converts the watch into a stream that ends after its first error.
    fn into_updates(self) -> UpdateStream {
        stream::try_unfold(self, |mut watch| async { Ok(Some((watch.read_update().await?, watch))) }).boxed()
    }

    async fn read_update(&mut self) -> Result<ObjectUpdate, WatchError> {
        loop {
            let mut event = match self.events.next().await {
                Some(Ok(event)) => event,
                Some(Err(error)) => return Err(self.build_error(matches!(error, Error::TimedOut), error.into())),
                None => {
                    self.reopen().await?;
                    continue;
                }
            };
            let object = event["object"].take();
            let (Some(event_type), Some(version)) =
                (event["type"].as_str(), object["metadata"]["resourceVersion"].as_str())
            else {
                let message = object["message"].as_str().unwrap_or("the response is not a watch event");
                return Err(self.build_error(false, anyhow!("the API server returned an error: {message}")));
            };
            (self.cursor.resource_version, self.last_received_at) = (version.into(), Utc::now());
            if event_type != "BOOKMARK" {
                let object = ClusterObject::parse(self.cursor.kind, object)
                    .map_err(|error| self.build_error(false, error.into()))?;
                return Ok(ObjectUpdate { object, is_deleted: event_type == "DELETED" });
            }
        }
    }

    async fn reopen(&mut self) -> Result<(), WatchError> {
        // A server or proxy that closes every watch immediately must not be mistaken for a cluster without changes.
        if Utc::now() - self.opened_at < TimeDelta::seconds(1) {
            return Err(self.build_error(false, anyhow!("the API server closed the watch within 1 second")));
        }
        self.last_received_at = Utc::now();
        let events = self
            .reader
            .watch_objects(self.cursor.kind, self.cursor.namespace.as_deref(), &self.cursor.resource_version)
            .await;
        let was_slow = Utc::now() - self.last_received_at > TimeDelta::seconds(1);
        self.events = events.map_err(|error| self.build_error(was_slow, error.into()))?;
        self.opened_at = Utc::now();
        Ok(())
    }

    fn build_error(&self, is_detected_late: bool, error: anyhow::Error) -> WatchError {
        WatchError {
            source: error.context(format!("the watch of {} failed", self.cursor.kind.get_plural())),
            last_received_at: self.last_received_at,
            is_detected_late,
        }
    }
}

/// Watches the `SuccessfulDelete` events with which controllers report pod deletions. Kubernetes delivers events on a
/// best-effort basis, so correctness does not depend on them, and this watch restarts without ending the session.
fn watch_deletion_events(reader: ClusterReader, namespace: Option<String>) -> UpdateStream {
    let open_watch = move |attempt: u32| {
        let (reader, namespace) = (reader.clone(), namespace.clone());
        async move {
            sleep(Duration::from_secs(attempt.min(1).into())).await;
            let query = ListQuery { limit: Some(1), ..ListQuery::default() };
            let resource_version =
                reader.list_objects(Kind::Event, namespace.as_deref(), &query).await?.resource_version;
            WatchStream::open(reader, WatchCursor { kind: Kind::Event, namespace, resource_version }).await
        }
    };
    (stream::iter(0..).then(open_watch))
        .take_while(|watch| future::ready(!watch.as_ref().is_err_and(is_inaccessible)))
        .flat_map(|watch| stream::iter(watch.ok()).flat_map(WatchStream::into_updates))
        .filter(|update| future::ready(update.as_ref().is_ok_and(|event| event.object["reason"] == "SuccessfulDelete")))
        .boxed()
}
