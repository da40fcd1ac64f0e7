//! Reads and writes the watch log: one file of entries per day, and `now.json` for the current watch session.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::evidence::{Coverage, EvidenceLocation, ObservedAction};

use crate::{AppendOnlyLog, DataDirectory, Error, encode_line, read_lines, replace_file};

/// One line of a daily file: an observed action, or a finished coverage interval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum WatchLogEntry {
    Action {
        #[serde(flatten)]
        observed: Box<ObservedAction>,
        /// Whether `actor` is a field manager. If so, its class is computed at scoring time from the current `[actors]`
        /// table.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        by_manager: bool,
    },
    #[serde(rename = "watched")]
    Coverage(Coverage),
}

/// The contents of `now.json`: the cluster name, and the coverage of the current watch session.
#[derive(Debug, Default, Serialize, Deserialize)]
struct SessionState {
    cluster: String,
    coverage: Vec<Coverage>,
}

/// The actions and coverage that were read from a watch log.
#[derive(Debug, Default)]
pub struct WatchLogContents {
    /// The cluster name in the runner's config, or an empty string if none is configured.
    pub cluster: String,
    /// Each action, and whether its `actor` is a field manager whose class depends on `[actors]`.
    pub actions: Vec<(ObservedAction, bool)>,
    pub coverage: Vec<Coverage>,
}

/// Reads the current session and the daily files from the date `since` on, or all of them if it is `None`. Returns
/// `None` if the watcher has never run in `directory`.
pub fn read_watch_log(directory: &DataDirectory, since: Option<NaiveDate>) -> Result<Option<WatchLogContents>, Error> {
    // Read the coverage first. An action is always written before the coverage of its time, so no covered action can be
    // missed.
    let Some(SessionState { cluster, coverage }) = read_session_state(&directory.get_watch_log_path())? else {
        return Ok(None);
    };
    let mut contents = WatchLogContents { cluster, actions: Vec::new(), coverage };
    for path in list_daily_files(&directory.get_watch_log_path(), since)? {
        let file = path.to_string_lossy().into();
        // A corrupt line is an error. If it were skipped, the coverage would imply that its action never happened.
        read_lines(&path, 0, |line| {
            match line.value? {
                WatchLogEntry::Coverage(interval) => contents.coverage.push(interval),
                WatchLogEntry::Action { mut observed, by_manager } => {
                    observed.origin = EvidenceLocation { file: Clone::clone(&file), line: line.number };
                    contents.actions.push((*observed, by_manager));
                }
            }
            Ok(())
        })?;
    }
    Ok(Some(contents))
}

/// The writer of the watch log. Its owner must hold the data directory's lock.
#[derive(Debug)]
pub struct WatchLog {
    directory: PathBuf,
    session: SessionState,
    daily_log: Option<(NaiveDate, AppendOnlyLog)>,
    buffer: Vec<u8>,
}

impl WatchLog {
    /// Opens the watch log, and ends the session that the previous process left open.
    pub fn open(directory: &DataDirectory, cluster: &str) -> Result<Self, Error> {
        let directory = directory.get_watch_log_path();
        fs::create_dir_all(&directory).map_err(Error::wrap_io("create", &directory))?;
        let coverage = read_session_state(&directory)?.unwrap_or_default().coverage;
        let mut log = Self {
            directory,
            session: SessionState { cluster: cluster.into(), coverage },
            daily_log: None,
            buffer: Vec::new(),
        };
        log.end_session();
        Ok(log)
    }

    /// Buffers `entry` until the next [`WatchLog::flush`].
    pub fn add_entry(&mut self, entry: &WatchLogEntry) {
        encode_line(entry, &mut self.buffer);
    }

    /// Sets the current session's coverage. Every action within these intervals must already have been added.
    pub fn set_coverage(&mut self, coverage: Vec<Coverage>) {
        self.session.coverage = coverage;
    }

    /// Ends the current session by buffering its coverage intervals as entries of the daily file.
    pub fn end_session(&mut self) {
        for interval in std::mem::take(&mut self.session.coverage) {
            self.add_entry(&WatchLogEntry::Coverage(interval));
        }
    }

    /// Appends the buffered entries to the daily file for `now`, and then replaces `now.json`. After an error,
    /// unwritten entries remain buffered and the next call retries them.
    pub fn flush(&mut self, now: Time) -> Result<(), Error> {
        if !self.buffer.is_empty() {
            let today = now.date_naive();
            let log = match &mut self.daily_log {
                Some((day, log)) if *day == today => log,
                day => &mut day.insert((today, AppendOnlyLog::open(&self.directory.join(format!("{today}.jsonl")))?)).1,
            };
            log.append_encoded(&self.buffer)?;
            self.buffer = Vec::new();
        }
        let mut line = Vec::new();
        encode_line(&self.session, &mut line);
        replace_file(&self.directory.join("now.json"), |file| file.write_all(&line))
    }
}

pub(crate) fn read_watched_cluster_name(directory: &DataDirectory) -> Result<Option<String>, Error> {
    Ok(read_session_state(&directory.get_watch_log_path())?.map(|session| session.cluster))
}

fn read_session_state(directory: &Path) -> Result<Option<SessionState>, Error> {
    let mut session = None;
    read_lines(&directory.join("now.json"), 0, |line| line.value.map(|value| session = Some(value)))?;
    Ok(session)
}

/// Returns the paths of the daily files from the date `since` on, oldest first.
fn list_daily_files(directory: &Path, since: Option<NaiveDate>) -> Result<Vec<PathBuf>, Error> {
    let is_in_range = |path: &PathBuf| {
        let date = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl")?.parse().ok());
        date.is_some() && date >= since
    };
    let list_result = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = list_result.map_err(Error::wrap_io("read", directory))?;
    paths.retain(is_in_range);
    paths.sort();
    Ok(paths)
}
