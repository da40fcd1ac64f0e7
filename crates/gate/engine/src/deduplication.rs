//! Deduplicates calls, so that a repeated call results in only one write.

use understudy_core::Time;
use understudy_core::ledger::WriteStatus;

use crate::error::Error;
use crate::keys::compute_digest;
use crate::ledger::{Durability, Ledger, LedgerTransaction};
use crate::registry::{RegisteredTool, ToolRegistry};
use crate::tool::ResultState;
use crate::write::WriteRecord;

#[derive(Clone)]
pub(crate) struct DeduplicationKey {
    fingerprint: String,
    has_request_id: bool,
    /// The key of an identical applied write whose result has been or may have been replaced.
    superseded_key: Option<String>,
}

/// The relation of a call to the latest write with the same fingerprint.
pub(crate) enum PreviousWrite {
    None,
    /// The call is a duplicate of this write.
    Duplicate(WriteRecord),
    /// This write was applied, and its result is no longer [`ResultState::Present`].
    Superseded(WriteRecord, ResultState),
}

impl DeduplicationKey {
    /// Computes the fingerprint from `request_id` if the application gave one, and otherwise from the call. It excludes
    /// the reason, because a model rewords that when it retries.
    pub fn from_write(write: &WriteRecord, request_id: Option<&str>) -> Self {
        let fingerprint = match request_id {
            Some(request_id) => compute_digest(&(&write.caller, request_id)),
            None => compute_digest(&(
                &write.caller,
                &write.tool,
                &write.call.arguments,
                &write.context,
                &write.undone_write_key,
            )),
        };
        Self { fingerprint, has_request_id: request_id.is_some(), superseded_key: None }
    }

    pub fn get_fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Returns the existing write that `new_write` duplicates, if any. Returns [`Error::Invalid`] if the request ID was
    /// used for a different call.
    pub fn find_duplicate(
        &self,
        transaction: &LedgerTransaction,
        new_write: &WriteRecord,
    ) -> Result<Option<WriteRecord>, Error> {
        let Some(previous) = transaction.find_latest_by_fingerprint(&self.fingerprint)? else { return Ok(None) };
        if (&previous.tool, &previous.call.arguments, &previous.context)
            != (&new_write.tool, &new_write.call.arguments, &new_write.context)
        {
            return Err(Error::Invalid("the Idempotency-Key was used for a different call; use a new key".into()));
        }
        let is_recent = |since: Time| transaction.get_start_time() < since + (new_write.expires_at - new_write.call.at);
        let is_duplicate = match previous.status {
            _ if self.has_request_id => true,
            _ if self.superseded_key.as_deref() == Some(previous.get_key()) => false,
            // A rejection blocks repeated proposals by an agent, but not a new undo, which an approver requests.
            WriteStatus::Rejected if new_write.undone_write_key.is_some() => false,
            WriteStatus::Executing | WriteStatus::Unknown => true,
            WriteStatus::Pending | WriteStatus::Rejected | WriteStatus::Failed | WriteStatus::Partial => {
                transaction.get_start_time() < previous.expires_at
            }
            WriteStatus::Applied => previous.attempted_at.is_some_and(is_recent),
            WriteStatus::Refused | WriteStatus::Shadow | WriteStatus::Expired | WriteStatus::Stale => false,
        };
        Ok(is_duplicate.then_some(previous))
    }
}

/// Compares a call with the earlier writes in the ledger, and with their results in the external system.
pub(crate) struct Deduplicator {
    ledger: Ledger,
    tool_names: Vec<String>,
}

impl Deduplicator {
    pub fn new(ledger: Ledger, tools: &ToolRegistry) -> Self {
        Self { ledger, tool_names: tools.iter_specs().map(|spec| spec.name.clone()).collect() }
    }

    /// Finds the previous write for `new_write`. Without an `Idempotency-Key`, a call is a duplicate of an applied
    /// write only while the object still has that write's result.
    pub async fn find_previous_write(
        &self,
        tool: &RegisteredTool,
        deduplication_key: &mut DeduplicationKey,
        new_write: &WriteRecord,
    ) -> Result<PreviousWrite, Error> {
        let (lookup_key, new_write) = (deduplication_key.clone(), new_write.clone());
        let previous = match self
            .ledger
            .run_transaction(Durability::Normal, move |transaction| lookup_key.find_duplicate(transaction, &new_write))
            .await?
        {
            None => return Ok(PreviousWrite::None),
            Some(previous) if deduplication_key.has_request_id || previous.status != WriteStatus::Applied => {
                return Ok(PreviousWrite::Duplicate(previous));
            }
            Some(applied_write) => applied_write,
        };
        let (tool_names, key, since) = (self.tool_names.clone(), previous.get_key().to_owned(), previous.attempted_at);
        let later_writes = self
            .ledger
            .run_transaction(Durability::Normal, move |transaction| {
                transaction.list_later_writes(&tool_names, &key, since.unwrap_or_default())
            })
            .await?;
        Ok(match tool.check_result(&previous, &later_writes).await? {
            ResultState::Present => PreviousWrite::Duplicate(previous),
            state => {
                deduplication_key.superseded_key = Some(previous.get_key().into());
                PreviousWrite::Superseded(previous, state)
            }
        })
    }
}
