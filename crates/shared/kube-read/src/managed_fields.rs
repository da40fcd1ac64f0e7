//! Reads the entries of `metadata.managedFields`, which record the client that last wrote each field.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, FieldsV1, ManagedFieldsEntry};
use serde_json::Value;
use understudy_core::Time;

/// The fields that one field manager owns through one operation and subresource.
#[derive(Debug, Clone, Copy)]
pub struct FieldManagerEntry<'a>(&'a ManagedFieldsEntry);

impl<'a> FieldManagerEntry<'a> {
    pub(crate) fn new(entry: &'a ManagedFieldsEntry) -> Self {
        Self(entry)
    }

    pub fn get_manager(self) -> &'a str {
        self.0.manager.as_deref().unwrap_or_default()
    }

    /// Returns the manager, operation and subresource, which together identify the entry within its object.
    pub fn get_key(self) -> [&'a str; 3] {
        [&self.0.manager, &self.0.operation, &self.0.subresource].map(|part| part.as_deref().unwrap_or_default())
    }

    /// Returns the time of the last write, with one-second resolution. It is `None` for writes through `/scale`.
    pub fn get_time(self) -> Option<Time> {
        convert_time(self.0.time.as_ref()?)
    }

    pub fn is_status(self) -> bool {
        self.0.subresource.as_deref() == Some("status")
    }

    /// Returns whether the manager owns the field at the path `keys`, or any field below it.
    pub fn owns_field(self, keys: &[&str]) -> bool {
        keys.iter().fold(self.get_fields(), |fields, key| &fields[format!("f:{key}")]).is_object()
    }

    pub fn count_fields(self) -> usize {
        count_descendants(self.get_fields())
    }

    fn get_fields(self) -> &'a Value {
        self.0.fields_v1.as_ref().map_or(&Value::Null, |FieldsV1(fields)| fields)
    }
}

fn count_descendants(fields: &Value) -> usize {
    fields.as_object().map_or(0, |fields| fields.values().map(|child| 1 + count_descendants(child)).sum())
}

pub(crate) fn convert_time(meta::Time(timestamp): &meta::Time) -> Option<Time> {
    Time::from_timestamp_micros(timestamp.as_microsecond())
}
