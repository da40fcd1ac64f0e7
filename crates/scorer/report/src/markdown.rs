//! Renders `report.md`, a short report for a pull request or a wiki.

use std::io::{self, Write};

use understudy_core::escape::escape_line;

use crate::comparison;
use crate::{ReportData, gate, readiness, summary};

const MAX_LISTED_CLASSES: usize = 10;

pub fn write_report(data: &ReportData, writer: &mut dyn Write) -> io::Result<()> {
    let classes = readiness::rank_classes(data.promotion_status);
    let now = data.get_generation_time().format("%Y-%m-%d %H:%M UTC");
    writeln!(
        writer,
        "# Understudy report\n\n**{}.** {}, scored {now}.",
        readiness::format_headline(&classes),
        data.totals.scope
    )?;
    for change in data.threshold_changes {
        writeln!(writer, "\n> {}.", escape_markdown(&change.to_string()))?;
    }
    for notice in data.cluster_notices {
        writeln!(writer, "\n> {}.", escape_markdown(notice))?;
    }
    let rows = classes.iter().take(MAX_LISTED_CLASSES).map(|class| {
        let explanation = class
            .list_reasons()
            .fold(class.describe_next_step(), |explanation, reason| format!("{explanation} · {reason}"));
        vec![
            class.status.get_label().into(),
            class.class_status.class.to_string(),
            class.format_agreed_count(),
            class.format_lower_bound(),
            explanation,
        ]
    });
    write_table(writer, &["standing", "class", "agreed", "lower bound", "why"], rows)?;
    if classes.len() > MAX_LISTED_CLASSES {
        writeln!(writer, "\n{} more are in `report.html`.", classes.len() - MAX_LISTED_CLASSES)?;
    }
    for class in classes.iter().take(MAX_LISTED_CLASSES) {
        if let Some(config_entry) = &class.class_status.config_line {
            // Each line of the entry starts with a key and no value contains a line break, so no line can close the
            // code fence.
            writeln!(
                writer,
                "\nTo promote {}, add to `understudy.toml`:\n\n```toml\n{config_entry}\n```",
                escape_markdown(&class.class_status.class.to_string())
            )?;
        }
    }
    let comparison = &data.totals.comparison;
    writeln!(writer, "\n## Side by side\n\n{}", comparison.format_caption())?;
    write_table(
        writer,
        &comparison::COLUMNS,
        comparison.entries.iter().map(|entry| comparison.format_cells(entry).into()),
    )?;
    if !data.tools.is_empty() {
        writeln!(writer, "\n## At the gate")?;
        write_table(writer, &gate::COLUMNS, gate::format_rows(data))?;
    }
    for agent in &data.totals.agents {
        writeln!(writer, "\n## {}", escape_markdown(&agent.format_title()))?;
        write_table(writer, &summary::COLUMNS, agent.format_rows())?;
    }
    writeln!(
        writer,
        "\n`none` is where neither side has an action; it earns nothing.\n\n{}",
        data.totals.format_unscored_summary()
    )
}

/// Writes a Markdown table with escaped cells. Writes nothing if `rows` is empty.
fn write_table(writer: &mut dyn Write, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        writeln!(writer, "\n| {} |\n|{}", header.join(" | "), "---|".repeat(header.len()))?;
    }
    rows.try_for_each(|cells| {
        writeln!(writer, "| {} |", cells.iter().map(|cell| escape_markdown(cell)).collect::<Vec<_>>().join(" | "))
    })
}

/// Escapes Markdown and HTML in `raw`, and inserts zero-width spaces so that a Git host does not create links or
/// mentions from it.
fn escape_markdown(raw: &str) -> String {
    let mut escaped = String::new();
    for character in escape_line(raw).replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.").chars() {
        // Inside a word, as in `set_image` or `agent@version`, `_` and `@` are not markup.
        let is_inside_word = escaped.ends_with(char::is_alphanumeric);
        match character {
            '_' | '@' if is_inside_word => escaped.push(character),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '@' => escaped.push_str("@&#8203;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '!' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}
