//! Reads API server audit logs, and derives actions from them.
//!
//! 1. While a log is streamed, most entries are skipped without parsing (`prefilter`). The others are reduced to facts
//!    about an object (`entry`, `collector`). Every entry, relevant or not, extends the `coverage`.
//! 2. Each object's facts are replayed in time order (`window`, `replay`, `tracked_object`). A write is classified by
//!    comparing the states before and after it. If either is unknown, it is classified from its request body and the
//!    controllers' subsequent writes (`infer`, `write_context`).
//! 3. Writes to pods, HPAs and ConfigMaps are attributed to their workloads (`namespace`, `pods`) or to a node drain
//!    (`drain`).
//!
//! A damaged entry is reduced to its surviving fields (`damaged_entry`) and, if necessary, timed by its neighbors
//! (`neighbor_times`). If it may be a write and step 2 cannot classify it, it is an unclear action (`damage_index`).

mod body;
mod collector;
mod context;
mod coverage;
mod damage_index;
mod damaged_entry;
mod drain;
mod entry;
mod findings;
mod infer;
mod namespace;
mod neighbor_times;
mod object_event;
mod pods;
mod prefilter;
mod reduced_entry;
mod release;
mod repeat_cache;
mod replay;
mod request;
mod route;
mod tracked_object;
mod window;
mod workload_templates;
mod write_context;

pub use self::collector::AuditCollector;
pub use self::coverage::FileCoverage;
pub use self::damaged_entry::ENTRY_KEYS;
pub use self::entry::{JsonBody, is_audit_entry};
pub use self::prefilter::{ENTRY_PREFIX, FilteredRecord};
pub use self::reduced_entry::{DamagedEntry, ObjectState, RequestBody, Requester, RevisionWrite, WriteRequest};
pub use self::repeat_cache::RepeatCache;
pub use self::tracked_object::TrackedObject;
pub use self::window::AuditState;
