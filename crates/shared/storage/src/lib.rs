//! The runner's data files, and crash-safe file operations: append-only logs, atomic replacement and directory locks.

mod atomic;
mod cluster_names;
mod directory;
mod error;
mod identity;
mod lines;
mod log;
mod verdicts;
mod watch_log;

pub use atomic::{FileReplacement, replace_file};
pub use cluster_names::ClusterNames;
pub use directory::{DataDirectory, DirectoryLock, METRICS_PUSHED_FILE_NAME};
pub use error::Error;
pub use identity::FileIdentity;
pub use lines::{
    FORMAT_VERSION, JsonLine, build_string_matcher, encode_line, read_line_at, read_lines, read_raw_lines,
    read_valid_lines,
};
pub use log::AppendOnlyLog;
pub use verdicts::{VERDICTS_FILE_NAME, read_verdicts};
pub use watch_log::{WatchLog, WatchLogContents, WatchLogEntry, read_watch_log};
