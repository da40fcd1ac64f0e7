//! The `changes` table, which holds the facts of audit logs, events and exported ReplicaSets.

use chrono::NaiveDate;
use rusqlite::{Connection, Result};
use understudy_core::Time;
use understudy_core::evidence::EvidenceLocation;
use understudy_evidence::{Fact, ObjectKey};

use super::json::{decode_json, encode_json, to_corruption_error};
use super::span::to_nanos;

/// A fact with its key and JSON computed, so that the thread that writes it has less to do.
pub struct EncodedFact {
    fact: Fact,
    key: i64,
    detail_json: String,
}

/// A fact as it was read, so that another thread can parse it.
pub struct FactRow {
    time: Time,
    object: ObjectKey,
    origin: EvidenceLocation,
    detail_json: String,
}

impl EncodedFact {
    pub fn new(fact: Fact) -> Self {
        Self { key: fact.compute_key(), detail_json: encode_json(&fact.detail), fact }
    }

    pub fn get_time(&self) -> Time {
        self.fact.time
    }

    /// Stores the fact unless a preferred one with the same key is stored. Returns whether the table changed.
    pub fn save(&self, connection: &Connection, cluster: &str) -> Result<bool> {
        let sql = "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET (rank, time, file, line, detail) = (excluded.rank, excluded.time, excluded.file, excluded.line, excluded.detail)
            WHERE (excluded.rank, excluded.time, excluded.file, excluded.line) < (rank, time, file, line)";
        let Fact { time, object, origin, detail } = &self.fact;
        let row_count = connection.prepare_cached(sql)?.execute((
            cluster,
            time.date_naive().to_epoch_days(),
            self.key,
            self.fact.compute_rank(),
            to_nanos(*time),
            &*object.namespace,
            object.get_kind_name(),
            &*object.name,
            <&str>::from(detail),
            self.fact.get_user(),
            &*origin.file,
            origin.line.cast_signed(),
            &self.detail_json,
        ))?;
        Ok(row_count > 0)
    }
}

impl FactRow {
    pub fn decode(self) -> Result<Fact> {
        let Self { time, object, origin, detail_json } = self;
        Ok(Fact { time, object, origin, detail: decode_json(&detail_json)? })
    }
}

/// Returns the names of the clusters that have facts.
pub fn list_clusters(connection: &Connection) -> Result<Vec<String>> {
    connection.prepare("SELECT DISTINCT cluster FROM changes")?.query_map([], |row| row.get(0))?.collect()
}

/// Returns the days from `first_day` on which `cluster` has facts.
pub fn list_days(connection: &Connection, cluster: &str, first_day: NaiveDate) -> Result<Vec<NaiveDate>> {
    let mut query = connection.prepare("SELECT DISTINCT day FROM changes WHERE cluster = ? AND day >= ?")?;
    let parse_day =
        |day| NaiveDate::from_epoch_days(day).ok_or_else(|| to_corruption_error("`changes.day` is out of range"));
    query.query_map((cluster, first_day.to_epoch_days()), |row| parse_day(row.get(0)?))?.collect()
}

/// Appends the facts of `cluster` on `day` to `rows`.
pub fn load_day(connection: &Connection, cluster: &str, day: NaiveDate, rows: &mut Vec<FactRow>) -> Result<()> {
    let sql = "SELECT time, namespace, kind, name, file, line, detail FROM changes WHERE cluster = ? AND day = ?";
    let mut query = connection.prepare_cached(sql)?;
    let mut results = query.query((cluster, day.to_epoch_days()))?;
    while let Some(row) = results.next()? {
        let get_text = |index: usize| Ok::<_, rusqlite::Error>(row.get_ref(index)?.as_str()?);
        let object = ObjectKey::parse(get_text(1)?, get_text(2)?, get_text(3)?);
        let file = get_text(4)?;
        // Consecutive facts usually come from the same file, and then share its name.
        let shared_file =
            rows.last().map(|previous| &previous.origin.file).filter(|previous| ***previous == *file).cloned();
        rows.push(FactRow {
            time: Time::from_timestamp_nanos(row.get(0)?),
            object: object.ok_or_else(|| to_corruption_error("`changes.kind` is not a known kind"))?,
            origin: EvidenceLocation {
                file: shared_file.unwrap_or_else(|| file.into()),
                line: row.get::<_, i64>(5)?.cast_unsigned(),
            },
            detail_json: row.get(6)?,
        });
    }
    Ok(())
}
