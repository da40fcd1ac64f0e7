//! Unwraps each record from its cloud provider or log shipper envelope and dispatches it to the matching collector.

use std::sync::LazyLock;

use regex::Regex;
use understudy_core::Time;

use crate::audit::{FilteredRecord, JsonBody};
use crate::clusters::ClusterSet;
use crate::fact::FactDetail;
use crate::fact_buffer::FactBuffer;
use crate::json::{self, RawFields};
use crate::json_prefix::{ObjectPrefix, parse_string_prefix};
use crate::position::RecordPosition;
use crate::report::FileStats;
use crate::revisions::Revision;
use crate::wrapper::{LIST_KEYS, WRAPPER_KEYS, WrapperChain};
use crate::{audit, events, pull_requests};

/// The keys that identify the export of a log service. Such an export may also contain unrelated entries.
const LOG_SERVICE_KEYS: [&str; 6] = ["ResourceId", "logStreamName", "logGroup", "logName", "resourceId", "@logStream"];
/// Matches a line in the klog or logfmt format, which control plane components may write to the same stream.
static TEXT_LOG_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^(\S+ )?([IWEF][0-9]{4} [0-9]{2}:|time=")"#).expect("the pattern is valid"));

/// The records that one worker thread has collected.
pub struct RecordCollector {
    pub audit: audit::AuditCollector,
    pub events: events::EventCollector,
    pub facts: FactBuffer,
    pub clusters: ClusterSet,
    pub pull_requests: Vec<(RecordPosition, understudy_gitops::ForgeRecord)>,
    /// The statistics of the current file.
    pub stats: FileStats,
}

impl RecordCollector {
    pub fn new(audit: audit::AuditCollector) -> Self {
        let (events, facts, clusters, pull_requests, stats) = Default::default();
        Self { audit, events, facts, clusters, pull_requests, stats }
    }

    /// Prefilters and parses `record`, passes its contents to the matching collectors and updates `stats`.
    pub fn add_record(&mut self, record: &[u8], position: RecordPosition) {
        let record = record.trim_ascii();
        match record.first() {
            None => return,
            // A crash can replace unflushed entries with NUL bytes, and the next entry then follows on the same line.
            Some(0) if record.contains(&b'{') => {
                self.stats.record_malformed(position);
                self.audit.add_unreadable_record(None, position);
            }
            Some(_) => {}
        }
        match self.audit.filter_record(record, position) {
            FilteredRecord::Irrelevant => {
                self.stats.audit_entry_count += 1;
                if !record.starts_with(audit::ENTRY_PREFIX.as_bytes()) {
                    self.clusters.add_unparsed_record(record);
                }
            }
            FilteredRecord::Entry(entry, bodies) if self.add_filtered_entry(&entry, &bodies, position).is_some() => {}
            FilteredRecord::Trimmed(trimmed_record) => self.parse_record(&trimmed_record, position),
            FilteredRecord::Entry(..) | FilteredRecord::Unfiltered => self.parse_record(record, position),
        }
    }

    /// Adds an audit entry whose bodies the prefilter split off. Returns `None`, and adds nothing, if any part is
    /// malformed.
    fn add_filtered_entry(
        &mut self,
        entry: &[u8],
        [request, response]: &[Vec<u8>; 2],
        position: RecordPosition,
    ) -> Option<()> {
        fn parse_body(field: &[u8]) -> Option<Option<JsonBody<'_>>> {
            let Some((_, json)) = str::from_utf8(field).ok()?.split_once(':') else { return Some(None) };
            JsonBody::parse(json).map(Some)
        }
        let fields = serde_json::from_str(str::from_utf8(entry).ok()?).ok()?;
        self.audit.add_entry(
            &fields,
            [parse_body(request)?, parse_body(response)?],
            position,
            &mut self.facts,
            &mut self.stats,
        );
        Some(())
    }

    fn parse_record(&mut self, record: &[u8], position: RecordPosition) {
        let lossy_text;
        let text = match str::from_utf8(record) {
            Ok(text) => text,
            Err(_) => {
                lossy_text = String::from_utf8_lossy(record);
                &lossy_text
            }
        };
        // Fast path: if the file has already contained an event, try to parse the record directly as an event.
        if self.stats.event_count > 0 && self.events.add_event(text, None, position, &mut self.facts, &mut self.stats) {
            return;
        }
        if !self.parse_text(text, position, WrapperChain::default()) {
            self.stats.record_malformed(position);
        }
    }

    /// Parses the JSON in `text`, skipping any timestamp or tag prefix. Returns false if `text` is malformed.
    fn parse_text(&mut self, text: &str, position: RecordPosition, wrappers: WrapperChain) -> bool {
        if text.starts_with('[') && !json::split_array(text).is_empty() {
            return self.parse_value(text, position, wrappers);
        }
        let Some(objects_json) = text.find('{').map(|start| &text[start..]) else {
            self.recover_text(text, position, wrappers);
            return false;
        };
        let mut stream = serde_json::Deserializer::from_str(objects_json).into_iter::<RawFields>();
        let (mut start, mut is_valid) = (0, true);
        // Text without braces after the last object is a suffix, such as Fluent Bit's closing bracket.
        while objects_json[start..].contains(['{', '}']) {
            let Some(Ok(fields)) = stream.next() else {
                self.recover_text(if start == 0 { text } else { &objects_json[start..] }, position, wrappers);
                return false;
            };
            let json = &objects_json[std::mem::replace(&mut start, stream.byte_offset())..start];
            is_valid &= self.dispatch_object(json, &fields, position, wrappers);
        }
        is_valid
    }

    /// Reads the malformed `text` up to its first error, and reports any part that may hide an audit entry.
    fn recover_text(&mut self, mut text: &str, position: RecordPosition, wrappers: WrapperChain) {
        if wrappers.is_too_deep() {
            return self.audit.add_unreadable_record(wrappers.find_time(), position);
        }
        // A truncated line may be followed by the next entry without a newline between them.
        let is_truncated_record =
            |head: &str| head.contains("auditID") || head.contains('{') && !head.trim_ascii_end().ends_with([':', '[']);
        let next_entry_start = text.rfind(audit::ENTRY_PREFIX).filter(|&start| is_truncated_record(&text[..start]));
        let next_entry = next_entry_start.map(|start| &text[start..]);
        text = &text[..next_entry_start.unwrap_or(text.len())];

        let line_time = || json::parse_time(text.split_once(' ')?.0);
        let entry_count: usize = audit::ENTRY_KEYS.iter().map(|key| text.matches(key).count()).sum();
        if !TEXT_LOG_LINE.is_match(text) || entry_count > 0 {
            self.recover_object(text, line_time(), position, wrappers.increment_depth());
        }
        if entry_count > 1 {
            self.audit.add_unreadable_record(None, position);
        }
        if let Some(next_entry) = next_entry {
            self.parse_text(next_entry, position, wrappers.increment_depth());
        }
    }

    /// Reads the valid prefix of the first object in `text`, which is an audit entry, a wrapper or unidentifiable.
    /// `line_time` is the timestamp that precedes the object on its line.
    fn recover_object(
        &mut self,
        text: &str,
        line_time: Option<Time>,
        position: RecordPosition,
        wrappers: WrapperChain,
    ) {
        let ObjectPrefix { complete_fields: fields, incomplete_field } = ObjectPrefix::parse(text);
        self.clusters.add_fields(&fields);
        let wrapper_time = wrappers.find_time().or(line_time);
        if audit::is_audit_entry(&fields) || audit::ENTRY_KEYS.iter().any(|key| fields.contains_key(key)) {
            self.stats.audit_entry_count += 1;
            return self.audit.add_damaged_entry(&fields, wrapper_time, position, &mut self.facts);
        }
        let is_entry_wrapper = |key: &str, json: &str| WRAPPER_KEYS.contains(&key) && json.contains("auditID");
        match incomplete_field.filter(|(key, json)| is_entry_wrapper(key, json) && !wrappers.is_too_deep()) {
            Some((key, json)) => {
                let inner_text = parse_string_prefix(json).unwrap_or_else(|| json.into());
                let inner_wrappers = wrappers.enter_field(&fields, &key).increment_depth();
                self.recover_object(&inner_text, line_time, position, inner_wrappers);
            }
            None if let Some((key, json)) = fields.iter().find(|(key, json)| is_entry_wrapper(key, json)) => {
                self.parse_value(json, position, wrappers.enter_field(&fields, key));
            }
            // A truncated list may have contained entries of any time between its neighbors.
            None => self.audit.add_unreadable_record(wrapper_time.filter(|_| !text.contains("[{")), position),
        }
    }

    /// Parses a nested object, array or JSON-encoded string. Returns false if it is malformed or is nested too
    /// deeply.
    fn parse_value(&mut self, json: &str, position: RecordPosition, wrappers: WrapperChain) -> bool {
        match json.as_bytes().first() {
            _ if wrappers.is_too_deep() => {
                self.audit.add_unreadable_record(wrappers.find_time(), position);
                false
            }
            Some(b'{') => self.dispatch_object(json, &RawFields::parse(json), position, wrappers.increment_depth()),
            Some(b'[') => {
                self.stats.is_list = true;
                json::split_array(json)
                    .into_iter()
                    .filter(|item| !self.parse_value(item, position, wrappers.increment_depth()))
                    .count()
                    == 0
            }
            // A wrapped string that does not start like a JSON object is another program's log line, so ignore it.
            _ => json::parse_string(json)
                .filter(|text| {
                    text == "{" || text.starts_with("{\"") || text.starts_with("{\n") || text.starts_with("{ ")
                })
                .is_none_or(|text| self.parse_text(&text, position, wrappers.increment_depth())),
        }
    }

    /// Passes an object to the collector for its type, or recurses into its list and wrapper fields. Returns false if
    /// it is malformed.
    fn dispatch_object(
        &mut self,
        json: &str,
        fields: &RawFields,
        position: RecordPosition,
        wrappers: WrapperChain,
    ) -> bool {
        self.clusters.add_fields(fields);
        if audit::is_audit_entry(fields) {
            self.audit.add_entry(fields, [None, None], position, &mut self.facts, &mut self.stats);
        } else if events::is_event(fields) {
            return self.events.add_event(json, None, position, &mut self.facts, &mut self.stats);
        } else if let Some((workload, revision)) = Revision::from_export(fields) {
            self.stats.revision_count += 1;
            self.facts.push(revision.created_at, workload, position, FactDetail::ExportedRevision(revision.into()));
        } else if let Some(record) = pull_requests::parse_record(fields) {
            self.stats.pull_request_count += 1;
            self.pull_requests.extend(
                record.map_err(|error| self.stats.pull_request_error = Some(error)).map(|record| (position, record)),
            );
        } else if let Some(event) =
            fields.get_raw("jsonPayload").filter(|event| events::is_event(&RawFields::parse(event)))
        {
            return self.events.add_event(
                event,
                fields.get_time("timestamp"),
                position,
                &mut self.facts,
                &mut self.stats,
            );
        } else {
            self.stats.is_log_service_export |= LOG_SERVICE_KEYS.iter().any(|key| fields.contains_key(key));
            self.stats.other_record_count += u64::from(!LIST_KEYS.iter().any(|key| fields.contains_key(key)));
            let nested_fields = fields.iter().filter(|(key, _)| LIST_KEYS.contains(key) || WRAPPER_KEYS.contains(key));
            return nested_fields
                .filter(|(key, json)| !self.parse_value(json, position, wrappers.enter_field(fields, key)))
                .count()
                == 0;
        }
        true
    }
}
