//! Parses resolution notes: CSV or JSON records in which on-call states what fixed each incident.

mod columns;
mod keywords;
mod phrase;
mod table;
mod timestamp;

use std::path::Path;
use std::sync::Arc;

use understudy_core::action::{Action, ActionKind};
use understudy_core::evidence::{EvidenceLocation, Note};
use understudy_core::kubernetes::names::is_object_name;
use understudy_core::target::Target;

use crate::FileReport;
use columns::{ColumnKind, NoteRow};
pub use phrase::parse_actions;
use timestamp::{DateOrder, TimeRange};

/// The size limit of a notes file, far above the size of decades of incidents.
pub(crate) const MAX_FILE_BYTES: usize = 64 << 20;
/// The maximum number of per-row warnings to report. Further warnings are only counted.
const MAX_ROW_WARNINGS: usize = 10;

/// Returns true if `head`, the first bytes of a file, is the start of resolution notes.
pub(crate) fn is_notes_file(head: &[u8]) -> bool {
    table::is_notes_table(&String::from_utf8_lossy(head))
}

/// Describes the missing column if `head` is the start of a notes sheet that lacks one required column.
pub(crate) fn find_missing_column(head: &[u8]) -> Option<String> {
    table::find_missing_column(&String::from_utf8_lossy(head))
}

/// Parses `text`, the contents of `path`, into redacted notes. Invalid rows are skipped and listed in the report.
pub(crate) fn parse_notes(path: &Path, text: &[u8]) -> (Vec<Note>, FileReport) {
    let (rows, file) = (table::parse_rows(&String::from_utf8_lossy(text)), Arc::<str>::from(path.to_string_lossy()));
    let iter_valid_rows = || rows.iter().filter_map(|(_, row)| row.as_ref());
    let mut clusters = iter_valid_rows().filter_map(|row| row.get(ColumnKind::Cluster)).map(str::to_lowercase);
    let mut parser = SheetParser {
        date_order: DateOrder::infer_from_dates(iter_valid_rows().filter_map(NoteRow::get_timestamp_text)),
        has_multiple_clusters: clusters
            .next()
            .is_some_and(|first_cluster| clusters.any(|other_cluster| other_cluster != first_cluster)),
        missing_zone_count: 0,
    };
    let (mut notes, mut row_warnings) = (Vec::new(), Vec::new());
    for (line, row) in &rows {
        let origin = EvidenceLocation { file: file.clone(), line: *line };
        let row_notes =
            row.as_ref().ok_or_else(|| "the row is malformed".into()).and_then(|row| parser.parse_row(row, origin));
        match row_notes {
            Ok(mut row_notes) => {
                row_notes.iter_mut().for_each(understudy_redact::redact_note);
                if row_notes
                    .iter()
                    .filter_map(|note| note.action.as_ref())
                    .any(|action| action.kind == ActionKind::Unclear)
                {
                    row_warnings.push(format!("line {line} is unclear; use e.g. \"rolled back\" or \"scaled to 5\""));
                }
                notes.extend(row_notes);
            }
            Err(error) => row_warnings.push(format!("line {line} is skipped: {error}")),
        }
    }
    let mut warnings: Vec<String> = row_warnings.iter().take(MAX_ROW_WARNINGS).cloned().collect();
    warnings.extend(
        row_warnings
            .len()
            .checked_sub(MAX_ROW_WARNINGS + 1)
            .map(|omitted_count| format!("and {} more", omitted_count + 1)),
    );
    if parser.missing_zone_count > 0 {
        warnings.push(format!(
            "{} without a time zone, which match only if the workload had one incident that day; \
             add the time zone to the column title, such as \"time (UTC)\"",
            parser.missing_zone_count
        ));
    }
    let entry_count = rows.len() as u64;
    (notes, FileReport { warnings, ..FileReport::new(path, "resolution notes", entry_count) })
}

/// The parsing state that all rows of a file share.
struct SheetParser {
    date_order: Option<DateOrder>,
    /// True if the rows name more than one cluster, in which case workload names may be ambiguous.
    has_multiple_clusters: bool,
    missing_zone_count: u64,
}

impl SheetParser {
    /// Parses `row` into one note per step, or into one note without an action if nothing was done.
    fn parse_row(&mut self, row: &NoteRow, origin: EvidenceLocation) -> Result<Vec<Note>, String> {
        let text = row.get(ColumnKind::Fix).or(row.get(ColumnKind::Comment)).ok_or("the action column is empty")?;
        let (id, named_target) = (parse_incident_id(row), parse_target(row));
        let time_range = row.get_timestamp_text().map(|time| timestamp::parse_timestamp(&time, self.date_order));
        let validated_target = self.validate_target(named_target.as_ref(), time_range.as_ref());
        let time_range = time_range.and_then(Result::ok);

        // An ID that is not 12 hex digits may be a ticket number, so also match by workload and time.
        let is_runner_incident_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let subjects = match (id, validated_target) {
            (Ok(Some(id)), _) if is_runner_incident_id(&id) => vec![(Some(id.to_lowercase()), None)],
            (Ok(Some(id)), Ok(target)) => vec![(Some(id), None), (None, Some(target))],
            (Ok(Some(id)), Err(_)) => vec![(Some(id), None)],
            (_, Ok(target)) => vec![(None, Some(target))],
            (Err(error), Err(_)) | (Ok(None), Err(error)) => return Err(error),
        };
        self.missing_zone_count +=
            u64::from(subjects[0].0.is_none() && time_range.is_some_and(|time_range| time_range.is_zone_missing));

        let subject = named_target.unwrap_or_default();
        let mut actions = parse_actions(text, &subject);
        if row.get_free_texts().any(|cell| cell != text && phrase::mentions_other_step(cell, &actions)) {
            actions.push(Action::new(ActionKind::Unclear, subject));
        }
        actions.iter_mut().try_for_each(|action| fill_missing_arguments(action, row))?;
        let actions: Vec<_> = if actions.is_empty() { vec![None] } else { actions.into_iter().map(Some).collect() };
        let build_note = |(incident_id, target): &(Option<String>, Option<Target>), action: &Option<Action>| Note {
            incident_id: incident_id.clone(),
            target: target.clone(),
            at: time_range.map(|time_range| time_range.latest),
            not_before: time_range.and_then(|time_range| time_range.earliest),
            action: action.clone(),
            author: row.get(ColumnKind::Author).unwrap_or("on-call").into(),
            origin: origin.clone(),
        };
        Ok(subjects.iter().flat_map(|subject| actions.iter().map(|action| build_note(subject, action))).collect())
    }

    /// Returns `named_target` if it and `time_range` are sufficient to identify an incident, and otherwise the reason.
    fn validate_target(
        &self,
        named_target: Option<&Target>,
        time_range: Option<&Result<TimeRange, String>>,
    ) -> Result<Target, String> {
        let target = named_target.ok_or("the row has neither an incident ID nor a workload")?;
        if target.namespace.is_none() && target.workload_kind.is_none() {
            return Err(format!("workload `{}` has no namespace; use NAMESPACE/NAME", target.workload));
        }
        if let Some(name) = target.namespace.iter().chain([&target.workload]).find(|name| !is_object_name(name)) {
            return Err(format!("`{name}` is not a valid namespace or workload name"));
        }
        if self.has_multiple_clusters {
            return Err("the sheet covers multiple clusters; add the incident ID or use one sheet per cluster".into());
        }
        time_range.ok_or("the row has neither an incident ID nor a time")?.clone().map(|_| target.clone())
    }
}

fn parse_incident_id(row: &NoteRow) -> Result<Option<String>, String> {
    let Some(id) = row.get(ColumnKind::Incident).map(|id| id.trim_start_matches(['\'', '=']).trim_matches('"')) else {
        return Ok(None);
    };
    match id.contains("E+") || id.contains("e+") {
        true => Err(format!("the spreadsheet converted the incident ID to the number {id}; format the column as text")),
        false => Ok(Some(id.into())),
    }
}

/// Parses the target from the workload column (`checkout`, `shop/checkout`, `deploy/checkout` or `node/worker-1`) and
/// the namespace column, or else from the node column.
fn parse_target(row: &NoteRow) -> Option<Target> {
    let Some(workload) = row.get(ColumnKind::Workload).map(str::to_lowercase) else {
        return row.get(ColumnKind::Node).map(|node| Target::new_node(&node.to_lowercase()));
    };
    let parts: Vec<&str> = workload.split('/').map(str::trim).collect();
    let (name, qualifiers) = parts.split_last()?;
    if qualifiers == ["node"] {
        return Some(Target::new_node(name));
    }
    let inline_namespace =
        qualifiers.iter().find(|part| !phrase::WORKLOAD_KIND_WORDS.contains(part)).map(|&part| part.to_owned());
    let namespace = inline_namespace.or(row.get(ColumnKind::Namespace).map(str::to_lowercase)).map(Into::into);
    Some(Target { namespace, workload: (*name).into(), workload_kind: None })
}

/// Sets the missing arguments of `action` from the replicas, revision and image columns of `row`.
fn fill_missing_arguments(action: &mut Action, row: &NoteRow) -> Result<(), String> {
    let parse_column = |column| row.get(column).map(parse_integer).transpose();
    let arguments = &mut action.arguments;
    match action.kind {
        ActionKind::Scale if arguments.replicas.is_none() => arguments.replicas = parse_column(ColumnKind::Replicas)?,
        ActionKind::Rollback if arguments.revision.is_none() => {
            arguments.revision = parse_column(ColumnKind::Revision)?.map(Into::into)
        }
        ActionKind::SetImage if arguments.image.is_none() => {
            arguments.image = row.get(ColumnKind::Image).map(Into::into)
        }
        _ => {}
    }
    Ok(())
}

/// Parses an integer that a spreadsheet may have formatted as `5.0`, `5,00` or `5.00E+00`. Rejects `5.000` and `5,000`,
/// which may mean either 5 or 5000.
fn parse_integer(cell: &str) -> Result<u32, String> {
    let number =
        cell.replace(',', ".").parse::<f64>().ok().filter(|_| !cell.ends_with(".000") && !cell.ends_with(",000"));
    let integer = number.filter(|&number| f64::from(number as u32) == number);
    integer.map(|number| number as u32).ok_or_else(|| format!("`{cell}` is not an unambiguous non-negative integer"))
}
