//! Understudy's domain types and decision rules.
//!
//! This crate performs no I/O and never reads the clock. Every decision is a pure function of its input records and a
//! time argument, so it can be replayed and explained.

pub mod action;
pub mod actor;
pub mod agent_output;
pub mod alert;
pub mod change;
pub mod cluster_name;
pub mod danger;
pub mod digest;
pub mod escape;
pub mod evidence;
pub mod grouping;
pub mod incident;
pub mod intervals;
pub mod kubernetes;
pub mod labels;
pub mod ledger;
mod name;
pub mod notice;
pub mod promotion;
mod quantity;
pub mod record;
pub mod scoring;
pub mod target;
pub mod time;
mod verdict_rules;

pub use name::Name;
pub use time::Time;
pub use verdict_rules::VerdictRules;
