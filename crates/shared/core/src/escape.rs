//! Escapes untrusted text for display in a terminal, spreadsheet, metric label, web page or chat message.
//!
//! Control characters, bidirectional overrides and invisible characters are replaced by escapes such as `\u{1b}`.

use std::borrow::Cow;
use std::fmt::Write;

/// Escapes `text` for single-line output. Line breaks are escaped too.
pub fn escape_line(text: &str) -> Cow<'_, str> {
    escape_controls(text, false, |character, escaped| escaped.extend(character.escape_default()))
}

/// Escapes `text` for multi-line output. Line breaks (LF and CRLF) are preserved.
pub fn escape_text(text: &str) -> Cow<'_, str> {
    escape_controls(text, true, |character, escaped| escaped.extend(character.escape_default()))
}

/// Escapes the serialized JSON `json`. The result parses to the same value.
pub fn escape_json(json: &str) -> Cow<'_, str> {
    escape_controls(json, true, |character, escaped| {
        for code_unit in character.encode_utf16(&mut [0; 2]) {
            write!(escaped, "\\u{code_unit:04x}").expect("writing to a String cannot fail");
        }
    })
}

fn escape_controls(text: &str, keeps_line_breaks: bool, write_escape: fn(char, &mut String)) -> Cow<'_, str> {
    // Nearly all text is printable ASCII. `fold` has no early exit, so the compiler can vectorize this check.
    if text.bytes().fold(true, |is_printable, byte| is_printable & matches!(byte, b' '..=b'~')) {
        return Cow::Borrowed(text);
    }
    let (mut escaped, mut previous) = (String::with_capacity(text.len()), ' ');
    for (index, character) in text.char_indices() {
        let is_unsafe = match character {
            '\t' => false,
            '\n' => !keeps_line_breaks,
            '\r' => !(keeps_line_breaks && text[index..].starts_with("\r\n")),
            // Persian words and emoji sequences require zero-width joiners and non-joiners. After an ASCII character
            // they have no legitimate use.
            '\u{200c}' | '\u{200d}' => previous.is_ascii(),
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => true,
            '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}' => true,
            _ => character.is_control(),
        };
        if is_unsafe {
            write_escape(character, &mut escaped)
        } else {
            escaped.push(character)
        }
        previous = if is_unsafe { ' ' } else { character };
    }
    Cow::Owned(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_ordinary_text_is_unchanged() {
        assert_eq!(escape_line("a\u{1b}[2J\u{202e}\u{9b}\u{2066}\r\nb"), r"a\u{1b}[2J\u{202e}\u{9b}\u{2066}\r\nb");
        assert_eq!(escape_text("a\r\nb\nc\rd\u{200d}"), "a\r\nb\nc\\rd\\u{200d}");
        for text in ["naïve\t密码", "می\u{200c}خواهم", "👩\u{200d}💻"] {
            assert_eq!(escape_line(text), text);
        }
    }

    #[test]
    fn escaping_is_idempotent_and_preserves_json_value() {
        let characters = ['a', 'é', '"', '\\', '\n', '\r', '\u{1b}', '\u{85}', '\u{200d}', '\u{202e}', '\u{e0041}'];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..random.usize(..12)).map(|_| random.choice(characters).unwrap()).collect();
            let (line, json) = (escape_line(&text), serde_json::to_string(&text).unwrap());
            assert_eq!(escape_line(&line), line);
            assert_eq!(serde_json::from_str::<String>(&escape_json(&json)).unwrap(), text);
            for escaped in [line, escape_json(&json)] {
                assert!(!escaped.contains(['\n', '\r', '\u{1b}', '\u{85}', '\u{202e}', '\u{e0041}']), "{escaped:?}");
            }
        }
    }
}
