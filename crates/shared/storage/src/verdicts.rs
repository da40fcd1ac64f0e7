//! Reads the file of complete verdict rows, which the scorer writes and the runner reads.

use std::fs::File;
use std::path::Path;

use understudy_core::scoring::VerdictRow;

use crate::Error;
use crate::lines::{build_string_matcher, split_lines};

/// The file's name in the scorer's output directory.
pub const VERDICTS_FILE_NAME: &str = "verdicts.jsonl.zst";

/// Calls `visit` for each row of `incident_id`, or for every row if it is `None`, oldest first. Corrupt lines are
/// skipped. The file is missing before the scorer's first run, and is then treated as empty.
pub fn read_verdicts(path: &Path, incident_id: Option<&str>, mut visit: impl FnMut(VerdictRow)) -> Result<(), Error> {
    let prefilter = incident_id.map(build_string_matcher);
    let read_result = split_lines(File::open(path).and_then(zstd::Decoder::new), path, 0, |line| {
        if prefilter.as_ref().is_none_or(|predicate| predicate(line.value)) {
            let row = line.parse::<VerdictRow>(path).ok();
            row.filter(|row| incident_id.is_none_or(|id| row.incident_id == id)).map(&mut visit);
        }
        Ok(())
    });
    read_result.map(drop)
}
