//! Implements `scorer actions`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use understudy_config::Config;
use understudy_core::escape::escape_json;
use understudy_core::scoring::merge_sources;

use crate::console;

const EXAMPLES: &str = "\
Examples:
  scorer actions /var/log/kubernetes/audit
  kubectl get events -A -o json | scorer actions -
  scorer actions audit.log.gz | jq 'select(.actor_class == \"human\")'";

/// Print the actions found in evidence as JSON Lines, in time order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ActionsArgs {
    /// Files, directories, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Path of understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run_actions_command(args: ActionsArgs) -> Result<()> {
    let config = Config::load(args.config.as_deref())?;
    let evidence =
        console::run_with_progress(|progress| understudy_evidence::read_evidence(&args.paths, &config, progress))?;
    console::print_file_warnings(&evidence.file_reports);
    let merged_actions = merge_sources(&evidence.findings, &config.scoring);
    let note_actions: Vec<_> = evidence.findings.notes.iter().filter_map(|note| note.to_standalone_action()).collect();
    let mut actions: Vec<_> =
        merged_actions.iter().map(|merged_actions| &**merged_actions).chain(&note_actions).collect();
    actions.sort_by_cached_key(|observed| observed.at);
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut line = Vec::new();
    for observed in actions.iter().filter(|observed| observed.no_effect_reason.is_none()) {
        line.clear();
        serde_json::to_writer(&mut line, observed)?;
        writeln!(stdout, "{}", escape_json(str::from_utf8(&line)?))?;
    }
    Ok(stdout.flush()?)
}
