//! Reads a standalone `shadow.jsonl`, which has no journal and may have been written by any program.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use rayon::prelude::*;
use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::value::RawValue;
use understudy_core::incident::IncidentRules;
use understudy_core::scoring::IncidentRecords;

use super::incident_batch::build_incident_records;
use super::lenient_record;

/// The number of entries that are parsed at once. Batching makes memory usage grow only with the valid entries.
const BATCH_SIZE: usize = 8192;

/// Reads every record in `path`. Invalid entries are skipped and reported through `warn`, unless no entry is valid,
/// which is an error.
pub fn read_incidents(path: &Path, rules: &IncidentRules, warn: &dyn Fn(String)) -> Result<Vec<IncidentRecords>> {
    let mut text = String::new();
    let read_result = File::open(path).and_then(|file| {
        text.try_reserve_exact(file.metadata()?.len() as usize)?;
        DecodeReaderBytes::new(file).read_to_string(&mut text)
    });
    read_result.with_context(|| format!("cannot read {}", path.display()))?;
    let mut parser = BatchParser::new(rules);
    text.lines().map(str::trim_ascii).filter(|line| !line.trim().is_empty()).for_each(|line| parser.push(line));
    let mut parser = parser.finish();
    if parser.first_error.is_some()
        && let Some(value_parser) = parse_json_values(&text, rules)
            .filter(|value_parser| value_parser.incidents.len() >= parser.incidents.len())
    {
        parser = value_parser;
    }
    let BatchParser { incidents, entry_count, first_error, .. } = parser;
    if entry_count == 0 {
        warn(format!("{} has no records", path.display()));
    }
    if let Some((entry, error)) = first_error {
        let line = text[..text.substr_range(entry).map_or(0, |range| range.start)].matches('\n').count() + 1;
        let message = format!("{}:{line}: not a shadow record: {error:#}", path.display());
        let message: String = understudy_redact::redact_text(&message).chars().take(1000).collect();
        ensure!(!incidents.is_empty(), message);
        warn(format!("{message}; skipped {} of {entry_count} records", entry_count - incidents.len()));
    }
    Ok(incidents)
}

/// Parses `text` as a JSON array or a stream of JSON values, as a tool such as `jq` writes them. Returns `None` if it
/// is neither.
fn parse_json_values<'a>(text: &'a str, rules: &'a IncidentRules) -> Option<BatchParser<'a>> {
    let (mut parser, mut deserializer) = (BatchParser::new(rules), serde_json::Deserializer::from_str(text));
    if text.trim_start().starts_with('[') {
        deserializer.deserialize_seq(&mut parser).and_then(|()| deserializer.end()).ok()?;
    } else {
        deserializer.into_iter().try_for_each(|value| value.map(|value: &RawValue| parser.push(value.get()))).ok()?;
    }
    Some(parser.finish())
}

struct BatchParser<'a> {
    rules: &'a IncidentRules,
    batch: Vec<&'a str>,
    incidents: Vec<IncidentRecords>,
    entry_count: usize,
    first_error: Option<(&'a str, anyhow::Error)>,
}

impl<'a> BatchParser<'a> {
    fn new(rules: &'a IncidentRules) -> Self {
        Self { rules, batch: Vec::new(), incidents: Vec::new(), entry_count: 0, first_error: None }
    }

    fn push(&mut self, entry: &'a str) {
        self.batch.push(entry);
        if self.batch.len() == BATCH_SIZE {
            self.parse_batch();
        }
    }

    fn parse_batch(&mut self) {
        let parse_entry = |entry: &&str| lenient_record::parse_record(entry, self.rules).map(build_incident_records);
        let results: Vec<_> = self.batch.par_iter().map(parse_entry).collect();
        self.entry_count += results.len();
        for (entry, result) in self.batch.drain(..).zip(results) {
            match result {
                Ok(incident_records) => self.incidents.push(incident_records),
                Err(error) => _ = self.first_error.get_or_insert((entry, error)),
            }
        }
    }

    fn finish(mut self) -> Self {
        self.parse_batch();
        self
    }
}

impl<'a> Visitor<'a> for &mut BatchParser<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of records")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element::<&RawValue>()? {
            self.push(entry.get());
        }
        Ok(())
    }
}
