//! The PostgreSQL backend. The statement runs in a CTE that returns the affected primary keys to an outer query, whose
//! snapshot still contains the old rows. The transaction's statistics then show whether triggers or cascades changed
//! other rows.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use bytes::BytesMut;
use futures::TryStreamExt;
use serde_json::Value;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::Severity;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use understudy_config::SecretSource;
use understudy_core::ledger::EntityFields;
use understudy_gate_engine::{ToolError, WriteOutcome};

use super::database::{
    Database, LOCK_TIMEOUT, MAX_ROWS, STATEMENT_TIMEOUT, TransactionResult, build_missing_primary_key_error,
    build_row_limit_error, quote_identifier,
};
use super::effects::StatementEffects;
use super::statement::ParameterizedStatement;
use crate::arguments::format_as_text;

const PRIMARY_KEY_QUERY: &str = "
    SELECT attname::text, format_type(atttypid, atttypmod), indrelid::regclass::text, relname::text
    FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) JOIN pg_class ON oid = indrelid
    WHERE indisprimary AND indrelid = to_regclass($1) ORDER BY attnum";
/// Counts the changed rows per table. Behind a connection pooler the counts can include earlier transactions, so they
/// are read before and after the statement.
const CHANGE_COUNTS_QUERY: &str = "
    SELECT coalesce(pg_partition_root(relid), relid)::regclass::text,
        sum(n_tup_ins)::bigint, sum(n_tup_ins + n_tup_upd + n_tup_del)::bigint
    FROM pg_stat_xact_user_tables WHERE n_tup_ins + n_tup_upd + n_tup_del > 0 GROUP BY 1";
/// A SQL expression for the row aliased `it` as JSON. Numbers that a float would round are converted to strings.
const ROW_JSON_SQL: &str = "(
    SELECT jsonb_object_agg(key, CASE WHEN jsonb_typeof(value) = 'number' AND length(value::text) > 15
        THEN to_jsonb(value::text) ELSE value END)::text FROM jsonb_each(to_jsonb(it.*)))";

pub struct PostgresDatabase {
    config: Config,
    tls: MakeRustlsConnect,
    statement: Arc<ParameterizedStatement>,
}

impl PostgresDatabase {
    pub fn new(secret: &SecretSource, statement: Arc<ParameterizedStatement>) -> Result<Self> {
        let build_parse_error =
            |_| anyhow!("sql.postgres must be a connection string, like postgres://user:secret@host/db");
        let mut config: Config = secret.read()?.parse().map_err(build_parse_error)?;
        let ssl_mode = choose_ssl_mode(&config);
        config.application_name("understudy-gate").ssl_mode(ssl_mode);
        let (tls, _) =
            MakeRustlsConnect::with_native_certs().map_err(|_| anyhow!("the system has no CA certificates"))?;
        Ok(Self { config, tls, statement })
    }

    /// Connects and begins a transaction with the access `mode`. Dropping the client closes the connection, which rolls
    /// the transaction back.
    async fn begin_transaction(&self, mode: &str) -> Result<Client, ToolError> {
        let connect_result = self.config.connect(self.tls.clone()).await;
        let (client, connection) = connect_result.map_err(|error| match format_database_error(error) {
            message if message.contains("does not support TLS") => ToolError::Unavailable(format!(
                "{message}; enable TLS on the server, or add sslmode=disable to send the password in clear text"
            )),
            message => ToolError::Unavailable(message),
        })?;
        tokio::spawn(connection);
        let (lock_timeout_ms, statement_timeout_ms) = (LOCK_TIMEOUT.as_millis(), STATEMENT_TIMEOUT.as_millis());
        let begin_sql = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ {mode}; SET LOCAL lock_timeout = {lock_timeout_ms};
            SET LOCAL statement_timeout = {statement_timeout_ms}; SET LOCAL idle_in_transaction_session_timeout = {statement_timeout_ms}"
        );
        client.batch_execute(&begin_sql).await.map_err(map_database_error).map(|()| client)
    }

    async fn collect_effects(&self, client: &Client, arguments: &Value) -> Result<StatementEffects, ToolError> {
        let (table_name, text) = (self.statement.get_table(), self.statement.get_text());
        let key_columns = run_query(client, PRIMARY_KEY_QUERY, &[&table_name.into()]).await?;
        let first_column = key_columns.first().ok_or_else(|| build_missing_primary_key_error(table_name))?;
        let (table, unqualified_name): (String, String) = (first_column.get(2), quote_identifier(first_column.get(3)));
        let qualify_key_columns = |qualifier: &str| join_columns(&key_columns, |name, _| format!("{qualifier}.{name}"));
        let counts_before = query_change_counts(client).await?;

        let sql = format!(
            "WITH changed AS ({text}\nRETURNING {}) SELECT to_jsonb(changed.*)::text,
            (SELECT {ROW_JSON_SQL} FROM {table} it WHERE ({}) = ({})) FROM changed LIMIT {}",
            qualify_key_columns(&unqualified_name),
            qualify_key_columns("it"),
            qualify_key_columns("changed"),
            MAX_ROWS + 1,
        );
        let affected_rows = run_query(client, &sql, &self.statement.get_parameter_values(arguments)).await?;
        if affected_rows.len() > MAX_ROWS {
            return Err(build_row_limit_error());
        }
        // Deferred triggers would otherwise run at commit time, after the comparison with the approved plan.
        client.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await.map_err(map_database_error)?;

        // Each key stays JSON text, because parsing it would round its numbers.
        let keys: Vec<_> = affected_rows.iter().map(|row| Value::String(row.get(0))).collect();
        let (old_rows, new_rows) =
            (parse_entities(&affected_rows, 1)?, select_rows(client, &key_columns, &keys).await?);
        let mut change_counts = query_change_counts(client).await?;
        for (name, [inserted, total]) in &mut change_counts {
            let [inserted_before, total_before] = counts_before.get(name).copied().unwrap_or_default();
            (*inserted, *total) = (*inserted - inserted_before, *total - total_before);
        }
        // A row whose primary key changed has no old row but is not counted as an insert, so the counts differ.
        if change_counts.remove(&table).unwrap_or_default()
            != [affected_rows.len() - old_rows.len(), affected_rows.len()].map(|count| count as i64)
        {
            let detail = "the diff cannot show a changed primary key or triggered changes to the same table";
            return Err(ToolError::from_failed_check("tables", detail));
        }
        let other_table_changes =
            change_counts.into_iter().map(|(name, [_, total])| (name, total)).filter(|&(_, total)| total > 0).collect();
        Ok(StatementEffects {
            key_columns: key_columns.iter().map(|column| column.get(0)).collect(),
            keys,
            old_rows,
            new_rows,
            other_table_changes,
        })
    }
}

#[async_trait]
impl Database for PostgresDatabase {
    async fn query_rows(&self, arguments: &Value) -> Result<Vec<Value>, ToolError> {
        let client = self.begin_transaction("READ ONLY").await?;
        let text = format!("SELECT {ROW_JSON_SQL} FROM ({}\n) it LIMIT {}", self.statement.get_text(), MAX_ROWS + 1);
        let rows = run_query(&client, &text, &self.statement.get_parameter_values(arguments)).await?;
        Ok(parse_entities(&rows, 0)?.into_iter().map(Value::Object).collect())
    }

    async fn read_rows(&self, keys: Vec<Value>) -> Result<Vec<EntityFields>, ToolError> {
        let (client, table) = (self.begin_transaction("READ ONLY").await?, self.statement.get_table());
        let key_columns = run_query(&client, PRIMARY_KEY_QUERY, &[&table.into()]).await?;
        key_columns.first().ok_or_else(|| build_missing_primary_key_error(table))?;
        select_rows(&client, &key_columns, &keys).await
    }

    async fn execute_statement(
        &self,
        arguments: &Value,
        expected_digest: Option<&str>,
    ) -> Result<TransactionResult, ToolError> {
        let client = self.begin_transaction("READ WRITE").await?;
        let plan = self.statement.build_plan(self.collect_effects(&client, arguments).await?);
        if expected_digest != Some(&plan.precondition_digest) {
            // Await the rollback, so that the locks are released before the response is sent.
            return client
                .batch_execute("ROLLBACK")
                .await
                .map_err(map_database_error)
                .map(|()| TransactionResult::RolledBack(plan.into()));
        }
        Ok(TransactionResult::Committed(match client.batch_execute("COMMIT").await {
            Ok(()) => WriteOutcome::new_applied("committed"),
            Err(error)
                if error
                    .as_db_error()
                    .is_some_and(|database_error| database_error.parsed_severity() == Some(Severity::Error)) =>
            {
                WriteOutcome::new_failed(format!("the commit failed: {}", format_database_error(error)))
            }
            Err(error) => {
                WriteOutcome::new_unknown(format!("no response to the commit: {}", format_database_error(error)))
            }
        }))
    }
}

/// Upgrades `sslmode=prefer`, the default, to `require` unless the connection is local. `prefer` falls back to
/// cleartext whenever the server or an intermediary declines TLS.
fn choose_ssl_mode(config: &Config) -> SslMode {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        Host::Unix(_) => true,
    };
    // If `hostaddr` is set, the client connects to it instead of `host`.
    let is_local_connection = match config.get_hostaddrs() {
        [] => config.get_hosts().iter().all(is_local),
        addresses => addresses.iter().all(IpAddr::is_loopback),
    };
    match config.get_ssl_mode() {
        SslMode::Prefer if !is_local_connection => SslMode::Require,
        mode => mode,
    }
}

/// Formats `key_columns`, which are rows of [`PRIMARY_KEY_QUERY`], as a comma-separated list. `format_column` receives
/// the quoted name and the type of each column.
fn join_columns(key_columns: &[Row], format_column: impl Fn(String, &str) -> String) -> String {
    Vec::from_iter(key_columns.iter().map(|column| format_column(quote_identifier(column.get(0)), column.get(1))))
        .join(", ")
}

/// Selects the rows whose primary key is in `keys`, each of which is an object or the JSON text of one.
/// `key_columns` must not be empty.
async fn select_rows(client: &Client, key_columns: &[Row], keys: &[Value]) -> Result<Vec<EntityFields>, ToolError> {
    let table: &str = key_columns[0].get(2);
    let typed_columns = join_columns(key_columns, |name, column_type| format!("{name} {column_type}"));
    let [table_columns, recordset_columns] =
        ["it", "keys"].map(|qualifier| join_columns(key_columns, |name, _| format!("{qualifier}.{name}")));
    let text = format!(
        "SELECT {ROW_JSON_SQL} FROM {table} it JOIN jsonb_to_recordset($1::jsonb) AS keys({typed_columns}) ON ({table_columns}) = ({recordset_columns})
        ORDER BY {table_columns}"
    );
    let keys_json = format!("[{}]", Vec::from_iter(keys.iter().map(format_as_text)).join(","));
    parse_entities(&run_query(client, &text, &[&keys_json.into()]).await?, 0)
}

async fn run_query(client: &Client, text: &str, values: &[&Value]) -> Result<Vec<Row>, ToolError> {
    let parameters: Vec<_> =
        values.iter().map(|value| TextParameter((!value.is_null()).then(|| format_as_text(value)))).collect();
    client
        .query_raw(text, parameters)
        .await
        .map_err(map_database_error)?
        .try_collect()
        .await
        .map_err(map_database_error)
}

/// Returns `[inserted rows, all changed rows]` for each table.
async fn query_change_counts(client: &Client) -> Result<BTreeMap<String, [i64; 2]>, ToolError> {
    Ok(run_query(client, CHANGE_COUNTS_QUERY, &[])
        .await?
        .iter()
        .map(|row| (row.get(0), [row.get(1), row.get(2)]))
        .collect())
}

fn parse_entities(rows: &[Row], column: usize) -> Result<Vec<EntityFields>, ToolError> {
    let parsed = rows.iter().filter_map(|row| row.get::<_, Option<&str>>(column)).map(serde_json::from_str);
    parsed
        .collect::<Result<_, _>>()
        .map_err(|error| ToolError::from_failed_check("statement", format!("cannot parse a row as JSON: {error}")))
}

/// Maps timeouts, conflicts, and connection or resource errors to [`ToolError::Unavailable`]. Any other error fails the
/// `statement` check.
fn map_database_error(error: tokio_postgres::Error) -> ToolError {
    let is_transient = error.code().is_none_or(|state| ["08", "40", "53", "55", "57"].contains(&&state.code()[..2]));
    if is_transient {
        ToolError::Unavailable(format_database_error(error))
    } else {
        ToolError::from_failed_check("statement", format_database_error(error))
    }
}

/// Formats `error` without the server's `DETAIL` field, which can contain row values.
fn format_database_error(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(database_error) => database_error.message().into(),
        None => format!("{:#}", anyhow::Error::new(error)),
    }
}

/// A parameter in text format, which the server parses as the type that the statement requires.
#[derive(Debug)]
struct TextParameter(Option<String>);

impl ToSql for TextParameter {
    fn to_sql(&self, _: &Type, buffer: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        buffer.extend_from_slice(self.0.as_deref().unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_for_remote_hosts_unless_disabled() {
        for (connection_string, expected) in [
            ("postgres://app:pw@db.example.com/shop", SslMode::Require),
            ("postgres://app:pw@db.example.com/shop?sslmode=prefer", SslMode::Require),
            ("postgres://app:pw@127.0.0.1,db.example.com/shop", SslMode::Require),
            ("host=localhost hostaddr=192.0.2.1", SslMode::Require),
            ("host=localhost.example.com", SslMode::Require),
            ("postgres://app:pw@db.example.com/shop?sslmode=disable", SslMode::Disable),
            ("postgres://app:pw@localhost/shop", SslMode::Prefer),
            ("postgres://app:pw@[::1]:5432/shop", SslMode::Prefer),
            ("host=/run/postgresql", SslMode::Prefer),
            ("postgres://app:pw@127.0.0.1/shop?sslmode=require", SslMode::Require),
        ] {
            assert_eq!(choose_ssl_mode(&connection_string.parse().unwrap()), expected, "{connection_string}");
        }
    }
}
