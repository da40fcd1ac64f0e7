//! The `incidents`, `records` and `counted_records` tables.

use std::borrow::Cow;

use rusqlite::{Connection, OptionalExtension, Result, Row};
use understudy_core::kubernetes::Kind;
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::IncidentRecords;
use understudy_core::{Name, Time};

use super::json::{decode_json, encode_json};
use super::span::{NAMESPACE_CONDITION, Span, build_overlap_query};
use crate::metadata::RuleSettings;

const HEADER_COLUMNS: &str = "id, start_time, end_time, journaled, namespace";
const ROW_COLUMNS: &str = "id, journaled, assumed_complete, data";

/// The columns of an incident that need no parsing.
#[derive(Debug, Clone)]
pub struct IncidentHeader {
    pub id: i64,
    pub span: Span,
    pub journaled: bool,
    pub namespace: Option<Name>,
}

/// An incident and its records with their JSON encoded, so that the thread that writes them has less to do.
pub struct EncodedIncident {
    pub contents: IncidentRecords,
    pub span: Span,
    /// `None` if the incident is derived from records, because it is then usually stored already.
    incident_json: Option<String>,
    record_jsons: Vec<String>,
}

/// An incident and its records as they were read, so that other threads can parse them.
pub struct IncidentRow {
    pub id: i64,
    journaled: bool,
    assumed_complete: bool,
    incident_json: String,
    records: Vec<(RecordKey, String)>,
}

#[derive(Debug, Clone, Copy)]
pub struct RecordKey {
    pub id: i64,
    /// Whether the record's verdict is included in the counter.
    pub is_counted: bool,
}

/// A parsed incident. `record_keys` corresponds by index to `contents.records`.
pub struct StoredIncident {
    pub id: i64,
    pub contents: IncidentRecords,
    pub record_keys: Vec<RecordKey>,
}

impl EncodedIncident {
    pub fn new(mut contents: IncidentRecords, settings: &RuleSettings) -> Self {
        contents.incident.merge_episodes();
        let final_window = contents.compute_window(Time::MAX_UTC, &settings.incidents, &settings.scoring);
        Self {
            span: Span::new(final_window.from, final_window.to),
            incident_json: contents.journaled.then(|| encode_json(&contents.incident)),
            record_jsons: contents.records.iter().map(encode_json).collect(),
            contents,
        }
    }

    pub fn get_namespace(&self) -> Option<&str> {
        self.contents.get_target()?.target.namespace.as_deref()
    }

    /// Writes the incident and its records, replacing the row `id` if there is one.
    pub fn save(&self, connection: &Connection, id: Option<i64>) -> Result<()> {
        let IncidentRecords { incident, journaled, assumed_complete, .. } = &self.contents;
        let sql = "INSERT INTO incidents VALUES (?, ?, ?, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) DO UPDATE
            SET (namespace, start_time, end_time, journaled, assumed_complete, data) = (?4, ?5, ?6, ?7, ?8, ?9)";
        connection.prepare_cached(sql)?.execute((
            id,
            &*incident.id,
            &*incident.cluster,
            self.get_namespace(),
            self.span.start,
            self.span.end,
            journaled,
            assumed_complete,
            self.incident_json.as_deref().map_or_else(|| Cow::Owned(encode_json(incident)), Cow::Borrowed),
        ))?;
        let sql = "INSERT INTO records VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data";
        self.write_records(connection, sql, id.unwrap_or_else(|| connection.last_insert_rowid())).map(drop)
    }

    /// Adds the records of the agents that have none in the stored incident `id`. Returns whether there were any.
    pub fn add_missing_records(&self, connection: &Connection, id: i64) -> Result<bool> {
        self.write_records(connection, "INSERT OR IGNORE INTO records VALUES (NULL, ?, ?, ?)", id)
    }

    fn write_records(&self, connection: &Connection, sql: &str, id: i64) -> Result<bool> {
        let mut has_changed = false;
        for (record, json) in self.contents.records.iter().zip(&self.record_jsons) {
            has_changed |= connection.prepare_cached(sql)?.execute((id, &*record.agent, json))? > 0;
        }
        Ok(has_changed)
    }
}

impl IncidentRow {
    fn from_row(connection: &Connection, row: &Row) -> Result<Self> {
        let sql = "SELECT id, record IS NOT NULL, data FROM records LEFT JOIN counted_records ON record = id WHERE incident = ?";
        let (id, mut query) = (row.get(0)?, connection.prepare_cached(sql)?);
        let records =
            query.query_map([id], |row| Ok((RecordKey { id: row.get(0)?, is_counted: row.get(1)? }, row.get(2)?)))?;
        Ok(Self {
            id,
            journaled: row.get(1)?,
            assumed_complete: row.get(2)?,
            incident_json: row.get(3)?,
            records: records.collect::<Result<_>>()?,
        })
    }

    /// Parses the row. Records are sorted by finish time and agent, so that their order of arrival does not matter.
    pub fn decode(self) -> Result<StoredIncident> {
        let mut records: Vec<(RecordKey, ShadowRecord)> = Vec::with_capacity(self.records.len());
        for (key, json) in self.records {
            records.push((key, decode_json(&json)?));
        }
        records
            .sort_by(|(_, left), (_, right)| (left.finished_at, &left.agent).cmp(&(right.finished_at, &right.agent)));
        let record_keys = records.iter().map(|&(key, _)| key).collect();
        let records = records.into_iter().map(|(_, record)| record).collect();
        let Self { id, journaled, assumed_complete, .. } = self;
        Ok(StoredIncident {
            id,
            contents: IncidentRecords {
                incident: decode_json(&self.incident_json)?,
                records,
                journaled,
                assumed_complete,
            },
            record_keys,
        })
    }
}

fn read_header(row: &Row) -> Result<IncidentHeader> {
    let namespace = row.get_ref(4)?.as_str_or_null()?.map(Name::from);
    Ok(IncidentHeader { id: row.get(0)?, span: Span::from_row(row, 1)?, journaled: row.get(3)?, namespace })
}

pub fn find_header(connection: &Connection, cluster: &str, incident_id: &str) -> Result<Option<IncidentHeader>> {
    let sql =
        "SELECT id, start_time, end_time, journaled, namespace FROM incidents WHERE incident_id = ? AND cluster = ?";
    connection.prepare_cached(sql)?.query_one((incident_id, cluster), read_header).optional()
}

/// Returns the header, the cluster and the id of each incident whose id is in `first_id..=last_id`.
pub fn list_by_id_range(
    connection: &Connection,
    first_id: &str,
    last_id: &str,
) -> Result<Vec<(IncidentHeader, String, String)>> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT {HEADER_COLUMNS}, cluster, incident_id FROM incidents WHERE incident_id BETWEEN ? AND ?"
    ))?;
    query.query_map((first_id, last_id), |row| Ok((read_header(row)?, row.get(5)?, row.get(6)?)))?.collect()
}

/// Returns the span and the row id of each incident that overlaps `span`.
pub fn list_overlapping(connection: &Connection, span: Span) -> Result<Vec<(Span, i64)>> {
    let mut query = connection.prepare_cached(&build_overlap_query("start_time, end_time, id", "incidents", "true"))?;
    query.query_map((span.start, span.end), |row| Ok((Span::from_row(row, 0)?, row.get(2)?)))?.collect()
}

/// Returns the row ids of the incidents of `cluster` that overlap `span` and whose id also exists in `other_cluster`.
pub fn list_duplicates(connection: &Connection, span: Span, cluster: &str, other_cluster: &str) -> Result<Vec<i64>> {
    let condition = "cluster = ?3 AND EXISTS (SELECT 1 FROM incidents other WHERE other.incident_id = incidents.incident_id AND other.cluster = ?4)";
    let mut query = connection.prepare_cached(&build_overlap_query("id", "incidents", condition))?;
    query.query_map((span.start, span.end, cluster, other_cluster), |row| row.get(0))?.collect()
}

/// Returns the spans of the incidents whose alert or record targets an HPA in `names`.
pub fn list_hpa_incident_spans(connection: &Connection, names: &[&str]) -> Result<Vec<Span>> {
    let sql = "SELECT start_time, end_time FROM incidents WHERE id IN (
        SELECT id FROM incidents WHERE instr(data, ?1) AND data ->> '$.target.workload' IN (SELECT value FROM json_each(?2))
        UNION SELECT incident FROM records WHERE instr(data, ?1) AND data ->> '$.target.workload' IN (SELECT value FROM json_each(?2)))";
    let parameters = (Kind::HorizontalPodAutoscaler.as_str(), encode_json(&names));
    connection.prepare(sql)?.query_map(parameters, |row| Span::from_row(row, 0))?.collect()
}

pub fn load_incident(connection: &Connection, id: i64) -> Result<IncidentRow> {
    let mut query =
        connection.prepare_cached("SELECT id, journaled, assumed_complete, data FROM incidents WHERE id = ?")?;
    query.query_one([id], |row| IncidentRow::from_row(connection, row))
}

/// Loads the incidents that overlap `span`. `namespaces` is a JSON array to which they are restricted.
pub fn load_overlapping(connection: &Connection, span: Span, namespaces: Option<&str>) -> Result<Vec<IncidentRow>> {
    let mut query = connection.prepare_cached(&build_overlap_query(ROW_COLUMNS, "incidents", NAMESPACE_CONDITION))?;
    query.query_map((span.start, span.end, namespaces), |row| IncidentRow::from_row(connection, row))?.collect()
}

/// Marks the incidents of `cluster` as complete, except those in `firing_ids`. Returns the spans of those it changed.
pub fn assume_complete(connection: &Connection, cluster: &str, firing_ids: &[i64]) -> Result<Vec<Span>> {
    let sql = "UPDATE incidents SET assumed_complete = true
        WHERE cluster = ? AND NOT assumed_complete AND id NOT IN (SELECT value FROM json_each(?)) RETURNING start_time, end_time";
    connection.prepare(sql)?.query_map((cluster, encode_json(&firing_ids)), |row| Span::from_row(row, 0))?.collect()
}

pub fn mark_counted(connection: &Connection, record_ids: &[i64]) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO counted_records SELECT value FROM json_each(?)";
    connection.prepare_cached(sql)?.execute([encode_json(&record_ids)]).map(drop)
}

/// Like [`mark_counted`], for the record of `agent` in the incident with `cluster` and `incident_id`.
pub fn mark_agent_counted(connection: &Connection, cluster: &str, incident_id: &str, agent: &str) -> Result<()> {
    let sql =
        "INSERT OR IGNORE INTO counted_records SELECT records.id FROM incidents JOIN records ON incident = incidents.id
        WHERE cluster = ? AND incident_id = ? AND agent = ?";
    connection.prepare_cached(sql)?.execute((cluster, incident_id, agent)).map(drop)
}
