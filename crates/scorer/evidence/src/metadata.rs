//! Reads the metadata that core's Kubernetes rules need from a lazily parsed object.

use std::borrow::Cow;

use understudy_core::kubernetes::owner::ControllerRef;

use crate::json::{self, RawFields};

/// The owner reference that has `controller: true`.
pub struct RawController<'a> {
    kind: Cow<'a, str>,
    name: Cow<'a, str>,
}

impl<'a> RawController<'a> {
    pub fn from_metadata(metadata: &RawFields<'a>) -> Option<Self> {
        // Some exports write every scalar as a string.
        let is_controller = |owner: &RawFields| matches!(owner.get_raw("controller"), Some("true" | r#""true""#));
        let owner = metadata.get_objects("ownerReferences").find(is_controller)?;
        Some(Self { kind: owner.get_string("kind"), name: owner.get_string("name") })
    }

    pub fn as_reference(&self) -> ControllerRef<'_> {
        ControllerRef { kind: &self.kind, name: &self.name }
    }
}

/// Returns the value of `key` in a map of labels or annotations.
pub fn find_entry<'a>(entries: &RawFields<'a>, key: &str) -> Option<Cow<'a, str>> {
    json::parse_string(entries.get_raw(key)?)
}
