//! The small tables that a run reads whole: `metadata`, `approvals` and `derivations`.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Result};
use understudy_core::evidence::WorkloadLink;
use understudy_core::promotion::Approval;
use understudy_evidence::Checkpoint;

use super::json::{decode_json, encode_json};
use super::span::to_nanos;
use crate::metadata::StateMetadata;

pub fn load_metadata(connection: &Connection) -> Result<StateMetadata> {
    connection.query_one("SELECT data FROM metadata", [], |row| decode_json(row.get_ref(0)?.as_str()?))
}

pub fn save_metadata(connection: &Connection, metadata: &StateMetadata) -> Result<()> {
    connection.execute("REPLACE INTO metadata VALUES (0, ?)", [encode_json(metadata)]).map(drop)
}

/// Loads all approvals in time order.
pub fn load_approvals(connection: &Connection) -> Result<Vec<Approval>> {
    let mut query = connection.prepare("SELECT data FROM approvals ORDER BY time, rowid")?;
    query.query_map([], |row| decode_json(row.get_ref(0)?.as_str()?))?.collect()
}

/// Stores each of `approvals` whose key is new.
pub fn add_approvals(connection: &Connection, approvals: &[Approval]) -> Result<()> {
    let mut statement = connection.prepare("INSERT OR IGNORE INTO approvals VALUES (?, ?, ?)")?;
    approvals.iter().try_for_each(|approval| {
        statement.execute((&approval.key, to_nanos(approval.at), encode_json(approval))).map(drop)
    })
}

/// Loads the HPA targets of each cluster.
pub fn load_links(connection: &Connection) -> Result<BTreeMap<String, Vec<WorkloadLink>>> {
    let mut query = connection.prepare("SELECT cluster, links FROM derivations")?;
    query.query_map([], |row| Ok((row.get(0)?, decode_json(row.get_ref(1)?.as_str()?)?)))?.collect()
}

pub fn load_checkpoint(connection: &Connection, cluster: &str) -> Result<Option<Checkpoint>> {
    let sql = "SELECT checkpoint FROM derivations WHERE cluster = ?";
    connection.query_one(sql, [cluster], |row| decode_json(row.get_ref(0)?.as_str()?)).optional()
}

pub fn save_derivation(
    connection: &Connection,
    cluster: &str,
    links: &[WorkloadLink],
    checkpoint_json: &str,
) -> Result<()> {
    connection
        .execute("REPLACE INTO derivations VALUES (?, ?, ?)", (cluster, encode_json(&links), checkpoint_json))
        .map(drop)
}

/// Empties every table that is derived from the facts.
pub fn delete_derived_rows(connection: &Connection) -> Result<()> {
    connection.execute_batch("DELETE FROM actions; DELETE FROM derivations; DELETE FROM verdicts")
}
