//! Tracks each workload's previous templates, images and settings, to distinguish rollbacks from new deployments.

use std::collections::HashMap;

use serde_json::Value;
use understudy_core::action::ActionKind;
use understudy_core::change::{self, ObjectChange, ObjectSnapshot, PodTemplate, TemplateHistory};
use understudy_core::target::Target;

use super::merge_effect::MergeEffect;
use crate::manifests::{ObjectKey, SourceLocation};

/// The maximum number of images and of settings retained per workload. It equals the number of templates that core
/// retains.
const MAX_HISTORY_LENGTH: usize = 20;

/// The history of each workload instance. A Helm release has one history per component of its values.
#[derive(Default)]
pub(crate) struct WorkloadHistories(HashMap<(ObjectKey, SourceLocation), HashMap<Option<String>, WorkloadHistory>>);

impl WorkloadHistories {
    pub(super) fn get_or_insert(
        &mut self,
        key: &ObjectKey,
        location: &SourceLocation,
        component: Option<&str>,
    ) -> &mut WorkloadHistory {
        self.0.entry((key.clone(), location.clone())).or_default().entry(component.map(Into::into)).or_default()
    }

    /// Moves the history of `key` from the location `from` to `to`, so that it is preserved when files are moved.
    pub(super) fn move_history(&mut self, key: &ObjectKey, from: &SourceLocation, to: &SourceLocation) {
        if from != to
            && let Some(history) = self.0.remove(&(key.clone(), from.clone()))
        {
            self.0.insert((key.clone(), to.clone()), history);
        }
    }
}

#[derive(Default)]
pub(super) struct WorkloadHistory {
    templates: TemplateHistory,
    /// The template that `kubectl rollout undo` without a revision would restore.
    previous_template: Option<PodTemplate>,
    /// The images that have been replaced, oldest first.
    replaced_images: Vec<String>,
    /// The image that the latest template change replaced, or `None` if that change kept the image.
    last_replaced_image: Option<String>,
    /// The previous values of a release's settings whose effect is unknown, oldest first.
    previous_settings: Vec<Value>,
}

impl WorkloadHistory {
    /// Classifies the update from `before` to `after` and records it. A template change is a rollback if it restores a
    /// previous template or image, or if `is_revert` is set.
    pub fn classify_update(
        &mut self,
        target: &Target,
        before: &ObjectSnapshot,
        after: &ObjectSnapshot,
        is_revert: bool,
    ) -> Vec<MergeEffect> {
        let effect = |change| MergeEffect::new(target.clone(), change);
        let (old, new) = match (&before.template, &after.template) {
            (Some(old), Some(new)) if !old.is_equivalent_to(new) => (old, new),
            _ => return change::classify_changes(before, after, &self.templates).into_iter().map(effect).collect(),
        };
        self.templates.record_current_template(old, None);
        let mut effects: Vec<_> =
            change::classify_changes(before, after, &self.templates).into_iter().map(effect).collect();

        let is_rollback = effects.iter().any(|effect| effect.change.kind == ActionKind::Rollback);
        let image = |from, to| {
            change::classify_changes(from, to, &TemplateHistory::default())
                .into_iter()
                .find_map(|image_change| image_change.arguments.image)
        };
        let classified_image = effects.iter().find_map(|effect| effect.change.arguments.image.clone());
        let new_image = if is_rollback { image(before, after) } else { classified_image };
        let replaced_image = new_image.as_ref().and_then(|_| image(after, before));
        if is_rollback || is_revert || new_image.as_ref().is_some_and(|image| self.replaced_images.contains(image)) {
            let reverts_last_update =
                self.previous_template.as_ref().is_none_or(|previous| previous.is_equivalent_to(new))
                    || (new_image.is_some() && new_image == self.last_replaced_image);
            effects.retain(|effect| is_non_template_change(&effect.change));
            effects.push(MergeEffect {
                skips_revisions: !reverts_last_update,
                ..effect(ObjectChange::new(ActionKind::Rollback))
            });
        }
        self.previous_template = Some(old.clone());
        self.last_replaced_image.clone_from(&replaced_image);
        replaced_image.into_iter().for_each(|image| push_bounded(&mut self.replaced_images, image));
        effects
    }

    /// Records `before` and looks up `after` in the previous settings. Returns `None` if `after` is new, `Some(false)`
    /// if it equals the immediately preceding settings, and `Some(true)` if it equals older ones.
    pub fn record_settings_change(&mut self, before: Value, after: &Value) -> Option<bool> {
        let reverse_index = self.previous_settings.iter().rev().position(|settings| settings == after);
        push_bounded(&mut self.previous_settings, before);
        reverse_index.map(|reverse_index| reverse_index > 0)
    }
}

fn is_non_template_change(change: &ObjectChange) -> bool {
    let is_in_template = |field: &String| field.starts_with("spec.template");
    change.kind == ActionKind::Scale
        || (change.kind == ActionKind::Edit && !change.arguments.fields.iter().all(is_in_template))
}

/// Appends `value`, evicting the oldest element if `values` already has `MAX_HISTORY_LENGTH` elements.
fn push_bounded<T>(values: &mut Vec<T>, value: T) {
    if values.len() == MAX_HISTORY_LENGTH {
        values.remove(0);
    }
    values.push(value);
}
