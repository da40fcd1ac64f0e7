//! `runner eval`: replays golden cases against agents, and compares the results with a baseline run.

mod junit;
mod result;
mod table;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use futures::{StreamExt, stream};
use understudy_agent::Agent;
use understudy_agent::golden::{self, ReplayOutcome};
use understudy_common::command::to_usage_error;
use understudy_config::Config;
use understudy_core::escape::escape_text;

use self::result::EvalResult;
use super::model_override::ModelOverride;

const EXAMPLES: &str = "Examples:
  runner eval testdata/golden --save rules.jsonl
  runner eval cases --model qwen3 --llm-url http://127.0.0.1:11434/v1 --baseline rules.jsonl --junit evals.xml

Exits with 1 if a case regressed from the baseline, or if an agent failed on every case.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct EvalArgs {
    /// A directory of golden cases, or a single case file
    cases: PathBuf,
    /// The config file, understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    model_override: ModelOverride,
    /// The --save file of an earlier run, to compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the results to this file as JSON Lines
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write a JUnit XML report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn run_eval_command(args: EvalArgs) -> Result<ExitCode> {
    let config = args.model_override.apply_to_config(&Config::load(args.config.as_deref())?).map_err(to_usage_error)?;
    let cases = golden::load_cases(&args.cases).map_err(to_usage_error)?;
    let baseline = args.baseline.as_deref().map(read_baseline).transpose().map_err(to_usage_error)?.unwrap_or_default();
    let agents = understudy_agent::build_agents(&config, None, None).map_err(to_usage_error)?;
    // A baseline with no matching results would be reported as having no regressions.
    let has_baseline =
        |agent: &Agent| cases.iter().any(|(name, _)| find_baseline_outcome(&baseline, agent.name(), name).is_some());
    if args.baseline.is_some() && !agents.iter().any(has_baseline) {
        return Err(to_usage_error(anyhow!(
            "--baseline has no results for these agents and cases; create one with --save"
        )));
    }

    let suites = join_all(agents.iter().map(|agent| {
        let rows = stream::iter(&cases).map(async |(name, case)| EvalResult {
            case,
            current: agent.replay_case(name, case, config.get_rules()).await,
            baseline: find_baseline_outcome(&baseline, agent.name(), name),
        });
        rows.buffered(agent.limits().concurrency).collect::<Vec<_>>()
    }))
    .await;

    // The runs cost tokens, so preserve their results: write the files first, and print the table even if that fails.
    let mut results = Vec::new();
    suites.iter().flatten().for_each(|row| understudy_storage::encode_line(&row.current, &mut results));
    let save_result = write_output_file(args.save.as_deref(), &results)
        .and(write_output_file(args.junit.as_deref(), &junit::render_report(&suites)));
    let tables: Vec<_> = suites.iter().map(|rows| table::render_table(rows)).collect();
    let _ = write!(io::stdout(), "{}", escape_text(&tables.join("\n")));
    save_result?;
    let is_failed_suite = |rows: &Vec<EvalResult>| {
        rows.iter().any(EvalResult::is_regression) || rows.iter().all(|row| row.current.has_run_failed())
    };
    Ok(if suites.iter().any(is_failed_suite) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Finds the baseline outcome of `agent` on `case`. A baseline with a single agent matches any `agent`, which allows
/// two models to be compared.
fn find_baseline_outcome<'a>(baseline: &'a [ReplayOutcome], agent: &str, case: &str) -> Option<&'a ReplayOutcome> {
    let has_one_agent = baseline.iter().all(|outcome| outcome.agent == baseline[0].agent);
    baseline.iter().find(|outcome| outcome.case == case && (has_one_agent || outcome.agent == agent))
}

fn read_baseline(path: &Path) -> Result<Vec<ReplayOutcome>> {
    let text = fs::File::open(path).and_then(|file| io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file)));
    let text = text.with_context(|| format!("cannot read the baseline {}", path.display()))?;
    let outcomes: Result<_, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    outcomes.with_context(|| format!("{} is not a results file from `runner eval --save`", path.display()))
}

/// Writes `content` to `path`, creating its parent directories. Does nothing if `path` is `None`.
fn write_output_file(path: Option<&Path>, content: &[u8]) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let create_result = path.parent().map_or(Ok(()), fs::create_dir_all);
    create_result.and_then(|()| fs::write(path, content)).with_context(|| format!("cannot write {}", path.display()))
}
