//! Writes `verdicts.csv` and `summary.csv`.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use understudy_core::action::ActionKind;
use understudy_core::escape::escape_text;
use understudy_core::scoring::{Verdict, VerdictRow};
use understudy_core::time;

use crate::ReportTotals;

/// A function that appends one column's value for a row to the cell buffer.
type CellFormatter = fn(&VerdictRow, &mut String);

const VERDICT_COLUMNS: [(&str, CellFormatter); 24] = [
    ("incident_id", |row, cell| cell.push_str(&row.incident_id)),
    ("agent", |row, cell| cell.push_str(&row.agent)),
    ("started_at", |row, cell| cell.push_str(&time::format_timestamp(&row.started_at))),
    ("alertname", |row, cell| cell.push_str(&row.alertname)),
    ("cluster", |row, cell| cell.push_str(&row.cluster)),
    ("namespace", |row, cell| cell.push_str(row.get_namespace())),
    ("workload", |row, cell| cell.push_str(row.get_workload())),
    ("proposed_kind", |row, cell| append_items(cell, row.get_proposed_kind().map(ActionKind::as_str))),
    ("human_kind", |row, cell| append_items(cell, row.get_human_kind().map(ActionKind::as_str))),
    ("verdict", |row, cell| cell.push_str(row.verdict.into())),
    ("why", |row, cell| cell.push_str(row.why.into())),
    ("dangerous", |row, cell| append_items(cell, row.dangerous)),
    ("flags", |row, cell| append_items(cell, &row.flags)),
    ("proposal", |row, cell| append_items(cell, &row.proposal)),
    ("human_steps", |row, cell| append_items(cell, row.steps.iter().map(|step| &step.action))),
    ("actor", |row, cell| append_items(cell, row.steps.last().map(|step| &step.actor))),
    ("source", |row, cell| append_items(cell, row.steps.last().map(|step| step.source))),
    ("ended_at", |row, cell| append_items(cell, row.ended_at.as_ref().map(time::format_timestamp))),
    ("agent_version", |row, cell| cell.push_str(&row.agent_version)),
    ("tokens", |row, cell| append_items(cell, row.tokens)),
    ("reason", |row, cell| cell.push_str(&row.reason)),
    ("error", |row, cell| append_items(cell, &row.error)),
    ("original_verdict", |row, cell| append_items(cell, row.original.map(|reason| reason.to_verdict()))),
    ("review", |row, cell| append_items(cell, &row.reviews)),
];

pub fn write_verdicts_header(mut writer: impl Write) -> io::Result<()> {
    writeln!(writer, "{}", VERDICT_COLUMNS.map(|(name, _)| name).join(","))
}

/// Writes `rows` as lines of `verdicts.csv`, without the header.
pub fn write_verdicts(rows: &[VerdictRow], writer: impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(writer);
    // Writing a complete `ByteRecord` uses the CSV writer's fast path.
    let (mut record, mut cell) = (csv::ByteRecord::new(), String::new());
    for row in rows {
        record.clear();
        for (_, format_cell) in VERDICT_COLUMNS {
            cell.clear();
            format_cell(row, &mut cell);
            record.push_field(escape_cell(&mut cell).as_bytes());
        }
        csv.write_byte_record(&record)?;
    }
    csv.flush()
}

/// Writes `summary.csv`, which has one line for each agent version, cluster and action kind.
pub fn write_summary(totals: &ReportTotals, writer: impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(writer);
    let header = ["agent", "agent_version", "cluster", "action_kind"].into_iter();
    csv.write_record(header.chain(Verdict::ALL.map(Into::into)).chain(["agreement"]))?;
    for agent in &totals.agents {
        for (kind, verdict_counts) in agent.list_counts_by_kind() {
            for name in [agent.agent, agent.version, agent.cluster, kind] {
                csv.write_field(escape_cell(&mut name.into()))?;
            }
            let rate = verdict_counts.compute_agreement_rate().map_or_default(|rate| format!("{rate:.4}"));
            csv.write_record(
                Verdict::ALL.map(|verdict| verdict_counts.get_count(verdict).to_string()).into_iter().chain([rate]),
            )?;
        }
    }
    csv.flush()
}

/// Appends `items` to `cell`, separated by semicolons.
fn append_items(cell: &mut String, items: impl IntoIterator<Item = impl Display>) {
    for item in items {
        write!(cell, "{}{item}", if cell.is_empty() { "" } else { "; " }).expect("writing to a String cannot fail");
    }
}

/// Escapes control characters in `cell`, and prepends an apostrophe if a spreadsheet would evaluate it as a formula.
fn escape_cell(cell: &mut String) -> &str {
    if let Cow::Owned(escaped) = escape_text(cell) {
        *cell = escaped;
    }
    if cell.starts_with(['\t', '\r', '\n'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        cell.insert(0, '\'');
    }
    cell
}
