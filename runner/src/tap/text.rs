//! Applies a plan to the text of a YAML file. It relies on indentation and does not parse the YAML, so the caller must
//! verify the result.

use std::ops::Range;

use serde_json::Value;

use super::plan::{RouteLayout, TapPlan};

/// Returns `original` with `plan` applied, or `None` if its formatting is not supported.
pub fn apply_plan(plan: &TapPlan, original: &str) -> Option<String> {
    let mut lines: Vec<String> = original.lines().map(Into::into).collect();
    let receivers = find_entry_lines(&lines, 0..lines.len(), "receivers")?;
    extend_sequence(&mut lines, receivers, &plan.receiver, None)?;

    let route = find_entry_lines(&lines, 0..lines.len(), "route")?;
    let route_body = route.start + 1..route.end;
    let margin = " ".repeat(lines[route_body.clone()].iter().find_map(|line| measure_indent(line))?);
    let routes = find_entry_lines(&lines, route_body, "routes").unwrap_or_else(|| {
        lines.insert(route.end, format!("{margin}routes:"));
        route.end..route.end + 1
    });
    if plan.layout == RouteLayout::Nested {
        let tap = render_sequence_item(&plan.tap_route, margin.len());
        lines[routes.start].insert_str(margin.len(), "- ");
        for line in lines[routes.start + 1..routes.end].iter_mut().filter(|line| !line.is_empty()) {
            line.insert_str(0, "  ");
        }
        lines.splice(routes.start..routes.start, [format!("{margin}routes:")].into_iter().chain(tap));
    } else {
        extend_sequence(
            &mut lines,
            routes,
            &plan.tap_route,
            (plan.layout == RouteLayout::Fallback).then_some(&plan.fallback_route),
        )?;
    }
    let newline = if original.contains("\r\n") { "\r\n" } else { "\n" };
    Some(lines.join(newline) + newline)
}

/// Returns the line range of `key` and its value, in the mapping that spans the lines in `range`.
fn find_entry_lines(lines: &[String], range: Range<usize>, key: &str) -> Option<Range<usize>> {
    let content: Vec<_> = range.filter_map(|index| Some((index, measure_indent(&lines[index])?))).collect();
    let margin = content.iter().find(|&&(index, _)| !lines[index].starts_with("---"))?.1;
    let is_key =
        |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim().trim_matches(['"', '\'']) == key);
    let first = content.iter().position(|&(index, column)| column == margin && is_key(&lines[index]))?;
    // A sequence's dashes and closing bracket may have the same indentation as its key.
    let is_part_of_value = |&&(index, column): &&(usize, usize)| {
        column > margin || (column == margin && lines[index][column..].starts_with(['-', ']']))
    };
    let last = content[first + 1..].iter().take_while(is_part_of_value).last().unwrap_or(&content[first]);
    Some(content[first].0..last.0 + 1)
}

/// Prepends `first` and appends `last`, if given, to the sequence that is the value of the lines in `entry`.
fn extend_sequence(lines: &mut Vec<String>, entry: Range<usize>, first: &Value, last: Option<&Value>) -> Option<()> {
    let (key, value) = lines[entry.start].split_once(':')?;
    let value = value.split(" #").next()?.trim();
    if ["[]", "null", "~"].contains(&value) {
        lines[entry.start] = format!("{key}:");
    } else if value.starts_with('[') {
        let mut text = lines[entry.clone()].join("\n").replacen('[', &format!("[{first}, "), 1);
        if let Some(last) = last {
            let end = text.rfind(']')?;
            let comma = if text[..end].trim_end().ends_with(',') { "" } else { "," };
            text.insert_str(end, &format!("{comma} {last}"));
        }
        lines.splice(entry, text.lines().map(Into::into));
        return Some(());
    }
    let margin =
        lines[entry.start + 1..entry.end].iter().chain([&lines[entry.start]]).find_map(|line| measure_indent(line))?;
    lines.splice(entry.end..entry.end, last.into_iter().flat_map(|last| render_sequence_item(last, margin)));
    lines.splice(entry.start + 1..entry.start + 1, render_sequence_item(first, margin));
    Some(())
}

/// Renders `value` as a block-style sequence item indented by `margin` spaces, with its identifying key first.
fn render_sequence_item(value: &Value, margin: usize) -> Vec<String> {
    let mut lines = render_mapping(value, margin + 2);
    lines[0].replace_range(margin..=margin, "-");
    lines
}

fn render_mapping(value: &Value, margin: usize) -> Vec<String> {
    let mut entries: Vec<_> = value.as_object().into_iter().flatten().collect();
    entries.sort_by_key(|(key, _)| !["name", "receiver", "url"].contains(&key.as_str()));
    let mut lines = Vec::new();
    for (key, value) in entries {
        let nested = match value {
            Value::Object(_) => render_mapping(value, margin + 2),
            Value::Array(items) if items[0].is_object() => {
                items.iter().flat_map(|element| render_sequence_item(element, margin)).collect()
            }
            _ => Vec::new(),
        };
        // JSON is valid YAML, and its serializer handles the quoting.
        let inline = if nested.is_empty() { format!(" {value}") } else { String::new() };
        lines.push(format!("{:margin$}{key}:{inline}", ""));
        lines.extend(nested);
    }
    lines
}

/// Returns the number of leading spaces, or `None` for a blank line or a comment.
fn measure_indent(line: &str) -> Option<usize> {
    line.find(|character| character != ' ')
        .filter(|&column| !line[column..].starts_with('#') && !line.trim().is_empty())
}
