//! `gate`: the server that executes writes, and the CLI commands that control it. No other binary can write.

mod access;
mod client;
mod formatting;
mod http;
mod notices;
mod poller;
mod runner_client;
mod serve;
mod write_command;

use std::process::ExitCode;

use clap::Parser;
use understudy_common::command::CompletionsArgs;
use understudy_common::{command, logs};

/// Checks, approves and executes an agent's writes, each from a recorded diff.
#[derive(Parser)]
#[command(name = "gate", version, after_help = "Exit codes: 0 success, 1 failure, 2 invalid usage or config.")]
enum Command {
    /// Accept proposals and tool calls, and serve the approval page
    Serve(serve::ServeArgs),
    #[command(flatten)]
    Client(client::ClientCommand),
    #[command(after_help = "Example:\n  gate completions bash > /etc/bash_completion.d/gate")]
    Completions(CompletionsArgs),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let command = Command::parse();
    logs::init_logging();
    command::report_result(run_command(command).await)
}

async fn run_command(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run_serve_command(args).await?,
        Command::Client(command) => return command.run().await,
        Command::Completions(completions) => completions.print_script::<Command>()?,
    }
    Ok(ExitCode::SUCCESS)
}
