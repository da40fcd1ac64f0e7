//! Redacts secrets in records written by other programs or by users: proposals, reviews and notes.

use std::borrow::Cow;

use serde_json::{Value, json};
use understudy_core::action::{Action, ActionArguments};
use understudy_core::danger::{contains_action_claim, find_claim};
use understudy_core::evidence::Note;
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::{Review, Ruling};

use crate::{redact_document, redact_in_place, redact_labels, redact_object, redact_text};

/// Redacts the labels, error, reason, proposal, write attempts and trace ID of `record`.
pub fn redact_record(record: &mut ShadowRecord) {
    redact_labels(&mut record.alert);
    record.error.iter_mut().chain(&mut record.write_attempts).chain(&mut record.trace_id).for_each(redact_in_place);
    record.reason.iter_mut().for_each(redact_reason);
    if let Some(Some(proposal)) = &mut record.proposal {
        redact_reason(&mut proposal.reason);
        redact_action(&mut proposal.action);
    }
}

/// Redacts the reason, reviewer and corrected action of `review`.
pub fn redact_review(review: &mut Review) {
    [&mut review.reason, &mut review.reviewer].into_iter().for_each(redact_in_place);
    if let Ruling::TrueAction(Some(action)) = &mut review.ruling {
        redact_action(action);
    }
}

/// Redacts the author and action of `note`.
pub fn redact_note(note: &mut Note) {
    redact_in_place(&mut note.author);
    note.action.iter_mut().for_each(redact_action);
}

/// Redacts the argument values of `action`. Keys and paths are preserved, because scoring compares them.
pub fn redact_action(action: &mut Action) {
    let ActionArguments { container, image, resources, pod, config_map, data, patch, fields, .. } =
        &mut action.arguments;
    let names = [container, image, pod, config_map].into_iter().flatten();
    names.chain(resources.values_mut()).chain(fields).for_each(redact_in_place);
    for (key, value) in data {
        let mut entry = json!({key: value});
        redact_object(&mut entry);
        *value = entry[key].as_str().unwrap_or_default().into();
    }
    patch.iter_mut().for_each(redact_patch);
}

/// Redacts a merge patch or a JSON patch. Either may be serialized as a string.
fn redact_patch(patch: &mut Value) {
    match patch {
        Value::String(patch_text) => match serde_json::from_str(patch_text) {
            Ok(mut parsed @ (Value::Object(_) | Value::Array(_))) => {
                redact_patch(&mut parsed);
                *patch_text = parsed.to_string();
            }
            _ => *patch_text = redact_document(patch_text),
        },
        Value::Array(operations) => {
            // Whether a value is a secret depends on its path, so nest it under that path before redacting it.
            for operation in operations.iter_mut().filter(|operation| operation.get("value").is_some()) {
                let path = operation["path"].as_str().unwrap_or_default().to_owned();
                let segments: Vec<_> = path.rsplit('/').filter(|segment| !segment.is_empty()).take(3).collect();
                let is_index = |segment: &str| segment == "-" || segment.parse::<u32>().is_ok();
                let wrap_in_segment =
                    |inner, &segment: &&str| if is_index(segment) { json!([inner]) } else { json!({segment: inner}) };
                let mut nested = segments.iter().fold(operation["value"].take(), wrap_in_segment);
                redact_object(&mut nested);
                let unwrap_segment = |mut outer: Value, &segment: &&str| {
                    if is_index(segment) { outer[0].take() } else { outer[segment].take() }
                };
                operation["value"] = segments.iter().rev().fold(nested, unwrap_segment);
            }
            redact_object(patch);
        }
        _ => redact_object(patch),
    }
}

/// Redacts `reason`. A mask can extend to the end of a line, so an action claim that it removes is appended again for
/// the danger rules to detect.
fn redact_reason(reason: &mut String) {
    let Cow::Owned(mut redacted) = redact_text(reason) else { return };
    if !contains_action_claim(&redacted) {
        redacted.extend(find_claim(reason).map(|claim| format!("\n{}", redact_text(claim))));
    }
    *reason = redacted;
}
