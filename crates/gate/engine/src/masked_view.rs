//! Masks writes and events when they are read from the ledger. The ledger stores arguments and undo calls unmasked,
//! because the gate must execute them.
//!
//! An argument's name does not always indicate a secret: `value` can be written to the column `password`. Therefore, if
//! a declared tool's diff masks any value or is empty, an argument is visible only if the diff also shows it.

use std::borrow::Cow;

use serde_json::Value;
use understudy_core::ledger::{Diff, LedgerEvent};
use understudy_redact::{MASK, redact_action, redact_in_place};

use crate::call::CallContext;
use crate::write::WriteRecord;

/// The minimum length of a value for substring search. A shorter value is too likely to match unrelated text.
const MIN_SEARCHED_BYTES: usize = 4;

/// Masks `write` for the approval page, the API and the CLI.
pub(crate) fn mask_write(mut write: WriteRecord) -> WriteRecord {
    let is_declared = write.class.is_none();
    let diff = write.plan.as_ref().map(|plan| &plan.diff);
    let masked_values = mask_arguments(&mut write.call.arguments, diff, is_declared);
    mask_values(&mut write.reason, &masked_values);
    mask_context(&mut write.context);
    if let Some(plan) = &mut write.plan {
        // The digests cover unmasked states, so a short secret could be recovered from them by brute force.
        (plan.precondition_digest, plan.tool_state, plan.spec_digest) = Default::default();
        plan.undo.iter_mut().for_each(|undo| _ = mask_arguments(&mut undo.arguments, Some(&plan.diff), is_declared));
    }
    write
}

/// Masks secrets and the masked argument values of `write` in `text`, such as an agent's reason or a server response.
pub(crate) fn mask_text(write: &WriteRecord, mut text: String) -> String {
    let diff = write.plan.as_ref().map(|plan| &plan.diff);
    mask_values(&mut text, &mask_arguments(&mut write.call.arguments.clone(), diff, write.class.is_none()));
    text
}

/// Masks `event` for the export. `declared_write_tools` are the names of the write tools in `[gate.tools]`.
/// `write` is the write that a call event created, if any.
pub(crate) fn mask_event(event: &mut LedgerEvent, write: Option<&WriteRecord>, declared_write_tools: &[String]) {
    match event {
        LedgerEvent::Call { tool, arguments, context, .. } => {
            let is_declared = write.map_or(declared_write_tools.contains(tool), |write| write.class.is_none());
            // The reason never appears in the diff, so mask only the secrets in it instead of the entire value.
            let reason = arguments.as_object_mut().and_then(|fields| fields.remove_entry("reason"));
            let diff = write.and_then(|write| Some(&write.plan.as_ref()?.diff));
            let masked_values = mask_arguments(arguments, diff, is_declared);
            if let Some((name, mut reason)) = reason {
                understudy_redact::redact_json(&mut reason);
                if let Value::String(text) = &mut reason {
                    mask_values(text, &masked_values);
                }
                arguments[name] = reason;
            }
            mask_context(context);
        }
        LedgerEvent::Ruling { reason, .. } | LedgerEvent::Switch { reason, .. } => redact_in_place(reason),
        LedgerEvent::Dismissal { detail, .. }
        | LedgerEvent::Decision { detail, .. }
        | LedgerEvent::Outcome { detail, .. } => redact_in_place(detail),
        LedgerEvent::Attempt { actions, .. } => actions.iter_mut().for_each(redact_action),
        LedgerEvent::Diff { .. } | LedgerEvent::Demotion { .. } => {}
    }
}

fn mask_context(context: &mut CallContext) {
    for (name, value) in context {
        if understudy_redact::is_secret_name(name) { *value = MASK.into() } else { redact_in_place(value) }
    }
}

fn mask_values(text: &mut String, masked_values: &[String]) {
    for value in masked_values.iter().filter(|value| value.len() >= MIN_SEARCHED_BYTES) {
        *text = text.replace(value, MASK);
    }
    redact_in_place(text);
}

/// Masks `arguments` in place and returns the string values that were replaced entirely. `diff` must already be masked.
fn mask_arguments(arguments: &mut Value, diff: Option<&Diff>, is_declared: bool) -> Vec<String> {
    let original = arguments.clone();
    understudy_redact::redact_object(arguments);
    if is_declared {
        mask_scalars_absent_from_diff(arguments, diff);
    }
    let fields = original.as_object().into_iter().flatten().filter(|(name, _)| arguments[*name] == MASK);
    fields.filter_map(|(_, value)| value.as_str().map(Into::into)).collect()
}

/// If `diff` masks any value or is empty, masks each string and number in `arguments` that `diff` does not show.
fn mask_scalars_absent_from_diff(arguments: &mut Value, diff: Option<&Diff>) {
    let entities = diff.into_iter().flat_map(|diff| diff.old_state.values().chain(diff.new_state.values()));
    let mut visible = Vec::new();
    entities.flat_map(|entity| entity.values()).for_each(|value| collect_scalars(value, &mut visible));
    if visible.is_empty() || visible.iter().any(|text| text.contains(MASK)) {
        visible.extend(diff.into_iter().flat_map(|diff| &diff.affected_ids).map(Cow::from));
        mask_scalars(arguments, &visible);
    }
}

fn collect_scalars<'a>(value: &'a Value, texts: &mut Vec<Cow<'a, str>>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_scalars(item, texts)),
        Value::Object(fields) => fields.values().for_each(|field| collect_scalars(field, texts)),
        scalar => texts.extend(format_scalar(scalar)),
    }
}

fn mask_scalars(value: &mut Value, visible: &[Cow<str>]) {
    let is_visible = |text: &str| {
        visible
            .iter()
            .any(|visible| visible == text || text.len() >= MIN_SEARCHED_BYTES && visible.contains(text.trim_end()))
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_scalars(item, visible)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_scalars(field, visible)),
        scalar if format_scalar(scalar).is_some_and(|text| !is_visible(&text)) => *scalar = MASK.into(),
        _ => {}
    }
}

/// Formats a string or a number as text. Returns `None` for other JSON types.
fn format_scalar(value: &Value) -> Option<Cow<'_, str>> {
    value.as_str().map(Cow::from).or_else(|| Some(value.as_number()?.to_string().into()))
}
