//! Parses a team's logs and exports into facts, and derives actions from facts.
//!
//! Reading streams each file on multiple threads and reduces it to a few small [`Fact`]s per Kubernetes object
//! (`reader`, `input`, `scanner`, `record`). Deriving replays those facts in time order under the current config
//! (`deriver`, `audit`, `events`). Input files may therefore be in any order, overlap, or list the newest record first.

mod audit;
mod clusters;
mod deriver;
mod error;
mod events;
mod fact;
mod fact_buffer;
mod input;
mod json;
mod json_prefix;
mod key;
mod metadata;
pub mod notes;
mod position;
mod pull_requests;
mod reader;
mod record;
mod report;
mod revisions;
mod scanner;
mod wrapper;

pub use crate::audit::TrackedObject;
pub use crate::deriver::{ActionDeriver, Checkpoint};
pub use crate::error::Error;
pub use crate::fact::{Fact, FactDetail};
pub use crate::key::ObjectKey;
pub use crate::reader::{EvidenceSummary, ParsedEvidence, read_evidence, read_facts};
pub use crate::report::FileReport;
