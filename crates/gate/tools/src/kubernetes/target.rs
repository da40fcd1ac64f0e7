//! Resolves an action to the object that it writes to, and checks that the object is within the incident's scope.

use understudy_core::action::{Action, ActionArguments, ActionKind};
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::references::{list_config_map_names, parse_scale_target};
use understudy_core::target::Target;
use understudy_gate_engine::{CheckFailure, ToolCall, ToolError};
use understudy_kube_read::{ClusterObject, ClusterReader, get_workload, list_pods};

use super::lookup::{find_autoscaler, map_read_error};

const HPA_FIELDS: [&str; 4] = ["minReplicas", "maxReplicas", "metrics", "behavior"];

pub struct ResolvedTarget {
    /// The action, with `target.workload_kind` set.
    pub action: Action,
    /// The object to write to: the target, or its pod, ConfigMap or HPA.
    pub object: ClusterObject,
    pub check_failure: Option<CheckFailure>,
}

impl ResolvedTarget {
    /// Returns the action without its `data` and `patch` arguments, which may contain secrets.
    pub fn build_redacted_action(&self) -> Action {
        let arguments = ActionArguments { data: [].into(), patch: None, ..self.action.arguments.clone() };
        Action { arguments, ..self.action.clone() }
    }
}

pub struct TargetResolver {
    reader: ClusterReader,
}

impl TargetResolver {
    pub fn new(reader: &ClusterReader) -> Self {
        Self { reader: reader.clone() }
    }

    pub async fn resolve_target(&self, mut action: Action, call: &ToolCall) -> Result<ResolvedTarget, ToolError> {
        let incident_target = call.incident_target.as_ref();
        if let Some(incident_target) = incident_target
            .filter(|incident_target| action.target.workload_kind.is_none() && incident_target.matches(&action.target))
        {
            action.target.workload_kind.clone_from(&incident_target.workload_kind);
        }
        let workload = get_workload(&self.reader, &action.target).await.map_err(map_read_error)?;
        let workload = workload.ok_or_else(|| ToolError::MissingTarget(format!("{} not found", action.target)))?;
        action.target.workload_kind = Some(workload.get_kind_name().into());
        let check_failure = match incident_target {
            Some(incident_target) if self.is_in_incident_scope(incident_target, &action.target, &workload).await? => {
                None
            }
            Some(incident_target) => Some(CheckFailure::new(
                "entity",
                format!("{} does not match the incident's target {incident_target}", action.target),
            )),
            None => Some(CheckFailure::new("entity", "the incident has no target to compare with")),
        };
        Ok(ResolvedTarget { object: self.resolve_written_object(workload, &action).await?, action, check_failure })
    }

    /// Returns whether `target` is `incident_target`, its HPA, or a node that runs one of its pods.
    async fn is_in_incident_scope(
        &self,
        incident_target: &Target,
        target: &Target,
        object: &ClusterObject,
    ) -> Result<bool, ToolError> {
        if incident_target.matches(target) {
            return Ok(true);
        }
        if target.has_kind(Kind::HorizontalPodAutoscaler) {
            let scale_target = parse_scale_target(target.namespace.as_deref().unwrap_or_default(), object);
            return Ok(scale_target.is_some_and(|scale_target| scale_target.matches(incident_target)));
        }
        if !target.has_kind(Kind::Node) || incident_target.namespace.is_none() {
            return Ok(false);
        }
        let Some(workload) = get_workload(&self.reader, incident_target).await.map_err(map_read_error)? else {
            return Ok(false);
        };
        let pods = list_pods(&self.reader, &workload).await.map_err(map_read_error)?.items;
        Ok(pods.iter().any(|pod| pod["spec"]["nodeName"] == *target.workload))
    }

    async fn resolve_written_object(
        &self,
        workload: ClusterObject,
        action: &Action,
    ) -> Result<ClusterObject, ToolError> {
        let ActionArguments { pod, config_map, patch, .. } = &action.arguments;
        let namespace = action.target.namespace.as_deref();
        let patches_hpa =
            patch.as_ref().is_some_and(|patch| HPA_FIELDS.iter().any(|field| patch["spec"].get(field).is_some()));
        let (kind, name, candidate) = match (action.kind, pod.as_deref(), config_map.as_deref()) {
            (ActionKind::DeletePod, Some(name), _) => {
                let pods = list_pods(&self.reader, &workload).await.map_err(map_read_error)?.items;
                (Kind::Pod, name, pods.into_iter().find(|pod| pod.get_name() == name))
            }
            (ActionKind::ConfigChange, _, Some(name)) => {
                let candidate =
                    self.reader.get_object(Kind::ConfigMap, namespace, name).await.map_err(map_read_error)?;
                (Kind::ConfigMap, name, candidate.filter(|_| list_config_map_names(&workload).contains(&name)))
            }
            (ActionKind::Edit, ..) if patches_hpa && !action.target.has_kind(Kind::HorizontalPodAutoscaler) => (
                Kind::HorizontalPodAutoscaler,
                "to edit",
                find_autoscaler(&self.reader, &workload).await.map_err(map_read_error)?,
            ),
            _ => return Ok(workload),
        };
        candidate
            .ok_or_else(|| ToolError::from_failed_check("entity", format!("{} has no {kind} {name}", action.target)))
    }
}
