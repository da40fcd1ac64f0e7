//! A snapshot of the rows that a statement wrote. It is stored in the plan, so that the rows can be compared later.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use understudy_core::ledger::EntityFields;
use understudy_gate_engine::compute_digest;

use super::effects::StatementEffects;

#[derive(Serialize, Deserialize)]
pub struct RowsSnapshot {
    /// The primary key of each affected row, as the backend encoded it.
    keys: Vec<Value>,
    key_columns: Vec<String>,
    /// The digest of the changed columns of the rows that exist after the statement.
    digest: String,
}

impl RowsSnapshot {
    /// Creates the snapshot. `columns` are the columns that the statement changes.
    pub fn new(StatementEffects { key_columns, keys, new_rows, .. }: &StatementEffects, columns: &[String]) -> Self {
        Self {
            keys: keys.clone(),
            key_columns: key_columns.clone(),
            digest: compute_rows_digest(new_rows, key_columns, columns),
        }
    }

    pub fn get_keys(&self) -> &[Value] {
        &self.keys
    }

    /// Returns whether `rows`, the table's current rows for `keys`, still have the recorded values in `columns`.
    pub fn matches_rows(&self, rows: &[EntityFields], columns: &[String]) -> bool {
        self.digest == compute_rows_digest(rows, &self.key_columns, columns)
    }
}

fn compute_rows_digest(rows: &[EntityFields], key_columns: &[String], columns: &[String]) -> String {
    let digest_row = |row: &EntityFields| {
        compute_digest(&Vec::from_iter(
            key_columns.iter().chain(columns).map(|column| row.get(column).unwrap_or(&Value::Null)),
        ))
    };
    let mut digests: Vec<_> = rows.iter().map(digest_row).collect();
    digests.sort();
    compute_digest(&digests)
}
