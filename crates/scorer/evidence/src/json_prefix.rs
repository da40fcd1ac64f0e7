//! Parses the valid prefix of a truncated or corrupt JSON text.

use serde_json::value::RawValue;

use crate::json::{self, RawFields};

/// The length of the longest escape sequence, which is a surrogate pair such as `\ud83d\ude00`.
const MAX_ESCAPE_BYTES: usize = 12;

/// The part of a JSON object that precedes its first syntax error.
#[derive(Default)]
pub struct ObjectPrefix<'a> {
    pub complete_fields: RawFields<'a>,
    /// The key of the field whose value is incomplete, and the text from the start of that value.
    pub incomplete_field: Option<(String, &'a str)>,
}

impl<'a> ObjectPrefix<'a> {
    /// Parses the object that starts at the first `{` in `text`.
    pub fn parse(text: &'a str) -> Self {
        let (mut prefix, mut remaining) = (Self::default(), text.split_once('{').map(|(_, members)| members));
        while let Some((key, after_key)) = remaining.and_then(split_value)
            && let Some(key) = json::parse_string(key)
            && let Some(value_text) = after_key.strip_prefix(':')
        {
            // A value that is followed by anything else may have been closed by a quote of unrelated text.
            let is_delimited = |(_, suffix): &(&str, &str)| suffix.is_empty() || suffix.starts_with([',', '}']);
            let Some((value, suffix)) = split_value(value_text).filter(is_delimited) else {
                prefix.incomplete_field = Some((key.into(), value_text.trim_ascii_start()));
                break;
            };
            prefix.complete_fields.push_field(key, value);
            remaining = suffix.strip_prefix(',');
        }
        prefix
    }
}

/// Splits `text` into its first JSON value and the remaining text without leading whitespace.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let value = values.next()?.ok()?;
    Some((value.get(), text[values.byte_offset()..].trim_ascii_start()))
}

/// Unescapes a JSON string that lacks its closing quote, and drops an incomplete escape sequence at its end.
pub fn parse_string_prefix(text: &str) -> Option<String> {
    (text.len().saturating_sub(MAX_ESCAPE_BYTES)..=text.len())
        .rev()
        .find_map(|end| serde_json::from_str(&format!("{}\"", text.get(..end)?)).ok())
}
