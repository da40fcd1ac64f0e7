//! The `verdicts` table.

use rusqlite::{Connection, Result};
use understudy_core::Name;
use understudy_core::scoring::{Verdict, VerdictRow};

use super::span::to_nanos;

/// A verdict row with its JSON encoded.
pub struct EncodedVerdict {
    record_id: i64,
    start_time: i64,
    cluster: Name,
    incident_id: Name,
    position: u32,
    agent: Name,
    verdict: Verdict,
    line: String,
}

impl EncodedVerdict {
    /// Encodes `row`, the verdict of the record `record_id` and the row at `position` among those of its incident.
    pub fn new(row: &VerdictRow, record_id: i64, position: u32) -> Self {
        let mut line = Vec::with_capacity(1024);
        understudy_storage::encode_line(row, &mut line);
        Self {
            record_id,
            start_time: to_nanos(row.started_at),
            cluster: row.cluster.clone(),
            incident_id: row.incident_id.clone(),
            position,
            agent: row.agent.clone(),
            verdict: row.verdict,
            line: String::from_utf8(line).expect("JSON is UTF-8"),
        }
    }

    pub fn save(&self, connection: &Connection) -> Result<()> {
        let Self { record_id, start_time, cluster, incident_id, position, agent, verdict, line } = self;
        let parameters =
            (record_id, start_time, &**cluster, &**incident_id, position, &**agent, <&str>::from(verdict), line);
        let sql = "INSERT INTO verdicts VALUES (?, ?2, ?, ?, ?5, ?, ?7, ?8) ON CONFLICT DO UPDATE
            SET (start_time, position, verdict, data) = (?2, ?5, ?7, ?8) WHERE (position, data) != (?5, ?8)";
        connection.prepare_cached(sql)?.execute(parameters).map(drop)
    }
}

/// Deletes the verdicts of the incident with the row id `incident`.
pub fn delete_for_incident(connection: &Connection, incident: i64) -> Result<()> {
    let sql = "DELETE FROM verdicts WHERE record IN (SELECT id FROM records WHERE incident = ?)";
    connection.prepare_cached(sql)?.execute([incident]).map(drop)
}

/// Calls `consume` with an iterator over all verdicts in report order, as blocks of `block_size` JSON lines.
pub fn read_blocks<T>(
    connection: &Connection,
    block_size: usize,
    consume: impl FnOnce(&mut dyn Iterator<Item = Result<Vec<u8>>>) -> T,
) -> Result<T> {
    let mut query =
        connection.prepare("SELECT data FROM verdicts ORDER BY start_time, cluster, incident_id, position")?;
    let (mut rows, mut capacity) = (query.query([])?, 0);
    let mut read_block = || {
        let mut lines = Vec::with_capacity(capacity);
        for _ in 0..block_size {
            let Some(row) = rows.next()? else { break };
            lines.extend_from_slice(row.get_ref(0)?.as_bytes()?);
        }
        capacity = lines.len() * 9 / 8;
        Ok(Some(lines).filter(|lines| !lines.is_empty()))
    };
    Ok(consume(&mut std::iter::from_fn(|| read_block().transpose()).fuse()))
}
