//! Implements `scorer export prs`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use chrono::{SubsecRound, TimeDelta, Utc};
use clap::ArgGroup;
use reqwest::Url;
use understudy_common::command::to_usage_error;
use understudy_config::Config;
use understudy_core::Time;
use understudy_gitops::forge::{ForgeClient, ForgeKind, export_pull_requests};

use crate::commands::score::parse_time;
use crate::console;

const EXAMPLES: &str = "\
Examples:
  scorer export prs --github acme/gitops > prs.json
  scorer export prs --gitlab platform/gitops --api-url https://git.example.com --since 2027-01-01 > prs.json

The token is read from GITHUB_TOKEN or GH_TOKEN, or from GITLAB_TOKEN. The output contains actions but no manifests.";

/// Fetch a GitOps repository's merged pull requests and the actions that each one performed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("forge").required(true))]
pub struct ExportArgs {
    /// A repository on GitHub
    #[arg(long, group = "forge", value_name = "OWNER/NAME")]
    github: Option<String>,
    /// A project on GitLab
    #[arg(long, group = "forge", value_name = "GROUP/NAME")]
    gitlab: Option<String>,
    /// URL of a self-hosted server
    #[arg(long, value_name = "URL")]
    api_url: Option<Url>,
    /// A date, a timestamp, or a duration like 7d. Rollbacks are detected only to images deployed in this period
    #[arg(long, default_value = "30d", value_name = "TIME", value_parser = parse_since)]
    since: Time,
    /// Path of understudy.toml, for its [gitops] section
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The entry of gitops.clusters to export for
    #[arg(long)]
    cluster: Option<String>,
}

/// Parses `--since`: a duration before the current time, a date or a timestamp.
fn parse_since(text: &str) -> Result<Time, &'static str> {
    let subtract_from_now =
        |duration: Duration| Utc::now().trunc_subsecs(0).checked_sub_signed(TimeDelta::from_std(duration).ok()?);
    let relative_time = humantime::parse_duration(text).ok().and_then(subtract_from_now);
    relative_time
        .or(parse_time(text).ok())
        .ok_or("expected a duration like 7d, a date, or a timestamp like 2027-01-31T09:00:00Z")
}

pub fn run_export_command(args: ExportArgs) -> Result<()> {
    let config =
        Config::load(args.config.as_deref())?.gitops.resolve_for_cluster(args.cluster.as_deref().unwrap_or_default());
    let (forge_kind, name) = match (args.github, args.gitlab) {
        (Some(name), _) => (ForgeKind::GitHub, name),
        (None, name) => (ForgeKind::GitLab, name.unwrap_or_default()),
    };
    let forge = ForgeClient::new(forge_kind, &name, args.api_url, console::print_warning).map_err(to_usage_error)?;
    let (export, warnings) = export_pull_requests(&forge, &config, args.since)?;
    warnings.into_iter().for_each(|warning| console::print_warning(format!("{name}: {warning}")));
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&export)?)?)
}
