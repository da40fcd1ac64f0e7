//! The interface of a database backend, and the limits and errors that the backends share.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use understudy_config::gate::MAX_AFFECTED_ENTITIES;
use understudy_core::ledger::EntityFields;
use understudy_gate_engine::{ToolError, WriteOutcome, WritePlan};

/// A shadow run takes real locks, so this and [`STATEMENT_TIMEOUT`] limit how long it waits for and holds them.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3);
pub const MAX_ROWS: usize = MAX_AFFECTED_ENTITIES as usize;

#[async_trait]
pub trait Database: Send + Sync {
    /// Runs the statement in a read-only transaction. Returns at most [`MAX_ROWS`] + 1 rows.
    async fn query_rows(&self, arguments: &Value) -> Result<Vec<Value>, ToolError>;

    /// Reads the table's rows whose primary key is in `keys`, which are encoded as in `StatementEffects::keys`.
    async fn read_rows(&self, keys: Vec<Value>) -> Result<Vec<EntityFields>, ToolError>;

    /// Runs the statement, and commits only if the resulting plan's `precondition_digest` equals `expected_digest`.
    async fn execute_statement(
        &self,
        arguments: &Value,
        expected_digest: Option<&str>,
    ) -> Result<TransactionResult, ToolError>;
}

pub enum TransactionResult {
    RolledBack(Box<WritePlan>),
    /// A commit was attempted, with this outcome.
    Committed(WriteOutcome),
}

pub fn build_row_limit_error() -> ToolError {
    ToolError::from_failed_check("count", format!("the statement matches more than {MAX_ROWS} rows"))
}

pub fn build_missing_primary_key_error(table: &str) -> ToolError {
    ToolError::from_failed_check("statement", format!("table {table} does not exist or has no primary key"))
}

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
