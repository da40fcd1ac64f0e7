//! Executes a write at most once, and only after its diff has been checked, decided on and recorded.
//!
//! ```text
//! call -> router -> Tool::plan_write -> checks -> decision -> approve or promote -> Tool::apply_write
//!            \-> Tool::execute_read                                  after a crash: Tool::resolve_outcome
//! ```
//!
//! Each step is recorded in the ledger before the next one begins. This crate does not write to external systems;
//! implementations of [`Tool`] do. The engine fails closed: missing, unreadable or outdated input blocks the write.
//!
//! [`Engine`] connects the components and delegates to them. These are the components on the path of a write:
//!
//! ```text
//! CallRouter -> WriteProposer -> WritePlanner, Deduplicator, TrustEvaluator
//!                            \-> WriteExecutor -> WriteAuthorizer -> TrustEvaluator, WriteLimits, ClassHistory
//! ```

mod approver_actions;
mod authorization;
mod call;
mod check_failure;
mod checks;
mod class_history;
mod decision;
mod deduplication;
mod engine;
mod error;
mod execution;
mod keys;
mod ledger;
mod ledger_reader;
mod mask;
mod masked_view;
mod plan;
mod planner;
mod proposal;
mod reconcile;
mod registry;
mod router;
mod runner;
mod size_limits;
mod tool;
mod trigger;
mod trust;
mod write;
mod write_limits;

pub use approver_actions::ApproverActions;
pub use call::{CallContext, CallRequest, Caller, INCIDENT_ID_KEY, ToolCall};
pub use check_failure::CheckFailure;
pub use checks::DiffChecks;
pub use engine::Engine;
pub use error::Error;
pub use keys::{compute_digest, generate_random_key};
pub use ledger::StopRecord;
pub use ledger_reader::LedgerReader;
pub use mask::apply_masked_states;
pub use plan::{UndoCall, WritePlan};
pub use router::CallResponse;
pub use runner::RunnerApi;
pub use tool::{ResultState, Tool, ToolError, ToolSpec, TrustSource, WriteOutcome};
pub use trigger::ExecutionTrigger;
pub use write::{IncidentSnapshot, WriteRecord};
