//! Finds secrets in name-value pairs: a flag and the next argument, a tuple, or `name` and `value` fields.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::byte_regex::compile_regex;
use crate::diagnostics::{is_identifier, is_status_or_reference};
use crate::names::is_secret_name;

/// Named fragments that are substituted into [`PAIR_PATTERNS`]. Quotes may be escaped, as in JSON inside a log line.
const PATTERN_FRAGMENTS: [(&str, &str); 6] = [
    ("QUOTED", r#"[bu]?(?:\\+"(.*?)\\+"|"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)')"#),
    ("NAME", r#"[bu]?\\*["']?(?<name>[A-Za-z][\w.-]*)\\*["']?"#),
    ("KEY_FIELD", r#"\b(?i:[a-z]*(?:name|key))\\*["']?[\ \t]*[:=][\ \t]*"#),
    ("VALUE_FIELD", r#"\b(?i:[a-z]*value)\\*["']?[\ \t]*[:=][\ \t]*"#),
    // Allows up to two other fields between the name and the value, such as `type="string"`.
    ("GAP", r#"(?:[\s,;]+["']?\w+["']?[:=]\ ?["']?[\w.-]*["']?){0,2}?[\s,;]+\\*["']?"#),
    ("BLOCK", r"([|>][+-]?(?:\r?\n[\ \t]+[^\s-][^\n]*)+)"),
];

/// In each pattern, the group `name` captures the name and the other matching group captures the value.
const PAIR_PATTERNS: [&str; 9] = [
    // Matches a flag whose value is the next item of a quoted list, a YAML list or `kubectl describe` output.
    r#"["']--?(?<name>[A-Za-z][\w.-]*)\\*["'][\s,]+(?:-\ )?QUOTED"#,
    r#"(?m)(?:^|\s)["']?--?(?<name>[A-Za-z][\w.-]*)["']?[\ \t]*\\?\r?\n[\ \t]*(?:-\ +)?(?:QUOTED|([^\s-]\S*)[\ \t]*\\?\r?$)"#,
    r#"[\s\[](?:--?(?<name>[A-Za-z][\w.-]*))(?:,\ ?|[\ \t]+)([^\s"',\]-][^\s,\]]*)"#,
    r">--?(?<name>[A-Za-z][\w.-]*)</\w+>\s*<\w+>([^<]+)",
    // Matches name and value fields or attributes, in either order.
    r#"KEY_FIELD NAME GAP VALUE_FIELD (?:QUOTED|BLOCK|(\[redacted\]|[^\s"'][^\r\n}]*))"#,
    r#"(?:-\ +|\{\s*\\*["']?|<\w+\s+) VALUE_FIELD (?:QUOTED|([^\s"',}][^\r\n,}]*?)) GAP KEY_FIELD NAME"#,
    // Matches XML elements.
    r#"KEY_FIELD NAME [^<>]{0,200}>\s*(?:<\w+>)?([^<\s][^<]*)</"#,
    r"<[\w-]*(?i:name|key)>(?<name>[A-Za-z][\w.-]*)</[\w-]+>\s*<[\w-]*(?i:value|string)>([^<]+)",
    // Matches a tuple or two arguments of a function call.
    r#"["'](?<name>[A-Za-z][\w.-]*)\\*["'],\s*QUOTED"#,
];

static PAIR_REGEXES: LazyLock<[Regex; PAIR_PATTERNS.len()]> = LazyLock::new(|| {
    let expand_fragments = |pattern: &str| {
        PATTERN_FRAGMENTS.iter().fold(pattern.to_owned(), |expanded, (name, fragment)| expanded.replace(name, fragment))
    };
    PAIR_PATTERNS.map(|pattern| compile_regex(&format!("(?x){}", expand_fragments(pattern))))
});

/// Returns the byte ranges of the values in `text` that are paired with a secret name.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for (index, regex) in PAIR_REGEXES.iter().enumerate() {
        let mut offset = 0;
        while let Some(groups) = regex.captures_at(text.as_bytes(), offset) {
            let name = groups.name("name").expect("every pattern has the group").range();
            let mut ranges = groups.iter().skip(1).flatten().map(|group| group.range());
            let value = ranges.find(|range| *range != name).unwrap_or_default();
            let (name_text, value_text) = (&text[name.clone()], text.get(value.clone()).unwrap_or_default());
            // In a list of field names, such as `['password', 'email']`, the next element is not a value.
            let is_listed_name = index == PAIR_PATTERNS.len() - 1
                && is_identifier(value_text)
                && !text[..name.start].trim_end_matches(['"', '\'', '\\', 'b', 'u']).ends_with('(');
            let is_flag = index == 0 && value_text.starts_with("--");
            if is_secret_name(name_text) && !is_listed_name && !is_flag && !is_status_or_reference(value_text) {
                offset = name.end.max(value.end);
                secrets.push(value);
            } else {
                // Resume after the name, because the rejected value may be the name of the next pair.
                offset = name.end;
            }
        }
    }
    secrets
}
