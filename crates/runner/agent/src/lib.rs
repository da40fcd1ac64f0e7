//! Agents that investigate an incident and propose an action. This crate never executes an action.
//!
//! An [`Agent`] is backed by a rule table (`rules`), a model in the built-in tool loop (`model`) or an external program
//! or service (`external`). Every backend executes its tool calls through a `RunContext`, which redacts, truncates and
//! traces the results and records them in the transcript.

mod agent;
mod alert_pattern;
mod archive;
mod call_parser;
mod credentials;
mod danger_signals;
mod external;
mod files;
pub mod golden;
mod http;
mod incident_history;
mod model;
mod process;
mod prompt;
mod proposal;
mod registry;
mod resources;
mod rules;
mod run;
mod runbooks;
mod self_check;
mod task;
mod tools;
mod trace;
pub mod transcript;

pub use agent::{Agent, RunResult};
pub use registry::build_agents;
pub use task::AgentTask;
pub use trace::flush_traces;
