//! Benchmarks `scorer score`, including report generation, on synthetic histories.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use chrono::TimeDelta;
use understudy_test_support::{CommandRunExt, Time, create_tool_command, read_text, resolve_project_path};

use super::context::BenchContext;
use super::measurement::{ResourceUsage, format_thousands, measure_command, measure_median_usage};
use super::result_row::ResultRow;
use crate::cargo::run_with_inherited_stdio;
use crate::history::{HistorySize, SyntheticHistory};

const MAX_MEMORY_MIB: f64 = 200.0;

pub fn measure_full_scoring(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let incident_count = context.scale_size(100_000);
    let (small, large) = (generate_year_history(incident_count / 10), generate_year_history(incident_count));
    let measure_row = |(agent_count, name): (usize, &str)| {
        let write_history = |history: &SyntheticHistory, name: &str| {
            let directory = context.directory.join(name);
            history
                .write_files(&directory, ..)
                .and_then(|()| retain_agent_records(&directory, agent_count))
                .map(|()| directory)
        };
        let (now, directories) = (large.end, [write_history(&small, "tenth")?, write_history(&large, "whole")?]);
        let measure_directory = |directory| measure_score_command(context, directory, None, now, None);
        let [small, large] =
            measure_median_usage(|| Ok([measure_directory(&directories[0])?, measure_directory(&directories[1])?]))?;
        let time_ratio = large.seconds / small.seconds;
        Ok(ResultRow {
            label: format!("`scorer score`, {} incidents, {name}", format_thousands(incident_count)),
            measured: format!("{large}: {time_ratio:.1} times a tenth"),
            baseline: format!("A tenth of them: {small}"),
            target: format!("Under {MAX_MEMORY_MIB} MiB, and at most 12 times"),
            is_target_met: large.memory_mib < MAX_MEMORY_MIB && time_ratio <= 12.0,
        })
    };
    [(1, "one agent"), (2, "two agents")].into_iter().map(measure_row).collect()
}

pub fn measure_daily_scoring(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let incident_count = context.scale_size(36_500);
    let history = generate_year_history(incident_count);
    let (yesterday, today) = (history.end - TimeDelta::days(1), history.end);
    let [daily_directory, fresh_directory, state_directory] =
        ["daily", "fresh", "state"].map(|name| context.directory.join(name));
    history.write_files(&daily_directory, ..yesterday)?;
    measure_score_command(context, &daily_directory, None, yesterday, None)?;
    fs::rename(daily_directory.join("out"), &state_directory)?;
    history.write_files(&daily_directory, yesterday..)?;
    history.write_files(&fresh_directory, ..)?;

    let reads_path = context.directory.join("reads.jsonl");
    write_read_events(&reads_path, yesterday, context.scale_size(1_000_000_000))?;
    let measure_daily_run =
        |reads_path| measure_score_command(context, &daily_directory, Some(&state_directory), today, reads_path);
    let [writes_only, full_log, fresh] = measure_median_usage(|| {
        Ok([
            measure_daily_run(None)?,
            measure_daily_run(Some(&reads_path))?,
            measure_score_command(context, &fresh_directory, None, today, None)?,
        ])
    })?;
    let label = format!("A daily run on a year's state of {} incidents", format_thousands(incident_count));
    Ok(vec![
        ResultRow {
            label: format!("{label}, with only the day's writes"),
            measured: format!("{writes_only}: {:.0}% of the year", 100.0 * writes_only.seconds / fresh.seconds),
            baseline: format!("Scoring the year afresh: {fresh}"),
            target: "At most a third of the year".into(),
            is_target_met: writes_only.seconds <= fresh.seconds / 3.0,
        },
        ResultRow {
            label: format!("{label}, with the day's {} MB audit log", format_thousands(context.scale_size(1000))),
            measured: full_log.to_string(),
            baseline: format!("Only the day's writes: {writes_only}"),
            target: format!("Under {MAX_MEMORY_MIB} MiB"),
            is_target_met: full_log.memory_mib < MAX_MEMORY_MIB,
        },
    ])
}

fn generate_year_history(incident_count: usize) -> SyntheticHistory {
    SyntheticHistory::generate(HistorySize { incidents: incident_count, days: 365 })
}

/// Rewrites `shadow.jsonl` to hold the records of `agent_count` agents, 1 or 2. Each incident has two consecutive
/// records; with one agent, only the second, the model's, is retained.
fn retain_agent_records(directory: &Path, agent_count: usize) -> Result<()> {
    let shadow_path = directory.join("data/shadow.jsonl");
    let lines = read_text(&shadow_path);
    Ok(fs::write(
        shadow_path,
        lines.split_inclusive('\n').skip(2 - agent_count).step_by(3 - agent_count).collect::<String>(),
    )?)
}

/// Writes about `byte_count` bytes of the recording's `get` events to `path`, spread over the 24 hours from
/// `day_start`. Reads make up most of a real audit log.
fn write_read_events(path: &Path, day_start: Time, byte_count: usize) -> Result<()> {
    const TIMESTAMP_PREFIX: &str = r#""requestReceivedTimestamp":""#;
    let recorded_log =
        create_tool_command("gzip").arg("-dc").arg(resolve_project_path("testdata/cluster/audit.jsonl.gz")).run();
    let read_events = recorded_log.lines().filter(|line| line.contains(r#""verb":"get""#));
    let (mut file, mut written_bytes) = (BufWriter::new(File::create(path)?), 0);
    for line in read_events.cycle() {
        let (prefix, suffix) =
            line.split_once(TIMESTAMP_PREFIX).context("a recorded audit event has no requestReceivedTimestamp")?;
        let time = day_start + TimeDelta::seconds((written_bytes * 86_400 / byte_count) as i64);
        writeln!(file, "{prefix}{TIMESTAMP_PREFIX}{}{}", time.format("%FT%T"), &suffix["2027-01-01T00:00:00".len()..])?;
        written_bytes += line.len() + 1;
        if written_bytes >= byte_count {
            break;
        }
    }
    Ok(file.flush()?)
}

/// Measures one scoring run in `directory`. The output directory starts as a copy of `state_directory`, or empty if
/// that is `None`. `extra_evidence` is passed as an additional `--evidence`.
fn measure_score_command(
    context: &BenchContext,
    directory: &Path,
    state_directory: Option<&Path>,
    now: Time,
    extra_evidence: Option<&Path>,
) -> Result<ResourceUsage> {
    let output_directory = directory.join("out");
    if output_directory.exists() {
        fs::remove_dir_all(&output_directory)?;
    }
    if let Some(state_directory) = state_directory {
        run_with_inherited_stdio(create_tool_command("cp").arg("-a").args([state_directory, &output_directory]))?;
        // A real state is already on disk, so the run must not pay for writing back the copy.
        run_with_inherited_stdio(&mut create_tool_command("sync"))?;
    }
    let mut score_command = SyntheticHistory::create_score_command(context.binaries, directory, now);
    measure_command(
        score_command.args(extra_evidence.into_iter().flat_map(|path| [Path::new("--evidence"), path])),
        directory,
    )
}
