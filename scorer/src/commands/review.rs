//! Implements `scorer review`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use chrono::{SubsecRound, TimeDelta, Utc};
use clap::ArgGroup;
use understudy_common::command::to_usage_error;
use understudy_core::Time;
use understudy_core::action::{Action, ActionArguments, ActionKind};
use understudy_core::scoring::{Review, Ruling, VerdictRow};
use understudy_core::target::Target;
use understudy_report::terminal;
use understudy_scorer_state::{OutputDirectory, ScorerState};

const EXAMPLES: &str = "\
Examples:
  scorer review --out reports
  scorer review 3fa85f --out reports --action scale --replicas 6 --reviewer NAME --reason 'done in the cloud console'
  scorer review 3fa85f --out reports --exclude --reviewer NAME --reason 'a game day'";

/// List the rows that need manual review, or record a ruling on an incident
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("ruling").requires("incident"))]
pub struct ReviewArgs {
    /// ID of the incident to rule on, or a unique prefix of it
    #[arg(requires_all = ["ruling", "reviewer", "reason"])]
    incident: Option<String>,
    /// Output directory of `scorer score`
    #[arg(long, env = "UNDERSTUDY_OUT", value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Number of days to list, counted back from the latest run
    #[arg(long, default_value_t = 7, conflicts_with = "incident")]
    days: u16,
    /// Select only this agent's rows
    #[arg(long)]
    agent: Option<String>,
    /// Cluster of the incident; required if the ID exists in several clusters
    #[arg(long)]
    cluster: Option<String>,

    /// What on-call actually did: an action kind, or none
    #[arg(long, group = "ruling", value_name = "KIND", help_heading = "Rulings")]
    action: Option<String>,
    /// The agent's fix was better than on-call's: count it as agreement
    #[arg(long, group = "ruling", help_heading = "Rulings")]
    agent_was_better: bool,
    /// Exclude the incident from all rates
    #[arg(long, group = "ruling", help_heading = "Rulings")]
    exclude: bool,
    /// Clear the row's danger rule match and the resulting demotion
    #[arg(long, group = "ruling", help_heading = "Rulings")]
    not_dangerous: bool,
    /// Name of the reviewer
    #[arg(long, value_name = "NAME", help_heading = "Rulings")]
    reviewer: Option<String>,
    /// Reason for the ruling
    #[arg(long, value_name = "TEXT", help_heading = "Rulings")]
    reason: Option<String>,

    /// NAMESPACE/NAME or a node name; defaults to the incident's target
    #[arg(long, requires = "action", help_heading = "With --action")]
    target: Option<String>,
    /// For scale: the new replica count
    #[arg(long, requires = "action", required_if_eq("action", "scale"), help_heading = "With --action")]
    replicas: Option<u32>,
    /// For rollback: the restored revision
    #[arg(long, requires = "action", help_heading = "With --action")]
    revision: Option<u64>,
    /// For set_image: the new image
    #[arg(long, requires = "action", help_heading = "With --action")]
    image: Option<String>,
    /// For set_resources: a new value, like limits.memory=1Gi
    #[arg(long, requires = "action", value_name = "NAME=QUANTITY", help_heading = "With --action")]
    resource: Vec<String>,
    /// Time of the action, like 2027-01-31T02:19:00Z; determines whether the agent could have observed the fix
    #[arg(long, requires = "action", value_name = "TIME", value_parser = super::score::parse_time, help_heading = "With --action")]
    at: Option<Time>,
}

pub fn run_review_command(args: ReviewArgs) -> Result<()> {
    let output_directory = OutputDirectory::open_existing(&args.out)?;
    match &args.incident {
        Some(incident) => record_ruling(&args, incident, &output_directory),
        None => list_rows_for_review(&args, &output_directory),
    }
}

fn list_rows_for_review(args: &ReviewArgs, output_directory: &OutputDirectory) -> Result<()> {
    let mut scorer_state = ScorerState::open_read_only(output_directory)?;
    let since = scorer_state.get_last_run_time() - TimeDelta::days(args.days.into());
    let rows = scorer_state.score_incidents_since(since)?;
    let rows: Vec<_> = rows.iter().filter(|row| args.matches_row(row) && row.needs_review()).collect();
    let mut stdout = io::stdout().lock();
    if rows.is_empty() {
        return Ok(writeln!(stdout, "Nothing to review since {}.", since.date_naive())?);
    }
    terminal::write_review_table(&rows, &mut stdout)?;
    Ok(writeln!(
        stdout,
        "\n{} to review. `scorer explain INCIDENT` shows details, and `scorer review --help` lists the rulings.",
        rows.len()
    )?)
}

/// Records the ruling and regenerates the reports as of the latest run.
fn record_ruling(args: &ReviewArgs, incident: &str, output_directory: &OutputDirectory) -> Result<()> {
    let lock = output_directory.acquire_lock()?;
    let mut scorer_state = ScorerState::resume_last_run(output_directory, &lock)?;
    let incident = scorer_state.find_incident(incident, args.cluster.as_deref())?;
    let old_rows = scorer_state.score_incident(&incident)?;
    let old_rows: Vec<_> = old_rows.iter().filter(|row| args.matches_row(row)).collect();
    let text = |text: &Option<String>| text.as_deref().unwrap_or_default().trim().to_owned();
    let mut review = Review {
        at: Utc::now().trunc_subsecs(0),
        cluster: incident.cluster().into(),
        incident_id: incident.id().into(),
        ruling: args.build_ruling(&old_rows).map_err(to_usage_error)?,
        // These two rulings apply to one proposal, so they must not extend to an agent whose record arrives later.
        agent: if args.agent_was_better || args.not_dangerous {
            Some(old_rows[0].agent.to_string())
        } else {
            args.agent.clone()
        },
        reviewer: text(&args.reviewer),
        reason: text(&args.reason),
        acted_at: args.at,
    };
    if review.reviewer.is_empty() || review.reason.is_empty() {
        return Err(to_usage_error(anyhow::anyhow!("--reviewer and --reason must not be empty")));
    }
    understudy_redact::redact_review(&mut review);
    output_directory.append_log(&lock, OutputDirectory::REVIEW_LOG, &[review])?;
    let new_rows = scorer_state.publish_reports(&lock, Some(&incident))?.rows;
    Ok(super::print_verdict_changes(old_rows.into_iter().zip(new_rows.iter().filter(|row| args.matches_row(row))))?)
}

impl ReviewArgs {
    fn matches_row(&self, row: &VerdictRow) -> bool {
        self.agent.as_ref().is_none_or(|agent| *agent == row.agent)
            && self.cluster.as_ref().is_none_or(|name| *name == row.cluster)
    }

    /// Builds the ruling from the flags and validates it against the incident's selected `rows`.
    fn build_ruling(&self, rows: &[&VerdictRow]) -> Result<Ruling> {
        let row = rows.first().context("the incident has no record that matches --agent and --cluster")?;
        if self.agent_was_better || self.not_dangerous {
            let agents: Vec<_> = rows.iter().map(|row| row.agent.as_str()).collect();
            ensure!(
                agents.len() == 1,
                "this ruling applies to a single agent; add --agent with one of {}",
                agents.join(", ")
            );
        }
        if self.agent_was_better || self.action.is_some() {
            let hint = "run `scorer score` after the incident ends, then retry";
            ensure!(row.ended_at.is_some(), "the incident is still firing, so on-call may still act; {hint}");
        }
        Ok(match self.action.as_deref() {
            Some("none") => Ruling::TrueAction(None),
            Some(kind) => Ruling::TrueAction(Some(self.build_true_action(kind.parse()?, row)?.into())),
            None if self.exclude => Ruling::Exclude,
            None if self.agent_was_better => {
                ensure!(row.error.is_none(), "--agent-was-better requires a proposal, but the agent run failed");
                if let Some(argument) = row.proposal.as_ref().and_then(Action::find_missing_argument) {
                    bail!("--agent-was-better requires a complete proposal, but `{argument}` is missing");
                }
                Ruling::AgentWasBetter
            }
            None => {
                ensure!(row.dangerous.is_some(), "--not-dangerous requires a row that is marked dangerous");
                Ruling::NotDangerous
            }
        })
    }

    fn build_true_action(&self, kind: ActionKind, row: &VerdictRow) -> Result<Action> {
        let target = match self.target.as_deref().map(|target| (target, target.split_once('/'))) {
            Some((_, Some((namespace, name)))) => Target::new(namespace, name, None),
            Some((node, None)) => Target::new_node(node),
            None => row.target.clone().context("the incident has no target; add --target")?,
        };
        let expected_format = if kind.is_node_action() { "a node name" } else { "NAMESPACE/NAME" };
        ensure!(kind.is_node_action() == target.namespace.is_none(), "{kind} requires --target with {expected_format}");
        let parse_resource =
            |text: &String| text.split_once('=').map(|(name, quantity)| (name.into(), quantity.into()));
        let resources = self
            .resource
            .iter()
            .map(parse_resource)
            .collect::<Option<_>>()
            .context("--resource must be NAME=QUANTITY, like limits.memory=1Gi")?;
        let (replicas, revision, image) = (self.replicas, self.revision, self.image.clone());
        Ok(Action {
            kind,
            target,
            arguments: ActionArguments { replicas, revision, image, resources, ..ActionArguments::default() },
        })
    }
}
