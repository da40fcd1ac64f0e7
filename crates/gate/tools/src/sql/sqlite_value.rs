//! Conversions between SQLite values and JSON. Rows are formatted for display, which loses information: a BLOB looks
//! like text, and an infinite REAL looks like NULL. Primary keys are bound again later, so their encoding is lossless.

use rusqlite::Row;
use rusqlite::types::{Value as Cell, ValueRef};
use serde_json::{Value, json};
use understudy_core::ledger::EntityFields;

use crate::arguments::format_as_text;

pub fn convert_to_sql_value(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(boolean) => (*boolean).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Cell::Integer),
        other => format_as_text(other).into(),
    }
}

pub fn convert_row_to_entity(row: &Row) -> rusqlite::Result<EntityFields> {
    let convert_column = |(index, name): (usize, &str)| {
        let value = match row.get_ref(index)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
        };
        Ok((name.into(), value))
    };
    row.as_ref().column_names().enumerate().map(convert_column).collect()
}

/// Encodes one column of a primary key. A value that has no JSON equivalent becomes an object that names its type.
pub fn encode_key_value(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(number) => number.into(),
        Cell::Real(number) if number.is_finite() => number.into(),
        Cell::Real(number) => json!({"real": number.to_string()}),
        Cell::Text(text) => text.into(),
        Cell::Blob(bytes) => json!({"blob": hex::encode(bytes)}),
    }
}

/// Reverses [`encode_key_value`].
pub fn decode_key_value(value: &Value) -> Cell {
    let blob = value["blob"].as_str().and_then(|digits| hex::decode(digits).ok()).map(Cell::Blob);
    let real = value["real"].as_str().and_then(|text| text.parse().ok()).map(Cell::Real);
    blob.or(real).unwrap_or_else(|| convert_to_sql_value(value))
}
