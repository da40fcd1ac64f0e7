//! Finds secrets in tables: in the cell after a secret name, or in a column whose header is a secret name.

use std::ops::Range;

use crate::diagnostics::{is_identifier, is_status_or_reference};
use crate::names::{contains_word, is_secret_name};

const BORDER_CHARACTERS: [char; 4] = ['|', '│', '┃', '║'];
/// Columns with these headers contain the name of a Kubernetes Secret or an authentication method.
const NON_SECRET_COLUMNS: &str = "secret auth";

/// Returns the byte ranges of the table cells in `text` that contain a secret.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    // Track the current table's column count and the indexes of the columns whose header is a secret name.
    let (mut column_count, mut secret_columns) = (0, Vec::new());
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        if is_separator_line(line) {
            continue;
        }
        let cells = split_cells(line);
        let is_first_row = std::mem::replace(&mut column_count, cells.len()) != cells.len();
        if is_first_row {
            secret_columns.clear();
        }
        let mut values: Vec<&str> = secret_columns.iter().map(|&index| cells[index]).collect();
        let may_be_header =
            secret_columns.is_empty() && cells.len() > 1 && cells.iter().all(|cell| is_identifier(cell));
        let is_underlined = lines.peek().is_some_and(|next_line| is_separator_line(next_line));
        let is_certain_header = may_be_header && is_first_row && (cells.len() > 2 || is_underlined);
        if may_be_header {
            // Skip the first column unless this is certainly a header: in a name-value table, it contains the names.
            let indexes = usize::from(!is_certain_header)..cells.len();
            secret_columns.extend(indexes.filter(|&index| {
                is_secret_name_cell(cells[index]) && !contains_word(NON_SECRET_COLUMNS, cells[index])
            }));
        }
        let has_borders = line.contains(BORDER_CHARACTERS);
        // A borderless row with more than two cells is a listing, such as the output of `kubectl get secrets`.
        if !is_certain_header && (has_borders || cells.len() == 2) {
            values.extend(cells.windows(2).filter(|pair| is_secret_name_cell(pair[0])).map(|pair| pair[1]));
        }
        values.retain(|value| !is_status_or_reference(value) && (has_borders || !value.contains(' ')));
        secrets.extend(values.into_iter().filter_map(|value| text.substr_range(value)).map(Range::from));
    }
    secrets
}

fn is_secret_name_cell(cell: &str) -> bool {
    let is_name_character = |character: char| character.is_ascii_alphanumeric() || "_-. ".contains(character);
    cell.len() <= 64 && cell.matches(' ').count() <= 1 && cell.chars().all(is_name_character) && is_secret_name(cell)
}

/// Returns whether `line` is a separator such as `|---|---|` or `+----+`.
fn is_separator_line(line: &str) -> bool {
    let is_separator_character =
        |character: char| "|+-=: \t".contains(character) || ('\u{2500}'..='\u{257f}').contains(&character);
    line.trim().len() >= 3 && line.chars().all(is_separator_character)
}

/// Splits `line` at border characters if it has any, otherwise at tabs or runs of spaces, otherwise at commas.
fn split_cells(line: &str) -> Vec<&str> {
    let line = line.trim();
    let cells: Vec<_> = if line.contains(BORDER_CHARACTERS) {
        line.trim_matches(BORDER_CHARACTERS).split(BORDER_CHARACTERS).collect()
    } else if line.contains([' ', '\t']) {
        line.split('\t').flat_map(|part| part.split("  ")).filter(|cell| !cell.is_empty()).collect()
    } else {
        line.split(',').collect()
    };
    cells.into_iter().map(|cell| cell.trim().trim_matches(['"', '`'])).collect()
}
