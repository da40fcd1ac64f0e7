//! The commands on a write and the roles that may issue them, shared by the approval page, the API and the CLI.

use serde::{Deserialize, Serialize};
use understudy_gate_engine::{Engine, Error, ExecutionTrigger, WriteRecord};

use crate::access::Identity;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WriteCommand {
    Approve,
    Reject,
    Promote,
    Retry,
    Undo,
    MarkApplied,
    MarkFailed,
}

impl WriteCommand {
    pub async fn execute(
        self,
        engine: &Engine,
        identity: &Identity,
        key: &str,
        reason: &str,
    ) -> Result<WriteRecord, Error> {
        let approver = match (identity, self) {
            (Identity::Caller(caller), Self::Promote) => {
                return engine.execute_write(key, ExecutionTrigger::Promote(caller.name.clone())).await;
            }
            (Identity::Caller(caller), Self::Retry) => {
                return engine.execute_write(key, ExecutionTrigger::RetryByCaller(caller.name.clone())).await;
            }
            _ => identity.require_approver()?.name.clone(),
        };
        match self {
            Self::Approve => {
                engine.execute_write(key, ExecutionTrigger::Approve { approver, reason: reason.into() }).await
            }
            Self::Retry => engine.execute_write(key, ExecutionTrigger::RetryByApprover(approver)).await,
            Self::Reject => engine.get_approver_actions().reject_write(key, &approver, reason).await,
            Self::Undo => engine.propose_undo(key, &approver).await,
            Self::MarkApplied | Self::MarkFailed => {
                engine.get_approver_actions().mark_outcome(key, &approver, self == Self::MarkApplied, reason).await
            }
            Self::Promote => {
                Err(Error::Forbidden("`promote` requires the proposing caller's token; use `approve`".into()))
            }
        }
    }
}
