//! Sends webhook notices for events that need human attention. It reads the ledger with a stored cursor, so a notice
//! that fails is retried.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{TimeDelta, Utc};
use reqwest::{Client, Response};
use understudy_common::http::{build_client, reject_redirect};
use understudy_config::SecretSource;
use understudy_config::gate::GateConfig;
use understudy_core::ledger::{GateDecision, LedgerEntry, LedgerEvent, WriteStatus};
use understudy_core::notice;
use understudy_gate_engine::Engine;
use url::Url;

use crate::formatting::format_title;

const CURSOR_NAME: &str = "notices";
/// Older events are skipped, so that a newly configured webhook does not receive the entire history.
const MAX_EVENT_AGE: TimeDelta = TimeDelta::days(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct NoticeSender {
    client: Client,
    webhook_url: Url,
}

impl NoticeSender {
    pub fn new(config: &GateConfig) -> Result<Option<Self>> {
        let Some(secret) = SecretSource::find("UNDERSTUDY_WEBHOOK_URL", config.webhook_url_file.as_deref()) else {
            return Ok(None);
        };
        let webhook_url = secret.read()?.parse().context("the webhook URL is invalid")?;
        Ok(Some(Self { client: build_client(|builder| builder.timeout(config.timeout))?, webhook_url }))
    }

    pub async fn run(self, engine: Arc<Engine>) {
        loop {
            let result = self
                .send_pending_notices(&engine)
                .await
                .inspect_err(|error| tracing::warn!("cannot send a notice: {error:#}"));
            tokio::time::sleep(if result.is_ok() { engine.get_config().gate.poll } else { RETRY_INTERVAL }).await;
        }
    }

    async fn send_pending_notices(&self, engine: &Engine) -> Result<()> {
        loop {
            let lines = engine.get_reader().export_lines(engine.get_cursor(CURSOR_NAME).await?).await?;
            let Some(last_seq) = lines.last().map(|line| line.seq) else { return Ok(()) };
            for line in lines.into_iter().filter(|line| Utc::now() - line.at < MAX_EVENT_AGE) {
                if let Some(text) = format_notice(&line, engine).await? {
                    self.send_notice(&text).await?;
                    engine.set_cursor(CURSOR_NAME, line.seq).await?;
                }
            }
            engine.set_cursor(CURSOR_NAME, last_seq).await?;
        }
    }

    async fn send_notice(&self, text: &str) -> Result<()> {
        let result = self.client.post(self.webhook_url.clone()).json(&notice::build_webhook_body(text)).send().await;
        // The webhook URL is a secret, so remove it from the error.
        let response = result.and_then(Response::error_for_status).map_err(reqwest::Error::without_url)?;
        Ok(reject_redirect(response.status(), response.headers())?)
    }
}

/// Formats the notice for `line`, or returns `None` if it needs none. A notice contains only the write's title and a
/// link, because its details require authentication.
async fn format_notice(line: &LedgerEntry, engine: &Engine) -> Result<Option<String>> {
    let is_cleared =
        |demotion| engine.get_promotion_status().is_ok_and(|promotion_status| promotion_status.has_cleared(demotion));
    let (key, status, headline) = match &line.event {
        LedgerEvent::Decision { key, decision: GateDecision::HumanRequired, .. } => {
            (key, WriteStatus::Pending, "Approval needed")
        }
        LedgerEvent::Outcome { key, status: WriteStatus::Pending, .. } => (key, WriteStatus::Pending, "Held back"),
        LedgerEvent::Outcome { key, status: WriteStatus::Unknown, .. } => {
            (key, WriteStatus::Unknown, "Outcome unknown, please look")
        }
        LedgerEvent::Outcome { key, status: WriteStatus::Applied, .. } => {
            (key, WriteStatus::Applied, "Applied with no approver")
        }
        LedgerEvent::Demotion { demotion } if Utc::now() - demotion.at < MAX_EVENT_AGE && !is_cleared(demotion) => {
            return Ok(Some(format!("{} was {demotion}.", demotion.format_classes())));
        }
        LedgerEvent::Switch { stopped: true, by, reason } => {
            return Ok(Some(format!("{by} stopped all writes: {reason}")));
        }
        LedgerEvent::Switch { by, .. } => return Ok(Some(format!("{by} let writes resume."))),
        _ => return Ok(None),
    };
    let write = engine.get_reader().load_masked_write(key).await?;
    // On-call must be notified of autonomous cluster writes, but not of declared tools in `auto` mode.
    let is_routine = status == WriteStatus::Applied && (write.ruled_by.is_some() || write.class.is_none());
    let link = match &engine.get_config().gate.url {
        Some(url) => format!("{}/writes/{key}", url.as_str().trim_end_matches('/')),
        None => format!("gate show {key}"),
    };
    Ok((write.status == status && !is_routine)
        .then(|| format!("{headline}: {}, from {}\n{link}", format_title(&write), write.caller)))
}
