//! Reads format version 2: an SQLite file with a header and one partition per day, each as zstd-compressed JSON.

use anyhow::Result;
use rusqlite::Connection;
use serde::de::DeserializeOwned;

use super::legacy_types::LegacyState;
use crate::database::Database;
use crate::database::json::to_corruption_error;

pub fn read_state(connection: &Connection) -> Result<LegacyState> {
    let header = decode_blob(&connection.query_one("SELECT head FROM book", [], |row| row.get::<_, Vec<u8>>(0))?)?;
    let mut query = connection.prepare("SELECT contents FROM days ORDER BY day")?;
    let blobs: Vec<Vec<u8>> = query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(LegacyState {
        header,
        partitions: Box::new(blobs.into_iter().map(|blob| Ok(decode_blob(&blob).map_err(to_corruption_error)?))),
    })
}

/// Drops the tables of version 2 if `database` has them, and overwrites their content, which may be unredacted.
pub fn drop_tables(database: &Database) -> Result<()> {
    if database.version() == 2 {
        database.enable_secure_delete()?;
        database.execute_batch("DROP TABLE book; DROP TABLE days; DROP TABLE pages; DROP TABLE mentions")?;
    }
    Ok(())
}

fn decode_blob<T: DeserializeOwned>(blob: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&zstd::decode_all(blob)?)?)
}
