//! Determines whether an agent may perform an action kind in a namespace.
//!
//! Verdicts are aggregated into samples per [`Class`]. A class is eligible when its samples meet the
//! [`PromotionRules`]. A dated [`Promotion`] entry in the config then raises its [`PromotionLevel`]. A [`Demotion`]
//! automatically resets its level and its sample count.

mod class;
mod confidence_bound;
mod demotion;
mod progress;
mod rules;
mod samples;
mod status;
#[cfg(test)]
mod tests;

pub use class::{Approval, Class, Promotion, PromotionLevel};
pub use confidence_bound::compute_lower_bound;
pub use demotion::{
    Demotion, DemotionCause, DemotionIndex, deduplicate_demotions, find_class_rejection_demotion,
    find_rejection_demotions,
};
pub use progress::PromotionProgress;
pub use rules::{PromotionRules, ThresholdChange};
pub use samples::{CountsSnapshot, SampleCounts};
pub use status::{ClassStatus, PromotionInputs, PromotionStatus};
