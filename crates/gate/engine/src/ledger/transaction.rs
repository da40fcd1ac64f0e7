//! The queries and updates that are available in a ledger transaction.

use chrono::Utc;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Transaction, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::ledger::{LedgerEntry, LedgerEvent, WriteStatus};
use understudy_core::promotion::{Approval, Class, Demotion};

use crate::error::{Error, build_write_not_found_error};
use crate::masked_view::mask_text;
use crate::write::WriteRecord;

/// The size at which a page of the export ends. The line that exceeds it is still included.
const EXPORT_PAGE_BYTES: u32 = 1 << 20;

/// A SQL expression for a write's JSON without the parts that can be megabytes long.
const WRITE_SUMMARY_SQL: &str =
    "json_replace(json, '$.plan.diff.old_state', json('{}'), '$.plan.diff.new_state', json('{}'),
    '$.plan.undo', NULL, '$.plan.memo', NULL,
    '$.call.arguments', json(iif(json ->> 'class' IS NULL, NULL, json -> '$.call.arguments')))";

/// An active stop of all writes, as set by `gate stop`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StopRecord {
    /// The `seq` of the stop's ledger line.
    #[serde(default)]
    pub id: u64,
    pub by: String,
    pub reason: String,
}

/// An open ledger transaction. Dropping it without a commit rolls it back.
pub(crate) struct LedgerTransaction<'a> {
    inner: Transaction<'a>,
    start_time: Time,
}

impl<'a> LedgerTransaction<'a> {
    pub(super) fn begin(connection: &'a mut Connection) -> Result<Self, Error> {
        Ok(Self { inner: connection.transaction()?, start_time: Utc::now() })
    }

    pub(super) fn commit(self) -> Result<(), Error> {
        Ok(self.inner.commit()?)
    }

    /// Returns the time at which the transaction began, which is the timestamp of every event that it appends.
    pub fn get_start_time(&self) -> Time {
        self.start_time
    }

    pub fn get_next_seq(&self) -> Result<u64, Error> {
        self.query_integer("SELECT coalesce(max(seq), 0) + 1 FROM events", []).map(i64::cast_unsigned)
    }

    pub fn append_event(&self, event: LedgerEvent) -> Result<(), Error> {
        let seq = self.get_next_seq()?;
        let caller = if let LedgerEvent::Call { caller, .. } = &event { Some(caller.clone()) } else { None };
        let line = serialize_json(&LedgerEntry { seq, at: self.start_time, event, v: LedgerEntry::VERSION });
        self.execute_statement(
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            params![seq.cast_signed(), self.start_time.timestamp_millis(), caller, line],
        )
    }

    pub fn load_lines(&self, after_seq: u64) -> Result<Vec<LedgerEntry>, Error> {
        let query = "SELECT line FROM events WHERE seq IN (
            SELECT seq FROM (SELECT seq, sum(bytes) OVER (ORDER BY seq) - bytes AS earlier FROM (
                SELECT seq, octet_length(line) AS bytes FROM events WHERE seq > ? ORDER BY seq LIMIT 100
            )) WHERE earlier < ?) ORDER BY seq";
        self.query_json_rows(query, params![after_seq.cast_signed(), EXPORT_PAGE_BYTES])
    }

    pub fn count_calls_since(&self, caller: &str, since: Time) -> Result<i64, Error> {
        self.query_integer(
            "SELECT count(*) FROM events WHERE caller = ? AND at > ?",
            params![caller, since.timestamp_millis()],
        )
    }

    pub fn insert_write(&self, write: &WriteRecord, fingerprint: &str) -> Result<(), Error> {
        let (status, expires_at) = (write.status.to_string(), write.expires_at.timestamp_millis());
        self.execute_statement(
            "INSERT INTO writes VALUES (?, ?, ?, ?, ?, ?, NULL, ?)",
            params![
                write.get_key(),
                fingerprint,
                status,
                write.format_rate_limit_bucket(),
                write.get_target_key(),
                expires_at,
                serialize_json(write)
            ],
        )
    }

    pub fn update_write(&self, write: &WriteRecord) -> Result<(), Error> {
        let may_have_written = matches!(
            write.status,
            WriteStatus::Executing | WriteStatus::Applied | WriteStatus::Partial | WriteStatus::Unknown
        );
        let wrote_at = write.attempted_at.filter(|_| may_have_written).map(|at| at.timestamp_millis());
        self.execute_statement(
            "UPDATE writes SET status = ?, wrote_at = ?, json = ? WHERE key = ?",
            params![write.status.to_string(), wrote_at, serialize_json(write), write.get_key()],
        )
    }

    /// Sets the `status` and masked `detail` of `write`, stores it and appends an outcome event.
    pub fn record_status(&self, write: &mut WriteRecord, status: WriteStatus, detail: String) -> Result<(), Error> {
        (write.status, write.detail) = (status, mask_text(write, detail));
        self.append_event(LedgerEvent::Outcome { key: write.get_key().into(), status, detail: write.detail.clone() })?;
        self.update_write(write)
    }

    pub fn load_write(&self, key: &str) -> Result<WriteRecord, Error> {
        self.find_write(key)?.ok_or_else(build_write_not_found_error)
    }

    pub fn find_write(&self, key: &str) -> Result<Option<WriteRecord>, Error> {
        Ok(self.query_json_rows("SELECT json FROM writes WHERE key = ?", [key])?.pop())
    }

    pub fn find_latest_by_fingerprint(&self, fingerprint: &str) -> Result<Option<WriteRecord>, Error> {
        Ok(self
            .query_json_rows(
                "SELECT json FROM writes WHERE fingerprint = ? ORDER BY rowid DESC LIMIT 1",
                [fingerprint],
            )?
            .pop())
    }

    pub fn list_writes(&self, status: WriteStatus) -> Result<Vec<WriteRecord>, Error> {
        self.query_json_rows("SELECT json FROM writes WHERE status = ?", [status.to_string()])
    }

    pub fn list_write_summaries(&self, status: Option<WriteStatus>, max_count: u32) -> Result<Vec<WriteRecord>, Error> {
        let filter = if status.is_some() { "status = ?" } else { "? IS NULL" };
        let query = format!("SELECT {WRITE_SUMMARY_SQL} FROM writes WHERE {filter} ORDER BY rowid DESC LIMIT ?");
        self.query_json_rows(&query, params![status.map(|status| status.to_string()), max_count])
    }

    /// Lists summaries of the writes by the declared `tools`, other than `key`, that were or may have been applied at
    /// or after `since`.
    pub fn list_later_writes(&self, tools: &[String], key: &str, since: Time) -> Result<Vec<WriteRecord>, Error> {
        let filter = "bucket IN (SELECT value FROM json_each(?)) AND wrote_at >= ? AND key != ?";
        self.query_json_rows(
            &format!("SELECT {WRITE_SUMMARY_SQL} FROM writes WHERE {filter}"),
            params![serialize_json(&tools), since.timestamp_millis(), key],
        )
    }

    /// Lists the key and incident ID of each pending write that requires its alert to be firing.
    pub fn list_pending_incidents(&self) -> Result<Vec<(String, String)>, Error> {
        let query = "SELECT json_array(key, json ->> '$.incident.id') FROM writes
            WHERE status = 'pending' AND json ->> '$.incident.id' IS NOT NULL AND json ->> 'undoes' IS NULL";
        self.query_json_rows(query, [])
    }

    pub fn list_expired_writes(&self) -> Result<Vec<WriteRecord>, Error> {
        self.query_json_rows(
            "SELECT json FROM writes WHERE status = 'pending' AND expires_at <= ?",
            [self.start_time.timestamp_millis()],
        )
    }

    pub fn count_writes(&self, status: WriteStatus) -> Result<i64, Error> {
        self.query_integer("SELECT count(*) FROM writes WHERE status = ?", [status.to_string()])
    }

    /// Counts the other writes in the rate limit bucket of `write` that were or may have been applied after `since`.
    pub fn count_bucket_writes_since(&self, write: &WriteRecord, since: Time) -> Result<i64, Error> {
        self.query_integer(
            "SELECT count(*) FROM writes WHERE bucket = ? AND wrote_at > ? AND key != ?",
            params![write.format_rate_limit_bucket(), since.timestamp_millis(), write.get_key()],
        )
    }

    /// Finds the latest other write that was or may have been applied to the target of `write`.
    pub fn find_last_write_to_target(&self, write: &WriteRecord) -> Result<Option<WriteRecord>, Error> {
        let query = "SELECT json FROM writes WHERE subject = ? AND subject != '' AND wrote_at IS NOT NULL AND key != ?
            ORDER BY wrote_at DESC LIMIT 1";
        Ok(self.query_json_rows(query, [write.get_target_key(), write.get_key()])?.pop())
    }

    pub fn insert_approval(&self, approval: &Approval) -> Result<(), Error> {
        self.execute_statement(
            "INSERT INTO approvals VALUES (?, ?)",
            [serialize_json(&approval.class), serialize_json(approval)],
        )
    }

    pub fn list_approvals(&self, class: &Class) -> Result<Vec<Approval>, Error> {
        self.query_json_rows("SELECT json FROM approvals WHERE class = ? ORDER BY rowid", [serialize_json(class)])
    }

    /// Stores and logs `demotion`, at most once per incident and day, even if the agent repeats the violation or its
    /// record is read again.
    pub fn record_demotion(&self, demotion: Demotion) -> Result<(), Error> {
        let is_duplicate = |existing: &Demotion| {
            existing.get_key() == demotion.get_key() && existing.at.date_naive() == demotion.at.date_naive()
        };
        for class in demotion.list_classes() {
            if self.list_demotions(&class)?.iter().any(is_duplicate) {
                return Ok(());
            }
            self.execute_statement(
                "INSERT INTO demotions VALUES (?, ?)",
                [serialize_json(&class), serialize_json(&demotion)],
            )?;
        }
        tracing::warn!("{} was {demotion}", demotion.format_classes());
        self.append_event(LedgerEvent::Demotion { demotion })
    }

    pub fn list_demotions(&self, class: &Class) -> Result<Vec<Demotion>, Error> {
        self.query_json_rows("SELECT json FROM demotions WHERE class = ? ORDER BY rowid DESC", [serialize_json(class)])
    }

    pub fn get_active_stop(&self) -> Result<Option<StopRecord>, Error> {
        self.get_metadata("stop")
    }

    pub fn set_active_stop(&self, stop: Option<&StopRecord>) -> Result<(), Error> {
        self.set_metadata("stop", &stop)
    }

    pub fn get_metadata<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Error> {
        Ok(self.query_json_rows("SELECT json FROM notes WHERE name = ?", [name])?.pop().unwrap_or_default())
    }

    pub fn set_metadata(&self, name: &str, value: &impl Serialize) -> Result<(), Error> {
        self.execute_statement("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, &serialize_json(value)])
    }

    fn execute_statement(&self, statement: &str, parameters: impl Params) -> Result<(), Error> {
        Ok(self.inner.prepare_cached(statement)?.execute(parameters).map(drop)?)
    }

    fn query_integer(&self, query: &str, parameters: impl Params) -> Result<i64, Error> {
        let result = self.inner.prepare_cached(query)?.query_one(parameters, |row| row.get(0));
        Ok(result.optional()?.unwrap_or_default())
    }

    fn query_json_rows<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>, Error> {
        let mut query = self.inner.prepare_cached(query)?;
        let rows = query.query_map(parameters, |row| {
            serde_json::from_str(&row.get::<_, String>(0)?)
                .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

fn serialize_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the value is serializable as JSON")
}
