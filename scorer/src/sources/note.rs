//! Implements `scorer note`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use understudy_common::command::to_usage_error;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::escape::escape_line;
use understudy_core::evidence::{EvidenceLocation, Note};
use understudy_core::scoring::VerdictReason;
use understudy_evidence::notes::parse_actions;
use understudy_scorer_state::{OutputDirectory, ScorerState};

use crate::commands::{print_verdict_changes, score::parse_time};

const EXAMPLES: &str = "\
Examples:
  scorer note 3fa85f 'rolled back' --out reports
  scorer note 3fa85f 'restarted, then scaled to 5' --out reports
  scorer note 3fa85f 'nothing, self-resolved' --out reports

A second note on an incident replaces the first. A note applies only if other evidence is missing or unclear; to
override that evidence, use `scorer review`.";

/// Record what fixed an incident, and rescore it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct NoteArgs {
    /// Incident ID, or a unique prefix of it
    incident: String,
    /// Short description of the action
    #[arg(required = true)]
    text: Vec<String>,
    /// Output directory of `scorer score`
    #[arg(long, env = "UNDERSTUDY_OUT", value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Name of the person who performed the action
    #[arg(long, env = "USER", value_name = "NAME", default_value = "on-call")]
    author: String,
    /// Time of the action, like 2027-01-31T02:19:00Z; determines whether the agent could have observed the fix
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Time>,
    /// Cluster of the incident; required if the ID exists in several clusters
    #[arg(long)]
    cluster: Option<String>,
}

pub fn run_note_command(args: NoteArgs) -> Result<()> {
    let output_directory = OutputDirectory::open_existing(&args.out)?;
    let lock = output_directory.acquire_lock()?;
    let mut scorer_state = ScorerState::resume_last_run(&output_directory, &lock)?;
    let incident = scorer_state.find_incident(&args.incident, args.cluster.as_deref())?;
    let old_rows = scorer_state.score_incident(&incident)?;
    let target = old_rows.iter().find_map(|row| row.target.clone());
    let target = target.context("the incident has no target, so a note cannot be applied to it")?;

    let text = args.text.join(" ");
    let mut actions = parse_actions(&text, &target);
    actions.iter_mut().for_each(understudy_redact::redact_action);
    let is_node = target.namespace.is_none();
    if actions.iter().any(|action| action.kind == ActionKind::Unclear || action.kind.is_node_action() != is_node) {
        return Err(to_usage_error(anyhow!(
            "cannot parse \"{}\" as an unambiguous action on {}; use a phrase like \"rolled back\", \"scaled to 5\" or \
             \"nothing\" (docs/guides/notes.md lists the phrases)",
            escape_line(&understudy_redact::redact_text(&text)),
            escape_line(&target.to_string())
        )));
    }
    let description: Vec<String> = actions.iter().map(ToString::to_string).collect();
    let actions = if actions.is_empty() { vec![None] } else { actions.into_iter().map(Some).collect() };

    // All steps of one note share the same `line`, which distinguishes them from a later note on the incident.
    let line = output_directory.read_log::<Note>(OutputDirectory::NOTE_LOG)?.len() as u64 + 1;
    let origin = EvidenceLocation { file: format!("state/{}", OutputDirectory::NOTE_LOG).into(), line };
    let author = understudy_redact::redact_text(&args.author).into();
    let note = Note { incident_id: Some(incident.id().into()), at: args.at, author, origin, ..Note::default() };
    let notes: Vec<Note> = actions.into_iter().map(|action| Note { action, ..note.clone() }).collect();
    output_directory.append_log(&lock, OutputDirectory::NOTE_LOG, &notes)?;
    let new_rows = scorer_state.publish_reports(&lock, Some(&incident))?.rows;

    let description = if description.is_empty() { "nobody acted".into() } else { description.join(", then ") };
    writeln!(io::stdout(), "Noted: {}", escape_line(&description))?;
    print_verdict_changes(old_rows.iter().zip(&new_rows))?;
    if args.at.is_none() && new_rows.iter().any(|row| row.why == VerdictReason::Late) {
        writeln!(io::stdout(), "An agent may have read the cluster after the fix. Repeat the note with --at TIME.")?;
    }
    Ok(())
}
