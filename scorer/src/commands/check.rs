//! Implements `scorer check`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use understudy_common::command::to_usage_error;
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::action::ActionKind;
use understudy_core::escape::escape_line;
use understudy_core::promotion::{ClassStatus, Promotion, PromotionLevel, PromotionStatus};

const EXAMPLES: &str = "\
Examples:
  scorer check --out reports --action rollback --namespace shop
  scorer check --out promotion.json --config understudy.toml";

/// Exit with 0 only if a class is eligible; intended for the CI of a pull request that promotes it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct CheckArgs {
    /// Output directory of `scorer score`, or the path of its promotion.json
    #[arg(long, env = "UNDERSTUDY_OUT", value_name = "PATH", default_value = ".")]
    out: PathBuf,
    /// Action kind of the class
    #[arg(long, value_name = "KIND", required_unless_present = "config")]
    action: Option<ActionKind>,
    /// Namespace of the class; omit for node actions
    #[arg(long, requires = "action", default_value = "", hide_default_value = true)]
    namespace: String,
    /// Agent of the class; required if several match
    #[arg(long, requires = "action")]
    agent: Option<String>,
    /// Agent version of the class; required if several match
    #[arg(long, requires = "action")]
    agent_version: Option<String>,
    /// Cluster of the class; required if several match
    #[arg(long, requires = "action")]
    cluster: Option<String>,
    /// Check every [[promote]] entry of this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "action")]
    config: Option<PathBuf>,
    /// Use this as the current time when checking the age of the results
    #[arg(long, value_name = "TIME", value_parser = super::score::parse_time)]
    now: Option<Time>,
}

pub fn run_check_command(args: CheckArgs) -> Result<ExitCode> {
    let path = if args.out.is_dir() { args.out.join("promotion.json") } else { args.out.clone() };
    let read_status = || -> Result<PromotionStatus> { Ok(serde_json::from_slice(&std::fs::read(&path)?)?) };
    let promotion_status = read_status().with_context(|| format!("cannot read {}", path.display()))?;
    let now = args.now.unwrap_or_else(Utc::now);
    ensure!(
        promotion_status.is_usable_at(now),
        "{} (generated at {}) is out of date or from a newer release; run `scorer score` again",
        path.display(),
        promotion_status.generated_at
    );

    let results = match args.action {
        Some(kind) => vec![args.check_selected_class(&promotion_status, kind)?],
        None => check_entries(Config::load(args.config.as_deref())?.promote, &promotion_status, now),
    };
    let mut stdout = io::stdout().lock();
    if results.is_empty() {
        writeln!(stdout, "The config has no [[promote]] entries.")?;
    }
    for (class, blockers) in &results {
        let outcome =
            if blockers.is_empty() { "eligible".into() } else { format!("not eligible: {}", blockers.join("; ")) };
        // Ignore write errors: the exit code is the result, and a closed pipe must not turn a failure into success.
        let _ = writeln!(stdout, "{}", escape_line(&format!("{class}: {outcome}")));
    }
    Ok(if results.iter().all(|(_, blockers)| blockers.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl CheckArgs {
    /// Returns the name and the promotion blockers of the class that the flags select. Fails if several classes match.
    fn check_selected_class(
        &self,
        promotion_status: &PromotionStatus,
        kind: ActionKind,
    ) -> Result<(String, Vec<String>)> {
        let matches_filter =
            |filter: &Option<String>, name: &str| filter.as_deref().is_none_or(|filter| filter == name);
        let is_selected = |ClassStatus { class, .. }: &&ClassStatus| {
            (class.action_kind, &*class.namespace) == (kind, &self.namespace)
                && matches_filter(&self.agent, &class.agent)
                && matches_filter(&self.agent_version, &class.agent_version)
                && matches_filter(&self.cluster, &class.cluster)
        };
        match promotion_status.classes.iter().filter(is_selected).collect::<Vec<_>>()[..] {
            [] => Ok((format!("{kind} in `{}`", self.namespace), build_no_samples_blockers())),
            [class_status] => {
                Ok((class_status.class.to_string(), list_blockers(class_status, PromotionLevel::Promoted)))
            }
            ref candidates => {
                let names: Vec<_> = candidates.iter().map(|class_status| class_status.class.to_string()).collect();
                Err(to_usage_error(anyhow!(
                    "the class is ambiguous ({}); add --agent, --agent-version or --cluster",
                    names.join(" or ")
                )))
            }
        }
    }
}

/// Returns the class name of each `[[promote]]` entry and the reasons why the scorer would not apply that entry.
fn check_entries(
    mut entries: Vec<Promotion>,
    promotion_status: &PromotionStatus,
    now: Time,
) -> Vec<(String, Vec<String>)> {
    entries.sort_by_key(|entry| (entry.to_class(), entry.level, entry.date));
    let mut granted_levels = BTreeMap::new();
    let check_entry = |entry: &Promotion| {
        let class = entry.to_class();
        let Some(class_status) = promotion_status.classes.iter().find(|class_status| class_status.class == class)
        else {
            return (class.to_string(), build_no_samples_blockers());
        };
        let granted_level = granted_levels.entry(class).or_insert(PromotionLevel::Shadow);
        let check_result = class_status.check_promotion(entry, *granted_level, now.date_naive());
        let entry_error = check_result.map(|()| *granted_level = entry.level).err();
        (
            class_status.class.to_string(),
            entry_error.into_iter().chain(list_blockers(class_status, entry.level)).collect(),
        )
    };
    entries.iter().map(check_entry).collect()
}

fn build_no_samples_blockers() -> Vec<String> {
    vec!["no agent has proposed an action of this class".into()]
}

fn list_blockers(class_status: &ClassStatus, requested_level: PromotionLevel) -> Vec<String> {
    match (requested_level, &class_status.autonomy) {
        _ if class_status.level >= requested_level => Vec::new(),
        (PromotionLevel::Autonomous, Some(autonomy)) => autonomy.blockers.clone(),
        (PromotionLevel::Autonomous, None) => {
            vec!["only a promoted class of a reversible action is eligible for autonomy".into()]
        }
        _ => class_status.shadow_progress.blockers.clone(),
    }
}
