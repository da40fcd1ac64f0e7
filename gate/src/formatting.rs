//! Formats a write's title, properties and diff for the approval page and the CLI.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::Utc;
use serde_json::Value;
use similar::TextDiff;
use understudy_core::action::Action;
use understudy_core::escape::{escape_line, escape_text};
use understudy_core::ledger::{Diff, WriteStatus};
use understudy_gate_engine::{INCIDENT_ID_KEY, WriteRecord};

#[derive(Debug, Clone, PartialEq)]
pub struct DiffLine {
    /// `-` for a removed line, `+` for an added line, a space for an unchanged line, or `@` for an entity heading.
    pub sign: char,
    pub text: String,
}

impl DiffLine {
    pub fn get_css_class(&self) -> &'static str {
        match self.sign {
            '-' => "old",
            '+' => "new",
            '@' => "entity",
            _ => "same",
        }
    }
}

pub fn format_title(write: &WriteRecord) -> String {
    let ids = write.plan.as_ref().map_or(&[][..], |plan| &plan.diff.affected_ids);
    let title = match (serde_json::from_value::<Action>(write.call.arguments.clone()), ids) {
        (Ok(action), _) if write.class.is_some() => action.to_string(),
        (_, []) => write.tool.clone(),
        (_, [id]) => format!("{} {id:.120}", write.tool),
        (_, [id, other_ids @ ..]) => format!("{} {id:.120} and {} more", write.tool, other_ids.len()),
    };
    escape_line(&title).into_owned()
}

/// Lists the `(label, value)` pairs that are shown to an approver with the diff. Empty values are omitted.
pub fn list_properties(write: &WriteRecord, track_record: Option<String>) -> Vec<(&'static str, String)> {
    let incident = write.incident.as_ref().map(|snapshot| format!("{} (incident {})", snapshot.alertname, snapshot.id));
    let context =
        write.context.iter().filter(|(key, _)| *key != INCIDENT_ID_KEY).map(|(key, value)| format!("{key} = {value}"));
    let remaining_minutes = (write.expires_at - Utc::now()).num_minutes().max(0);
    let expiry = format!("{}, in {remaining_minutes} min", write.expires_at.format("%F %R UTC"));
    let properties = [
        ("Proposed", Some(format!("by {}, {}", write.caller, write.call.at.format("%F %R UTC")))),
        ("Its reason", Some(write.reason.replace('\n', " "))),
        ("Alert", incident),
        ("Context", Some(context.collect::<Vec<_>>().join(", "))),
        ("Class", write.class.as_ref().map(ToString::to_string)),
        ("Track record", track_record),
        (
            "Approved by",
            write.ruled_by.clone().filter(|_| write.status != WriteStatus::Rejected && !write.is_withdrawn),
        ),
        ("Expires", (write.status == WriteStatus::Pending).then_some(expiry)),
        ("Key", Some(write.get_key().into())),
    ];
    properties
        .into_iter()
        .filter_map(|(label, text)| Some((label, escape_line(&text.filter(|text| !text.is_empty())?).into_owned())))
        .collect()
}

pub fn list_warnings(write: &WriteRecord) -> Vec<String> {
    let warnings = write.plan.as_ref().and_then(|plan| plan.diff.metadata.get("warnings")?.as_array());
    warnings.into_iter().flatten().filter_map(Value::as_str).map(|text| escape_line(text).into_owned()).collect()
}

pub fn format_arguments(write: &WriteRecord) -> String {
    escape_text(&format!("{:#}", write.call.arguments)).into_owned()
}

pub fn build_diff_lines(diff: &Diff) -> Vec<DiffLine> {
    let mut diff_lines = Vec::new();
    let mut push_line = |sign, text: String| diff_lines.push(DiffLine { sign, text: escape_line(&text).into_owned() });
    for id in diff.old_state.keys().chain(diff.new_state.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (diff.old_state.get(id), diff.new_state.get(id));
        push_line('@', if new.is_none() { format!("{id} (removed)") } else { id.clone() });
        for field in old.into_iter().chain(new).flat_map(|entity| entity.keys()).collect::<BTreeSet<_>>() {
            let values = [old, new].map(|entity| entity?.get(field));
            let texts = values.map(|value| value.and_then(Value::as_str).unwrap_or_default());
            if values[0] != values[1] && texts.iter().any(|text| text.contains('\n')) {
                push_line(' ', format!("{field}:"));
                let text_diff =
                    TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(texts[0], texts[1]);
                for group in text_diff.grouped_ops(3) {
                    if group.first().is_some_and(|first| first.old_range().start > 0) {
                        push_line(' ', "  …".into());
                    }
                    for change in group.iter().flat_map(|operation| text_diff.iter_changes(operation)) {
                        let sign = change.tag().to_string().chars().next().unwrap_or(' ');
                        push_line(sign, format!("  {}", change.value().trim_end_matches('\n')));
                    }
                }
                continue;
            }
            let signs = if values[0] == values[1] { [Some(' '), None] } else { [Some('-'), Some('+')] };
            for (sign, value) in signs.into_iter().zip(values).filter_map(|(sign, value)| sign.zip(value)) {
                push_line(sign, format!("{field}: {value}"));
            }
        }
    }
    diff_lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn multiline_text_is_diffed_by_line_with_control_characters_escaped() {
        let mut diff = Diff::default();
        let states = json!([
            {"a": {"id": 1, "n": 1, "text": "one\ntwo\n"}, "b": {"id": 2}},
            {"a": {"id": 1, "n": "1", "text": "one\n\u{1b}[2J\u{202e}\n"}},
        ]);
        (diff.old_state, diff.new_state) = serde_json::from_value(states).unwrap();
        let actual: Vec<_> = build_diff_lines(&diff).iter().map(|line| format!("{}{}", line.sign, line.text)).collect();
        let escaped_line = r"+  \u{1b}[2J\u{202e}";
        let expected = [
            "@a",
            " id: 1",
            "-n: 1",
            "+n: \"1\"",
            " text:",
            "   one",
            "-  two",
            escaped_line,
            "@b (removed)",
            "-id: 2",
        ];
        assert_eq!(actual, expected);
    }
}
