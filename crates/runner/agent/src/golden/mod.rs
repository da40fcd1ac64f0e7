//! Golden cases: real incidents stored with their tool results and expected steps, for replay against any agent.

mod case;
mod export;
mod outcome;

pub use case::{ExpectedStep, GoldenCase, load_cases};
pub use export::export_case;
pub use outcome::ReplayOutcome;
