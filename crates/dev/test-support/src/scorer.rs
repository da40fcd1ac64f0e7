//! Builds `scorer score` commands and reads their output.

use std::path::Path;
use std::process::Command;

use chrono::{TimeDelta, Utc};

use crate::{CsvRow, create_workspace_command, read_csv};

/// Creates a `scorer score` command. The caller adds flags such as `--evidence` and `--now`, then calls
/// [`run`](crate::CommandRunExt::run).
pub fn create_score_command(shadow_path: &Path, output_directory: &Path) -> Command {
    let mut command = create_workspace_command("scorer");
    command.args(["score", "--shadow"]).arg(shadow_path).arg("--out").arg(output_directory);
    command
}

#[track_caller]
pub fn read_verdicts_csv(output_directory: &Path) -> Vec<CsvRow> {
    read_csv(output_directory.join("verdicts.csv"))
}

/// Returns an RFC 3339 timestamp `days` days in the future, for `--now`. The verdict on a recent incident is pending at
/// first, and is counted in the metrics a day after that.
pub fn format_days_from_now(days: i64) -> String {
    (Utc::now() + TimeDelta::days(days)).to_rfc3339()
}

/// Returns a timestamp for `--now` that is several days after both the recording in `testdata/cluster` and the current
/// time, at which the recording is replayed.
pub fn format_time_after_recording() -> String {
    format_days_from_now(3).max("2027-01-06T00:00:00+00:00".into())
}
