//! Implements the scoring and reporting subcommands, one per module.

pub mod actions;
pub mod check;
pub mod explain;
pub mod review;
pub mod score;

use std::io::{self, Write};

use understudy_core::escape::escape_line;
use understudy_core::scoring::VerdictRow;

/// Prints the new and previous verdict of each `(old, new)` pair in `rows`, after a ruling or a note.
pub fn print_verdict_changes<'a>(rows: impl Iterator<Item = (&'a VerdictRow, &'a VerdictRow)>) -> io::Result<()> {
    for (old, new) in rows {
        let danger_suffix =
            if old.dangerous.is_some() && new.dangerous.is_none() { "; no longer marked dangerous" } else { "" };
        let change = format!("{} ({}), was {} ({}){danger_suffix}", new.verdict, new.why, old.verdict, old.why);
        writeln!(io::stdout(), "{}", escape_line(&format!("{} {}: {change}", new.incident_id, new.agent)))?;
    }
    Ok(())
}
