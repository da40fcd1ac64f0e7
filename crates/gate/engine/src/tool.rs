//! The [`Tool`] trait, through which the engine accesses external systems, and its declaration and results.

use async_trait::async_trait;
use serde_json::Value;
use understudy_core::action::ActionKind;
use understudy_core::ledger::{GateDecision, SideEffect, WriteStatus};

use crate::call::ToolCall;
use crate::check_failure::CheckFailure;
use crate::checks::DiffChecks;
use crate::plan::WritePlan;
use crate::write::WriteRecord;

/// An operation that callers can invoke through the gate.
#[async_trait]
pub trait Tool: Send + Sync {
    fn get_spec(&self) -> &ToolSpec;

    /// Executes a read and returns its result. Called only if the tool's side effect is [`SideEffect::Read`].
    async fn execute_read(&self, _call: &ToolCall) -> Result<Value, ToolError> {
        Err(ToolError::Invalid("this tool does not support reads".into()))
    }

    /// Performs a shadow run: computes what `call` would change, without changing anything.
    async fn plan_write(&self, _call: &ToolCall) -> Result<WritePlan, ToolError> {
        Err(ToolError::Invalid("this tool does not support writes".into()))
    }

    /// Executes the write, but only if `call` would still make exactly the change described by `approved_plan`.
    async fn apply_write(&self, _call: &ToolCall, _approved_plan: &WritePlan) -> WriteOutcome {
        WriteOutcome::new_failed("this tool does not support writes")
    }

    /// Determines the outcome of an earlier attempt without repeating it. Returns `None` if the tool cannot determine
    /// it, in which case an approver must record the outcome.
    async fn resolve_outcome(&self, _call: &ToolCall, _approved_plan: &WritePlan) -> Option<WriteOutcome> {
        None
    }

    /// Checks, without changing anything, whether the object still has the result of `applied_write`. `later_writes`
    /// are summaries of the writes that the gate has made since. The default implementation is for results that cannot
    /// be replaced, such as a sent email.
    async fn check_result(
        &self,
        _applied_write: &WriteRecord,
        _later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        Ok(ResultState::Present)
    }
}

/// Whether the result of an applied write is still present in the external system.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ResultState {
    Present,
    Replaced,
    /// The tool cannot read the result back, and a later write may have replaced it.
    Uncertain,
}

impl ResultState {
    pub fn from_presence(is_present: bool) -> Self {
        if is_present { Self::Present } else { Self::Replaced }
    }
}

/// A tool's declaration: its name, argument schema, side effect and the rules that apply to its writes.
#[derive(Debug, Clone)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub schema: Value,
    pub side_effect: SideEffect,
    pub trust_source: TrustSource,
    pub checks: DiffChecks,
}

/// The source of a tool's permission to write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TrustSource {
    /// The promotion status of the write's class. The tool's arguments are an `Action` of this kind.
    ClassPromotion(ActionKind),
    /// The tool's `[gate.tools.NAME]` entry in the config.
    Config { decision: GateDecision, max_writes_per_hour: u32 },
}

/// The reason that a tool could not produce a plan or a read result.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ToolError {
    #[error("{0}")]
    Invalid(String),
    /// The action's target does not exist, which violates a danger rule.
    #[error("{0}")]
    MissingTarget(String),
    #[error("{0}")]
    CheckFailed(CheckFailure),
    /// A transient failure. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl ToolError {
    pub fn from_failed_check(check: &str, detail: impl Into<String>) -> Self {
        Self::CheckFailed(CheckFailure::new(check, detail))
    }
}

/// The outcome of one attempt to apply a write.
#[derive(Debug, Clone, PartialEq)]
pub struct WriteOutcome {
    pub status: WriteStatus,
    pub detail: String,
}

impl WriteOutcome {
    pub fn new(status: WriteStatus, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    pub fn new_applied(detail: impl Into<String>) -> Self {
        Self::new(WriteStatus::Applied, detail)
    }

    /// Creates a [`WriteStatus::Failed`] outcome. Use it only if it is certain that nothing was written.
    pub fn new_failed(detail: impl Into<String>) -> Self {
        Self::new(WriteStatus::Failed, detail)
    }

    pub fn new_unknown(detail: impl Into<String>) -> Self {
        Self::new(WriteStatus::Unknown, detail)
    }

    pub fn new_stale() -> Self {
        Self::new(WriteStatus::Stale, "the change no longer matches the approved diff, so nothing was written")
    }
}

/// Converts an error that occurred before any write request was sent.
impl From<ToolError> for WriteOutcome {
    fn from(error: ToolError) -> Self {
        let status = if matches!(error, ToolError::Unavailable(_)) { WriteStatus::Failed } else { WriteStatus::Stale };
        Self::new(status, format!("nothing was written: {error}"))
    }
}
