//! Finds secrets in assignments, such as `password=x`, `"token": "x"`, `--api-key x` and `<secret>x</secret>`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::byte_regex::compile_regex;
use crate::diagnostics::{is_constant_name, is_error_text, is_status_or_reference, is_wrapped_error};
use crate::mask::MASK;
use crate::names::is_secret_name;

/// Matches a name and the separator before its value: `name=`, `"name": `, `name => `, `--name ` or `<name>`. The name
/// may be followed by a logger's ANSI colour code.
static ASSIGNMENT_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"([A-Za-z][\w.-]*)(?:\\*["']|&quot;|%22|\x1b\[[0-9;]*m)?\]?[ \t]*(?:=>|:=|[=:]|%3[ADad])[ \t]*|--([A-Za-z][\w.-]*)[ \t]+|<([A-Za-z][\w.-]*)>"#,
    )
});

/// Returns the byte ranges of the values in `text` that are assigned to a secret name.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let (mut values, mut offset) = (Vec::new(), 0);
    if !text.contains(['=', ':', '<', '%']) && !text.contains("--") {
        return values;
    }
    while let Some(assignment_match) = ASSIGNMENT_PATTERN.find_at(text.as_bytes(), offset) {
        offset = assignment_match.end();
        let assignment = &text[assignment_match.range()];
        let mut name = assignment
            .trim_start_matches(['-', '<'])
            .split(|character: char| !character.is_alphanumeric() && !"_.-".contains(character));
        let name = name.next().unwrap_or_default();
        if is_secret_name(name)
            && !is_false_positive(&text[..assignment_match.start()], name, assignment, &text[assignment_match.end()..])
        {
            let value = find_value_range(text, assignment_match.range(), name);
            // Resume at the value's first newline, because an unclosed quote may include the start of the next secret.
            offset = offset.max(text[value.clone()].find('\n').map_or(value.end, |end| value.start + end));
            values.push(value);
        }
    }
    values
}

/// Returns whether the assignment only resembles a secret and is diagnostic text, such as a status or an image tag.
fn is_false_positive(preceding_text: &str, name: &str, assignment: &str, following_text: &str) -> bool {
    let value =
        following_text[..following_text.floor_char_boundary(64)].split(char::is_whitespace).next().unwrap_or_default();
    let first_item = value.split(',').next().unwrap_or_default();
    let unquoted = first_item.trim_end_matches(['}', ']', ')']).trim_matches(['"', '\'', '\\']);
    let is_complete_value = !is_line_start(preceding_text)
        || following_text[value.len()..].lines().next().is_none_or(|following_text| following_text.trim().is_empty());
    let is_status = is_status_or_reference(first_item) || is_status_or_reference(unquoted);
    // Detect an image tag or a port, as in `acme/auth:1.2` and `auth:8080`.
    let tag = value.split([':', ',', '/']).next().unwrap_or_default().trim_start_matches('v');
    let is_version_or_port = tag.split('.').all(|number| number.len() <= 5 && number.parse::<u32>().is_ok());
    let is_image_or_host = assignment.strip_suffix(':').is_some_and(|name| {
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') && !name.contains("pass")
    });
    first_item == "{"
        || is_status && (is_complete_value || value.starts_with('<') || assignment.ends_with('='))
        || is_constant_name(name, unquoted)
        || assignment.ends_with(": ")
            && (is_error_text(name, following_text, is_line_start(preceding_text))
                || is_wrapped_error(preceding_text, name, assignment, following_text))
        || is_image_or_host && (is_version_or_port || preceding_text.ends_with(['/', '@']))
}

/// Returns the byte range of the value after `assignment`. If its end is ambiguous, the longer range is returned.
fn find_value_range(text: &str, assignment: Range<usize>, name: &str) -> Range<usize> {
    let (start, following_text) = (assignment.end, &text[assignment.end..]);
    let range_until =
        |delimiters: &[char]| start..start + following_text.find(delimiters).unwrap_or(following_text.len());
    if let Some(quote) =
        ["\"", "'", "\\\"", "\\\\\\\"", "&quot;", "%22"].into_iter().find(|quote| following_text.starts_with(quote))
    {
        let enclosed = &following_text[quote.len()..];
        let is_unescaped = |&(index, _): &(usize, &str)| !enclosed[..index].ends_with('\\');
        let closing_index = enclosed.match_indices(quote).find(is_unescaped).map(|(index, _)| index);
        let length = closing_index.or_else(|| enclosed.find('\n')).unwrap_or(enclosed.len());
        return start + quote.len()..start + quote.len() + length;
    }
    if text[assignment.clone()].starts_with('<') {
        let character_data =
            following_text.strip_prefix("<![CDATA[").map(|data| data.find("]]>").unwrap_or(data.len()));
        let data_start = start + "<![CDATA[".len();
        return character_data.map_or_else(|| range_until(&['<']), |length| data_start..data_start + length);
    }
    // ODBC connection strings quote values with braces.
    if following_text.starts_with('{') && text[assignment.clone()].ends_with('=') {
        return start + 1..range_until(&['}', '\n']).end;
    }
    if following_text.starts_with('[') && !following_text.starts_with(MASK) {
        return start + 1..if following_text[1..].starts_with(MASK) {
            start + 1
        } else {
            range_until(&[']', '\n']).end
        };
    }
    let preceding_text = &text[..assignment.start];
    let (at_line_start, indent) =
        (is_line_start(preceding_text), preceding_text.len() - preceding_text.trim_end_matches([' ', '\t']).len());
    if at_line_start && matches!(text[range_until(&['\n'])].trim_end(), "|" | "|-" | "|+" | ">" | ">-") {
        let enclosed = |line: &&str| line.len() - line.trim_start_matches(' ').len() > indent;
        let block_length: usize = following_text.split_inclusive('\n').skip(1).take_while(enclosed).map(str::len).sum();
        return start
            ..start
                + following_text[..(range_until(&['\n']).len() + 1 + block_length).min(following_text.len())]
                    .trim_end()
                    .len();
    }
    let lowercase_name = name.to_ascii_lowercase();
    let is_header = lowercase_name.ends_with("authorization") || lowercase_name.ends_with("cookie");
    if at_line_start || is_header { range_until(&['\r', '\n']) } else { range_until(&[' ', '\t', '\r', '\n']) }
}

fn is_line_start(preceding_text: &str) -> bool {
    preceding_text.trim_end_matches([' ', '\t']).chars().next_back().is_none_or(|last| last == '\n')
}
