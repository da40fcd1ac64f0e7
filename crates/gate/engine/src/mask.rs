//! Masks secrets in a diff while still indicating which of them change. Diffs are sent to the model, the approval page
//! and the export.

use std::collections::HashSet;

use serde_json::{Value, json};
use understudy_core::ledger::{Diff, EntityFields};
use understudy_redact::MASK;

use crate::check_failure::CheckFailure;

/// Replaces the states of `diff` with those of `masked`, and annotates each value whose change the mask would hide.
pub fn apply_masked_states(diff: &mut Diff, mut masked: Diff) {
    for (id, entity) in &mut masked.new_state {
        for (field, new_masked) in entity {
            let [old, new, old_masked] =
                [&diff.old_state, &diff.new_state, &masked.old_state].map(|state| state.get(id)?.get(field));
            if old != new && old_masked == Some(new_masked) {
                *new_masked =
                    format!("{} (changed)", new_masked.as_str().map_or_else(|| new_masked.to_string(), Into::into))
                        .into();
            } else if let Some((old, new)) =
                list_masked_lines(old, old_masked).zip(list_masked_lines(new, Some(new_masked)))
                && !old.is_empty()
                && old != new
                && let Value::String(text) = new_masked
                && text.contains('\n')
            {
                // Text is diffed by line, so without this note a visible change would appear to be the only one.
                *text = format!("{}\n(something that is {MASK} here has changed too)\n", text.trim_end_matches('\n'));
            }
        }
    }
    (diff.old_state, diff.new_state) = (masked.old_state, masked.new_state);
}

/// Lists the lines of `original` that masking altered. Returns `None` unless both values are strings.
fn list_masked_lines<'a>(original: Option<&'a Value>, redacted: Option<&Value>) -> Option<Vec<&'a str>> {
    let redacted: HashSet<_> = redacted?.as_str()?.lines().collect();
    Some(original?.as_str()?.lines().filter(|line| !redacted.contains(line)).collect())
}

/// Fails if `arguments` contain more occurrences of [`MASK`] than the old state. Reads are masked, so an agent that
/// edits a read result would overwrite the secret with the mask, and the masked diff would not show it. `diff` must be
/// unmasked.
pub(crate) fn check_mask_write_back(arguments: &Value, diff: &Diff) -> Option<CheckFailure> {
    let count_masks = |value: &Value| value.to_string().matches(MASK).count();
    let argument_mask_count = count_masks(arguments);
    let format_detail = || format!("the write contains the secret placeholder {MASK}; a human must make this change");
    (argument_mask_count > 0 && argument_mask_count > count_masks(&json!(diff.old_state)))
        .then(|| CheckFailure::new("masked", format_detail()))
}

/// Masks the values and IDs in `diff` whose name or format indicates a secret.
pub(crate) fn mask_diff(diff: &mut Diff) {
    let mut masked = diff.clone();
    for entity in masked.old_state.values_mut().chain(masked.new_state.values_mut()) {
        let mut object = Value::Object(std::mem::take(entity));
        understudy_redact::redact_json(&mut object);
        *entity = if let Value::Object(fields) = object { fields } else { EntityFields::new() };
    }
    let secret_values = list_masked_values(diff, &masked);
    apply_masked_states(diff, masked);
    mask_ids(diff, &secret_values);
}

/// Lists the string values of `diff` that are replaced entirely in `masked`.
fn list_masked_values(diff: &Diff, masked: &Diff) -> HashSet<String> {
    let states = [(&diff.old_state, &masked.old_state), (&diff.new_state, &masked.new_state)];
    let entities = states.into_iter().flat_map(|(original, redacted)| original.values().zip(redacted.values()));
    let fields = entities.flat_map(|(original, redacted)| {
        original.iter().filter(|(field, _)| redacted.get(*field).is_some_and(|value| value == MASK))
    });
    fields.filter_map(|(_, value)| value.as_str().map(Into::into)).collect()
}

/// Masks IDs that contain a secret, as when a table's primary key is a token. A numeric suffix keeps masked IDs unique.
fn mask_ids(diff: &mut Diff, secret_values: &HashSet<String>) {
    for (number, id) in (1..).zip(&mut diff.affected_ids) {
        let key_parts: Vec<Value> = serde_json::from_str(id).unwrap_or_default();
        let is_secret =
            key_parts.iter().filter_map(Value::as_str).chain([id.as_str()]).any(|part| secret_values.contains(part));
        let redacted = if is_secret { MASK.into() } else { understudy_redact::redact_text(id) };
        if redacted != **id {
            let masked_id = format!("{redacted} #{number}");
            for state in [&mut diff.old_state, &mut diff.new_state] {
                state.remove(id).map(|entity| state.insert(masked_id.clone(), entity));
            }
            *id = masked_id;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_secret_is_masked_and_marked_as_changed() {
        let mut diff = Diff::default();
        let states = json!([{"1": {"password": "old", "token": "same"}}, {"1": {"password": "new", "token": "same"}}]);
        (diff.old_state, diff.new_state) = serde_json::from_value(states).unwrap();
        mask_diff(&mut diff);
        assert_eq!(json!(diff.old_state["1"]), json!({"password": "[redacted]", "token": "[redacted]"}));
        assert_eq!(json!(diff.new_state["1"]), json!({"password": "[redacted] (changed)", "token": "[redacted]"}));
    }

    #[test]
    fn secret_primary_key_is_masked_in_affected_ids() {
        let mut diff = Diff { affected_ids: vec!["abc".into(), r#"[7,"def"]"#.into()], ..Diff::default() };
        diff.old_state =
            serde_json::from_value(json!({"abc": {"token": "abc"}, r#"[7,"def"]"#: {"token": "def"}})).unwrap();
        mask_diff(&mut diff);
        assert_eq!(diff.affected_ids, ["[redacted] #1", "[redacted] #2"]);
        assert!(diff.old_state.keys().eq(&diff.affected_ids));
    }

    #[test]
    fn changed_secret_in_multiline_text_is_reported_alongside_other_changes() {
        for (password, expected_suffix) in
            [("hunter2", ""), ("swordfish", "(something that is [redacted] here has changed too)\n")]
        {
            let mut diff = Diff::default();
            let build_state = |password, pool| json!({"1": {"content": format!("password={password}\npool={pool}\n")}});
            let states = json!([build_state("hunter2", 5), build_state(password, 9)]);
            (diff.old_state, diff.new_state) = serde_json::from_value(states).unwrap();
            mask_diff(&mut diff);
            assert_eq!(diff.new_state["1"]["content"], format!("password=[redacted]\npool=9\n{expected_suffix}"));
        }
    }
}
