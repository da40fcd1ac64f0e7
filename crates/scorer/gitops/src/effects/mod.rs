//! Determines the effects of a merge on the deployed workloads.

mod classifier;
mod merge_effect;
mod pod_template;
mod release;
mod workload_history;

pub(crate) use classifier::classify_diff;
pub(crate) use merge_effect::MergeEffect;
pub(crate) use pod_template::is_outside_pod_template;
pub(crate) use workload_history::WorkloadHistories;
