//! The `runner` binary: receives alerts, runs agents to investigate them, and records the actions that they propose.

mod agents;
mod clusters;
mod http;
mod metrics;
mod scheduler;
mod serve;
mod silences;
mod tap;

use std::process::ExitCode;

use clap::Parser;
use understudy_common::command::CompletionsArgs;
use understudy_common::{command, logs};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Receives Alertmanager's alerts, runs agents with read-only tools, and records the actions that they propose.
#[derive(Parser)]
#[command(name = "runner", version, after_help = "Exit codes: 0 success, 1 failure, 2 invalid usage or config.")]
enum Command {
    /// Receive alerts and shadow each incident
    Serve(serve::ServeArgs),
    #[command(flatten)]
    Agents(agents::AgentCommand),
    /// Print an Alertmanager config that also routes to the runner, without changing who is paged
    Tap(tap::TapArgs),
    #[command(after_help = "Example:\n  runner completions bash > /etc/bash_completion.d/runner")]
    Completions(CompletionsArgs),
}

// Agents are I/O-bound and CPU-intensive work runs on dedicated threads, so more workers would only add wake-ups.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let command = Command::parse();
    logs::init_logging();
    command::report_result(run_command(command).await)
}

async fn run_command(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run_serve_command(args).await?,
        Command::Agents(command) => return command.run().await,
        Command::Tap(args) => tap::run_tap_command(&args)?,
        Command::Completions(completions) => completions.print_script::<Command>()?,
    }
    Ok(ExitCode::SUCCESS)
}
