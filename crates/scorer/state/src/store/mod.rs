//! Stores facts, and tracks which derived rows they invalidate.

mod coverage_index;
mod fact_store;
mod invalidation;
mod sheets;

pub use fact_store::FactStore;
