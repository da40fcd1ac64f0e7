//! The errors of the engine's operations.

use crate::tool::ToolError;
use crate::write::WriteRecord;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    LimitExceeded(String),
    /// The operation is not allowed in the current state. The write's status is unchanged.
    #[error("{0}")]
    Blocked(String),
    /// A decision had no effect because of the write's current status. Contains the write.
    #[error("the decision was not recorded, because the write is {}: {}", .0.status, .0.describe_status())]
    LateDecision(Box<WriteRecord>),
    /// A transient failure. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot use the ledger: {0}")]
    Ledger(#[from] rusqlite::Error),
    #[error(transparent)]
    Storage(#[from] understudy_storage::Error),
}

impl From<ToolError> for Error {
    fn from(error: ToolError) -> Self {
        let text = understudy_redact::redact_text(&error.to_string()).into_owned();
        if matches!(error, ToolError::Unavailable(_)) { Self::Unavailable(text) } else { Self::Invalid(text) }
    }
}

pub(crate) fn build_write_not_found_error() -> Error {
    Error::NotFound("there is no write with that idempotency key".into())
}

/// Returns the result of a decision that can no longer change `write`. `is_in_effect` is whether the write is already
/// in the state that the decision requests; if it is not, the result is [`Error::LateDecision`].
pub(crate) fn resolve_late_decision(write: WriteRecord, is_in_effect: bool) -> Result<WriteRecord, Error> {
    if is_in_effect { Ok(write) } else { Err(Error::LateDecision(write.into())) }
}
