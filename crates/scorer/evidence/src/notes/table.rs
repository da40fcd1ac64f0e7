//! Parses CSV or JSON text into note rows.

use std::cmp::Reverse;

use serde_json::{Map, Value, value::RawValue};

use super::columns::{ColumnTitle, NoteRow, describe_missing_column, is_notes_header};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The number of leading lines that are searched for the header, which may follow a heading or other text.
const MAX_HEADER_SEARCH_LINES: usize = 30;

/// Each row with its line number. The row is `None` if it is malformed.
type NumberedRows = Vec<(u64, Option<NoteRow>)>;

pub fn is_notes_table(head: &str) -> bool {
    let mut first_lines = head.lines().take(MAX_HEADER_SEARCH_LINES);
    if !is_json(head) {
        return find_header(head).is_some();
    }
    let first_object =
        head.find('{').and_then(|offset| serde_json::Deserializer::from_str(&head[offset..]).into_iter().next()?.ok());
    let object = first_object.or_else(|| first_lines.find_map(|line| serde_json::from_str(line).ok()));
    // Ignore the `id` key, because many unrelated JSON formats have `id` together with `kind` or `action`.
    let is_distinctive = |key: &&String| key.as_str() != "id";
    object.is_some_and(|object: Map<String, Value>| {
        is_notes_header(
            object.keys().filter(is_distinctive).filter_map(|key| ColumnTitle::parse(key)).collect::<Vec<_>>().iter(),
        )
    })
}

pub fn parse_rows(text: &str) -> NumberedRows {
    if is_json(text) { parse_json_rows(text) } else { parse_csv_rows(text) }
}

fn is_json(text: &str) -> bool {
    let mut line_counter = text.lines().map(str::trim_start).filter(|line| !is_ignored_line(line));
    line_counter.next().is_some_and(|line| line.starts_with('{') || line.starts_with("[{") || line.trim_end() == "[")
}

/// Returns true for a blank line, a comment or a Markdown code fence.
fn is_ignored_line(line: &str) -> bool {
    line.trim().is_empty() || ["#", "//", "```"].iter().any(|prefix| line.starts_with(prefix))
}

/// Returns the separator, the column titles and the byte offset of the header.
fn find_header(text: &str) -> Option<(u8, Vec<Option<ColumnTitle>>, usize)> {
    list_header_candidates(text).find(|(_, titles, _)| is_notes_header(titles.iter().flatten()))
}

/// Splits each of the first `MAX_HEADER_SEARCH_LINES` lines with each of the `SEPARATORS`.
fn list_header_candidates(text: &str) -> impl Iterator<Item = (u8, Vec<Option<ColumnTitle>>, usize)> {
    let starts = [0].into_iter().chain(text.match_indices(['\n', '\r']).map(|(offset, _)| offset + 1));
    starts.filter(|&offset| !text[offset..].starts_with(['\n', '\r'])).take(MAX_HEADER_SEARCH_LINES).flat_map(
        move |start| {
            SEPARATORS.into_iter().filter_map(move |separator| {
                let record = build_csv_reader(&text[start..], separator).into_records().next()?.ok()?;
                Some((separator, record.iter().map(ColumnTitle::parse).collect(), start))
            })
        },
    )
}

/// Finds the line with the most recognized titles among those that lack one required column, and describes that column.
pub fn find_missing_column(text: &str) -> Option<String> {
    let candidates = list_header_candidates(text).filter(|_| !is_json(text)).filter_map(|(_, titles, start)| {
        Some((Reverse(titles.iter().flatten().count()), start, describe_missing_column(titles.iter().flatten())?))
    });
    let (_, start, problem) = candidates.min()?;
    Some(format!("the header on line {} has {problem}", LineCounter::new(text).get_line_number(start)))
}

fn build_csv_reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn parse_csv_rows(text: &str) -> NumberedRows {
    let Some((separator, titles, start)) = find_header(text) else { return Vec::new() };
    let mut line_counter = LineCounter::new(text);
    let mut records = build_csv_reader(&text[start..], separator).into_records().flatten();
    let header = records.next().unwrap_or_default();
    let row = |record: csv::StringRecord| {
        let offset = start + record.position().map_or(0, |position| position.byte() as usize);
        let line = line_counter.get_line_number(text.len() - text[offset..].trim_start_matches(['\n', '\r']).len());
        let mut cells: Vec<String> = record.iter().map(Into::into).collect();
        // Unquoted text such as "restarted, then rolled back" is split into extra cells, so join them again.
        if cells.iter().skip(titles.len()).any(|cell| !cell.trim().is_empty()) {
            if !titles.last()?.as_ref().is_some_and(ColumnTitle::is_free_text) {
                return Some((line, None));
            }
            let joined_cells = cells.split_off(titles.len() - 1).join(",");
            cells.push(joined_cells);
        }
        let row =
            NoteRow::new(titles.iter().zip(&cells).filter_map(|(title, cell)| Some((title.clone()?, cell.as_str()))));
        (!row.is_blank() && record != header).then_some((line, Some(row)))
    };
    records.filter_map(row).collect()
}

fn parse_json_rows(text: &str) -> NumberedRows {
    let mut line_counter = LineCounter::new(text);
    let parsed_objects = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let parsed_objects =
        parsed_objects.or_else(|| serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok());
    let objects: Vec<&str> = match parsed_objects {
        Some(objects) => objects.into_iter().map(RawValue::get).collect(),
        None => text
            .lines()
            .filter(|line| !is_ignored_line(line))
            .map(|line| line.trim_end().trim_end_matches(','))
            .collect(),
    };
    let find_offset = |object: &str| text.substr_range(object).map_or(0, |range| range.start);
    objects
        .into_iter()
        .map(|object| (line_counter.get_line_number(find_offset(object)), parse_json_row(object)))
        .collect()
}

fn parse_json_row(object: &str) -> Option<NoteRow> {
    let mut fields: Map<String, Value> = serde_json::from_str(object).ok()?;
    // `action` may be an object in the format of an agent's proposal, so flatten its fields into the row.
    if let Some(Value::Object(action)) = fields.get("action").cloned() {
        fields.extend(action);
    }
    let to_cell_text =
        |value: &Value| value.as_str().map(Into::into).or_else(|| value.as_number().map(ToString::to_string));
    let cells: Vec<(ColumnTitle, String)> =
        fields.iter().filter_map(|(key, value)| ColumnTitle::parse(key).zip(to_cell_text(value))).collect();
    Some(NoteRow::new(cells.iter().map(|(title, cell)| (title.clone(), cell.as_str()))))
}

/// Converts byte offsets into 1-based line numbers. The offsets must be passed in non-decreasing order.
struct LineCounter<'a> {
    text: &'a [u8],
    line_terminator: u8,
    offset: usize,
    line_number: u64,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text: text.as_bytes(),
            line_terminator: if text.contains('\n') { b'\n' } else { b'\r' },
            offset: 0,
            line_number: 1,
        }
    }

    fn get_line_number(&mut self, offset: usize) -> u64 {
        self.line_number += memchr::memchr_iter(self.line_terminator, &self.text[self.offset..offset]).count() as u64;
        self.offset = offset;
        self.line_number
    }
}
