//! The specs of the Kubernetes tools: their side effects, their arguments and the fields that each may change.

use serde_json::{Map, json};
use understudy_core::action::ActionKind;
use understudy_core::agent_output;
use understudy_core::ledger::{GateDecision, SideEffect};
use understudy_gate_engine::{DiffChecks, ToolSpec, TrustSource};

/// The maximum number of objects that a drain affects: the node and one page of 500 pods.
const MAX_DRAIN_OBJECTS: usize = 501;

pub fn build_write_spec(kind: ActionKind) -> ToolSpec {
    // An argument name that ends in `!` is required.
    let (description, arguments, field_pattern): (_, &[&str], _) = match kind {
        ActionKind::RolloutRestart => {
            ("Restart a workload's pods", &[], "spec.template.metadata.annotations.*/restartedAt")
        }
        ActionKind::Scale => ("Set a workload's replica count", &["replicas!"], "spec.replicas"),
        ActionKind::Rollback => ("Return a workload to an earlier revision", &["revision"], "spec.template.*"),
        ActionKind::DeletePod => ("Delete one of a workload's pods", &["pod!"], "*"),
        ActionKind::SetImage => ("Set a container's image", &["image!", "container"], "spec.template.spec.*].image"),
        ActionKind::SetResources => {
            ("Set a container's requests or limits", &["resources!", "container"], "spec.template.spec.*].resources.*")
        }
        ActionKind::ConfigChange => {
            ("Set keys of a ConfigMap that a workload uses", &["config_map!", "data!"], "data.*")
        }
        ActionKind::Cordon => ("Keep new pods off a node", &[], "spec.unschedulable"),
        ActionKind::Uncordon => ("Let new pods onto a node", &[], "spec.unschedulable"),
        ActionKind::Drain => ("Cordon a node and evict its pods", &[], "spec.unschedulable"),
        ActionKind::Edit | ActionKind::Unclear => {
            ("Patch the spec of a workload, its HPA or a node", &["patch!"], "spec.*")
        }
    };
    let location_arguments: &[&str] = if kind.is_node_action() { &[] } else { &["namespace!", "workload_kind"] };
    let names = [&["workload!", "reason!"], location_arguments, arguments].concat();
    let proposal_schema = agent_output::build_output_schema();
    let get_property = |name: &str| (name.to_owned(), proposal_schema["properties"][name].clone());
    let properties: Map<_, _> = names.iter().map(|name| get_property(name.trim_end_matches('!'))).collect();
    let required: Vec<_> = names.iter().filter_map(|name| name.strip_suffix('!')).collect();
    let max_affected = if kind == ActionKind::Drain { MAX_DRAIN_OBJECTS } else { 1 };
    ToolSpec {
        name: kind.to_string(),
        description: description.into(),
        schema: json!({"type": "object", "properties": properties, "required": required}),
        side_effect: if kind.is_reversible() { SideEffect::SoftWrite } else { SideEffect::Irreversible },
        trust_source: TrustSource::ClassPromotion(kind),
        checks: DiffChecks { entity: None, fields: Some(vec![field_pattern.into()]), max_affected },
    }
}

pub fn build_read_spec() -> ToolSpec {
    ToolSpec {
        name: "get_target".into(),
        description: "Read the workload or node that the incident is about, with secrets masked".into(),
        schema: json!({"type": "object", "properties": {}, "additionalProperties": false}),
        side_effect: SideEffect::Read,
        trust_source: TrustSource::Config { decision: GateDecision::Shadow, max_writes_per_hour: 0 },
        checks: DiffChecks::default(),
    }
}
