//! Implements `scorer explain`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use understudy_report::explain;
use understudy_scorer_state::{OutputDirectory, ScorerState};

/// Print one incident's timeline: its alerts, the proposals, the evidence, and the rule behind each verdict
#[derive(clap::Args)]
#[command(after_help = "Example:\n  scorer explain 3fa85f --out reports")]
pub struct ExplainArgs {
    /// Incident ID, or a unique prefix of it
    incident: String,
    /// Output directory of `scorer score`
    #[arg(long, env = "UNDERSTUDY_OUT", value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Cluster of the incident; required if the ID exists in several clusters
    #[arg(long)]
    cluster: Option<String>,
}

pub fn run_explain_command(args: ExplainArgs) -> Result<()> {
    let mut scorer_state = ScorerState::open_read_only(&OutputDirectory::open_existing(&args.out)?)?;
    let incident = scorer_state.find_incident(&args.incident, args.cluster.as_deref())?;
    let explanation = scorer_state.explain_incident(&incident, |records, ground_truth, rows| {
        let mut text = Vec::new();
        explain::write_explanation(records, ground_truth, rows, &mut text).map(|()| text)
    })??;
    Ok(io::stdout().write_all(&explanation)?)
}
