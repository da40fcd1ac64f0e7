//! `runner export`: converts scored incidents into golden cases.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use understudy_agent::golden;
use understudy_common::command::to_usage_error;
use understudy_config::Config;
use understudy_core::escape::escape_line;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  runner export 3f9a1c07be52 --data data --reports out --to cases")]
pub struct ExportArgs {
    /// Values of incident_id from verdicts.csv
    #[arg(required = true, value_name = "INCIDENT")]
    incidents: Vec<String>,
    /// The directory to write INCIDENT.json to
    #[arg(long, value_name = "DIR", default_value = "cases")]
    to: PathBuf,
    /// The runner's data directory
    #[arg(long, env = "UNDERSTUDY_DATA", value_name = "DIR", default_value = "data")]
    data: PathBuf,
    /// The scorer's --out directory [default: runner.reports in the config]
    #[arg(long, env = "UNDERSTUDY_REPORTS", value_name = "DIR")]
    reports: Option<PathBuf>,
    /// The config file, understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Exports each incident. A failure is printed and sets the exit code, but does not stop the remaining exports.
pub fn run_export_command(args: ExportArgs) -> Result<ExitCode> {
    let reports = args.reports.or(Config::load(args.config.as_deref())?.runner.reports);
    let reports = reports
        .context("the expected action is read from the scorer's output; set --reports to its --out directory")
        .map_err(to_usage_error)?;
    let mut exit_code = ExitCode::SUCCESS;
    for incident in &args.incidents {
        match golden::export_case(&args.data, &reports, incident.trim())
            .and_then(|case| Ok((case.save(&args.to)?, case)))
        {
            Ok((path, case)) => writeln!(io::stdout(), "{}  {}", path.display(), escape_line(&case.description))?,
            Err(error) => {
                writeln!(io::stderr(), "error: {error:#}")?;
                exit_code = ExitCode::FAILURE;
            }
        }
    }
    Ok(exit_code)
}
