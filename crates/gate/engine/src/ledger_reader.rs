//! The ledger queries of the approval page, the API and the export. Every write and event that they return is masked.

use std::sync::Arc;

use understudy_core::ledger::{LedgerEntry, LedgerEvent, SideEffect, WriteStatus};
use understudy_core::promotion::{Class, ClassStatus};

use crate::call::Caller;
use crate::class_history::ClassHistory;
use crate::error::{Error, build_write_not_found_error};
use crate::ledger::{Durability, Ledger, LedgerTransaction, StopRecord};
use crate::masked_view::{mask_event, mask_write};
use crate::registry::ToolRegistry;
use crate::runner::RunnerReader;
use crate::tool::{ToolSpec, TrustSource};
use crate::write::WriteRecord;

/// Read-only, masked access to the ledger.
pub struct LedgerReader {
    ledger: Ledger,
    runner: Arc<RunnerReader>,
    history: Arc<ClassHistory>,
    /// The names of the write tools in `[gate.tools]`.
    declared_write_tools: Arc<[String]>,
}

impl LedgerReader {
    pub(crate) fn new(
        ledger: Ledger,
        tools: &ToolRegistry,
        runner: Arc<RunnerReader>,
        history: Arc<ClassHistory>,
    ) -> Self {
        let is_declared_write = |spec: &&ToolSpec| {
            spec.side_effect != SideEffect::Read && matches!(spec.trust_source, TrustSource::Config { .. })
        };
        let declared_write_tools = tools.iter_specs().filter(is_declared_write).map(|spec| spec.name.clone()).collect();
        Self { ledger, runner, history, declared_write_tools }
    }

    /// Loads the write with `key` and masks its secrets.
    pub async fn load_masked_write(&self, key: &str) -> Result<WriteRecord, Error> {
        self.ledger.load_write(key).await.map(mask_write)
    }

    /// Loads and masks the write with `key`. Returns [`Error::NotFound`] if it belongs to a different caller.
    pub async fn load_caller_write(&self, caller: &Caller, key: &str) -> Result<WriteRecord, Error> {
        Some(self.load_masked_write(key).await?)
            .filter(|write| write.caller == caller.name)
            .ok_or_else(build_write_not_found_error)
    }

    /// Lists up to `max_count` writes, newest first, without the parts that can be megabytes long: the diff's states,
    /// the undo and a declared tool's arguments.
    pub async fn list_write_summaries(
        &self,
        status: Option<WriteStatus>,
        max_count: u32,
    ) -> Result<Vec<WriteRecord>, Error> {
        let summaries = self
            .ledger
            .run_transaction(Durability::Normal, move |transaction| transaction.list_write_summaries(status, max_count))
            .await?;
        Ok(summaries.into_iter().map(mask_write).collect())
    }

    pub async fn count_writes(&self, status: WriteStatus) -> Result<i64, Error> {
        self.ledger.run_transaction(Durability::Normal, move |transaction| transaction.count_writes(status)).await
    }

    /// Returns the next page of masked ledger lines after `after_seq`. The page is empty at the end of the ledger.
    pub async fn export_lines(&self, after_seq: u64) -> Result<Vec<LedgerEntry>, Error> {
        let declared_write_tools = self.declared_write_tools.clone();
        let load_lines = move |transaction: &LedgerTransaction| {
            let mut lines = transaction.load_lines(after_seq)?;
            for LedgerEntry { event, .. } in &mut lines {
                let write = if let LedgerEvent::Call { key, .. } = event { transaction.find_write(key)? } else { None };
                mask_event(event, write.as_ref(), &declared_write_tools);
            }
            Ok(lines)
        };
        self.ledger.run_transaction(Durability::Normal, load_lines).await
    }

    pub async fn get_active_stop(&self) -> Result<Option<StopRecord>, Error> {
        self.ledger.run_transaction(Durability::Normal, |transaction| transaction.get_active_stop()).await
    }

    /// Returns the scorer's status for `class`, and the numbers of its writes that were approved and rejected at this
    /// gate.
    pub async fn load_track_record(&self, class: Class) -> Result<(Option<ClassStatus>, usize, usize), Error> {
        let promotion_status = self.runner.get_promotion_status().ok();
        let class_status = promotion_status
            .and_then(|status| status.classes.iter().find(|candidate| candidate.class == class).cloned());
        let history = self.history.clone();
        let approvals = self
            .ledger
            .run_transaction(Durability::Normal, move |transaction| history.load_approvals(transaction, &class))
            .await?;
        let approved_count = approvals.iter().filter(|approval| approval.approved).count();
        Ok((class_status, approved_count, approvals.len() - approved_count))
    }
}
