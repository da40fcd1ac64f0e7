//! Reconciliation: expires pending writes, marks those of resolved alerts stale and resolves unknown outcomes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use understudy_core::ledger::WriteStatus;

use crate::authorization::{NOT_FIRING_MESSAGE, format_expiry_message};
use crate::error::Error;
use crate::ledger::{Durability, Ledger, LedgerTransaction};
use crate::registry::ToolRegistry;
use crate::runner::RunnerReader;

/// Updates the statuses that change without a request. It reads external systems and writes only to the ledger.
pub(crate) struct Reconciler {
    ledger: Ledger,
    tools: ToolRegistry,
    runner: Arc<RunnerReader>,
    /// The time after the start of an attempt within which its request can still take effect.
    max_in_flight_duration: Duration,
}

impl Reconciler {
    pub fn new(ledger: Ledger, tools: ToolRegistry, runner: Arc<RunnerReader>, tool_timeout: Duration) -> Self {
        // A request can be sent just before the attempt times out, and the server can take one more timeout.
        Self { ledger, tools, runner, max_in_flight_duration: 2 * tool_timeout }
    }

    /// Sets each executing write to [`WriteStatus::Unknown`]. Call it at startup, before any attempt.
    pub async fn recover_interrupted_writes(&self) -> Result<(), Error> {
        let mark_unknown = |transaction: &LedgerTransaction| {
            transaction.list_writes(WriteStatus::Executing)?.iter_mut().try_for_each(|write| {
                transaction.record_status(
                    write,
                    WriteStatus::Unknown,
                    "the gate stopped while the write was executing".into(),
                )
            })
        };
        self.ledger.run_transaction(Durability::Full, mark_unknown).await
    }

    /// Runs one reconciliation pass.
    pub async fn reconcile_writes(&self) -> Result<(), Error> {
        let max_in_flight_duration = self.max_in_flight_duration;
        let expire_writes = move |transaction: &LedgerTransaction| {
            for mut write in transaction.list_expired_writes()? {
                let detail = format_expiry_message(write.expires_at);
                transaction.record_status(&mut write, WriteStatus::Expired, detail)?;
            }
            for mut write in transaction.list_writes(WriteStatus::Executing)? {
                if write.attempted_at < Some(transaction.get_start_time() - max_in_flight_duration) {
                    transaction.record_status(
                        &mut write,
                        WriteStatus::Unknown,
                        "the attempt recorded no outcome".into(),
                    )?;
                }
            }
            transaction.list_writes(WriteStatus::Unknown)
        };
        for write in self.ledger.run_transaction(Durability::Normal, expire_writes).await? {
            let Some((tool, plan)) = self.tools.find_tool(&write.tool).zip(write.plan.as_ref()) else { continue };
            let is_past_deadline = write.attempted_at < Some(Utc::now() - max_in_flight_duration);
            let resolution = tool.resolve_outcome(&write.call, plan).await;
            if let Some(outcome) =
                resolution.filter(|resolution| is_past_deadline || resolution.status == WriteStatus::Applied)
            {
                self.ledger.record_outcome(&write, outcome).await?;
            }
        }
        self.close_resolved_writes().await
    }

    /// Sets each pending write whose alert is no longer firing to [`WriteStatus::Stale`].
    async fn close_resolved_writes(&self) -> Result<(), Error> {
        let mut keys_by_incident = BTreeMap::<_, Vec<_>>::new();
        for (key, incident_id) in
            self.ledger.run_transaction(Durability::Normal, |transaction| transaction.list_pending_incidents()).await?
        {
            keys_by_incident.entry(incident_id).or_default().push(key);
        }
        for (incident_id, keys) in keys_by_incident {
            // While the runner is unreachable no write can be approved, and the record poller logs the error.
            let Ok(incident) = self.runner.fetch_incident_snapshot(&incident_id).await else { break };
            if incident.is_some_and(|incident| incident.firing) {
                continue;
            }
            let mark_stale = move |transaction: &LedgerTransaction| {
                for key in keys {
                    let mut write = transaction.load_write(&key)?;
                    if write.status == WriteStatus::Pending {
                        transaction.record_status(&mut write, WriteStatus::Stale, NOT_FIRING_MESSAGE.into())?;
                    }
                }
                Ok(())
            };
            self.ledger.run_transaction(Durability::Normal, mark_stale).await?;
        }
        Ok(())
    }
}
