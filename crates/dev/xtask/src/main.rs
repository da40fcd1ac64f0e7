//! The project's development tasks. `cargo xtask --help` lists them.

mod bench;
mod cargo;
mod demo;
mod dist;
mod history;
mod lab;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum XtaskCommand {
    /// Replay a recorded on-call shift through the real runner and scorer, then score two months of synthetic history
    Demo,
    /// Run test suites on a real control plane and real servers (needs .ci/install)
    Lab {
        /// File names in crates/dev/e2e/tests, without `.rs`; defaults to all suites
        suites: Vec<String>,
        /// Arguments for the test binaries, such as a test name or --nocapture
        #[arg(last = true)]
        test_arguments: Vec<String>,
    },
    /// Run a lab cluster for manual testing (needs .ci/install)
    Cluster,
    /// Write a synthetic history: a runner data directory and an audit log
    History {
        /// Output directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        #[command(flatten)]
        size: history::HistorySize,
    },
    /// Benchmark the release build against baseline tools (needs .ci/install)
    Bench(bench::BenchArgs),
    /// Build the release archive, then extract it and run a smoke test
    Dist(cargo::ReleaseArgs),
}

fn main() -> ExitCode {
    let result = match XtaskCommand::parse() {
        XtaskCommand::Demo => demo::run_demo(),
        XtaskCommand::Lab { suites, test_arguments } => lab::run_lab_suites(suites, &test_arguments),
        XtaskCommand::Cluster => lab::run_interactive_cluster(),
        XtaskCommand::History { directory, size } => history::write_history(&directory, size),
        XtaskCommand::Bench(args) => bench::run_benchmarks(args),
        XtaskCommand::Dist(release_args) => dist::build_release_archive(release_args),
    };
    result.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
