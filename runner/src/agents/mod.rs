//! The flags that select agents and a cluster, and the subcommands that use agents without starting the server.

mod args;
mod check;
mod eval;
mod export;
mod model_override;
mod show;

use std::process::ExitCode;

use anyhow::Result;

pub use self::args::AgentArgs;

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Verify the config, data directory, cluster permissions, tools, and a tool call by each model
    Check(check::CheckArgs),
    /// Print each agent's transcript for one incident
    Show(show::ShowArgs),
    /// Convert scored incidents into golden cases
    Export(export::ExportArgs),
    /// Replay golden cases against agents, without a cluster
    Eval(eval::EvalArgs),
}

impl AgentCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let result = match self {
            Self::Check(args) => check::run_check_command(args).await,
            Self::Show(args) => show::run_show_command(&args).map(|()| ExitCode::SUCCESS),
            Self::Export(args) => export::run_export_command(args),
            Self::Eval(args) => eval::run_eval_command(args).await,
        };
        understudy_agent::flush_traces().await;
        result
    }
}
