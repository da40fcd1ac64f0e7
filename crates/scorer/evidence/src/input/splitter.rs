//! Finds record boundaries in JSON that is not line-delimited, buffering at most one incomplete record.
//!
//! A record is a top-level object, an element of a top-level array, or an element of a known list such as `items`.

use std::ops::Range;

use crate::clusters::ClusterSet;
use crate::json_prefix::ObjectPrefix;
use crate::wrapper::LIST_KEYS;

const MAX_LIST_DEPTH: usize = 8;

/// An incremental scanner that tracks bracket depth and string state across chunks.
#[derive(Default)]
pub struct RecordSplitter {
    pub has_list: bool,
    /// The clusters that are named by the wrappers of lists, which are not part of any record.
    pub clusters: ClusterSet,
    /// The number of bytes of the current chunk that have been scanned.
    offset: usize,
    depth: usize,
    in_string: bool,
    /// The start offset of the incomplete record, and the nesting depth outside it.
    open_record: Option<(usize, usize)>,
    /// The nesting depths at which values are records.
    list_depths: Vec<usize>,
}

impl RecordSplitter {
    /// Appends the ranges of the complete records in `text` to `record_ranges`, and returns the number of bytes
    /// consumed.
    ///
    /// The next call must pass the unconsumed bytes followed by new data. Malformed records are appended too, so that
    /// the parser rejects and counts them.
    pub fn split_records(&mut self, text: &[u8], is_last_chunk: bool, record_ranges: &mut Vec<Range<usize>>) -> usize {
        while let Some(offset) = self.find_next_bracket(text) {
            match text[offset] {
                b'{' | b'[' => self.handle_opening_bracket(text, offset, record_ranges),
                _ => self.handle_closing_bracket(offset, record_ranges),
            }
        }
        if is_last_chunk && self.depth > 0 {
            // If a list is truncated between two records, emit its last byte so that it is counted as malformed.
            record_ranges.extend(
                self.open_record.map(|(start, _)| start).or(text.len().checked_sub(1)).map(|offset| offset..text.len()),
            );
            (self.open_record, self.depth) = (None, 0);
        }
        let consumed_bytes = self.open_record.map_or(text.len(), |(start, _)| start);
        self.offset -= consumed_bytes;
        self.open_record = self.open_record.map(|(_, depth)| (0, depth));
        consumed_bytes
    }

    fn find_next_bracket(&mut self, text: &[u8]) -> Option<usize> {
        let (mut offset, mut in_string) = (self.offset, self.in_string);
        let bracket_offset = loop {
            let Some(&byte) = text.get(offset) else { break None };
            offset += 1;
            if in_string {
                match byte {
                    // A JSON string cannot contain a raw newline, so an unterminated string ends with its line.
                    b'"' | b'\n' => in_string = false,
                    b'\\' => offset += 1,
                    _ => offset += count_literal_bytes(&text[offset..]),
                }
            } else {
                match byte {
                    b'"' => in_string = true,
                    b'{' | b'[' | b'}' | b']' => break Some(offset - 1),
                    b'\n' => offset += count_leading_spaces(&text[offset..]),
                    _ => {}
                }
            }
        };
        (self.offset, self.in_string) = (offset, in_string);
        bracket_offset
    }

    fn handle_opening_bracket(&mut self, text: &[u8], offset: usize, record_ranges: &mut Vec<Range<usize>>) {
        let is_array = text[offset] == b'[';
        let may_be_list = is_array && self.list_depths.len() < MAX_LIST_DEPTH;
        match self.open_record {
            None if self.depth == 0 && is_array => self.enter_list(),
            None if self.depth == 0 || self.list_depths.last() == Some(&self.depth) => {
                self.open_record = Some((offset, self.depth))
            }
            Some((start, outer_depth))
                if may_be_list && is_record_list(&text[start..offset], self.depth - outer_depth) =>
            {
                let wrapper_text = String::from_utf8_lossy(&text[start..offset]);
                self.clusters.add_fields(&ObjectPrefix::parse(&wrapper_text).complete_fields);
                self.open_record = None;
                self.enter_list();
            }
            // An unindented `{` inside an indented record means that the export was truncated and then restarted.
            Some((start, _)) if !is_array && text[offset - 1] == b'\n' && is_indented(&text[start..offset]) => {
                record_ranges.push(start..offset);
                (self.open_record, self.depth) = (Some((offset, 0)), 0);
                self.list_depths.clear();
            }
            _ => {}
        }
        self.depth += 1;
    }

    fn enter_list(&mut self) {
        self.list_depths.push(self.depth + 1);
        self.has_list = true;
    }

    fn handle_closing_bracket(&mut self, offset: usize, record_ranges: &mut Vec<Range<usize>>) {
        if self.depth == 0 {
            return record_ranges.push(offset..offset + 1);
        }
        self.list_depths.pop_if(|depth| *depth == self.depth);
        self.depth -= 1;
        if let Some((start, _)) = self.open_record.take_if(|(_, outer_depth)| *outer_depth == self.depth) {
            record_ranges.push(start..offset + 1);
        }
    }
}

/// Returns true if the array that follows `prefix`, `depth` levels inside a record, is a list of records.
fn is_record_list(prefix: &[u8], depth: usize) -> bool {
    let parse_key = || {
        let quoted = prefix.trim_ascii_end().strip_suffix(b":")?.trim_ascii_end().strip_suffix(b"\"")?;
        quoted.rsplit(|&byte| byte == b'"').next()
    };
    match depth {
        1 => parse_key().is_some_and(|parse_key| LIST_KEYS.iter().any(|list_key| list_key.as_bytes() == parse_key)),
        // Loki returns its records in `data.result`.
        2 => parse_key() == Some(b"result"),
        _ => false,
    }
}

fn is_indented(record: &[u8]) -> bool {
    matches!(record, [b'{', b'\n', b' ' | b'\t', ..] | [b'{', b'\r', b'\n', b' ' | b'\t', ..])
}

const LOW_BIT_MASK: u64 = u64::from_le_bytes([1; 8]);

/// Returns the number of leading bytes that can be skipped inside a string: all but quotes, backslashes and newlines.
fn count_literal_bytes(text: &[u8]) -> usize {
    // Sets the high bit of the first byte of `word` that equals `byte`, and of no byte before it.
    let match_byte = |word: u64, byte: u8| {
        let difference = word ^ (LOW_BIT_MASK * u64::from(byte));
        difference.wrapping_sub(LOW_BIT_MASK) & !difference & (LOW_BIT_MASK << 7)
    };
    count_bytes_until(text, |word| match_byte(word, b'"') | match_byte(word, b'\\') | match_byte(word, b'\n'))
}

fn count_leading_spaces(text: &[u8]) -> usize {
    count_bytes_until(text, |word| word ^ (LOW_BIT_MASK * u64::from(b' ')))
}

/// Counts the bytes before the first one for which `stop_mask` sets a bit, ignoring a trailing partial word.
///
/// It tests eight bytes at a time, because the runs are too short for `memchr` to be faster.
fn count_bytes_until(text: &[u8], stop_mask: impl Fn(u64) -> u64) -> usize {
    let (words, _) = text.as_chunks::<8>();
    let first_match =
        words.iter().map(|word| stop_mask(u64::from_le_bytes(*word))).enumerate().find(|(_, bits)| *bits != 0);
    first_match.map_or(words.len() * 8, |(index, bits)| index * 8 + bits.trailing_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the records of `text`, passing it to the splitter `chunk_size` bytes at a time.
    fn split_in_chunks(text: &str, chunk_size: usize) -> Vec<&str> {
        let (mut splitter, mut records, mut consumed_bytes) = (RecordSplitter::default(), Vec::new(), 0);
        for end in (1..text.len()).step_by(chunk_size).chain([text.len()]) {
            let (chunk, mut ranges) = (&text[consumed_bytes..end], Vec::new());
            consumed_bytes += splitter.split_records(chunk.as_bytes(), end == text.len(), &mut ranges);
            records.extend(ranges.into_iter().map(|range| &chunk[range]));
        }
        records
    }

    #[test]
    fn split_records_is_independent_of_chunk_size() {
        for (text, expected) in [
            (r#"[{"a":"]\"}"}, {"b":[{}]}]"#, &[r#"{"a":"]\"}"}"#, r#"{"b":[{}]}"#][..]),
            (
                r#"{"v":1,"items" : [{"a":{"items":[1]}}],"m":{"x":[]}}{"c":"\\"}"#,
                &[r#"{"a":{"items":[1]}}"#, r#"{"c":"\\"}"#],
            ),
            (r#"{"data":{"result":[{"stream":{},"values":[["1","x"]]}]}}"#, &[r#"["1","x"]"#]),
            ("{\n  \"a\": \"cut\n{\n  \"b\": 1\n}", &["{\n  \"a\": \"cut\n", "{\n  \"b\": 1\n}"]),
            (r#"{"items":[{"a":1},{"b""#, &[r#"{"a":1}"#, r#"{"b""#]),
        ] {
            for chunk_size in 1..=text.len() {
                assert_eq!(split_in_chunks(text, chunk_size), expected, "{text} with chunk size {chunk_size}");
            }
        }
    }
}
