//! The reviews, notes and demotions that users and earlier runs attached to incidents. They are stored in append-only
//! logs.

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use understudy_core::evidence::Note;
use understudy_core::incident::IncidentRules;
use understudy_core::promotion::{Demotion, deduplicate_demotions};
use understudy_core::scoring::Review;
use understudy_redact::{redact_note, redact_review};
use understudy_storage::DirectoryLock;

use crate::output_directory::OutputDirectory;

#[derive(Default, Serialize, Deserialize)]
pub struct Annotations {
    pub reviews: Vec<Review>,
    notes: Vec<Note>,
    pub demotions: Vec<Demotion>,
}

/// Reads the demotion log, resolves cluster aliases and removes duplicates.
pub fn read_demotions(directory: &OutputDirectory, rules: &IncidentRules) -> Result<Vec<Demotion>> {
    let mut demotions = directory.read_log(OutputDirectory::DEMOTION_LOG)?;
    resolve_cluster_aliases(&mut demotions, rules);
    Ok(deduplicate_demotions(demotions))
}

/// Replaces the cluster alias in each demotion with the cluster's canonical name.
pub fn resolve_cluster_aliases(demotions: &mut [Demotion], rules: &IncidentRules) {
    demotions.iter_mut().for_each(|demotion| demotion.cluster = rules.resolve_cluster(&demotion.cluster).into());
}

impl Annotations {
    /// Reads the review, note and demotion logs, and resolves cluster aliases.
    pub fn read(directory: &OutputDirectory, rules: &IncidentRules) -> Result<Self> {
        let (mut reviews, mut notes): (Vec<Review>, Vec<Note>) =
            (directory.read_log(OutputDirectory::REVIEW_LOG)?, directory.read_log(OutputDirectory::NOTE_LOG)?);
        // The logs are never rewritten, so they can contain secrets that no redaction rule matched when they were
        // appended.
        reviews.iter_mut().for_each(redact_review);
        notes.iter_mut().for_each(redact_note);
        reviews.iter_mut().for_each(|review| review.cluster = rules.resolve_cluster(&review.cluster).into());
        Ok(Self { reviews, notes, demotions: read_demotions(directory, rules)? })
    }

    /// Appends `new_demotions` to the demotion log and to `self.demotions`.
    pub fn add_demotions(
        &mut self,
        mut new_demotions: Vec<Demotion>,
        directory: &OutputDirectory,
        lock: &DirectoryLock,
    ) -> Result<()> {
        directory.append_log(lock, OutputDirectory::DEMOTION_LOG, &new_demotions)?;
        self.demotions.append(&mut new_demotions);
        self.demotions = deduplicate_demotions(std::mem::take(&mut self.demotions));
        Ok(())
    }

    /// Returns the latest note of each incident, which supersedes the earlier ones. A note with several steps has one
    /// entry per step, all with the same `origin.line`.
    pub fn list_effective_notes(&self) -> impl Iterator<Item = &Note> {
        let latest_lines: HashMap<_, _> = self.notes.iter().map(|note| (&note.incident_id, note.origin.line)).collect();
        self.notes.iter().filter(move |note| latest_lines[&note.incident_id] == note.origin.line)
    }

    /// Returns the ids of the incidents whose annotations may differ between `self` and `other`. An id may repeat.
    pub fn list_changed_incident_ids<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        (skip_common_prefix(&self.reviews, &other.reviews).map(|review| review.incident_id.as_str()))
            .chain(skip_common_prefix(&self.notes, &other.notes).filter_map(|note| note.incident_id.as_deref()))
            .chain(skip_common_prefix(&self.demotions, &other.demotions).map(|demotion| demotion.incident_id.as_str()))
    }
}

/// Returns the elements of `left` and `right` that follow their common prefix.
fn skip_common_prefix<'a, T: PartialEq>(left: &'a [T], right: &'a [T]) -> impl Iterator<Item = &'a T> {
    let prefix_length = left.iter().zip(right).take_while(|(left, right)| left == right).count();
    left[prefix_length..].iter().chain(&right[prefix_length..])
}
