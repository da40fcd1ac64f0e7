//! `runner tap`: adds the runner to an Alertmanager config without changing who is paged.
//!
//! [`plan`] chooses the change and applies it to the parsed config. [`text`] applies it to the file's text, which
//! preserves comments and formatting. The output is printed only if both results are equal.

mod plan;
mod text;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reqwest::Url;
use serde_json::Value;

use self::plan::{RECEIVER_NAME, TapPlan};

const EXAMPLES: &str = "\
Examples:
  runner tap alertmanager.yml > tapped.yml && diff alertmanager.yml tapped.yml
  runner tap alertmanager.yml --url http://understudy.understudy:9466 --token-file /etc/alertmanager/secrets/understudy/token

Writes the new config to standard output and a summary to standard error. The input file is not modified.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct TapArgs {
    /// Alertmanager's config file, or - for standard input
    file: PathBuf,
    /// URL at which Alertmanager can reach the runner
    #[arg(long, default_value = "http://127.0.0.1:9466", value_parser = parse_webhook_url)]
    url: Url,
    /// Path from which Alertmanager can read the runner's token
    #[arg(long, value_name = "FILE")]
    token_file: Option<String>,
}

fn parse_webhook_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("expected an HTTP or HTTPS URL, such as http://understudy.understudy:9466")?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/shadow/alert");
    url.set_path(&format!("{base}/shadow/alert"));
    Ok(url)
}

pub fn run_tap_command(args: &TapArgs) -> anyhow::Result<()> {
    let original = read_input(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let (modified, summary) =
        add_tap(&original, args).with_context(|| format!("cannot tap {}", args.file.display()))?;
    io::stdout().write_all(modified.as_bytes())?;
    eprintln!("{summary}");
    Ok(())
}

fn read_input(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(source))
}

/// Returns the config text with the tap added, and a summary of the change.
fn add_tap(original: &str, args: &TapArgs) -> anyhow::Result<(String, String)> {
    let config = parse_config(original)?;
    if plan::is_tapped(&config)? {
        return Ok((
            original.into(),
            format!("No changes: every alert is already routed to the receiver `{RECEIVER_NAME}`."),
        ));
    }
    let plan = TapPlan::new(&config, args.url.as_str(), args.token_file.as_deref());
    let expected = plan.apply_to_config(&config);
    if serde_json::from_str::<Value>(original).is_ok() {
        return Ok((format!("{expected:#}\n"), plan.to_string()));
    }
    let modified = text::apply_plan(&plan, original)
        .filter(|modified| parse_config(modified).is_ok_and(|parsed| parsed == expected));
    let modified =
        modified.context("write `route` with one key per line, and `routes` and `receivers` without YAML aliases")?;
    Ok((modified, plan.to_string()))
}

fn parse_config(text: &str) -> anyhow::Result<Value> {
    // Omit the parser's source snippet, because the lines around an error may contain a paging service's API key.
    let config: Value = serde_saphyr::from_str(text).map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))?;
    ensure!(
        config["route"]["receiver"].is_string() && config["receivers"].is_array(),
        "the config must have top-level `route.receiver` and `receivers`. For a Secret or Helm values, pass only the \
         embedded Alertmanager config: see docs/guides/alertmanager.md"
    );
    Ok(config)
}

#[cfg(test)]
mod tests;
