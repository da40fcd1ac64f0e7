//! The SQLite database, with one module of queries per table or group of tables. `schema.sql` describes them.
//!
//! Frequent writes are upserts and never `REPLACE`, for which SQLite copies every modified page to a statement journal.

pub mod actions;
mod background_sync;
pub mod changes;
mod connection;
pub mod coverage;
pub mod incidents;
pub mod json;
pub mod notes;
pub mod span;
pub mod summary_tables;
pub mod verdicts;

pub use connection::{Database, FORMAT_VERSION, explain_error};
