//! The SQLite backend. Temporary triggers, which exist only on this connection, record every affected row in any table.
//! The old rows are read through a second connection, which does not see the uncommitted transaction.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use regex::Regex;
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, params_from_iter};
use serde_json::Value;
use understudy_core::ledger::EntityFields;
use understudy_gate_engine::{ToolError, WriteOutcome};

use super::database::{
    Database, LOCK_TIMEOUT, MAX_ROWS, STATEMENT_TIMEOUT, TransactionResult, build_missing_primary_key_error,
    build_row_limit_error, quote_identifier,
};
use super::effects::StatementEffects;
use super::sqlite_value::{convert_row_to_entity, convert_to_sql_value, decode_key_value, encode_key_value};
use super::statement::ParameterizedStatement;

/// Matches the `REPLACE` keyword but not the `replace()` function.
static REPLACE_KEYWORD_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\breplace\b\s*[^\s(]").expect("the regex is valid"));

#[derive(Clone)]
pub struct SqliteDatabase {
    path: PathBuf,
    statement: Arc<ParameterizedStatement>,
}

/// A newtype that lets `?` convert a `rusqlite::Error`. The orphan rule forbids that conversion for [`ToolError`].
struct SqliteToolError(ToolError);

impl From<rusqlite::Error> for SqliteToolError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, OperationInterrupted};
        Self(match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | CannotOpen) => ToolError::Unavailable(error.to_string()),
            Some(OperationInterrupted) => {
                ToolError::Unavailable(format!("the statement timed out after {STATEMENT_TIMEOUT:?}"))
            }
            _ => ToolError::from_failed_check("statement", error.to_string()),
        })
    }
}

impl SqliteDatabase {
    pub fn new(path: PathBuf, statement: Arc<ParameterizedStatement>) -> Result<Self> {
        std::fs::metadata(&path).with_context(|| format!("cannot access sql.sqlite at {}", path.display()))?;
        Ok(Self { path, statement })
    }

    fn open_connection(&self, flags: OpenFlags) -> rusqlite::Result<Connection> {
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(LOCK_TIMEOUT).map(|()| connection)
    }

    /// Runs `operation` on a new connection, and interrupts it after the lock and statement timeouts. Closing the
    /// connection rolls back any transaction that `operation` leaves open.
    async fn run_with_connection<T: Send + 'static>(
        &self,
        flags: OpenFlags,
        arguments: &Value,
        operation: impl FnOnce(&Self, &Connection, &[Cell]) -> Result<T, SqliteToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let (database, parameters) = (
            self.clone(),
            self.statement.get_parameter_values(arguments).into_iter().map(convert_to_sql_value).collect::<Vec<_>>(),
        );
        let connection = self.open_connection(flags).map_err(|error| SqliteToolError::from(error).0)?;
        let interrupt = connection.get_interrupt_handle();
        let (_completion_sender, mut completion_receiver) = tokio::sync::oneshot::channel::<()>();
        // Use a separate task, so that the timeout still applies if the calling future is dropped.
        tokio::spawn(async move {
            let mut timeout = LOCK_TIMEOUT + STATEMENT_TIMEOUT;
            while tokio::time::timeout(timeout, &mut completion_receiver).await.is_err() {
                interrupt.interrupt();
                timeout = Duration::from_millis(50);
            }
        });
        let task = tokio::task::spawn_blocking(move || {
            let _completion_sender = _completion_sender;
            operation(&database, &connection, &parameters).map_err(|wrapped_error| wrapped_error.0)
        });
        task.await.unwrap_or_else(|join_error| std::panic::resume_unwind(join_error.into_panic()))
    }

    fn collect_effects(
        &self,
        connection: &Connection,
        parameters: &[Cell],
    ) -> Result<StatementEffects, SqliteToolError> {
        let (table_name, text) = (self.statement.get_table(), self.statement.get_text());
        // A cache spill would take an exclusive lock and block the second connection.
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE")?;
        let key_columns =
            query_strings(connection, "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table_name)?;
        if key_columns.is_empty() {
            return Err(SqliteToolError(build_missing_primary_key_error(table_name)));
        }
        // Rows that a REPLACE deletes fire triggers only if `recursive_triggers` is on.
        let schema = query_strings(connection, "SELECT sql FROM sqlite_schema WHERE sql LIKE ?", "%replace%")?;
        let may_replace =
            schema.iter().map(String::as_str).chain([text]).any(|sql| REPLACE_KEYWORD_PATTERN.is_match(sql));
        connection.pragma_update(None, "recursive_triggers", may_replace)?;
        let format_key_columns = |prefix: &str| {
            key_columns
                .iter()
                .map(|column| format!("{prefix}{}", quote_identifier(column)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.create_tracking_triggers(connection, &format_key_columns)?;
        connection.execute(text, params_from_iter(parameters))?;

        let mut keys_query = connection.prepare(&format!("SELECT DISTINCT * FROM gate_keys LIMIT {}", MAX_ROWS + 1))?;
        let read_key = |row: &Row| {
            key_columns
                .iter()
                .enumerate()
                .map(|(index, column)| Ok((column.clone(), encode_key_value(row.get(index)?))))
                .collect::<rusqlite::Result<Value>>()
        };
        let keys: Vec<_> = keys_query.query_map([], read_key)?.collect::<Result<_, _>>()?;
        if keys.len() > MAX_ROWS {
            return Err(SqliteToolError(build_row_limit_error()));
        }
        let old_connection = self.open_connection(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut effects = StatementEffects { key_columns, ..StatementEffects::default() };
        for key in keys {
            let (old_rows, new_rows) = (self.select_rows(&old_connection, &key)?, self.select_rows(connection, &key)?);
            // A row that triggers both inserted and deleted is not part of the result.
            effects.keys.extend((!old_rows.is_empty() || !new_rows.is_empty()).then_some(key));
            effects.old_rows.extend(old_rows);
            effects.new_rows.extend(new_rows);
        }
        let mut counts_query = connection.prepare("SELECT name, count(*) FROM gate_others GROUP BY name")?;
        effects.other_table_changes =
            counts_query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
        Ok(effects)
    }

    /// Selects the table's rows with the primary key `key`, an object that maps each column to its encoded value. There
    /// can be several rows, because SQLite allows NULL in a primary key.
    fn select_rows(&self, connection: &Connection, key: &Value) -> rusqlite::Result<Vec<EntityFields>> {
        let key_entries = key.as_object().into_iter().flatten();
        let (columns, values): (Vec<_>, Vec<_>) =
            key_entries.map(|(column, value)| (quote_identifier(column), decode_key_value(value))).unzip();
        let (table, placeholders) = (quote_identifier(self.statement.get_table()), vec!["?"; columns.len()].join(", "));
        let sql = format!("SELECT * FROM {table} WHERE ({}) IS ({placeholders})", columns.join(", "));
        connection.prepare_cached(&sql)?.query_map(params_from_iter(values), convert_row_to_entity)?.collect()
    }

    /// Creates the triggers that record affected rows. `format_key_columns` returns the comma-separated primary key
    /// columns, each with the given prefix.
    fn create_tracking_triggers(
        &self,
        connection: &Connection,
        format_key_columns: &dyn Fn(&str) -> String,
    ) -> rusqlite::Result<()> {
        let mut script =
            format!("CREATE TEMP TABLE gate_keys ({}); CREATE TEMP TABLE gate_others (name);", format_key_columns(""));
        let tables_query =
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT GLOB ?";
        for (index, table) in query_strings(connection, tables_query, "sqlite_*")?.iter().enumerate() {
            for (event, rows) in [("INSERT", &["NEW."][..]), ("UPDATE", &["OLD.", "NEW."]), ("DELETE", &["OLD."])] {
                let trigger_body = if table.eq_ignore_ascii_case(self.statement.get_table()) {
                    rows.iter()
                        .map(|row| format!("INSERT INTO gate_keys VALUES ({});", format_key_columns(row)))
                        .collect()
                } else {
                    format!("INSERT INTO gate_others VALUES ('{}');", table.replace('\'', "''"))
                };
                let table = quote_identifier(table);
                script += &format!(
                    "CREATE TEMP TRIGGER gate_{event}_{index} AFTER {event} ON main.{table} BEGIN {trigger_body} END;"
                );
            }
        }
        connection.execute_batch(&script)
    }
}

#[async_trait]
impl Database for SqliteDatabase {
    async fn query_rows(&self, arguments: &Value) -> Result<Vec<Value>, ToolError> {
        let query = |database: &Self, connection: &Connection, parameters: &[Cell]| {
            let mut query = connection.prepare(database.statement.get_text())?;
            let rows =
                query.query_map(params_from_iter(parameters), |row| convert_row_to_entity(row).map(Value::Object))?;
            Ok(rows.take(MAX_ROWS + 1).collect::<Result<_, _>>()?)
        };
        self.run_with_connection(OpenFlags::SQLITE_OPEN_READ_ONLY, arguments, query).await
    }

    async fn read_rows(&self, keys: Vec<Value>) -> Result<Vec<EntityFields>, ToolError> {
        let read_by_key = move |database: &Self, connection: &Connection, _: &[Cell]| {
            let rows_by_key = keys.iter().map(|key| database.select_rows(connection, key));
            Ok(rows_by_key.collect::<Result<Vec<_>, _>>()?.concat())
        };
        self.run_with_connection(OpenFlags::SQLITE_OPEN_READ_ONLY, &Value::Null, read_by_key).await
    }

    async fn execute_statement(
        &self,
        arguments: &Value,
        expected_digest: Option<&str>,
    ) -> Result<TransactionResult, ToolError> {
        let expected_digest = expected_digest.map(String::from);
        let execute_and_commit = move |database: &Self, connection: &Connection, parameters: &[Cell]| {
            let plan = database.statement.build_plan(database.collect_effects(connection, parameters)?);
            if expected_digest.as_ref() != Some(&plan.precondition_digest) {
                return Ok(TransactionResult::RolledBack(plan.into()));
            }
            Ok(TransactionResult::Committed(match connection.execute_batch("COMMIT") {
                Ok(()) => WriteOutcome::new_applied("committed"),
                Err(error) if connection.is_autocommit() => {
                    WriteOutcome::new_unknown(format!("the commit was interrupted: {error}"))
                }
                Err(error) => WriteOutcome::new_failed(format!("the commit failed: {error}")),
            }))
        };
        self.run_with_connection(OpenFlags::SQLITE_OPEN_READ_WRITE, arguments, execute_and_commit).await
    }
}

fn query_strings(connection: &Connection, query: &str, parameter: &str) -> rusqlite::Result<Vec<String>> {
    connection.prepare(query)?.query_map([parameter], |row| row.get(0))?.collect()
}
