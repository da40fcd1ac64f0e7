//! Parses webhooks, groups their alerts into incidents, and stores one record per incident and agent.
//!
//! [`webhook`] parses a request body. [`IncidentStore`] assigns each alert to an incident and appends it to the
//! journal, and appends agents' records to `shadow.jsonl`. Those two logs are the source of truth. The incident index
//! and the pending runs are caches derived from them, which keep start-up time and memory independent of the history's
//! length. A single [`StoreWriter`] thread performs all writes; other threads submit them through a [`WriterHandle`].
//! An [`IncidentReader`] looks up an incident by its id.

mod error;
mod incident_reader;
mod incident_store;
mod index;
mod label_key;
mod pending_runs;
mod usage;
pub mod webhook;
mod writer;

pub use error::Error;
pub use incident_reader::IncidentReader;
pub use incident_store::{EncodedRecord, IncidentStore, OpenedIncident};
pub use index::IncidentLocator;
pub use label_key::LabelKey;
pub use pending_runs::MAX_CLUSTERS;
pub use usage::DailyUsage;
pub use writer::{StoreWriter, WriterError, WriterHandle};
