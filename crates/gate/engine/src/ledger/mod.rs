//! SQLite storage for the ledger. The `events` table is append-only and is the source of the export; the other tables
//! hold the current state.

mod database;
mod transaction;

pub(crate) use database::{Durability, Ledger};
pub(crate) use transaction::LedgerTransaction;
pub use transaction::StopRecord;
