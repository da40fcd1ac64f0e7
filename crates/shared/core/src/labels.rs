//! Derives the target of an alert from its labels, without querying the cluster.
//!
//! A wrong target is worse than none: on-call's fix is then not on the target, so a proposal to do nothing would agree.
//! Alerts without a target are grouped by all their labels, so their subjects never share an incident.

mod custom;
mod mesh;
mod node;
mod reporter;
#[cfg(test)]
mod tests;
mod view;
mod workload;

pub use self::custom::TargetLabels;
use self::view::LabelView;
use crate::alert::{Labels, get_alertname};
use crate::target::IncidentTarget;

/// The alerts in the chart's `rules.yaml`. Their `namespace` label can be that of an action class.
const UNDERSTUDY_ALERTNAMES: &[&str] = &[
    "UnderstudyBudgetSpent",
    "UnderstudyClassDemoted",
    "UnderstudyCoverageLost",
    "UnderstudyRunsFailing",
    "UnderstudyScorerStale",
];

/// Returns the workload or node that `labels` identify by the built-in rules. For an HPA alert it returns the HPA,
/// because the labels do not include the scaled workload.
pub fn find_target(labels: &Labels) -> Option<IncidentTarget> {
    find_target_with_mappings(labels, &[])
}

/// Like [`find_target`], but the first matching entry of `mappings` overrides the built-in rules for workloads.
pub fn find_target_with_mappings(labels: &Labels, mappings: &[TargetLabels]) -> Option<IncidentTarget> {
    // Grafana raises these alerts when a query fails, and copies the labels of the rule that it could not evaluate.
    if matches!(get_alertname(labels), "DatasourceNoData" | "DatasourceError") {
        return None;
    }
    let view = LabelView::new(labels);
    if node::is_node_alert(&view) {
        return node::find_alerting_node(&view);
    }
    let pod = find_subject_pod(&view);
    let workload = mappings.iter().find_map(|mapping| mapping.find_workload(&view));
    if workload.is_none() && mesh::has_destination(&view) {
        return mesh::find_destination(&view, pod).map(|destination| destination.into_target(pod));
    }
    match workload.or_else(|| workload::find_workload(&view, pod)) {
        Some(workload) => Some(workload.into_target(pod)),
        None if pod.is_none() => node::find_fallback_node(&view),
        None => None,
    }
}

/// Returns the name of the pod that the alert refers to, excluding a pod that only reported the metric.
pub fn find_pod(labels: &Labels) -> Option<&str> {
    find_subject_pod(&LabelView::new(labels))
}

/// Returns whether the alert only monitors or controls the alerting pipeline, or monitors Understudy. Such alerts never
/// open an incident.
pub fn is_meta_alert(labels: &Labels) -> bool {
    let alertname = get_alertname(labels);
    matches!(alertname, "Watchdog" | "InfoInhibitor")
        || alertname.ends_with("DeadMansSwitch")
        || alertname.ends_with("DeadManSwitch")
        || UNDERSTUDY_ALERTNAMES.contains(&alertname)
}

fn find_subject_pod<'a>(view: &LabelView<'a>) -> Option<&'a str> {
    if mesh::has_destination(view) && !mesh::is_reported_by_destination(view) {
        view.find_name(&["dst_pod"])
    } else {
        workload::find_pod(view)
    }
}
