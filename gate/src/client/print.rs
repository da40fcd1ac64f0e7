//! Prints writes and command results to the terminal.

use std::io::{self, Write as Output};

use comfy_table::{Table, presets};
use serde_json::Value;
use understudy_core::escape::escape_line;
use understudy_gate_engine::{StopRecord, WriteRecord};

use crate::formatting::{self, DiffLine, format_title};

pub fn print_write_list(writes: &[WriteRecord], stop: Option<StopRecord>, output: &mut impl Output) -> io::Result<()> {
    if let Some(StopRecord { by, reason, .. }) = stop {
        writeln!(output, "{by} has stopped all writes: {}", escape_line(&reason))?;
    }
    if writes.is_empty() {
        return writeln!(output, "Nothing needs a decision.");
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["KEY", "STATUS", "PROPOSED (UTC)", "BY", "WRITE"]);
    for write in writes {
        let proposed_at = write.call.at.format("%F %R").to_string();
        table.add_row([
            write.get_key().into(),
            write.status.to_string(),
            proposed_at,
            write.caller.clone(),
            format_title(write),
        ]);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(output, "{}", table.trim_fmt())
}

pub fn print_write(write: &WriteRecord, track_record: Option<String>, output: &mut impl Output) -> io::Result<()> {
    writeln!(
        output,
        "{} [{}]\n{}: {}\n",
        format_title(write),
        write.side_effect,
        write.status,
        escape_line(&write.detail)
    )?;
    for warning in formatting::list_warnings(write) {
        writeln!(output, "Warning: {warning}")?;
    }
    for DiffLine { sign, text } in write.plan.iter().flat_map(|plan| formatting::build_diff_lines(&plan.diff)) {
        writeln!(output, "{sign} {text}")?;
    }
    writeln!(output)?;
    for (label, text) in formatting::list_properties(write, track_record) {
        writeln!(output, "{label:14}{text}")?;
    }
    writeln!(output, "{:14}{}", "Arguments", escape_line(&write.call.arguments.to_string()))
}

pub fn print_results(results: &[Value], output: &mut impl Output) -> io::Result<()> {
    for result in results {
        let text = |field: &str| result[field].as_str().map(|text| escape_line(text).into_owned());
        let (status, detail) = match text("error") {
            Some(error) => ("not done".into(), Some(error)),
            None => (text("status").unwrap_or_default(), text("detail")),
        };
        writeln!(output, "{}  {status}: {}", text("idempotency_key").unwrap_or_default(), detail.unwrap_or_default())?;
    }
    Ok(())
}
