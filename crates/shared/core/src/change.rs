//! Classifies the difference between two states of an object, independently of the evidence source.
//!
//! An [`ObjectSnapshot`] stores the structure of a workload, HPA, node or ConfigMap. Every potentially secret value is
//! replaced by a digest, and API server defaults are removed so that a manifest and the live object compare equal.
//! [`classify_changes`] maps the differences to action kinds. It requires the workload's [`TemplateHistory`], because
//! restoring an earlier pod template is a rollback regardless of the tool used.

mod classify;
mod history;
mod json;
mod mask;
mod merge;
mod object_change;
mod patch;
mod snapshot;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use crate::kubernetes::field_path::compute_differences;

pub use history::TemplateHistory;
pub use merge::apply_strategic_merge;
pub use object_change::ObjectChange;
pub use patch::MaskedPatch;
pub use snapshot::{ObjectSnapshot, PodTemplate};

/// Returns the changes from `before` to `after`, with one entry per action kind and the most significant last.
///
/// `history` must contain the templates up to and including that of `before`.
pub fn classify_changes(
    before: &ObjectSnapshot,
    after: &ObjectSnapshot,
    history: &TemplateHistory,
) -> Vec<ObjectChange> {
    let mut differences = before.diff_other_fields(after);
    let mut rollback = None;
    match (&before.template, &after.template) {
        (Some(old), Some(new)) if old.is_equivalent_to(new) => {}
        (Some(old), Some(new)) if let Some(mut change) = history.detect_rollback(old, new) => {
            let digest = format!("{:016x}", new.fingerprint().content_hash);
            change.arguments.data.insert(snapshot::TEMPLATE_PATH.into(), digest);
            rollback = Some(change);
        }
        (None, None) => {}
        (old, new) => differences.extend(compute_differences(
            snapshot::TEMPLATE_PATH,
            &get_template_json(old),
            &get_template_json(new),
        )),
    }
    // Removing `replicas` from a manifest delegates the count to an autoscaler, so it is not a scale action.
    let new_replicas = after.replicas.filter(|_| after.replicas != before.replicas);
    classify::classify_differences(
        &differences,
        new_replicas.map(|count| ObjectChange::new_scale(before.replicas, Some(count))),
        rollback,
    )
}

fn get_template_json(template: &Option<PodTemplate>) -> Value {
    template.as_ref().map_or_else(|| Map::new().into(), PodTemplate::to_masked_json)
}
