//! Retargets a proposal on a workload's pod, ConfigMap or HPA to that workload. Evidence attributes the writes to those
//! objects to the workload too, so the two can be compared.

use super::kind::Kind;
use crate::action::{Action, ActionKind};
use crate::target::{IncidentTarget, ObjectRef, Target};

/// Sets the target of `action` to the incident's workload if the target is one of `incident_target.related`, and moves
/// the name of a pod or ConfigMap to its argument. `action` is unchanged if it names another kind or two objects.
pub fn retarget_proposal(action: &mut Action, incident_target: &IncidentTarget) {
    let (kind, argument) = match action.kind {
        ActionKind::DeletePod => (Kind::Pod, Some(&mut action.arguments.pod)),
        ActionKind::ConfigChange => (Kind::ConfigMap, Some(&mut action.arguments.config_map)),
        ActionKind::Edit => (Kind::HorizontalPodAutoscaler, None),
        _ => return,
    };
    let (workload, name) = (&incident_target.target, action.target.workload.as_str());
    let Some(namespace) = &workload.namespace else { return };
    if !action.target.matches(workload)
        && action.target.matches(&Target::new_with_kind(namespace, name, kind))
        && incident_target.related.contains(&ObjectRef::new(kind, name))
        && argument.is_none_or(|argument| *argument.get_or_insert_with(|| name.into()) == name)
    {
        action.target = workload.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_proposal_on_related_object_is_retargeted() {
        let incident_target = IncidentTarget {
            target: Target::new_with_kind("shop", "web", Kind::Deployment),
            related: vec![ObjectRef::new(Kind::HorizontalPodAutoscaler, "scaler"), ObjectRef::new(Kind::Pod, "web-0")],
            ..IncidentTarget::default()
        };
        let hpa_kind = Some(Kind::HorizontalPodAutoscaler.as_str());
        for (kind, target, pod, expected) in [
            (ActionKind::Edit, Target::new("shop", "scaler", hpa_kind), None, "edit shop/web"),
            (ActionKind::Edit, Target::new("shop", "scaler", None), None, "edit shop/web"),
            (ActionKind::Edit, Target::new("shop", "scaler", Some("Deployment")), None, "edit shop/scaler"),
            (ActionKind::Edit, Target::new("other", "scaler", hpa_kind), None, "edit other/scaler"),
            (ActionKind::DeletePod, Target::new("shop", "web-0", None), None, "delete_pod shop/web (web-0)"),
            (ActionKind::DeletePod, Target::new("shop", "web-0", None), Some("db-0"), "delete_pod shop/web-0 (db-0)"),
            (ActionKind::DeletePod, Target::new("shop", "web-1", None), None, "delete_pod shop/web-1"),
            (ActionKind::Rollback, Target::new("shop", "web-0", None), None, "rollback shop/web-0"),
        ] {
            let mut action = Action::new(kind, target);
            action.arguments.pod = pod.map(Into::into);
            retarget_proposal(&mut action, &incident_target);
            assert_eq!(action.to_string(), expected);
        }
    }
}
