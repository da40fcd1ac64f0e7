//! Infers the author of a write from an object's `metadata.managedFields`.
//!
//! Each entry holds a field manager's name, the fields that it owns and the time of its last write. A watch delivers
//! every write as a separate event, so the entry that changed identifies the writer. A write that only removes fields
//! updates no entry of the writer.

use understudy_core::Time;
use understudy_core::digest::compute_digest;
use understudy_kube_read::{ClusterObject, FieldManagerEntry};

/// The `managedFields` entries of one object, excluding those of the `status` subresource.
#[derive(Debug, Default)]
pub struct ManagedFields(Box<[ManagedFieldsEntry]>);

#[derive(Debug)]
struct ManagedFieldsEntry {
    manager: Box<str>,
    /// The digest of the manager, operation and subresource, which together identify an entry.
    key: u64,
    /// The time of the last write, with one-second resolution. It is `None` for writes through `/scale`.
    time: Option<Time>,
    field_count: usize,
    owns_replicas: bool,
    owns_cordon: bool,
}

#[derive(Debug, PartialEq)]
pub enum WriteAuthor<'a> {
    /// The field manager that made the write, and the time of the write if its entry has a new one.
    Manager(&'a str, Option<Time>),
    /// An unidentified writer removed fields that this manager owned.
    RemovedFrom(&'a str),
    Unknown,
}

impl ManagedFields {
    pub fn from_object(object: &ClusterObject) -> Self {
        let reduce_entry = |entry: FieldManagerEntry| ManagedFieldsEntry {
            manager: entry.get_manager().into(),
            key: compute_digest(entry.get_key().join("/")),
            time: entry.get_time(),
            field_count: entry.count_fields(),
            owns_replicas: entry.owns_field(&["spec", "replicas"]),
            owns_cordon: entry.owns_field(&["spec", "unschedulable"]),
        };
        Self(object.iter_managed_fields().filter(|entry| !entry.is_status()).map(reduce_entry).collect())
    }

    /// Infers the author of the write that changed the entries from `before` to `self`. `is_replicas_only` is whether
    /// the write changed only the replica count.
    pub fn infer_author<'a>(&'a self, before: &'a Self, is_replicas_only: bool) -> WriteAuthor<'a> {
        let has_advanced = |new: &&ManagedFieldsEntry| {
            before.find_entry(new).is_none_or(|old| new.time > old.time || new.field_count > old.field_count)
        };
        let has_lost_fields =
            |old: &&ManagedFieldsEntry| self.find_entry(old).is_none_or(|new| new.field_count < old.field_count);
        let latest = self.0.iter().filter(has_advanced).max_by_key(|entry| entry.time);
        if let Some(entry) = latest.filter(|entry| entry.owns_replicas || !is_replicas_only) {
            WriteAuthor::Manager(&entry.manager, entry.time)
        } else if let Some(manager) = self.find_replicas_manager().filter(|_| is_replicas_only) {
            WriteAuthor::Manager(manager, None)
        } else if let Some(entry) = latest {
            WriteAuthor::Manager(&entry.manager, entry.time)
        } else if let Some(entry) = before.0.iter().find(has_lost_fields) {
            WriteAuthor::RemovedFrom(&entry.manager)
        } else {
            // A value changed but no entry did, so the field's owner wrote twice within one second.
            let newest_time = self.0.iter().filter_map(|entry| entry.time).max();
            match Vec::from_iter(self.0.iter().filter(|entry| entry.time.is_some() && entry.time == newest_time))[..] {
                [entry] => WriteAuthor::Manager(&entry.manager, None),
                _ => WriteAuthor::Unknown,
            }
        }
    }

    /// Returns the sole manager of `spec.replicas`. Changing a field takes its ownership from all other managers, so
    /// this manager was the last to change the count.
    pub fn find_replicas_manager(&self) -> Option<&str> {
        self.find_sole_manager(|entry| entry.owns_replicas)
    }

    /// Returns the sole manager of a node's `spec.unschedulable`.
    pub fn find_cordon_manager(&self) -> Option<&str> {
        self.find_sole_manager(|entry| entry.owns_cordon)
    }

    pub fn iter_manager_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| &*entry.manager)
    }

    /// Returns the manager of the entry that satisfies `predicate`, or `None` unless exactly one does.
    fn find_sole_manager(&self, predicate: impl Fn(&ManagedFieldsEntry) -> bool) -> Option<&str> {
        let mut owners = self.0.iter().filter(|entry| predicate(entry));
        owners.next().filter(|_| owners.next().is_none()).map(|entry| &*entry.manager)
    }

    fn find_entry(&self, other: &ManagedFieldsEntry) -> Option<&ManagedFieldsEntry> {
        self.0.iter().find(|entry| entry.key == other.key)
    }
}
