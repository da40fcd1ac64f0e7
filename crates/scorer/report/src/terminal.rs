//! Renders the tables that the scorer prints to the terminal.

use std::io::{self, Write};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use understudy_core::escape::escape_line;
use understudy_core::scoring::VerdictRow;

use crate::{ReportData, readiness, summary};

const MAX_LISTED_CLASSES: usize = 8;

/// Writes each agent's verdict counts, the highest-ranked classes, warnings, and a summary of the unscored rows.
pub fn write_overview(data: &ReportData, writer: &mut impl Write) -> io::Result<()> {
    writeln!(writer, "{}.", data.totals.scope)?;
    for agent in &data.totals.agents {
        let mut verdict_table = build_table(summary::COLUMNS, agent.format_rows());
        verdict_table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        writeln!(writer, "\n{}\n{}", escape_line(&agent.format_title()), verdict_table.trim_fmt())?;
    }
    let classes = readiness::rank_classes(data.promotion_status);
    writeln!(writer, "\n{}.", readiness::format_headline(&classes))?;
    if !classes.is_empty() {
        let rows = classes.iter().take(MAX_LISTED_CLASSES).map(|class| {
            let (status, name) = (class.status.get_label().into(), &class.class_status.class);
            vec![
                status,
                name.action_kind.to_string(),
                name.format_scope(),
                name.agent.to_string(),
                class.format_agreed_count(),
                class.format_lower_bound(),
                class.describe_next_step(),
            ]
        });
        writeln!(writer, "{}", build_table(["", "action", "in", "agent", "agreed", "bound", ""], rows).trim_fmt())?;
    }
    for class in &classes {
        for message in &class.class_status.ignored_lines {
            writeln!(writer, "{}: {message}.", escape_line(&class.class_status.class.to_string()))?;
        }
    }
    for notice in data.cluster_notices {
        writeln!(writer, "\n{}.", escape_line(notice))?;
    }
    writeln!(writer, "\n{}", data.totals.format_unscored_summary())
}

/// Writes `rows` as a table for a reviewer, with each row's danger rule and review flags.
pub fn write_review_table(rows: &[&VerdictRow], writer: &mut impl Write) -> io::Result<()> {
    let rows = rows.iter().map(|row| {
        let danger = row.dangerous.map(|danger| format!("DANGEROUS: {danger}"));
        let flags = row.flags.iter().filter(|flag| flag.needs_review()).map(ToString::to_string);
        let notes: Vec<_> = [format!("{} ({})", row.verdict, row.why)].into_iter().chain(danger).chain(flags).collect();
        vec![
            row.incident_id.to_string(),
            row.started_at.format("%m-%d %H:%M").to_string(),
            row.agent.to_string(),
            row.proposal.as_ref().map_or("nothing".into(), ToString::to_string),
            row.steps.last().map_or("nothing".into(), |step| step.action.to_string()),
            notes.join(", "),
        ]
    });
    writeln!(
        writer,
        "{}",
        build_table(["incident", "began", "agent", "proposed", "on-call", "verdict"], rows).trim_fmt()
    )
}

fn build_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_header(header);
    table.add_rows(rows.map(|cells| cells.iter().map(|cell| escape_line(cell).into_owned()).collect::<Vec<_>>()));
    table
}
