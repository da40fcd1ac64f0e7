//! Determines how a write relates to an incident's target, from the resource graph. A write is unrelated only if a rule
//! shows that it is.

use crate::action::ActionKind;
use crate::evidence::ObservedAction;
use crate::kubernetes::Kind;
use crate::target::{IncidentTarget, ObjectRef, Target};

/// The fields with which an object selects workloads or Services. A write to one can make its object related.
const SELECTING_FIELDS: [&str; 5] = ["spec", "spec.selector", "spec.podSelector", "spec.rules", "spec.defaultBackend"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Relation<'a> {
    /// The write is an action on this workload, which is the incident's target or one of its dependencies.
    Affects(&'a Target),
    Unrelated,
    Unknown,
}

pub(super) fn classify_relation<'a>(observed: &ObservedAction, incident_target: &'a IncidentTarget) -> Relation<'a> {
    let (write_target, target) = (&observed.action.target, &incident_target.target);
    let is_written = |object: &ObjectRef| {
        observed.object.as_ref() == Some(object)
            || (write_target.workload_kind.as_ref() == Some(&object.kind) && write_target.workload == object.name)
    };
    if write_target.matches(target)
        || (write_target.namespace == target.namespace && incident_target.related.iter().any(is_written))
    {
        Relation::Affects(target)
    } else if let Some(dependency) = incident_target.get_dependencies().iter().find(|other| write_target.matches(other))
    {
        Relation::Affects(dependency)
    } else if !observed.has_unknown_workload() || is_known_unrelated(observed, incident_target) {
        Relation::Unrelated
    } else {
        Relation::Unknown
    }
}

/// Returns whether the written object was unrelated when the incident opened, and `observed` cannot have changed that.
fn is_known_unrelated(observed: &ObservedAction, incident_target: &IncidentTarget) -> bool {
    let (action, Some(graph)) = (&observed.action, &incident_target.graph) else { return false };
    let (Target { workload, workload_kind, .. }, fields) = (&action.target, &action.arguments.fields);
    let keeps_selection = action.kind == ActionKind::Edit
        && !action.is_creation()
        && !fields.is_empty()
        && !fields.iter().any(|field| SELECTING_FIELDS.contains(&field.as_str()));
    // A network policy or a Service of a dependency can be the cause too.
    let may_affect_dependency = match action.target.get_kind() {
        Some(Kind::Service) => graph.called_services.contains(workload),
        Some(Kind::NetworkPolicy | Kind::PersistentVolumeClaim) => !graph.dependencies.is_empty(),
        _ => false,
    };
    keeps_selection
        && !may_affect_dependency
        && workload_kind.as_ref().is_some_and(|kind| graph.listed_kinds.contains(kind))
}
