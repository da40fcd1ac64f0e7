//! Benchmarks `scorer actions` against DuckDB.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use understudy_test_support::{create_tool_command, resolve_project_path};

use super::context::BenchContext;
use super::measurement::{ResourceUsage, format_thousands, measure_command, measure_median_usage};
use super::result_row::ResultRow;
use crate::cargo::run_with_inherited_stdio;

const MAX_MEMORY_MIB: f64 = 100.0;

pub fn measure_quiet_log(context: &BenchContext) -> Result<Vec<ResultRow>> {
    Ok(vec![compare_with_duckdb(context, "Quiet audit log", "quiet", &generate_input(context, "quiet", 1000)?, 3.0)?])
}

pub fn measure_busy_log(context: &BenchContext) -> Result<Vec<ResultRow>> {
    Ok(vec![compare_with_duckdb(context, "Busy audit log", "busy", &generate_input(context, "busy", 1000)?, 2.0)?])
}

pub fn measure_gzipped_log(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let uncompressed_path = generate_input(context, "quiet", 1000)?;
    let label = format!("Quiet audit log of {} MB, gzipped", format_file_megabytes(&uncompressed_path)?);
    run_with_inherited_stdio(create_tool_command("gzip").arg(&uncompressed_path))?;
    Ok(vec![compare_with_duckdb(context, &label, "quiet", &uncompressed_path.with_added_extension("gz"), 1.5)?])
}

pub fn measure_wrapped_logs(context: &BenchContext) -> Result<Vec<ResultRow>> {
    compare_input_formats(context, [("Loki export", "loki"), ("CloudWatch export, one document", "cloudwatch")])
}

pub fn measure_event_exports(context: &BenchContext) -> Result<Vec<ResultRow>> {
    compare_input_formats(context, [("Events, one a line", "event-lines"), ("Events, one document", "event-list")])
}

pub fn measure_huge_log(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let small_usage = measure_scorer_actions(context, &generate_input(context, "quiet", 1000)?)?;
    let input_path = generate_input(context, "quiet", 10_000)?;
    let large_usage = measure_scorer_actions(context, &input_path)?;
    Ok(vec![ResultRow {
        label: format!("Quiet audit log, {} MB, with ten times the workloads", format_file_megabytes(&input_path)?),
        measured: large_usage.to_string(),
        baseline: format!("A tenth of it: {small_usage}"),
        target: format!("Under {MAX_MEMORY_MIB} MiB"),
        is_target_met: large_usage.memory_mib < MAX_MEMORY_MIB,
    }])
}

/// Compares both tools on a 300 MB input for each (label, format) pair. The target is to be at least as fast as DuckDB.
fn compare_input_formats(context: &BenchContext, input_formats: [(&str, &str); 2]) -> Result<Vec<ResultRow>> {
    input_formats
        .into_iter()
        .map(|(label, input_format)| {
            compare_with_duckdb(context, label, input_format, &generate_input(context, input_format, 300)?, 1.0)
        })
        .collect()
}

/// Times both tools on `input_path`. The target is a speedup of at least `min_speedup`, within `MAX_MEMORY_MIB`.
fn compare_with_duckdb(
    context: &BenchContext,
    label: &str,
    input_format: &str,
    input_path: &Path,
    min_speedup: f64,
) -> Result<ResultRow> {
    let mut duckdb_command = create_tool_command("python");
    duckdb_command.arg(resolve_project_path("lab/bench/duckdb_actions.py")).arg(input_format).arg(input_path);
    let [measured, baseline] = measure_median_usage(|| {
        Ok([measure_scorer_actions(context, input_path)?, measure_command(&duckdb_command, context.directory)?])
    })?;
    let speedup = baseline.seconds / measured.seconds;
    Ok(ResultRow {
        label: format!("{label}, {} MB", format_file_megabytes(input_path)?),
        measured: format!("{measured}: **{speedup:.1}x**"),
        baseline: format!("DuckDB: {baseline}"),
        target: format!("{min_speedup}x, under {MAX_MEMORY_MIB} MiB"),
        is_target_met: speedup >= min_speedup && measured.memory_mib < MAX_MEMORY_MIB,
    })
}

fn measure_scorer_actions(context: &BenchContext, input_path: &Path) -> Result<ResourceUsage> {
    measure_command(context.binaries.create_command("scorer").arg("actions").arg(input_path), context.directory)
}

/// Generates a file in `input_format` of about `size_megabytes`, scaled by `--percent`, and returns its path.
fn generate_input(context: &BenchContext, input_format: &str, size_megabytes: usize) -> Result<PathBuf> {
    let input_path = context.directory.join(format!("{input_format}.json"));
    let mut generator_command = create_tool_command("python");
    generator_command
        .arg(resolve_project_path("lab/bench/make_input.py"))
        .args([input_format, &context.scale_size(size_megabytes).to_string()]);
    run_with_inherited_stdio(generator_command.stdout(File::create(&input_path)?))?;
    Ok(input_path)
}

fn format_file_megabytes(input_path: &Path) -> Result<String> {
    Ok(format_thousands((input_path.metadata()?.len() / 1_000_000) as usize))
}
