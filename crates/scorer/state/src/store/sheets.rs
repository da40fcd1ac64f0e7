//! Decides which rows of the notes sheets are in force.
//!
//! Reading a sheet again replaces all of its rows. If several sheets have rows about the same incident, those of the
//! sheet that was read last apply, so a corrected copy can be saved under another name.

use foldhash::HashMap;
use understudy_core::Time;
use understudy_core::evidence::Note;
use understudy_core::target::Target;

use crate::database::notes::SheetNote;

/// The sheet name of notes from standard input, which successive runs do not share.
const STANDARD_INPUT: &str = "-";

/// A cluster, and either an incident id or a target and a time.
type NoteSubject<'a> = (&'a str, Option<&'a str>, Option<&'a Target>, Option<Time>);

/// The rows of all sheets, in the order in which they were last read.
#[derive(Clone)]
pub struct NoteSheets(Vec<SheetNote>);

impl NoteSheets {
    pub fn new(rows: Vec<SheetNote>) -> Self {
        Self(rows)
    }

    pub fn as_rows(&self) -> &[SheetNote] {
        &self.0
    }

    /// Replaces the rows of `sheet` in `cluster` with `notes`, and returns how many subjects it no longer has a row for.
    pub fn replace_sheet(&mut self, cluster: &str, sheet: &str, notes: &[Note]) -> usize {
        let rows: Vec<_> = notes
            .iter()
            .map(|note| SheetNote { cluster: cluster.into(), sheet: sheet.into(), note: note.clone() })
            .collect();
        let subjects = group_by_subject(&rows);
        let is_replaced = |row: &mut SheetNote| {
            row.cluster == cluster
                && row.sheet == sheet
                && (sheet != STANDARD_INPUT || subjects.contains_key(&get_subject(row)))
        };
        let replaced_rows: Vec<_> = self.0.extract_if(.., is_replaced).collect();
        let removed_count =
            group_by_subject(&replaced_rows).keys().filter(|subject| !subjects.contains_key(subject)).count();
        self.0.extend(rows);
        removed_count
    }

    /// Returns the rows that are in force.
    pub fn list_effective(&self) -> Vec<&SheetNote> {
        let last_sheets: HashMap<_, _> = self.0.iter().map(|row| (get_subject(row), &row.sheet)).collect();
        self.0.iter().filter(|row| *last_sheets[&get_subject(row)] == row.sheet).collect()
    }

    /// Returns the notes that are in force in only one of `self` and `other`.
    pub fn list_differences<'a>(&'a self, other: &'a Self) -> Vec<&'a Note> {
        let [left, right] = [self, other].map(|sheets| group_by_subject(sheets.list_effective()));
        let is_changed = |subject: &NoteSubject| left.get(subject) != right.get(subject);
        left.iter()
            .chain(&right)
            .filter(|(subject, _)| is_changed(subject))
            .flat_map(|(_, notes)| notes)
            .copied()
            .collect()
    }
}

fn get_subject(SheetNote { cluster, note, .. }: &SheetNote) -> NoteSubject<'_> {
    match &note.incident_id {
        Some(incident_id) => (cluster, Some(incident_id), None, None),
        None => (cluster, None, note.target.as_ref(), note.at),
    }
}

fn group_by_subject<'a>(rows: impl IntoIterator<Item = &'a SheetNote>) -> HashMap<NoteSubject<'a>, Vec<&'a Note>> {
    let mut groups = HashMap::<_, Vec<_>>::default();
    rows.into_iter().for_each(|row| groups.entry(get_subject(row)).or_default().push(&row.note));
    groups
}
