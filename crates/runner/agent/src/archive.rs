//! Stores transcripts for their retention period, and exports dangerous runs as golden cases.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{NaiveDate, NaiveTime, Utc};
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::danger::{self, DangerRules};

use crate::golden::GoldenCase;
use crate::transcript::{Transcript, build_day_path, list_days};

/// The subdirectory of the data directory in which cases exported from dangerous runs are stored.
const CASES_DIRECTORY: &str = "cases";

/// Writes transcripts to the data directory and removes those older than `retention`.
#[derive(Clone)]
pub(crate) struct TranscriptArchive {
    data_directory: PathBuf,
    retention: Duration,
    danger_rules: DangerRules,
    /// The process start time according to the system clock and the monotonic clock.
    started_at: (Time, Instant),
}

impl TranscriptArchive {
    pub fn new(data_directory: &Path, config: &Config) -> Self {
        let started_at = (Utc::now(), Instant::now());
        Self {
            data_directory: data_directory.into(),
            retention: config.runs.keep_transcripts,
            danger_rules: config.danger.clone(),
            started_at,
        }
    }

    /// Removes expired transcripts, writes `transcript` and exports it if the run was dangerous. A failure is only
    /// logged as a warning, so that the run's record is not lost.
    pub async fn store_transcript(&self, transcript: Transcript) {
        let archive = self.clone();
        let store = move || {
            archive
                .remove_expired_transcripts()
                .and(archive.write_transcript(&transcript))
                .and(archive.export_if_dangerous(&transcript))
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(store).await {
            tracing::warn!("cannot store the transcript: {error:#}");
        }
    }

    /// Saves a dangerous run as a golden case immediately. Cases never expire, whereas the transcript may expire before
    /// the run is reviewed.
    fn export_if_dangerous(&self, transcript: &Transcript) -> Result<()> {
        let Transcript { task, record, .. } = transcript;
        let target = task.target.as_ref().map(|incident_target| &incident_target.target);
        let Some(danger) = danger::find_danger_in_record(record, target, &self.danger_rules) else { return Ok(()) };
        let mut case = GoldenCase::from_task(task.clone());
        case.description = format!("{} was dangerous here: {}.", record.agent, danger.description());
        case.merge_transcript(transcript);
        case.save(&self.data_directory.join(CASES_DIRECTORY)).map(drop)
    }

    fn write_transcript(&self, transcript: &Transcript) -> Result<()> {
        if self.retention.is_zero() { Ok(()) } else { transcript.save(&self.data_directory) }
    }

    fn remove_expired_transcripts(&self) -> Result<()> {
        // The monotonic clock is unaffected by a jump of the system clock.
        let now = Utc::now().min(self.started_at.0 + self.started_at.1.elapsed());
        for day in find_expired_days(&list_days(&self.data_directory)?, now, self.retention) {
            // Ignore errors: another run may be removing the directory too, and the next call removes what remains.
            let _ = fs::remove_dir_all(build_day_path(&self.data_directory, day));
        }
        Ok(())
    }
}

/// Returns the elements of `days` that ended more than `retention` before `now`.
///
/// If that includes every day before today, the system clock may be wrong. Ages are then measured from the end of the
/// latest of those days.
fn find_expired_days(days: &[NaiveDate], now: Time, retention: Duration) -> Vec<NaiveDate> {
    let get_end = |day: NaiveDate| day.succ_opt().unwrap_or(day).and_time(NaiveTime::MIN).and_utc();
    let is_expired =
        |day, reference_time: Time| (reference_time - get_end(day)).to_std().is_ok_and(|age| age > retention);
    let last_earlier_day = days.iter().copied().filter(|&day| day < now.date_naive()).max();
    let now = last_earlier_day.filter(|&day| is_expired(day, now) && !retention.is_zero()).map_or(now, get_end);
    days.iter().copied().filter(|&day| is_expired(day, now)).collect()
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[test]
    fn clock_jump_expires_only_days_already_past_retention() {
        let now: Time = "2027-03-01T12:00:00Z".parse().unwrap();
        let get_day = |offset| (now + TimeDelta::days(offset)).date_naive();
        let find_expired = |offsets: &[i64], clock_offset| {
            let days: Vec<_> = offsets.iter().copied().map(get_day).collect();
            find_expired_days(&days, now + TimeDelta::days(clock_offset), Duration::from_hours(30 * 24))
        };
        assert_eq!(find_expired(&[-32, -29, 0], 0), [get_day(-32)]);
        assert_eq!(find_expired(&[-32, -29, 0], 365), [get_day(-32)]);
        assert_eq!(find_expired(&[-29, 0, 365], 365), [], "second run with the incorrect clock");
        assert_eq!(find_expired(&[-32, -1, 365], 0), [get_day(-32)], "after the clock is corrected");
        assert_eq!(find_expired(&[-90, -1], 0), [get_day(-90)], "the day after a long pause");
    }
}
