//! Executes writes. This is the only module that calls `RegisteredTool::apply_write`.
//!
//! One fully synced transaction repeats all checks and sets the write's status to `executing`. Only the task that
//! commits this transition makes the attempt; concurrent tasks read the status. A key therefore executes at most once,
//! for any interleaving of calls and crashes.

use std::sync::Arc;

use tokio::runtime::Handle;
use understudy_core::ledger::WriteStatus;

use crate::authorization::{ClaimResult, WriteAuthorizer};
use crate::error::Error;
use crate::ledger::{Durability, Ledger};
use crate::registry::ToolRegistry;
use crate::runner::RunnerReader;
use crate::tool::WriteOutcome;
use crate::trigger::ExecutionTrigger;
use crate::write::WriteRecord;

/// Claims a write, makes the attempt and records its outcome.
pub(crate) struct WriteExecutor {
    ledger: Ledger,
    tools: ToolRegistry,
    runner: Arc<RunnerReader>,
    authorizer: WriteAuthorizer,
    /// The runtime on which attempts are spawned, so that a caller's disconnect cannot cancel an attempt.
    runtime: Handle,
}

impl WriteExecutor {
    /// Creates an executor that spawns its attempts on the current runtime.
    pub fn new(ledger: Ledger, tools: ToolRegistry, runner: Arc<RunnerReader>, authorizer: WriteAuthorizer) -> Self {
        Self { ledger, tools, runner, authorizer, runtime: Handle::current() }
    }

    /// Executes the write with `key` and returns its resulting state. Repeating a `trigger` has no further effect.
    /// Returns [`Error::LateDecision`] if `trigger` can no longer take effect.
    pub async fn execute_write(self: &Arc<Self>, key: &str, trigger: ExecutionTrigger) -> Result<WriteRecord, Error> {
        let (executor, key) = (self.clone(), key.to_owned());
        let task = self.runtime.spawn(async move { executor.attempt_write(key, trigger).await });
        task.await.map_err(|error| Error::Unavailable(format!("the attempt was interrupted: {error}")))?
    }

    async fn attempt_write(self: Arc<Self>, key: String, trigger: ExecutionTrigger) -> Result<WriteRecord, Error> {
        let write = self.ledger.load_write(&key).await?;
        if !trigger.is_applicable_to(&write)? {
            return trigger.resolve_without_attempt(write);
        }
        let is_firing = match write.incident.filter(|_| write.undone_write_key.is_none()) {
            Some(incident) => {
                self.runner.fetch_incident_snapshot(&incident.id).await?.is_some_and(|snapshot| snapshot.firing)
            }
            None => true,
        };
        let (executor, claim_trigger) = (self.clone(), trigger.clone());
        let claim = self.ledger.run_transaction(Durability::Full, move |transaction| {
            executor.authorizer.claim_write(transaction, &key, &claim_trigger, is_firing)
        });
        let (write, previous_status) = match claim.await? {
            ClaimResult::Acquired(write, previous_status) => (write, previous_status),
            ClaimResult::NotAcquired(write) => return trigger.resolve_without_attempt(write),
        };
        let outcome = match self.tools.find_tool(&write.tool).zip(write.plan.as_ref()) {
            Some((tool, plan)) => tool.apply_write(&write.call, plan).await,
            None => WriteOutcome::new_stale(),
        };
        // A retry that writes nothing does not revert what the previous attempt wrote.
        if previous_status == WriteStatus::Partial && matches!(outcome.status, WriteStatus::Failed | WriteStatus::Stale)
        {
            let detail = format!("the write is still partially applied; this retry: {}", outcome.detail);
            return self.ledger.record_outcome(&write, WriteOutcome::new(WriteStatus::Partial, detail)).await;
        }
        self.ledger.record_outcome(&write, outcome).await
    }
}
