//! The `notes` table, which holds the latest version of each notes sheet.

use rusqlite::{Connection, Result};
use understudy_core::evidence::Note;

use super::json::{decode_json, encode_json};

#[derive(Debug, Clone)]
pub struct SheetNote {
    pub cluster: String,
    /// The absolute path of the sheet.
    pub sheet: String,
    pub note: Note,
}

/// Loads all notes, in the order in which they were last read.
pub fn load_all(connection: &Connection) -> Result<Vec<SheetNote>> {
    let mut query = connection.prepare("SELECT cluster, sheet, data FROM notes ORDER BY id")?;
    query
        .query_map([], |row| {
            Ok(SheetNote { cluster: row.get(0)?, sheet: row.get(1)?, note: decode_json(row.get_ref(2)?.as_str()?)? })
        })?
        .collect()
}

/// Replaces the contents of the table with `notes`.
pub fn replace_all(connection: &Connection, notes: &[SheetNote]) -> Result<()> {
    connection.execute("DELETE FROM notes", [])?;
    let mut statement = connection.prepare("INSERT INTO notes VALUES (NULL, ?, ?, ?)")?;
    notes.iter().try_for_each(|SheetNote { cluster, sheet, note }| {
        statement.execute((cluster, sheet, encode_json(note))).map(drop)
    })
}
