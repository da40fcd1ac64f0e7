//! The scorer's state: stored facts, the conclusions derived from them, and the reports rendered from those.
//!
//! A run of [`ScorerState`] has four stages, all in one SQLite transaction:
//!
//! 1. `import` reads the inputs into the `store`, which records what each new fact invalidates.
//! 2. `derive` turns the facts of audit logs and events into actions, under the current config.
//! 3. `scoring` computes the verdicts of the invalidated incidents.
//! 4. `reports` renders every report from the stored verdicts.
//!
//! Actions and verdicts are a function of the facts, the config and the time. Their tables are only a cache, so the
//! order in which facts arrived never affects a result.

mod annotations;
mod database;
mod derive;
mod import;
mod metadata;
mod migration;
mod output_directory;
mod pipeline;
mod reports;
mod scoring;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use import::{InputPath, read_ledger};
pub use output_directory::OutputDirectory;
pub use scoring::IncidentKey;
pub use state::{PublishOutput, ScorerState};
