//! Writes the data of the incident list as JSON `<script>` blocks, which `report.js` reads.
//!
//! Each batch of rows has two blocks. The first is the index that filtering needs, with each distinct string stored
//! once. The second contains the timelines. It is parsed only when the user expands a row, so that a long history loads
//! quickly.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use foldhash::HashMap;
use serde::Serialize;
use serde_json::ser::Formatter;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::danger::DangerKind;
use understudy_core::escape::escape_text;
use understudy_core::scoring::{VerdictFlag, VerdictReason, VerdictRow};

#[derive(Default, Serialize)]
struct FilterIndex<'a> {
    texts: Vec<&'a str>,
    ids: Vec<&'a str>,
    /// The start time of each row's incident, as a Unix timestamp in seconds.
    starts: Vec<i64>,
    /// For each row, one index into `texts` for each entry of `FIELDS` in `report.js`.
    cells: Vec<usize>,
}

/// A row's `(events, flags, reviews)`. Each event is its offset from the incident's start in seconds, and its text.
type RowTimeline = (Vec<(i64, String)>, Vec<VerdictFlag>, Vec<String>);

/// Writes the index block and the timeline block of `rows`.
pub fn write_data_blocks(rows: &[VerdictRow], mut writer: impl Write) -> io::Result<()> {
    let timelines: Vec<_> = rows.iter().map(build_timeline).collect();
    write!(writer, r#"<script type="application/json" class="index">"#)?;
    write_script_json(&build_filter_index(rows), &mut writer)?;
    write!(writer, "</script>\n<script type=\"application/json\">")?;
    write_script_json(&timelines, &mut writer)?;
    writeln!(writer, "</script>")
}

fn build_filter_index(rows: &[VerdictRow]) -> FilterIndex<'_> {
    let mut index = FilterIndex { texts: vec![""], ..FilterIndex::default() };
    let mut text_indexes = HashMap::default();
    for row in rows {
        index.ids.push(&row.incident_id);
        index.starts.push(row.started_at.timestamp());
        let proposed = if row.error.is_some() { "" } else { ActionKind::get_name_or_none(row.get_proposed_kind()) };
        let human = if row.steps.is_empty() && !row.verdict.is_scored() {
            ""
        } else {
            ActionKind::get_name_or_none(row.get_human_kind())
        };
        let danger = row.dangerous.map_or("", Into::into);
        let review_marker = if row.needs_review() { "review" } else { "" };
        let identity_fields = [&row.alertname, &row.cluster, row.get_namespace(), row.get_workload(), &row.agent];
        for text in identity_fields.into_iter().chain([
            proposed,
            human,
            row.verdict.into(),
            row.why.into(),
            danger,
            review_marker,
        ]) {
            let add_text = || {
                index.texts.push(text);
                index.texts.len() - 1
            };
            index.cells.push(if text.is_empty() { 0 } else { *text_indexes.entry(text).or_insert_with(add_text) });
        }
    }
    index
}

/// Returns a JSON object that maps the name of each verdict reason, flag and danger rule to its description.
pub(super) fn serialize_descriptions() -> String {
    fn list_descriptions<T: strum::VariantArray + Copy + Into<&'static str>>(
        describe: fn(T) -> &'static str,
    ) -> impl Iterator<Item = (&'static str, &'static str)> {
        T::VARIANTS.iter().map(move |&value| (value.into(), describe(value)))
    }
    let descriptions: BTreeMap<_, _> = list_descriptions(VerdictReason::description)
        .chain(list_descriptions(VerdictFlag::description))
        .chain(list_descriptions(DangerKind::description))
        .collect();
    let mut json = Vec::new();
    write_script_json(&descriptions, &mut json).expect("writing to a Vec cannot fail");
    String::from_utf8_lossy_owned(json)
}

fn build_timeline(row: &VerdictRow) -> RowTimeline {
    let to_offset_seconds = |at: Time| at.timestamp() - row.started_at.timestamp();
    let mut events =
        vec![(to_offset_seconds(row.proposed_at.unwrap_or(row.started_at)), format_line(row.format_agent_output()))];
    events.extend(row.steps.iter().map(|step| (to_offset_seconds(step.at), format_line(step))));
    let end_text = if row.why == VerdictReason::NoEndSeen { "Closed with no end seen" } else { "The alert ended" };
    events.extend(row.ended_at.map(|at| (to_offset_seconds(at), end_text.into())));
    events.sort_by_key(|(at, _)| *at);
    let original = row.original.map(|reason| format!("Before review: {} ({reason})", reason.to_verdict()));
    (events, row.flags.iter().copied().collect(), row.reviews.iter().map(ToString::to_string).chain(original).collect())
}

/// Formats one line of a timeline. The buffer is preallocated to avoid reallocation.
fn format_line(text: impl Display) -> String {
    let mut line = String::with_capacity(192);
    write!(line, "{text}").expect("writing to a String cannot fail");
    line
}

fn write_script_json(value: &impl Serialize, writer: impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(writer, ScriptSafeFormatter))?)
}

/// A JSON formatter for output inside a `<script>` element. It escapes `<`, the only character there that can start
/// HTML markup. It also escapes bidirectional control characters, because `report.js` displays these strings.
struct ScriptSafeFormatter;

impl Formatter for ScriptSafeFormatter {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        let text = match escape_text(text) {
            Cow::Owned(escaped) => Cow::Owned(escaped.replace('\\', r"\\")),
            unchanged => unchanged,
        };
        match text.contains('<') {
            true => writer.write_all(text.replace('<', "\\u003c").as_bytes()),
            false => writer.write_all(text.as_bytes()),
        }
    }
}
