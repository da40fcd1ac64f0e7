//! Builds the patch for each action kind, and the action that reverts it.

use serde_json::{Value, json};
use understudy_core::action::{Action, ActionArguments, ActionKind};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::is_template_hash_label;
use understudy_core::kubernetes::references::get_pod_spec;
use understudy_core::kubernetes::revision::get_revision_template;
use understudy_gate_engine::{ToolCall, ToolError};
use understudy_kube_read::{ClusterObject, ClusterReader, iter_items, list_revisions};

use super::lookup::map_read_error;
use super::target::ResolvedTarget;

const POD_TEMPLATE_KINDS: [Kind; 3] = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];

pub struct ActionPatch {
    pub body: Value,
    pub undo: Option<Action>,
}

pub struct PatchBuilder {
    reader: ClusterReader,
}

impl PatchBuilder {
    pub fn new(reader: &ClusterReader) -> Self {
        Self { reader: reader.clone() }
    }

    pub async fn build_patch(
        &self,
        ResolvedTarget { action, object, .. }: &ResolvedTarget,
        call: &ToolCall,
    ) -> Result<ActionPatch, ToolError> {
        check_kind_support(action.kind, object)?;
        let ActionArguments { replicas, image, resources, data, patch, container, revision, .. } = &action.arguments;
        let build_undo = |kind, arguments| Some(Action { kind, target: action.target.clone(), arguments });
        let default_arguments = ActionArguments::default;
        let (body, undo) = match action.kind {
            ActionKind::Scale => {
                let previous_value = object["spec"]["replicas"].as_u64().map(|count| count as u32);
                (
                    json!({"spec": {"replicas": replicas}}),
                    build_undo(ActionKind::Scale, ActionArguments { replicas: previous_value, ..default_arguments() }),
                )
            }
            ActionKind::RolloutRestart => (
                wrap_in_pod_template(
                    json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": call.at}}}),
                ),
                None,
            ),
            ActionKind::Rollback => {
                let (template, current_revision) = self.fetch_revision_template(object, *revision).await?;
                (
                    wrap_in_pod_template(template),
                    build_undo(
                        ActionKind::Rollback,
                        ActionArguments { revision: Some(current_revision), ..default_arguments() },
                    ),
                )
            }
            ActionKind::SetImage => {
                let container_ref = ContainerRef::from_workload(object, container.as_deref())?;
                let previous_value = container_ref.spec["image"].as_str().map(Into::into);
                let undo_arguments =
                    ActionArguments { image: previous_value, container: container.clone(), ..default_arguments() };
                (container_ref.build_patch("image", json!(image)), build_undo(ActionKind::SetImage, undo_arguments))
            }
            ActionKind::SetResources => {
                let container_ref = ContainerRef::from_workload(object, container.as_deref())?;
                let (mut new, mut old) = (json!({}), json!({}));
                for (path, quantity) in resources {
                    let (section, name) = path.split_once('.').unwrap_or_default();
                    new[section][name] = json!(quantity);
                    old[section][name] = container_ref.spec["resources"][section][name].clone();
                }
                // The undo is an edit, because only an edit can remove a quantity that was previously unset.
                let undo_arguments =
                    ActionArguments { patch: Some(container_ref.build_patch("resources", old)), ..default_arguments() };
                (container_ref.build_patch("resources", new), build_undo(ActionKind::Edit, undo_arguments))
            }
            ActionKind::Cordon | ActionKind::Drain => {
                (json!({"spec": {"unschedulable": true}}), build_undo(ActionKind::Uncordon, default_arguments()))
            }
            ActionKind::Uncordon => {
                (json!({"spec": {"unschedulable": null}}), build_undo(ActionKind::Cordon, default_arguments()))
            }
            ActionKind::ConfigChange => (json!({"data": data}), None),
            ActionKind::Edit => match patch.as_ref().and_then(Value::as_object) {
                Some(patch) if patch.keys().eq(["spec"]) && patch["spec"].is_object() => (json!(patch), None),
                _ => return Err(ToolError::from_failed_check("fields", "an edit may change only `spec`")),
            },
            ActionKind::DeletePod | ActionKind::Unclear => {
                return Err(ToolError::Invalid(format!("{} is not a patch action", action.kind)));
            }
        };
        Ok(ActionPatch { body, undo })
    }

    /// Returns the pod template of `requested_revision`, which defaults to the previous revision, and the current
    /// revision number.
    async fn fetch_revision_template(
        &self,
        workload: &ClusterObject,
        requested_revision: Option<u64>,
    ) -> Result<(Value, u64), ToolError> {
        if workload["status"]["observedGeneration"].as_i64() != workload.metadata().generation {
            return Err(ToolError::Unavailable(
                "the controller has not observed the latest generation; retry later".into(),
            ));
        }
        let revisions = list_revisions(&self.reader, workload).await.map_err(map_read_error)?;
        let selected = match requested_revision {
            Some(requested_revision) => {
                revisions.iter().find(|revision| revision.find_revision_number() == Some(requested_revision))
            }
            None => revisions.get(1),
        };
        let Some(template @ Value::Object(_)) = selected.map(|revision| get_revision_template(revision)) else {
            let revision_numbers: Vec<_> = revisions.iter().filter_map(ClusterObject::find_revision_number).collect();
            return Err(ToolError::from_failed_check(
                "entity",
                format!("rollback revision not found (available: {revision_numbers:?})"),
            ));
        };
        let mut template = template.clone();
        if let Some(labels) = template["metadata"]["labels"].as_object_mut() {
            labels.retain(|label, _| !is_template_hash_label(label));
        }
        template["$patch"] = "replace".into();
        Ok((template, revisions[0].find_revision_number().unwrap_or_default()))
    }
}

fn check_kind_support(action: ActionKind, object: &ClusterObject) -> Result<(), ToolError> {
    let is_one_of = |kinds: &[Kind]| object.get_kind().is_some_and(|kind| kinds.contains(&kind));
    let is_supported = match action {
        ActionKind::Scale => is_one_of(&[Kind::Deployment, Kind::StatefulSet, Kind::Rollout]),
        ActionKind::RolloutRestart | ActionKind::Rollback if object["spec"]["paused"] == true => {
            return Err(ToolError::from_failed_check("entity", "spec.paused is true, so no rollout would start"));
        }
        ActionKind::RolloutRestart | ActionKind::Rollback | ActionKind::SetImage | ActionKind::SetResources => {
            is_one_of(&POD_TEMPLATE_KINDS)
        }
        ActionKind::Edit => is_one_of(&POD_TEMPLATE_KINDS) || is_one_of(&[Kind::HorizontalPodAutoscaler, Kind::Node]),
        _ => true,
    };
    if is_supported {
        Ok(())
    } else {
        Err(ToolError::from_failed_check(
            "entity",
            format!("{action} is not supported for kind {}", object.get_kind_name()),
        ))
    }
}

fn wrap_in_pod_template(template: Value) -> Value {
    json!({"spec": {"template": template}})
}

struct ContainerRef<'a> {
    list_name: &'static str,
    spec: &'a Value,
}

impl<'a> ContainerRef<'a> {
    /// Finds the container `name`, or the only container if `name` is `None`. The container must exist, because a
    /// strategic merge patch would otherwise add it.
    fn from_workload(workload: &'a Value, name: Option<&str>) -> Result<Self, ToolError> {
        let list_containers =
            |list_name| iter_items(&get_pod_spec(workload)[list_name]).map(move |spec| Self { list_name, spec });
        let selected = match name {
            Some(name) => list_containers("containers")
                .chain(list_containers("initContainers"))
                .find(|container| container.spec["name"] == name),
            None => list_containers("containers").next().filter(|_| list_containers("containers").count() == 1),
        };
        selected.ok_or_else(|| {
            let names: Vec<_> =
                list_containers("containers").filter_map(|container| container.spec["name"].as_str()).collect();
            ToolError::from_failed_check("entity", format!("`container` must be one of {}", names.join(", ")))
        })
    }

    fn build_patch(&self, field: &str, value: Value) -> Value {
        wrap_in_pod_template(json!({"spec": {self.list_name: [{"name": self.spec["name"], field: value}]}}))
    }
}
