//! A byte-level prefilter that discards irrelevant audit entries, which are nearly all entries, before JSON parsing.
//!
//! It supports only the API server's field order and spacing, either literal or escaped inside a JSON string. Any other
//! or ambiguous record is passed to the JSON parser unchanged.

use std::ops::Range;
use std::sync::LazyLock;

use chrono::TimeDelta;
use memchr::memmem::Finder;
use understudy_core::Time;
use understudy_core::actor::is_control_plane;
use understudy_core::kubernetes::Kind;

use super::route::{ApiVerb, ResourceRoute, Subresource};

/// The prefix of every line in an audit log written by the API server.
pub const ENTRY_PREFIX: &str = r#"{"kind":"Event","apiVersion":"audit.k8s.io/"#;

/// The fields that the prefilter extracted from an audit entry, as slices of the record.
pub struct ScannedEntry<'a> {
    /// The time at which the request was received, in UTC, as `YYYY-MM-DDTHH:MM:SS`.
    pub timestamp_seconds: &'a [u8; 19],
    timestamp_fraction: &'a [u8],
    pub user: &'a [u8],
    pub uri: &'a [u8],
    pub verb: &'a [u8],
    /// The byte ranges to parse, or `None` if the record needs no further parsing.
    pub parse_ranges: Option<ParseRanges>,
    /// The object's UID and generation, if the entry is a status update. Only the first update of each generation is
    /// needed.
    pub status_version: Option<(&'a [u8], &'a [u8])>,
}

/// The part of a record that has to be parsed as JSON.
pub enum FilteredRecord {
    /// The record is an audit entry that contributes only to coverage.
    Irrelevant,
    /// An unwrapped entry without its bodies, and the request and response bodies, each as `,"key":value` or empty.
    /// Splitting off the bodies avoids scanning them twice.
    Entry(Vec<u8>, [Vec<u8>; 2]),
    Trimmed(Vec<u8>),
    Unfiltered,
}

/// Byte ranges within a record that determine what is parsed.
pub struct ParseRanges {
    /// The ranges to omit from parsing, in ascending order.
    skipped_ranges: [Range<usize>; 4],
    /// The ranges of the request and response bodies, each including its key.
    body_ranges: [Range<usize>; 2],
}

impl ParseRanges {
    /// Copies `record` without `skipped_ranges`, and splits off the bodies if the entry is not wrapped.
    pub fn trim_record(&self, record: &[u8]) -> FilteredRecord {
        let retained = |ranges: &[Range<usize>]| {
            let mut retained = Vec::with_capacity(ranges.iter().map(Range::len).sum());
            for &Range { mut start, end } in ranges {
                for skipped_range in &self.skipped_ranges {
                    if start <= skipped_range.start && skipped_range.end <= end {
                        retained.extend_from_slice(
                            &record[std::mem::replace(&mut start, skipped_range.end)..skipped_range.start],
                        );
                    }
                }
                retained.extend_from_slice(&record[start..end]);
            }
            retained
        };
        let outer_ranges = [0..self.body_ranges[0].start, self.body_ranges[1].end..record.len()];
        match record.starts_with(ENTRY_PREFIX.as_bytes()) {
            true => FilteredRecord::Entry(
                retained(&outer_ranges),
                self.body_ranges.clone().map(|body_range| retained(&[body_range])),
            ),
            false => FilteredRecord::Trimmed(retained(std::slice::from_ref(&(0..record.len())))),
        }
    }
}

impl ScannedEntry<'_> {
    /// Adds `timestamp_fraction` to `truncated_time`, which is the parsed value of `timestamp_seconds`.
    pub fn compute_time(&self, truncated_time: Time) -> Time {
        let digits = self.timestamp_fraction.iter().skip(1).chain(&[b'0'; 9]).take(9);
        truncated_time + TimeDelta::nanoseconds(digits.fold(0, |nanos, digit| nanos * 10 + i64::from(digit & 0xf)))
    }
}

/// The byte patterns of audit entry fields for one quoting style: `"`, or `\"` inside a JSON string.
struct FieldPatterns {
    quote: &'static [u8],
    /// The bytes between the end of the previous value and the start of the stage, URI, verb and username values.
    value_separators: [Vec<u8>; 4],
    object_end: Finder<'static>,
    user_terminators: [Vec<u8>; 2],
    annotations: Finder<'static>,
    /// The fields that the parser needs and that the API server writes before the bodies.
    required_fields: [Finder<'static>; 3],
    impersonation: Finder<'static>,
    conflict_status: Vec<u8>,
    request: Finder<'static>,
    response: Finder<'static>,
    managed_fields: Finder<'static>,
    metadata_end: Finder<'static>,
    received_timestamp: Finder<'static>,
    uid: Finder<'static>,
    generation: Finder<'static>,
}

static AUDIT_ID_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new("auditID"));
static FIELD_PATTERNS: LazyLock<[FieldPatterns; 2]> = LazyLock::new(|| ["\"", "\\\""].map(FieldPatterns::new));

impl FieldPatterns {
    fn new(quote: &'static str) -> Self {
        let substitute_quotes = |text: &str| text.replace('\'', quote).into_bytes();
        let build_finder = |text| Finder::new(&substitute_quotes(text)).into_owned();
        Self {
            quote: quote.as_bytes(),
            value_separators: ["','stage':'", "','requestURI':'", "','verb':'", "','user':{'username':'"]
                .map(substitute_quotes),
            object_end: build_finder("},'"),
            user_terminators: ["},'sourceIPs'", "},'impersonatedUser'"].map(substitute_quotes),
            annotations: build_finder(",'annotations':{"),
            required_fields: [",'userAgent':", ",'objectRef':{", ",'responseStatus':{"].map(build_finder),
            impersonation: build_finder(",'impersonatedUser':{"),
            conflict_status: substitute_quotes("'code':409}"),
            request: build_finder(",'requestObject':"),
            response: build_finder(",'responseObject':{"),
            managed_fields: build_finder(",'managedFields':[{'manager':"),
            metadata_end: build_finder("]},'spec':{"),
            received_timestamp: build_finder(",'requestReceivedTimestamp':'"),
            uid: build_finder("'uid':'"),
            generation: build_finder("'generation':"),
        }
    }

    /// Returns the range of the `user` fields after the username, whose closing quote is at `start_offset`.
    fn find_user_details(&self, text: &[u8], start_offset: usize) -> Option<Range<usize>> {
        let end = start_offset + self.object_end.find(&text[start_offset..])?;
        self.user_terminators
            .iter()
            .any(|terminator| text[end..].starts_with(terminator))
            .then_some(start_offset + self.quote.len()..end)
    }

    /// Returns the range of the annotations after `start_offset`, if they are the last field of an unwrapped entry.
    fn find_annotations(&self, record: &[u8], start_offset: usize) -> Option<Range<usize>> {
        let start = start_offset + self.annotations.find(&record[start_offset..])?;
        let is_last_field =
            memchr::memchr2_iter(b'{', b'}', &record[start_offset..]).count() == 3 && record.ends_with(b"}}");
        (is_last_field && record.starts_with(ENTRY_PREFIX.as_bytes())).then_some(start..record.len() - 1)
    }

    /// Splits `text` before the next quote, into the string value and the remaining bytes.
    fn split_string_value<'a>(&self, text: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        text.split_at_checked((memchr::memchr(b'"', text)? + 1).checked_sub(self.quote.len())?)
    }
}

/// Extracts the leading fields and the timestamp of an audit entry. Returns `None` if the full record has to be parsed.
pub fn scan_entry(record: &[u8]) -> Option<ScannedEntry<'_>> {
    let (head, remaining) = record.split_at(AUDIT_ID_FINDER.find(record)? + "auditID".len());
    if remaining.starts_with(b"\"") && has_truncated_predecessor(head) {
        return None;
    }
    let patterns = FIELD_PATTERNS.iter().find(|patterns| remaining.starts_with(patterns.quote))?;
    let remaining = remaining[patterns.quote.len()..].strip_prefix(b":")?.strip_prefix(patterns.quote)?;
    let (_, mut remaining) = patterns.split_string_value(remaining)?;
    let mut values = [&[][..]; 4];
    for (value, separator) in values.iter_mut().zip(&patterns.value_separators) {
        (*value, remaining) = patterns.split_string_value(remaining.strip_prefix(separator.as_slice())?)?;
    }
    let [stage, uri, verb, user] = values;

    // Fall back to the parser if the record contains a second entry or is truncated.
    if AUDIT_ID_FINDER.find(remaining).is_some() || !matches!(record.last(), Some(b'}' | b']')) {
        return None;
    }
    // Search the last 700 bytes first: the timestamp follows the bodies, and only the annotations follow it.
    let tail_offset = remaining.len().saturating_sub(700);
    let timestamp_offset = patterns
        .received_timestamp
        .find(&remaining[tail_offset..])
        .map(|match_offset| tail_offset + match_offset)
        .or_else(|| patterns.received_timestamp.find(remaining))?;
    let (time, _) =
        patterns.split_string_value(&remaining[timestamp_offset + patterns.received_timestamp.needle().len()..])?;
    let (timestamp_seconds, timestamp_fraction) = time.strip_suffix(b"Z")?.split_first_chunk()?;
    let mut scanned_entry = ScannedEntry {
        timestamp_seconds,
        timestamp_fraction,
        user,
        uri,
        verb,
        parse_ranges: None,
        status_version: None,
    };

    if stage == b"ResponseComplete"
        && let Some(verb) = ApiVerb::from_request(str::from_utf8(verb).ok()?, uri)
    {
        let (uri, user) = (str::from_utf8(uri).ok()?, str::from_utf8(user).ok()?);
        match ResourceRoute::parse(verb, uri) {
            Some(route) if route.is_relevant(user) => {
                let offset = record.len() - remaining.len();
                scanned_entry.compute_parse_ranges(
                    &route,
                    user,
                    record,
                    offset..offset + timestamp_offset,
                    patterns,
                )?;
            }
            None if uri.as_bytes().starts_with(b"\\") => return None,
            _ => {}
        }
    }
    Some(scanned_entry)
}

/// Returns true if `head`, the text before an unescaped entry's id, may start with another record that is truncated.
fn has_truncated_predecessor(head: &[u8]) -> bool {
    let Some(entry_start @ 1..) = memchr::memrchr(b'{', head) else { return false };
    let is_field_value = matches!(head[entry_start - 1], b':' | b'[' | b' ');
    head.starts_with(br#"{"kind""#) || head.starts_with(b"{") && !is_field_value
}

impl<'a> ScannedEntry<'a> {
    /// Sets `parse_ranges` and `status_version` for a relevant entry. Returns `None` if the full record has to be
    /// parsed.
    ///
    /// `search_range` extends from the end of the username to the end of the bodies.
    fn compute_parse_ranges(
        &mut self,
        route: &ResourceRoute,
        user: &str,
        record: &'a [u8],
        search_range: Range<usize>,
        patterns: &FieldPatterns,
    ) -> Option<()> {
        let text = &record[..search_range.end];
        let request_offset = search_range.start + patterns.request.find(&text[search_range.start..])?;
        let is_object = match text.get(request_offset + patterns.request.needle().len())? {
            b'{' => true,
            // The request body is a JSON patch.
            b'[' => false,
            _ => return None,
        };
        let response_offset = patterns
            .response
            .find(&text[request_offset..])
            .map_or(text.len(), |match_offset| request_offset + match_offset);
        let is_controller_follow_up = is_control_plane(user)
            && match route.verb {
                ApiVerb::Update => {
                    route.subresource == Subresource::Status
                        || matches!(route.kind, Kind::ReplicaSet | Kind::ControllerRevision)
                }
                verb => verb == ApiVerb::Delete && route.kind == Kind::Pod,
            };
        if is_controller_follow_up && text[..request_offset].ends_with(&patterns.conflict_status) {
            return Some(());
        }
        let has_expected_order = patterns
            .required_fields
            .iter()
            .all(|field| field.find(&text[search_range.start..request_offset]).is_some());
        if !has_expected_order || patterns.impersonation.find(&text[request_offset..]).is_some() {
            return None;
        }
        // `managedFields` is about half of an object, and is needed only for an apply to a non-workload object.
        let find_managed_fields = |body_range: Range<usize>| {
            let start = body_range.start + patterns.managed_fields.find(&text[body_range.clone()])?;
            let length = patterns.metadata_end.find(&text[start..body_range.end])?;
            let is_needed = route.get_apply_field_manager().is_some();
            (!is_needed).then_some(start..start + length + 1)
        };
        let (response_range, empty_range) = (response_offset..text.len(), text.len()..text.len());
        let [first_skipped, second_skipped] = match route.verb {
            _ if is_controller_follow_up => [
                find_managed_fields(request_offset..response_offset).unwrap_or(response_offset..response_offset),
                response_range,
            ],
            ApiVerb::Create if !response_range.is_empty() && route.kind != Kind::Pod => {
                [request_offset..response_offset, find_managed_fields(response_range).unwrap_or(empty_range)]
            }
            _ => [find_managed_fields(response_range).unwrap_or(empty_range.clone()), empty_range],
        };
        self.status_version = (is_object && route.subresource == Subresource::Status)
            .then(|| find_object_version(&text[request_offset..response_offset], patterns))
            .flatten();
        let user_details = patterns.find_user_details(&text[..request_offset], search_range.start).unwrap_or(0..0);
        let annotations =
            patterns.find_annotations(record, search_range.end).unwrap_or(search_range.end..search_range.end);
        let body_ranges = [request_offset..response_offset, response_offset..search_range.end];
        self.parse_ranges = Some(ParseRanges {
            skipped_ranges: [user_details, first_skipped, second_skipped, annotations],
            body_ranges,
        });
        Some(())
    }
}

/// Returns the values of `metadata.uid` and `metadata.generation` in `object`.
fn find_object_version<'a>(object: &'a [u8], patterns: &FieldPatterns) -> Option<(&'a [u8], &'a [u8])> {
    let slice_after = |text: &'a [u8], finder: &Finder| Some(&text[finder.find(text)? + finder.needle().len()..]);
    let (uid, remaining) = patterns.split_string_value(slice_after(object, &patterns.uid)?)?;
    let generation = slice_after(remaining, &patterns.generation)?;
    Some((uid, &generation[..generation.iter().position(|byte| !byte.is_ascii_digit())?]))
}
