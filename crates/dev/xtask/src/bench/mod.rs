//! `cargo xtask bench`: benchmarks the workspace binaries and baseline tools consecutively, and prints the tables in
//! docs/reference/performance.md.

mod actions;
mod context;
mod gate;
mod grouping;
mod measurement;
mod other_commands;
mod result_row;
mod runner;
mod scoring;
mod watcher;

use std::fs;

use anyhow::Result;
use clap::ValueEnum;

use self::context::BenchContext;
use crate::cargo::{ReleaseArgs, recreate_target_subdirectory};

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Benchmark {
    /// `scorer actions` on an audit log that is mostly reads and leases
    Quiet,
    /// Memory use on the quiet log at ten times the size
    Huge,
    /// An audit log that is mostly request and response bodies
    Busy,
    /// The quiet log, gzipped
    Gzip,
    /// Audit logs from Loki and CloudWatch
    Wrapped,
    /// Exported Kubernetes events
    Events,
    /// Webhook throughput and latency of the runner
    Intake,
    /// One webhook with many alerts on one target, compared with a tenth as many
    Grouping,
    /// The runner's startup time and idle memory, with no history and with a long one
    Launch,
    /// The runner's memory while it watches a large cluster
    Watcher,
    /// Latency of the gate's diff and decision, on a real API server
    Gate,
    /// `scorer score`, including report generation
    Score,
    /// A daily scoring run on a year of state
    Daily,
    /// The other commands and endpoints, in a separate table
    Rest,
}

#[derive(clap::Args)]
pub struct BenchArgs {
    /// Benchmarks to run; defaults to all
    #[arg(value_name = "WORK")]
    benchmarks: Vec<Benchmark>,
    /// Scale every input to this percentage of its size; the targets apply at 100
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    percent: u64,
    #[command(flatten)]
    release_args: ReleaseArgs,
}

pub fn run_benchmarks(BenchArgs { benchmarks: selected, percent, release_args }: BenchArgs) -> Result<()> {
    let binaries = release_args.resolve_binaries()?;
    if !matches!(selected[..], [Benchmark::Rest]) {
        println!("| Work | Understudy | Compared with | Target | Met |\n|---|---|---|---|---|");
    }
    for selected in if selected.is_empty() { Benchmark::value_variants() } else { &selected } {
        let directory = recreate_target_subdirectory("bench")?;
        let context = BenchContext { binaries: &binaries, directory: &directory, percent };
        let rows = match selected {
            Benchmark::Quiet => actions::measure_quiet_log(&context),
            Benchmark::Huge => actions::measure_huge_log(&context),
            Benchmark::Busy => actions::measure_busy_log(&context),
            Benchmark::Gzip => actions::measure_gzipped_log(&context),
            Benchmark::Wrapped => actions::measure_wrapped_logs(&context),
            Benchmark::Events => actions::measure_event_exports(&context),
            Benchmark::Intake => runner::measure_intake(&context),
            Benchmark::Grouping => grouping::measure_scaling(&context),
            Benchmark::Launch => runner::measure_launch(&context),
            Benchmark::Watcher => watcher::measure_memory(&context),
            Benchmark::Gate => gate::measure_overhead(&context),
            Benchmark::Score => scoring::measure_full_scoring(&context),
            Benchmark::Daily => scoring::measure_daily_scoring(&context),
            Benchmark::Rest => other_commands::print_timing_table(&context).map(|()| Vec::new()),
        };
        rows?.iter().for_each(|row| println!("{row}"));
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}
