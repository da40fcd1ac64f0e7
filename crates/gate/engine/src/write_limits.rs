//! The limits that temporarily block an otherwise valid write: the stop switch, unresolved writes to the same target,
//! the cool-down and the hourly rate limit.

use std::time::Duration;

use chrono::TimeDelta;
use understudy_config::gate::GateConfig;
use understudy_core::ledger::WriteStatus;

use crate::error::Error;
use crate::ledger::{LedgerTransaction, StopRecord};
use crate::registry::ToolRegistry;
use crate::tool::TrustSource;
use crate::write::WriteRecord;

pub(crate) struct WriteLimits {
    tools: ToolRegistry,
    cool_down: Duration,
    /// The hourly limit of each class. A declared tool has its own limit.
    max_writes_per_hour: u32,
}

impl WriteLimits {
    pub fn new(tools: ToolRegistry, config: &GateConfig) -> Self {
        Self { tools, cool_down: config.cool_down, max_writes_per_hour: config.max_writes_per_hour }
    }

    /// Returns [`Error::Blocked`] if any limit currently blocks `write`.
    pub fn check_limits(&self, transaction: &LedgerTransaction, write: &WriteRecord) -> Result<(), Error> {
        if let Some(StopRecord { by, reason, .. }) = transaction.get_active_stop()? {
            return Err(Error::Blocked(format!("{by} has stopped all writes: {reason}")));
        }
        let last_write = transaction.find_last_write_to_target(write)?;
        // A second write would overwrite the markers from which the first write's outcome is resolved.
        if let Some(last_write) = last_write
            .as_ref()
            .filter(|last_write| matches!(last_write.status, WriteStatus::Executing | WriteStatus::Unknown))
        {
            return Err(Error::Blocked(format!(
                "the outcome of {} on {} is not known yet",
                last_write.get_key(),
                write.get_target_key()
            )));
        }
        // An undo is exempt from the cool-down and the rate limit, because it closely follows the write it reverts.
        if write.undone_write_key.is_some() {
            return Ok(());
        }
        let cool_down_end = last_write.and_then(|last_write| last_write.attempted_at).map(|at| at + self.cool_down);
        if let Some(cool_down_end) = cool_down_end.filter(|&at| transaction.get_start_time() < at) {
            let (target_key, until) = (write.get_target_key(), cool_down_end.format("%T UTC"));
            return Err(Error::Blocked(format!("{target_key} is cooling down from the last write until {until}")));
        }
        let hourly_limit = match self.tools.find_tool(&write.tool).map(|tool| tool.get_spec().trust_source) {
            Some(TrustSource::Config { max_writes_per_hour, .. }) => max_writes_per_hour,
            _ => self.max_writes_per_hour,
        };
        if transaction.count_bucket_writes_since(write, transaction.get_start_time() - TimeDelta::hours(1))?
            >= hourly_limit.into()
        {
            return Err(Error::Blocked(format!(
                "{} has reached max_writes_per_hour ({hourly_limit})",
                write.format_rate_limit_bucket()
            )));
        }
        Ok(())
    }
}
