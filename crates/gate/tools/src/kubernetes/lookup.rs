//! The read-only lookups of resources and objects that several components share.

use serde_json::Value;
use understudy_core::kubernetes::references::parse_scale_target;
use understudy_gate_engine::ToolError;
use understudy_kube_read::{ApiResource, ClusterObject, ClusterReader, Error, list_autoscalers};

fn find_resource(kind: &str) -> Result<ApiResource, ToolError> {
    ApiResource::from_name(kind).ok_or_else(|| ToolError::Invalid(format!("the gate does not support kind {kind}")))
}

/// Builds the API path of `object`. The name needs no validation, because `object` was returned by the API server.
pub fn build_object_path(object: &ClusterObject) -> Result<String, ToolError> {
    Ok(format!(
        "{}/{}",
        find_resource(object.get_kind_name())?.build_path(object.get_namespace()).map_err(map_read_error)?,
        object.get_name()
    ))
}

pub async fn find_autoscaler(reader: &ClusterReader, workload: &ClusterObject) -> Result<Option<ClusterObject>, Error> {
    let Some(namespace) = workload.get_namespace() else { return Ok(None) };
    let targets_workload = |hpa: &ClusterObject| parse_scale_target(namespace, hpa) == Some(workload.to_target());
    Ok(list_autoscalers(reader, namespace, workload.get_name()).await?.into_iter().find(targets_workload))
}

/// Fetches the object that `reference` identifies. Returns `None` if it was deleted, even if an object with a
/// different UID now has its name.
pub async fn fetch_referenced_object(
    reader: &ClusterReader,
    reference: &Value,
) -> Result<Option<ClusterObject>, ToolError> {
    let [kind, name] = ["kind", "name"].map(|key| reference[key].as_str().unwrap_or_default());
    let object =
        reader.get_object(find_resource(kind)?, reference["namespace"].as_str(), name).await.map_err(map_read_error)?;
    Ok(object.filter(|object| reference["uid"] == object.get_uid()))
}

pub fn map_read_error(error: Error) -> ToolError {
    match error {
        Error::Api { status: 403, .. } => ToolError::from_failed_check("access", error.to_string()),
        Error::InvalidName(_) | Error::SecretsForbidden => ToolError::Invalid(error.to_string()),
        _ => ToolError::Unavailable(error.to_string()),
    }
}
