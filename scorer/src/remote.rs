//! Sends requests to the gate, the Pushgateway and the chat webhook. A failed request never prevents the reports from
//! being written.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use understudy_common::http;
use understudy_common::token::AuthToken;
use understudy_config::SecretSource;
use understudy_config::scorer::ScorerConfig;
use understudy_core::escape::escape_line;
use understudy_core::ledger::LedgerSummary;
use understudy_core::notice;
use understudy_core::promotion::{Demotion, PromotionStatus};
use understudy_scorer_state::{OutputDirectory, PublishOutput, read_ledger};
use understudy_storage::DirectoryLock;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const LEDGER_TIMEOUT: Duration = Duration::from_mins(2);
/// Keeps a message well below Slack's limit of 40,000 characters. The next run posts the remaining notices.
const MAX_NOTICES_PER_MESSAGE: usize = 40;

/// Downloads and summarizes the ledger export of the gate at `gate_url`. `UNDERSTUDY_LEDGER_TOKEN` only grants read
/// access to this export.
pub fn fetch_ledger(gate_url: &Url) -> Result<LedgerSummary> {
    let mut request =
        build_client()?.get(append_default_path(gate_url, "/v1/ledger", "/v1/ledger")).timeout(LEDGER_TIMEOUT);
    if let Some(token) = AuthToken::load("UNDERSTUDY_LEDGER_TOKEN", None)? {
        request = request.bearer_auth(token.expose_secret());
    }
    send_request(request)
        .and_then(read_ledger)
        .with_context(|| format!("cannot read the ledger at {}", gate_url.origin().ascii_serialization()))
}

/// Appends `path` to `base_url`, unless the URL's path already contains `marker`.
fn append_default_path(base_url: &Url, marker: &str, path: &str) -> Url {
    let mut url = base_url.clone();
    if !base_url.path().contains(marker) {
        url.set_path(&format!("{}{path}", base_url.path().trim_end_matches('/')));
    }
    url
}

/// Pushes `metrics.prom` to the Pushgateway. A PUT replaces the entire group, so series that are no longer in the file
/// are deleted.
pub fn push_metrics(output_directory: &OutputDirectory, gateway_url: &Url) -> Result<()> {
    let url = append_default_path(gateway_url, "/metrics/job/", "/metrics/job/understudy");
    let metrics = fs::read(output_directory.get_report_path("metrics.prom"))?;
    let request = build_client()?.put(url).header("Content-Type", "text/plain; version=0.0.4").body(metrics);
    send_request(request)
        .map(drop)
        .with_context(|| format!("cannot push to the Pushgateway at {}", gateway_url.origin().ascii_serialization()))
}

/// An entry in `announced.jsonl`, which records the notices that have been posted.
#[derive(Serialize, Deserialize)]
struct PostedNotice {
    key: String,
}

/// Posts each eligibility and demotion notice to the chat webhook once. Does nothing if no webhook is configured.
pub fn post_notices(
    output_directory: &OutputDirectory,
    lock: &DirectoryLock,
    published: &PublishOutput,
    config: &ScorerConfig,
) -> Result<()> {
    let Some(url_source) = SecretSource::find("UNDERSTUDY_WEBHOOK_URL", config.webhook_url_file.as_deref()) else {
        return Ok(());
    };
    let url = url_source.read()?;
    let posted_keys: HashSet<_> = output_directory
        .read_log(OutputDirectory::SENT_NOTICE_LOG)?
        .into_iter()
        .map(|PostedNotice { key }| key)
        .collect();
    let pending_notices = build_notices(&published.promotion_status, &published.demotions)
        .into_iter()
        .filter(|(key, _)| !posted_keys.contains(key));
    let (keys, mut lines): (Vec<_>, Vec<_>) = pending_notices
        .take(MAX_NOTICES_PER_MESSAGE)
        .map(|(key, text)| (PostedNotice { key }, escape_line(&text).into_owned()))
        .unzip();
    if keys.is_empty() {
        return Ok(());
    }
    lines.extend(config.report_url.as_ref().map(|url| format!("Report: {url}")));
    send_request(build_client()?.post(url).json(&notice::build_webhook_body(&lines.join("\n"))))
        .context("cannot post to the chat webhook")?;
    output_directory.append_log(lock, OutputDirectory::SENT_NOTICE_LOG, &keys)
}

/// Returns the deduplication key and the text of each notice.
fn build_notices(promotion_status: &PromotionStatus, demotions: &[Demotion]) -> Vec<(String, String)> {
    let eligibility_notices =
        promotion_status.classes.iter().filter(|class_status| class_status.config_line.is_some()).map(|class_status| {
            // The key includes the last demotion, so that a class that becomes eligible again gets a new notice.
            let demotion_incident_id = class_status.demotion.as_ref().map_or("", |demotion| &demotion.incident_id);
            let (milestone, progress) = class_status
                .autonomy
                .as_ref()
                .map_or(("promotion", &class_status.shadow_progress), |autonomy| ("autonomy", autonomy));
            let (class, counts) = (&class_status.class, progress.counts);
            (
                format!("{milestone} {class} {demotion_incident_id}"),
                format!("Eligible for {milestone}: {class}, with {} of {}.", counts.agreed, counts.samples),
            )
        });
    let demotion_notices =
        demotions.iter().rev().filter(|demotion| !promotion_status.cleared.contains(demotion)).map(|demotion| {
            let Demotion { agent, cluster, incident_id, .. } = demotion;
            (
                format!("demotion {cluster} {incident_id} {agent}"),
                format!("{} was {demotion}.", demotion.format_classes()),
            )
        });
    eligibility_notices.chain(demotion_notices).collect()
}

fn build_client() -> Result<Client> {
    Ok(http::build_blocking_client(|builder| builder.timeout(REQUEST_TIMEOUT))?)
}

/// Sends `request` and fails on a non-2xx status. Errors omit the URL because it may be or contain a secret.
fn send_request(request: RequestBuilder) -> Result<Response> {
    let response = request.send().map_err(reqwest::Error::without_url)?;
    let status = response.status();
    http::reject_redirect(status, response.headers())?;
    ensure!(status.is_success(), "the server returned HTTP {status}: {}", http::read_excerpt(response));
    Ok(response)
}
