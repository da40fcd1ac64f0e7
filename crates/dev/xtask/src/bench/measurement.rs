//! Measures the wall-clock time and memory use of a process.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use understudy_test_support::{CommandRunExt, create_tool_command, read_text};

const ROUND_COUNT: usize = 5;

#[derive(Debug, Clone, Copy)]
pub struct ResourceUsage {
    pub seconds: f64,
    pub memory_mib: f64,
}

impl fmt::Display for ResourceUsage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let precision = if self.seconds < 0.1 { 3 } else { 2 };
        write!(f, "{:.precision$} s, {:.0} MiB", self.seconds, self.memory_mib)
    }
}

/// Runs `command` in `directory` and returns its wall-clock time and peak memory. Returns an error if the command fails
/// or its standard output is empty.
pub fn measure_command(command: &Command, directory: &Path) -> Result<ResourceUsage> {
    let (stdout_path, peak_memory_path) = (directory.join("stdout"), directory.join("peak"));
    let mut time_command = create_tool_command("time");
    time_command
        .args(["--format=%M", "--output"])
        .arg(&peak_memory_path)
        .arg(command.get_program())
        .args(command.get_args());
    time_command.current_dir(directory).stdout(File::create(&stdout_path)?);
    // Flush the newly generated input first, so that disk writeback does not affect the measurement.
    create_tool_command("sync").run();
    let started_at = Instant::now();
    time_command.try_run().map_err(anyhow::Error::msg)?;
    let seconds = started_at.elapsed().as_secs_f64();
    ensure!(stdout_path.metadata()?.len() > 0, "{command:?} wrote nothing to standard output");
    Ok(ResourceUsage { seconds, memory_mib: read_text(peak_memory_path).trim().parse::<f64>()? / 1024.0 })
}

/// Returns the resident set size, in MiB, of the running process `pid`.
pub fn read_resident_mib(pid: u32) -> Result<f64> {
    let resident_kib = create_tool_command("ps").args(["-o", "rss=", "-p", &pid.to_string()]).run();
    Ok(resident_kib.trim().parse::<f64>().context("cannot parse the resident set size that ps printed")? / 1024.0)
}

/// Calls `run_round` `ROUND_COUNT` times and returns, for each of its `N` measurements, the median by `sort_key`. Every
/// round takes all `N` measurements, so that a temporary slowdown affects them equally.
pub fn measure_medians<T: Copy, const N: usize>(
    sort_key: impl Fn(&T) -> f64,
    mut run_round: impl FnMut() -> Result<[T; N]>,
) -> Result<[T; N]> {
    let mut rounds = (0..ROUND_COUNT).map(|_| run_round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| {
        rounds.sort_by(|left, right| sort_key(&left[index]).total_cmp(&sort_key(&right[index])));
        rounds[ROUND_COUNT / 2][index]
    }))
}

pub fn measure_median_usage<const N: usize>(
    run_round: impl FnMut() -> Result<[ResourceUsage; N]>,
) -> Result<[ResourceUsage; N]> {
    measure_medians(|usage: &ResourceUsage| usage.seconds, run_round)
}

/// Formats `number` with thousands separators, as in `100,000`.
pub fn format_thousands(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", format_thousands(number / 1000), number % 1000) }
}
