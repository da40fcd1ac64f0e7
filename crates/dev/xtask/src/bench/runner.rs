//! Benchmarks the runner's intake against a minimal Flask receiver, and measures its startup time and idle memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use understudy_test_support::{
    ChildProcess, CommandRunExt, Runner, create_tool_command, http, read_text, reserve_address, resolve_project_path,
};

use super::context::BenchContext;
use super::measurement::{ResourceUsage, format_thousands, measure_median_usage, measure_medians, read_resident_mib};
use super::result_row::ResultRow;
use crate::history::{HistorySize, SyntheticHistory};

#[derive(Debug, Clone, Copy)]
struct LoadTestResult {
    requests_per_second: f64,
    p99_ms: f64,
}

impl LoadTestResult {
    /// Runs wrk against `url` for five seconds with 16 connections. Every request opens a new incident.
    fn run_load_test(url: &str) -> Result<Self> {
        let report = create_tool_command("wrk")
            .args(["-t1", "-c16", "-d5s", "-s"])
            .arg(resolve_project_path("lab/bench/alerts.lua"))
            .arg(url)
            .run();
        let parse_metric = |name: &str| {
            let text = report.split_whitespace().find_map(|word| word.strip_prefix(name));
            text.and_then(|text| text.parse::<f64>().ok())
                .with_context(|| format!("the wrk output has no numeric `{name}` field: {report}"))
        };
        ensure!(parse_metric("errors=")? == 0.0, "wrk reported failed requests to {url}: {report}");
        Ok(Self { requests_per_second: parse_metric("rps=")?, p99_ms: parse_metric("p99_ms=")? })
    }

    fn format_summary(self) -> String {
        format!("{} requests/s, p99 {:.1} ms", format_thousands(self.requests_per_second as usize), self.p99_ms)
    }
}

pub fn measure_intake(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let run_round = || {
        let directory = tempfile::tempdir_in(context.directory)?;
        let measured = LoadTestResult::run_load_test(&start_runner(context, directory.path()).get_webhook_url())?;
        Ok([measured, measure_flask_receiver(directory.path())?])
    };
    let [measured, baseline] = measure_medians(|result: &LoadTestResult| result.requests_per_second, run_round)?;
    let speedup = measured.requests_per_second / baseline.requests_per_second;
    Ok(vec![ResultRow {
        label: "Intake, synced, 16 connections".into(),
        measured: format!("{}: **{speedup:.1}x**", measured.format_summary()),
        baseline: format!("Flask, not synced: {}", baseline.format_summary()),
        target: "4x, and a lower p99".into(),
        is_target_met: speedup >= 4.0 && measured.p99_ms < baseline.p99_ms,
    }])
}

fn measure_flask_receiver(directory: &Path) -> Result<LoadTestResult> {
    let address = reserve_address().to_string();
    let mut gunicorn = create_tool_command("gunicorn");
    gunicorn
        .args(["--workers", "2", "--bind", &address, "flask_receiver:app"])
        .current_dir(resolve_project_path("lab/bench"));
    gunicorn.env("SHADOW_LOG", directory.join("flask.jsonl"));
    let (mut server, url) = (ChildProcess::start(gunicorn), format!("http://{address}/shadow/alert"));
    server.wait_until("Flask to respond", || http::execute_request("GET", &url, &[], "").is_ok());
    let result = LoadTestResult::run_load_test(&url);
    // Use SIGTERM, because SIGKILL would orphan gunicorn's workers.
    server.terminate();
    result
}

pub fn measure_launch(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let [empty_usage] = measure_median_usage(|| {
        Ok([measure_single_launch(context, tempfile::tempdir_in(context.directory)?.path())?])
    })?;
    let (data_directory, incident_count) = (context.directory.join("data"), context.scale_size(1_000_000));
    write_past_incidents(context.directory, incident_count)?;
    let uncached_usage = measure_single_launch(context, &data_directory)?;
    let [cached_usage] = measure_median_usage(|| Ok([measure_single_launch(context, &data_directory)?]))?;
    Ok(vec![
        ResultRow {
            label: "Runner: launch to ready, memory at rest".into(),
            measured: empty_usage.to_string(),
            baseline: String::new(),
            target: "Under 0.1 s and 30 MiB".into(),
            is_target_met: empty_usage.seconds < 0.1 && empty_usage.memory_mib < 30.0,
        },
        ResultRow {
            label: format!("The same with {} past incidents", format_thousands(incident_count)),
            measured: cached_usage.to_string(),
            baseline: format!("Once, if its cache is lost: {uncached_usage}"),
            target: "Under 2 s and 30 MiB".into(),
            is_target_met: cached_usage.seconds < 2.0 && cached_usage.memory_mib < 30.0,
        },
    ])
}

pub fn start_runner(context: &BenchContext, data_directory: &Path) -> Runner {
    let mut serve_command = context.binaries.create_command("runner");
    serve_command.arg("serve");
    Runner::start_with_command(serve_command, data_directory)
}

fn measure_single_launch(context: &BenchContext, data_directory: &Path) -> Result<ResourceUsage> {
    let started_at = Instant::now();
    let mut runner = start_runner(context, data_directory);
    let usage = ResourceUsage {
        seconds: started_at.elapsed().as_secs_f64(),
        memory_mib: read_resident_mib(runner.process.id())?,
    };
    ensure!(
        runner.process.terminate().success(),
        "the runner exited with an error after SIGTERM: {}",
        runner.process.read_log()
    );
    Ok(usage)
}

/// Writes a data directory with `incident_count` past incidents. Generating a million takes minutes, so this generates
/// `BASE_INCIDENT_COUNT` and copies each one into many namespaces.
fn write_past_incidents(directory: &Path, incident_count: usize) -> Result<()> {
    const BASE_INCIDENT_COUNT: usize = 1000;
    const COPY_PLACEHOLDER: char = '\0';
    SyntheticHistory::generate(HistorySize { incidents: BASE_INCIDENT_COUNT, days: 365 }).write_files(directory, ..)?;
    for file in ["data/alerts.jsonl", "data/shadow.jsonl"].map(|name| directory.join(name)) {
        let lines = read_text(&file);
        let mut file = BufWriter::new(File::create(file)?);
        for line in lines.lines() {
            let (prefix, suffix) =
                line.split_once(r#""incident_id":""#).context("a generated line has no incident_id")?;
            let line = format!(r#"{prefix}"incident_id":"{COPY_PLACEHOLDER}{}"#, &suffix[5..]);
            let line = line.replace(r#""namespace":""#, &format!(r#""namespace":"{COPY_PLACEHOLDER}-"#));
            let segments: Vec<_> = line.split(COPY_PLACEHOLDER).collect();
            for copy_index in 0..incident_count / BASE_INCIDENT_COUNT {
                writeln!(file, "{}", segments.join(&format!("{copy_index:05x}")))?;
            }
        }
        file.flush()?;
    }
    Ok(())
}
