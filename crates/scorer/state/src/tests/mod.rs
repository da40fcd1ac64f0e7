//! Tests that a state built over many runs gives the results of one fresh run.

mod fixture;
mod generator;
mod incremental;
mod order_independence;
