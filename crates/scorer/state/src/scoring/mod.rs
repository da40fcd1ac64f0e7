//! Computes verdicts from the stored incidents, actions, coverage and notes.
//!
//! A verdict depends only on what happened during its incident and shortly around it. Incidents are therefore scored in
//! batches of bounded size, each loaded with its surroundings (`loader`), and a run scores only the batches that its
//! new facts can affect (`update`).

mod batch;
mod loader;
mod lookup;
mod update;

pub use batch::{ScoredIncident, ScoringContext};
pub use loader::BatchLoader;
pub use lookup::{IncidentKey, find_incident};
pub use update::update_verdicts;
