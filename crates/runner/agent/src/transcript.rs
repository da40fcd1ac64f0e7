//! The tool results and messages of one run, stored as `transcripts/DAY/INCIDENT.AGENT.json.gz` in the data directory.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::NaiveDate;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use understudy_core::Time;
use understudy_core::record::ShadowRecord;

use crate::files::{decode_versioned_json, encode_file_name, write_file_atomically};
pub use crate::incident_history::PastIncident;
use crate::task::AgentTask;
pub use crate::tools::{ToolCall, ToolDefinition, ToolResult};

const TRANSCRIPTS_DIRECTORY: &str = "transcripts";

/// The complete inputs and outputs of one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    pub task: AgentTask,
    /// The start time of the run.
    pub at: Time,
    pub record: ShadowRecord,
    pub reads: Vec<ToolResult>,
    /// The tools that were offered in addition to the cluster tools.
    pub tools: Vec<ToolDefinition>,
    pub history: Vec<PastIncident>,
    pub messages: Vec<Value>,
}

impl Transcript {
    pub(crate) fn save(&self, data_directory: &Path) -> Result<()> {
        let name =
            format!("{}.{}.json.gz", encode_file_name(&self.task.incident_id), encode_file_name(&self.record.agent));
        let mut line = Vec::new();
        understudy_storage::encode_line(self, &mut line);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&line)?;
        write_file_atomically(&build_day_path(data_directory, self.at.date_naive()), &name, &encoder.finish()?)
    }
}

/// Returns the directory of the transcripts whose runs started on `day`.
pub(crate) fn build_day_path(data_directory: &Path, day: NaiveDate) -> PathBuf {
    data_directory.join(TRANSCRIPTS_DIRECTORY).join(day.to_string())
}

/// Returns the days that have a transcript directory.
pub(crate) fn list_days(data_directory: &Path) -> Result<Vec<NaiveDate>> {
    let paths = list_directory(&data_directory.join(TRANSCRIPTS_DIRECTORY))?;
    Ok(paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
}

/// Loads the transcripts of all agents for the incidents whose ID equals or starts with `incident_id`.
pub fn find_transcripts(data_directory: &Path, incident_id: &str) -> Result<Vec<Transcript>> {
    let prefix = encode_file_name(incident_id);
    let mut transcripts = Vec::new();
    for day_directory in list_directory(&data_directory.join(TRANSCRIPTS_DIRECTORY))?
        .into_iter()
        .filter(|day_directory| day_directory.is_dir())
    {
        for path in list_directory(&day_directory)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(&prefix) && name.ends_with(".json.gz") {
                let read_transcript = || decode_versioned_json(MultiGzDecoder::new(File::open(&path)?));
                transcripts.push(read_transcript().with_context(|| format!("cannot read {}", path.display()))?);
            }
        }
    }
    Ok(transcripts)
}

/// Returns the sorted paths in `directory`, or an empty list if it does not exist.
fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let listing = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<_> = listing.with_context(|| format!("cannot list {}", directory.display()))?;
    paths.sort();
    Ok(paths)
}
