//! The `scorer` binary, which compares agents' proposals with on-call's actions.

mod commands;
mod console;
mod remote;
mod sources;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use understudy_common::command::CompletionsArgs;

use crate::commands::{actions, check, explain, review, score};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str = "\
Examples:
  scorer score --shadow data --evidence /var/log/kubernetes/audit --out reports
  scorer explain 3fa85f645717 --out reports
  scorer review --out reports

Exit codes: 0 success; 1 failure, or `check` found an ineligible class; 2 invalid usage or config; 3 the reports
were written, but a request to the gate, the Pushgateway or the chat webhook failed.";

/// Determines what on-call did, and reports for each class of action whether an agent is eligible for promotion.
#[derive(Parser)]
#[command(name = "scorer", version, after_help = AFTER_HELP)]
enum Command {
    Score(score::ScoreArgs),
    Actions(actions::ActionsArgs),
    Explain(explain::ExplainArgs),
    Review(review::ReviewArgs),
    Check(check::CheckArgs),
    #[command(flatten)]
    Sources(sources::SourceCommand),
    #[command(after_help = "Example:\n  scorer completions bash > /etc/bash_completion.d/scorer")]
    Completions(CompletionsArgs),
}

fn main() -> ExitCode {
    understudy_common::command::report_result(run_command(Command::parse()))
}

fn run_command(command: Command) -> Result<ExitCode> {
    match command {
        Command::Score(args) => return score::run_score_command(args),
        Command::Check(args) => return check::run_check_command(args),
        Command::Actions(args) => actions::run_actions_command(args)?,
        Command::Explain(args) => explain::run_explain_command(args)?,
        Command::Review(args) => review::run_review_command(args)?,
        Command::Sources(command) => sources::run_source_command(command)?,
        Command::Completions(completions) => completions.print_script::<Command>()?,
    }
    Ok(ExitCode::SUCCESS)
}
