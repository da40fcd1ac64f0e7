//! Polls the runner's records. A dangerous record demotes its class, and a recent proposal is relayed as a tool call.
//!
//! A fetched promotion status takes effect only after all records so far have been checked against the danger rules, so
//! no write can execute before a demotion that should block it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::json;
use understudy_core::action::ActionKind;
use understudy_core::danger;
use understudy_core::promotion::{Class, Demotion, PromotionStatus};
use understudy_core::record::ShadowRecord;
use understudy_gate_engine::{CallRequest, Caller, Engine, Error, INCIDENT_ID_KEY};

use crate::runner_client::RunnerClient;

const CURSOR_NAME: &str = "records";
const MAX_CONCURRENT_RELAYS: usize = 8;
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct RecordPoller {
    runner: Arc<RunnerClient>,
    engine: Arc<Engine>,
    offset: u64,
    /// The persisted offset from which a restart resumes. A proposal that is read twice is deduplicated to one write.
    saved_offset: u64,
    /// The records to relay, each with the time of its next attempt.
    relay_queue: VecDeque<(Instant, ShadowRecord)>,
}

#[derive(Deserialize)]
struct RecordVersion {
    #[serde(default)]
    v: u32,
}

impl RecordPoller {
    /// Creates a poller at the persisted offset, and polls the runner once before returning.
    pub async fn open(runner: Arc<RunnerClient>, engine: Arc<Engine>) -> Result<Self> {
        let offset = engine.get_cursor(CURSOR_NAME).await?;
        let mut poller = Self { runner, engine, offset, saved_offset: offset, relay_queue: VecDeque::new() };
        poller.poll_runner().await;
        Ok(poller)
    }

    pub async fn run(mut self) {
        loop {
            if !(self.poll_runner().await && self.relay_due_proposals().await) {
                tokio::time::sleep(self.engine.get_config().gate.poll).await;
            }
        }
    }

    /// Fetches the promotion status, reads the new records and publishes the result. Returns whether the poll
    /// succeeded.
    async fn poll_runner(&mut self) -> bool {
        let result = async {
            let promotion_status = self.runner.fetch_promotion_status().await;
            let fetched_status = promotion_status.as_ref().ok().and_then(Option::as_deref);
            self.read_records(fetched_status).await.and(promotion_status)
        };
        let result = result.await.map_err(|error| format!("{error:#}"));
        match (self.runner.set_promotion_status(result.clone()), &result) {
            (true, Ok(_)) => tracing::info!("polling the runner"),
            (true, Err(error)) => tracing::error!(error, "cannot poll the runner; cluster writes are blocked"),
            (false, _) => {}
        }
        result.is_ok()
    }

    async fn read_records(&mut self, promotion_status: Option<&PromotionStatus>) -> Result<()> {
        loop {
            let Some(page) = self.runner.fetch_records(self.offset).await? else {
                ensure!(self.offset > 0, "the runner's record feed rejected offset 0");
                tracing::warn!("the runner's shadow.jsonl has been replaced; reading it from the start");
                self.offset = 0;
                continue;
            };
            if page.is_empty() {
                return Ok(());
            }
            for line in page.split_inclusive(|&byte| byte == b'\n') {
                let is_newer = serde_json::from_slice(line)
                    .is_ok_and(|RecordVersion { v }| v > understudy_storage::FORMAT_VERSION);
                ensure!(!is_newer, "the runner's records are from a newer release; upgrade the gate");
                match serde_json::from_slice(line) {
                    Ok(record) => self.process_record(record, promotion_status).await?,
                    Err(_) => tracing::warn!(offset = self.offset, "skipped a malformed record"),
                }
                self.offset += line.len() as u64;
            }
        }
    }

    async fn process_record(&mut self, record: ShadowRecord, promotion_status: Option<&PromotionStatus>) -> Result<()> {
        let target = record.target.as_ref().map(|record_target| &record_target.target);
        if let Some(danger) = danger::find_danger_in_record(&record, target, &self.engine.get_config().danger) {
            let class = Class {
                agent: record.agent.clone(),
                agent_version: record.agent_version.clone(),
                cluster: self.engine.get_config().incidents.resolve_cluster(&record.cluster).into(),
                action_kind: ActionKind::Unclear,
                namespace: target.and_then(|target| target.namespace.clone()).unwrap_or_default(),
            };
            let kind = record.get_proposal().filter(|_| !record.has_failed()).map(|proposal| proposal.action.kind);
            let demotion =
                Demotion::from_dangerous_run(&class, kind, &record.incident_id, danger, record.finished_at, Utc::now());
            // A new gate reads the runner's entire history, including demotions that reviewers have cleared.
            if !promotion_status.is_some_and(|promotion_status| promotion_status.has_cleared(&demotion)) {
                self.engine.record_demotion(demotion).await?;
            }
        }
        if !record.has_failed() && record.get_proposal().is_some() && self.is_recent(&record) {
            self.relay_queue.push_back((Instant::now(), record));
        }
        Ok(())
    }

    fn is_recent(&self, record: &ShadowRecord) -> bool {
        record.finished_at.is_some_and(|at| Utc::now() < at + self.engine.get_config().gate.expire_after)
    }

    /// Relays up to [`MAX_CONCURRENT_RELAYS`] proposals that are due. Returns whether any was due.
    async fn relay_due_proposals(&mut self) -> bool {
        if self.relay_queue.is_empty() && self.saved_offset != self.offset {
            match self.engine.set_cursor(CURSOR_NAME, self.offset).await {
                Ok(()) => self.saved_offset = self.offset,
                Err(error) => tracing::error!(%error, "cannot save the offset in the runner's records"),
            }
        }
        self.relay_queue.make_contiguous().sort_by_key(|&(due, _)| due);
        let due =
            self.relay_queue.iter().take(MAX_CONCURRENT_RELAYS).take_while(|(due, _)| *due <= Instant::now()).count();
        let records: Vec<_> = self.relay_queue.drain(..due).map(|(_, record)| record).collect();
        let results = join_all(records.iter().map(|record| self.relay_proposal(record))).await;
        for (record, error) in
            records.into_iter().zip(results).filter_map(|(record, relay_result)| Some((record, relay_result.err()?)))
        {
            tracing::warn!(incident = &*record.incident_id, agent = &*record.agent, %error, "cannot relay proposal");
            if matches!(error, Error::Unavailable(_) | Error::Ledger(_)) && self.is_recent(&record) {
                self.relay_queue.push_back((Instant::now() + RETRY_INTERVAL, record));
            }
        }
        due > 0
    }

    async fn relay_proposal(&self, record: &ShadowRecord) -> Result<(), Error> {
        let ShadowRecord { incident_id, agent, agent_version, .. } = record.clone();
        let request = CallRequest {
            tool: understudy_core::agent_output::PROPOSAL_TOOL_NAME.into(),
            arguments: json!(record.get_proposal()),
            context: [(INCIDENT_ID_KEY.into(), incident_id.to_string())].into(),
            id: Some(incident_id.into()),
        };
        self.engine
            .call_tool(&Caller::new_relayed(format!("runner:{agent}"), agent, agent_version), request)
            .await
            .map(drop)
    }
}
