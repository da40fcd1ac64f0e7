//! `runner check`: verifies the config, data directory, cluster permissions, tools and agents before an incident
//! occurs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::join_all;
use serde::Deserialize;
use understudy_config::Config;
use understudy_core::Name;
use understudy_core::cluster_name::describe_rename;
use understudy_core::escape::escape_line;
use understudy_kube_read::{ClusterReader, check_permissions};
use understudy_storage::{ClusterNames, DataDirectory, read_valid_lines};

use super::args::AgentArgs;
use crate::clusters::ClusterFilter;

const CLUSTER_CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LISTED_PERMISSIONS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  runner check --config understudy.toml --kubeconfig read-only.kubeconfig")]
pub struct CheckArgs {
    /// The directory that `runner serve` will write to
    #[arg(long, env = "UNDERSTUDY_DATA", value_name = "DIR", default_value = "data")]
    data: PathBuf,
    /// The config file, understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Name of the runner's cluster [default: runner.cluster in the config, then the name `runner serve` last used]
    #[arg(long, env = "UNDERSTUDY_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    agents: AgentArgs,
}

enum CheckStatus {
    Passed(String),
    /// The component works, but with reduced functionality.
    Degraded(String),
}

#[derive(Default)]
struct CheckReport {
    failure_count: usize,
}

impl CheckReport {
    fn print_result(&mut self, subject: &str, status: Result<CheckStatus>) -> io::Result<()> {
        self.failure_count += usize::from(status.is_err());
        let (label, text) = match status {
            Ok(CheckStatus::Passed(text)) => ("ok", text),
            Ok(CheckStatus::Degraded(text)) => ("note", text),
            Err(error) => ("FAIL", format!("{error:#}")),
        };
        writeln!(io::stdout(), "{label:5} {subject}: {}", escape_line(&understudy_redact::redact_text(&text)))
    }
}

pub async fn run_check_command(args: CheckArgs) -> Result<ExitCode> {
    let mut config = Config::load(args.config.as_deref())?;
    let mut report = CheckReport::default();
    let source =
        args.config.as_ref().map_or("no --config given; using the defaults".into(), |path| path.display().to_string());
    report.print_result("config", Ok(CheckStatus::Passed(source)))?;
    report.print_result("data directory", check_data_directory(&args.data))?;
    let (reader, status) = match args.agents.connect_to_cluster().await {
        Ok(reader) => (reader.clone(), check_cluster_permissions(reader.as_ref()).await),
        Err(error) => (None, Err(error)),
    };
    report.print_result("cluster", status)?;
    match check_cluster_names(&args, &mut config, reader.is_some()) {
        Ok(mismatches) => mismatches
            .into_iter()
            .try_for_each(|mismatch| report.print_result("cluster name", Ok(CheckStatus::Degraded(mismatch))))?,
        Err(error) => report.print_result("cluster name", Err(error))?,
    }
    match args.agents.build_agents(&config, None, reader) {
        Ok(agents) => {
            for (source, result) in agents[0].check_tools().await {
                report.print_result(&source, result.map(CheckStatus::Passed))?;
            }
            for (agent, result) in agents.iter().zip(join_all(agents.iter().map(|agent| agent.run_self_check())).await)
            {
                let subject = format!("agent {} ({})", agent.name(), agent.version());
                report.print_result(&subject, result.map(|detail| CheckStatus::Passed(detail.into())))?;
            }
        }
        Err(error) => report.print_result("agents", Err(error))?,
    }
    Ok(if report.failure_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks that `path` is writable or can be created. It leaves no file and takes no lock, because a runner may be using
/// the directory.
fn check_data_directory(path: &Path) -> Result<CheckStatus> {
    let absolute_path = std::path::absolute(path)?;
    let existing_ancestor = absolute_path.ancestors().find(|directory| directory.exists()).unwrap_or(&absolute_path);
    let write_probe_file =
        || tempfile::tempfile_in(existing_ancestor).and_then(|mut file| file.write_all(b"check").and(file.sync_data()));
    write_probe_file().with_context(|| format!("cannot write to {}", existing_ancestor.display()))?;
    let state = if path.exists() { "is writable" } else { "can be created" };
    Ok(CheckStatus::Passed(format!("{} {state}", path.display())))
}

/// Returns a message for each cluster name in the journal that does not match the runner's.
fn check_cluster_names(args: &CheckArgs, config: &mut Config, is_connected: bool) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct JournalLine {
        #[serde(default)]
        cluster: Name,
    }
    if !args.data.is_dir() {
        return Ok(Vec::new());
    }
    let directory = DataDirectory::new(&args.data);
    let names = ClusterNames::read(&directory)?.unwrap_or_default();
    let recorded_name = config.runner.cluster.is_empty().then_some(&names.current);
    config.set_cluster(args.cluster.as_ref().or(recorded_name).map(String::as_str));
    let mut filter = ClusterFilter::new(config, is_connected);
    read_valid_lines(&directory.get_journal_path(), 0, |_, line: JournalLine| filter.add_cluster(&line.cluster))?;
    let describe_cluster = |cluster: &str| {
        let mismatch = filter.find_mismatch(cluster)?;
        Some(if names.former.contains_key(cluster) {
            describe_rename(cluster, &config.runner.cluster)
        } else {
            mismatch
        })
    };
    Ok(filter.list_clusters().filter_map(describe_cluster).collect())
}

async fn check_cluster_permissions(reader: Option<&ClusterReader>) -> Result<CheckStatus> {
    let Some(reader) = reader else {
        return Ok(CheckStatus::Degraded("none configured, so agents see only the alert; set --kubeconfig".into()));
    };
    let permissions = tokio::time::timeout(CLUSTER_CHECK_TIMEOUT, check_permissions(reader)).await;
    let permissions =
        permissions.map_err(|_| anyhow!("the permission check timed out after {:?}", CLUSTER_CHECK_TIMEOUT))??;
    let format_list = |entries: &[String]| match entries.split_at_checked(MAX_LISTED_PERMISSIONS) {
        Some((shown, omitted)) if !omitted.is_empty() => format!("{} and {} more", shown.join(", "), omitted.len()),
        _ => entries.join(", "),
    };
    ensure!(
        permissions.excess.is_empty(),
        "these credentials can also {}; use a read-only account without access to Secrets",
        format_list(&permissions.excess)
    );
    Ok(match permissions.missing.as_slice() {
        [] => CheckStatus::Passed("has all required read permissions, and cannot write or read Secrets".into()),
        missing => CheckStatus::Degraded(format!(
            "read-only, but lacks these cluster-wide permissions: {}",
            format_list(missing)
        )),
    })
}
