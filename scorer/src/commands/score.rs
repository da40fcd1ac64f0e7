//! Implements `scorer score`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use chrono::{NaiveDate, NaiveTime, SubsecRound, Utc};
use reqwest::Url;
use understudy_config::Config;
use understudy_core::Time;
use understudy_scorer_state::{InputPath, OutputDirectory, ScorerState, read_ledger};
use understudy_storage::METRICS_PUSHED_FILE_NAME;

use crate::{console, remote};

const EXAMPLES: &str = "\
Examples:
  scorer score --shadow data --out reports
  scorer score --shadow data --evidence audit.log events.json gitops-clone --out reports
  scorer score --shadow prod=prod-data staging=staging-data --evidence prod=prod-audit --out reports";

const REMOTE_FAILURE_EXIT_CODE: u8 = 3;

/// Compare proposals with the evidence, and write the reports
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ScoreArgs {
    /// A runner's data directory, or a shadow.jsonl file
    #[arg(long, required = true, num_args = 1.., value_name = "[CLUSTER=]PATH")]
    shadow: Vec<InputPath>,
    /// Audit logs, events, pull requests, a Git clone or notes: files, directories, or - for standard input
    #[arg(long, num_args = 1.., value_name = "[CLUSTER=]PATH")]
    evidence: Vec<InputPath>,
    /// A gate's URL, with its ledger token in UNDERSTUDY_LEDGER_TOKEN, or a file from `gate export`
    #[arg(long, env = "UNDERSTUDY_LEDGER", num_args = 1.., value_name = "URL|FILE")]
    ledger: Vec<String>,
    /// Directory for the reports and the scorer's state; use the same one for every run
    #[arg(long, env = "UNDERSTUDY_OUT", value_name = "DIR")]
    out: PathBuf,
    /// Path of understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Score as of this time, like 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    now: Option<Time>,
    /// Assume that the evidence contains every action of every ended incident, for example in a filtered export
    #[arg(long)]
    assume_complete: bool,
    /// Push the metrics to this Pushgateway
    #[arg(long, env = "UNDERSTUDY_PUSHGATEWAY", value_name = "URL", hide_env_values = true)]
    pushgateway: Option<Url>,
}

/// Parses an RFC 3339 timestamp, or a date as midnight UTC.
pub fn parse_time(text: &str) -> Result<Time, &'static str> {
    let parse_date = || text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    text.parse()
        .or_else(|_| parse_date())
        .map_err(|_| "expected a date, or a timestamp with a time zone like 2027-01-31T09:00:00Z")
}

pub fn run_score_command(args: ScoreArgs) -> Result<ExitCode> {
    let config = Config::load(args.config.as_deref())?;
    let output_directory = OutputDirectory::new(&args.out);
    let lock = output_directory.acquire_lock()?;
    let now = args.now.unwrap_or_else(|| Utc::now().trunc_subsecs(3));
    let mut scorer_state = ScorerState::begin_run(&output_directory, &lock, &config, now)?;

    let clusters = scorer_state.read_shadow_inputs(&args.shadow, &console::print_warning)?;
    let file_reports = console::run_with_progress(|progress| {
        scorer_state.read_evidence(&args.evidence, &clusters, &config, progress, &console::print_warning)
    })?;
    console::print_file_warnings(&file_reports);
    if args.assume_complete {
        scorer_state.assume_complete(&clusters)?;
    }

    let (mut ledger_summaries, mut remote_errors) = (Vec::new(), Vec::new());
    for ledger in &args.ledger {
        let read_ledger_file = || File::open(ledger).map_err(Into::into).and_then(read_ledger);
        match ledger.parse::<Url>().ok().filter(Url::has_host).map(|gate_url| remote::fetch_ledger(&gate_url)) {
            Some(Ok(summary)) => ledger_summaries.push(summary),
            Some(Err(error)) => remote_errors.push(error),
            None => {
                ledger_summaries.push(read_ledger_file().with_context(|| format!("cannot read the ledger {ledger}"))?)
            }
        }
    }
    scorer_state.add_ledgers(ledger_summaries, &lock)?;

    let pushgateway = args.pushgateway.or(config.scorer.pushgateway.clone());
    let marker_path = output_directory.get_report_path(METRICS_PUSHED_FILE_NAME);
    match pushgateway {
        Some(_) => fs::write(marker_path, "")?,
        None if marker_path.exists() => fs::remove_file(marker_path)?,
        None => {}
    }
    let published = scorer_state.publish_reports(&lock, None)?;
    remote_errors
        .extend(pushgateway.and_then(|gateway_url| remote::push_metrics(&output_directory, &gateway_url).err()));
    remote_errors.extend(remote::post_notices(&output_directory, &lock, &published, &config.scorer).err());

    let mut stdout = io::stdout().lock();
    let print_result = stdout
        .write_all(&published.overview)
        .and_then(|()| writeln!(stdout, "Report: {}", output_directory.get_report_path("report.html").display()));
    let mut exit_code = print_result.map(|()| ExitCode::SUCCESS);
    for error in remote_errors {
        eprintln!("error: {error:#}; the reports were written, and the next run retries the request");
        exit_code = Ok(REMOTE_FAILURE_EXIT_CODE.into());
    }
    Ok(exit_code?)
}
