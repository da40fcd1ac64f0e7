//! Tracks the previous pod templates of a workload in order to detect rollbacks.

use serde::{Deserialize, Serialize};

use super::object_change::ObjectChange;
use super::snapshot::{PodTemplate, TemplateFingerprint};

/// The number of templates retained, which is twice Kubernetes' default `revisionHistoryLimit`.
const MAX_TEMPLATE_COUNT: usize = 20;

/// The fingerprint and revision number of each template, oldest first. The last entry is the current template.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TemplateHistory(Vec<(TemplateFingerprint, Option<u64>)>);

impl TemplateHistory {
    /// Makes `template` the current template. If `revision` is `None`, it is derived from the last entry's revision in
    /// the same way as the controller assigns it.
    pub fn record_current_template(&mut self, template: &PodTemplate, revision: Option<u64>) {
        let last = self.0.last().copied();
        let inferred_revision = last
            .and_then(|(last, entry_revision)| entry_revision?.checked_add(u64::from(last != template.fingerprint())));
        self.0.retain(|(fingerprint, _)| *fingerprint != template.fingerprint());
        self.0.push((template.fingerprint(), revision.or(inferred_revision)));
        self.0.drain(..self.0.len().saturating_sub(MAX_TEMPLATE_COUNT));
    }

    /// Inserts `template` as an earlier template, ordered by `revision`. Does nothing if it is already present.
    pub fn insert_earlier_template(&mut self, template: &PodTemplate, revision: Option<u64>) {
        if self.0.iter().all(|(fingerprint, _)| *fingerprint != template.fingerprint()) {
            let is_later = |(_, entry_revision): &(_, Option<u64>)| revision.is_none() || *entry_revision > revision;
            let index = self.0.iter().position(is_later).unwrap_or(self.0.len().saturating_sub(1));
            self.0.insert(index, (template.fingerprint(), revision));
        }
    }

    /// Returns a rollback if the change from `old` to `new` restores an earlier template.
    pub(super) fn detect_rollback(&self, old: &PodTemplate, new: &PodTemplate) -> Option<ObjectChange> {
        let (old, new) = (old.fingerprint(), new.fingerprint());
        let iter_earlier_entries = || self.0.iter().rev().filter(|(fingerprint, _)| *fingerprint != old);
        // Helm and GitOps tools roll back without removing the marker of a later restart, so fall back to comparing
        // only `content_hash`.
        let find_by_content_hash = || {
            iter_earlier_entries().find(|(fingerprint, _)| {
                fingerprint.content_hash == new.content_hash && old.content_hash != new.content_hash
            })
        };
        let (_, revision) =
            iter_earlier_entries().find(|(fingerprint, _)| *fingerprint == new).or_else(find_by_content_hash)?;
        let current_revision =
            self.0.iter().find(|(fingerprint, _)| *fingerprint == old).and_then(|(_, entry_revision)| *entry_revision);
        // Revision numbers increase by 1, even if this history lacks some of them.
        let previous_revision = current_revision
            .and_then(|entry_revision| entry_revision.checked_sub(1))
            .or_else(|| iter_earlier_entries().next()?.1);
        Some(ObjectChange::new_rollback(*revision, previous_revision))
    }
}
