//! Per-file record counts and warnings.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::position::{LineIndex, RecordPosition};

/// The result of reading one file or Git clone.
#[derive(Debug, Clone, PartialEq)]
pub struct FileReport {
    pub path: PathBuf,
    /// The detected format, such as `audit log` or `events`.
    pub format: &'static str,
    pub entry_count: u64,
    /// The number of records that are not valid JSON. Audit entries among them are read up to the error.
    pub malformed_count: u64,
    /// The 1-based line number of the first malformed record.
    pub first_malformed_line: Option<u64>,
    /// Other problems to report to the user, such as truncated compressed data.
    pub warnings: Vec<String>,
}

impl FileReport {
    pub(crate) fn new(path: &Path, format: &'static str, entry_count: u64) -> Self {
        Self {
            path: path.into(),
            format,
            entry_count,
            malformed_count: 0,
            first_malformed_line: None,
            warnings: Vec::new(),
        }
    }

    pub fn has_warnings(&self) -> bool {
        self.malformed_count > 0 || !self.warnings.is_empty()
    }
}

impl fmt::Display for FileReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = if self.entry_count == 1 { "entry" } else { "entries" };
        write!(f, "{}: {}, {} {noun}", self.path.display(), self.format, self.entry_count)?;
        if let Some(line) = self.first_malformed_line {
            write!(f, "; {} malformed, the first on line {line}", self.malformed_count)?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "; {warning}"))
    }
}

/// The record counts and format indicators of one file.
#[derive(Debug, Default)]
pub struct FileStats {
    pub audit_entry_count: u64,
    pub event_count: u64,
    pub revision_count: u64,
    pub pull_request_count: u64,
    /// Describes the field that a pull request export is missing, if any. It fails the whole file.
    pub pull_request_error: Option<&'static str>,
    /// The number of audit entries and events without a timestamp.
    pub missing_timestamp_count: u64,
    /// The number of valid JSON objects that are not themselves evidence.
    pub other_record_count: u64,
    pub is_log_service_export: bool,
    pub is_list: bool,
    malformed_count: u64,
    first_malformed_position: Option<RecordPosition>,
}

impl FileStats {
    pub fn record_malformed(&mut self, position: RecordPosition) {
        self.malformed_count += 1;
        self.first_malformed_position.get_or_insert(position);
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            audit_entry_count: self.audit_entry_count + other.audit_entry_count,
            event_count: self.event_count + other.event_count,
            revision_count: self.revision_count + other.revision_count,
            pull_request_count: self.pull_request_count + other.pull_request_count,
            pull_request_error: self.pull_request_error.or(other.pull_request_error),
            missing_timestamp_count: self.missing_timestamp_count + other.missing_timestamp_count,
            other_record_count: self.other_record_count + other.other_record_count,
            is_log_service_export: self.is_log_service_export || other.is_log_service_export,
            is_list: self.is_list || other.is_list,
            malformed_count: self.malformed_count + other.malformed_count,
            first_malformed_position: self
                .first_malformed_position
                .into_iter()
                .chain(other.first_malformed_position)
                .min(),
        }
    }

    /// Detects the file's format from the counts and builds its report. `is_blank` is true if the file contains only
    /// whitespace.
    pub fn build_report(&self, path: &Path, is_blank: bool, line_index: &LineIndex) -> Result<FileReport, Error> {
        if let Some(problem) = self.pull_request_error {
            return Err(Error::IncompleteExport { path: path.into(), problem });
        }
        let counts_by_format = [
            (self.pull_request_count, "pull requests"),
            (self.revision_count, "ReplicaSets"),
            (self.event_count, "events"),
            (self.audit_entry_count, "audit log"),
        ];
        let mut warnings = Vec::new();
        let format = match counts_by_format.into_iter().max_by_key(|(count, _)| *count) {
            Some((1.., format)) => format,
            _ if self.is_log_service_export => "log export",
            _ if is_blank || self.is_list && self.other_record_count + self.malformed_count == 0 => "empty",
            _ => return Err(Error::UnsupportedFormat { path: path.into() }),
        };
        let entry_count = self.audit_entry_count + self.event_count + self.revision_count + self.pull_request_count;
        if entry_count == 0 {
            warnings.push("the file contains no audit entries or events, so it adds no actions or coverage".into());
        }
        if self.missing_timestamp_count > 0 {
            warnings.push(format!("{} without a timestamp", self.missing_timestamp_count));
        }
        let first_malformed_line =
            self.first_malformed_position.map(|position| line_index.resolve_origin(position).line);
        Ok(FileReport {
            path: path.into(),
            format,
            entry_count,
            malformed_count: self.malformed_count,
            first_malformed_line,
            warnings,
        })
    }
}
