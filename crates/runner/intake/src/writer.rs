//! The single thread that writes to the [`IncidentStore`].
//!
//! It uses group commit: all messages that arrive during one fsync are written with the next, so the fsync cost per
//! alert falls as the load rises.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{iter, mem};

use chrono::Utc;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use understudy_core::incident::{AlertDelivery, AlertEpisode};
use understudy_core::record::ShadowRecord;

use crate::error::Error;
use crate::incident_store::{EncodedRecord, IncidentStore, OpenedIncident};
use crate::index::{DELIVERIES_PER_SAVE, LogOffsets};

/// How long records are buffered before they are written. No caller waits for a record to be synced, and batching keeps
/// these writes from delaying webhooks.
const RECORD_BATCH_DELAY: Duration = Duration::from_millis(20);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const IDLE_SAVE_DELAY: Duration = Duration::from_secs(2);

/// The reason why the writer could not complete a request, as a string so that one failure can be sent to many callers.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct WriterError(String);

impl WriterError {
    pub(crate) fn new(message: String) -> Self {
        Self(message)
    }
}

type ReplySender<T = ()> = oneshot::Sender<Result<T, WriterError>>;

enum WriterMessage {
    Deliveries(Vec<AlertDelivery>, ReplySender),
    InferredResolutions(Vec<AlertDelivery>, ReplySender),
    IsFiring(Box<AlertDelivery>, ReplySender<bool>),
    ListEpisodes(Box<AlertDelivery>, ReplySender<Vec<AlertEpisode>>),
    GetLogEnds(ReplySender<LogOffsets>),
    Record(EncodedRecord),
    Stop,
}

/// A cloneable handle that submits requests to the [`StoreWriter`].
#[derive(Debug, Clone)]
pub struct WriterHandle {
    sender: mpsc::Sender<WriterMessage>,
    has_lost_files: Arc<AtomicBool>,
}

impl WriterHandle {
    /// Appends `deliveries` to the journal, and returns once they are synced.
    pub async fn store_deliveries(&self, deliveries: Vec<AlertDelivery>) -> Result<(), WriterError> {
        self.send_request(|reply| WriterMessage::Deliveries(deliveries, reply)).await
    }

    /// Like [`WriterHandle::store_deliveries`], for `resolutions` that the runner inferred and did not receive. Those
    /// whose alert has no unresolved episode are dropped.
    pub async fn store_inferred_resolutions(&self, resolutions: Vec<AlertDelivery>) -> Result<(), WriterError> {
        self.send_request(|reply| WriterMessage::InferredResolutions(resolutions, reply)).await
    }

    /// Returns whether the alert of `first_delivery` is still firing in the incident that it opened.
    pub async fn is_firing(&self, first_delivery: AlertDelivery) -> Result<bool, WriterError> {
        self.send_request(|reply| WriterMessage::IsFiring(first_delivery.into(), reply)).await
    }

    /// Returns the episodes of the incident opened by `first_delivery`, sorted by fingerprint.
    pub(crate) async fn list_episodes(&self, first_delivery: AlertDelivery) -> Result<Vec<AlertEpisode>, WriterError> {
        self.send_request(|reply| WriterMessage::ListEpisodes(first_delivery.into(), reply)).await
    }

    /// Returns the offsets up to which the logs are synced.
    pub(crate) async fn get_log_ends(&self) -> Result<LogOffsets, WriterError> {
        self.send_request(WriterMessage::GetLogEnds).await
    }

    /// Returns whether the journal or `shadow.jsonl` was detected as deleted, moved or truncated. Recovery requires a
    /// restart.
    pub fn has_lost_files(&self) -> bool {
        self.has_lost_files.load(Ordering::Relaxed)
    }

    /// Queues `record` without waiting for the write. If it never reaches the disk, its run is still pending at the
    /// next start-up.
    pub fn enqueue_record(&self, record: ShadowRecord) {
        let _ = self.sender.send(WriterMessage::Record(record.into()));
    }

    /// Asks the writer to stop after it has processed the messages sent so far.
    pub fn stop(&self) {
        let _ = self.sender.send(WriterMessage::Stop);
    }

    async fn send_request<T>(
        &self,
        build_message: impl FnOnce(ReplySender<T>) -> WriterMessage,
    ) -> Result<T, WriterError> {
        let (reply, receiver) = oneshot::channel();
        let _ = self.sender.send(build_message(reply));
        receiver.await.unwrap_or_else(|_| Err(WriterError("the runner is shutting down".into())))
    }
}

pub struct StoreWriter {
    store: IncidentStore,
    receiver: mpsc::Receiver<WriterMessage>,
    incident_sender: UnboundedSender<Vec<OpenedIncident>>,
    buffered_records: Vec<EncodedRecord>,
    /// When `buffered_records` must be written, or `None` while the buffer is empty.
    flush_deadline: Option<Instant>,
    /// The error of the last write to `shadow.jsonl`, or `None` if it succeeded.
    last_record_error: Option<WriterError>,
    /// The error of the last write to the journal, or `None` if it succeeded.
    last_journal_error: Option<WriterError>,
    has_lost_files: Arc<AtomicBool>,
}

impl StoreWriter {
    /// Returns the writer, a handle to it, and a receiver of the incidents that it opens.
    pub fn new(store: IncidentStore) -> (Self, WriterHandle, UnboundedReceiver<Vec<OpenedIncident>>) {
        let ((handle, receiver), (incident_sender, incident_receiver)) = (mpsc::channel(), unbounded_channel());
        let (buffered_records, flush_deadline, last_record_error, last_journal_error) = (Vec::new(), None, None, None);
        let handle = WriterHandle { sender: handle, has_lost_files: Arc::default() };
        let has_lost_files = handle.has_lost_files.clone();
        (
            Self {
                store,
                receiver,
                incident_sender,
                buffered_records,
                flush_deadline,
                last_record_error,
                last_journal_error,
                has_lost_files,
            },
            handle,
            incident_receiver,
        )
    }

    /// Processes messages, blocking the thread until [`WriterHandle::stop`] is called or all handles are dropped.
    pub fn run(mut self) -> Result<(), Error> {
        // Save first, so that a runner in a crash loop does not replay the same lines at every start-up.
        log_save_failure(self.store.save_caches());
        loop {
            let timeout = self
                .flush_deadline
                .map_or(IDLE_SAVE_DELAY, |deadline| deadline.saturating_duration_since(Instant::now()));
            let is_idle = match self.receiver.recv_timeout(timeout) {
                Ok(first_message) => {
                    let batch =
                        iter::once(first_message).chain(self.receiver.try_iter().take(DELIVERIES_PER_SAVE)).collect();
                    if self.handle_messages(batch) { false } else { break }
                }
                Err(RecvTimeoutError::Timeout) => self.flush_deadline.is_none(),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            if self.flush_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.write_records();
            }
            if is_idle || self.last_record_error.is_some() || self.last_journal_error.is_some() {
                self.update_health();
            }
            match self.store.unsaved_line_count() {
                1.. if is_idle => log_save_failure(self.store.save_caches()),
                line_count if line_count >= 2 * DELIVERIES_PER_SAVE => log_save_failure(self.store.begin_cache_save()),
                _ => {}
            }
        }
        self.store.append_records(&mut self.buffered_records)?;
        log_save_failure(self.store.save_caches());
        Ok(())
    }

    fn update_health(&self) {
        let result = self.store.check_presence();
        let is_lost = matches!(result, Err(Error::Store(understudy_storage::Error::Removed(_))));
        if let (false, true, Err(error)) = (self.has_lost_files.swap(is_lost, Ordering::Relaxed), is_lost, result) {
            tracing::error!(%error, "a log in the data directory is missing; /healthz and webhooks return 503");
        }
    }

    /// Processes a batch of messages with one journal sync for all received deliveries. Returns `false` if the batch
    /// contains `Stop`.
    fn handle_messages(&mut self, messages: Vec<WriterMessage>) -> bool {
        let (mut deliveries, mut replies, mut should_continue) =
            (Vec::with_capacity(messages.len()), Vec::with_capacity(messages.len()), true);
        for message in messages {
            match message {
                WriterMessage::Deliveries(new_deliveries, reply) => {
                    deliveries.extend(new_deliveries);
                    replies.push(reply);
                }
                WriterMessage::InferredResolutions(resolutions, reply) => {
                    let _ = reply.send(self.end_open_episodes(resolutions));
                }
                WriterMessage::IsFiring(first_delivery, reply) => {
                    let _ = reply.send(self.store.is_firing(&first_delivery, Utc::now()).map_err(Into::into));
                }
                WriterMessage::ListEpisodes(first_delivery, reply) => {
                    let _ = reply.send(self.store.list_episodes(&first_delivery).map_err(Into::into));
                }
                WriterMessage::GetLogEnds(reply) => {
                    let _ = reply.send(Ok(self.store.get_log_ends()));
                }
                WriterMessage::Record(record) => {
                    self.buffered_records.push(record);
                    self.flush_deadline.get_or_insert_with(|| Instant::now() + RECORD_BATCH_DELAY);
                }
                WriterMessage::Stop => should_continue = false,
            }
        }
        if !replies.is_empty() {
            let result = self.write_deliveries(deliveries);
            replies.into_iter().for_each(|reply| drop(reply.send(result.clone())));
        }
        should_continue
    }

    fn end_open_episodes(&mut self, resolutions: Vec<AlertDelivery>) -> Result<(), WriterError> {
        let mut applicable_resolutions = Vec::new();
        for resolution in resolutions {
            if self.store.has_open_episode(&resolution)? {
                applicable_resolutions.push(resolution);
            }
        }
        self.write_deliveries(applicable_resolutions)
    }

    fn write_deliveries(&mut self, deliveries: Vec<AlertDelivery>) -> Result<(), WriterError> {
        // Reject deliveries while records cannot be written, because new incidents would grow `buffered_records`.
        if self.last_record_error.is_some() {
            self.write_records();
            self.last_record_error.clone().map_or(Ok(()), Err)?;
        }
        let incidents = track_write_error(&mut self.last_journal_error, self.store.append_deliveries(deliveries))?;
        if !incidents.is_empty() {
            // If the scheduler has stopped, these incidents remain pending and are resumed at the next start-up.
            let _ = self.incident_sender.send(incidents);
        }
        Ok(())
    }

    fn write_records(&mut self) {
        let result =
            track_write_error(&mut self.last_record_error, self.store.append_records(&mut self.buffered_records));
        self.flush_deadline = result.is_err().then(|| Instant::now() + RETRY_DELAY);
    }
}

fn log_save_failure(result: Result<(), Error>) {
    if let Err(error) = result {
        tracing::warn!(error = %WriterError::from(error), "cannot save the caches; no data is lost");
    }
}

/// Stores the error of `result` in `last_error`, and logs only the transitions between success and failure.
fn track_write_error<T>(last_error: &mut Option<WriterError>, result: Result<T, Error>) -> Result<T, WriterError> {
    let result = result.map_err(WriterError::from);
    match (mem::replace(last_error, result.as_ref().err().cloned()), &result) {
        (None, Err(error)) => {
            tracing::error!(%error, "cannot write to the data directory; webhooks return 503 until a write succeeds")
        }
        (Some(_), Ok(_)) => tracing::info!("writes to the data directory have recovered"),
        _ => {}
    }
    result
}

impl From<Error> for WriterError {
    fn from(error: Error) -> Self {
        Self(error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")))
    }
}
