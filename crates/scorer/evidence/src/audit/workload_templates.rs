//! The pod templates that a namespace's workloads had over time.

use std::collections::BTreeMap;

use understudy_core::Time;
use understudy_core::change::PodTemplate;

use crate::key::ObjectKey;

/// The known pod templates of each workload in a namespace, with the time from which each applies, in time order.
pub type WorkloadTemplates = BTreeMap<ObjectKey, Vec<(Time, PodTemplate)>>;

/// Returns the template that applies at `time`, or the earliest template if `time` precedes all of them.
pub fn find_template_at(templates: &[(Time, PodTemplate)], time: Time) -> Option<&PodTemplate> {
    templates
        .get(templates.partition_point(|(start_time, _)| *start_time <= time).saturating_sub(1))
        .map(|(_, template)| template)
}
