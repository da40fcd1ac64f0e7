//! The rows that a statement affects, in a form that does not depend on the backend.

use std::collections::BTreeMap;

use serde_json::Value;
use understudy_core::ledger::EntityFields;

/// The effects of one execution of the statement, collected before the commit or rollback.
#[derive(Clone, Default)]
pub struct StatementEffects {
    /// The names of the table's primary key columns.
    pub key_columns: Vec<String>,
    /// The primary key of each affected row, in a lossless encoding that only the backend interprets. The keys cannot
    /// be taken from the rows, whose values are formatted for display.
    pub keys: Vec<Value>,
    pub old_rows: Vec<EntityFields>,
    pub new_rows: Vec<EntityFields>,
    /// The number of rows changed in each other table.
    pub other_table_changes: BTreeMap<String, i64>,
}
