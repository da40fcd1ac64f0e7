//! Looks up the workload that a pod belongs to, or that a Service selects.

use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::guess_pod_controller;
use understudy_core::target::Target;

use crate::{ApiResource, ClusterObject, ClusterReader, Error, get_workload, list_pods};

pub async fn find_pod_owner(reader: &ClusterReader, namespace: &str, name: &str) -> Result<Option<Target>, Error> {
    if let Some(pod) = reader.get_object(Kind::Pod, Some(namespace), name).await? {
        return find_top_level_owner(reader, &pod).await.map(Some);
    }
    // The pod was deleted, but its owner usually still exists and can be derived from the pod's name.
    let Some((kind, controller_name)) = guess_pod_controller(name) else { return Ok(None) };
    match reader.get_object(kind, Some(namespace), controller_name).await? {
        Some(controller) => find_top_level_owner(reader, &controller).await.map(Some),
        None => Ok(None),
    }
}

/// Follows owner references from `object` up to its workload. It stops below a kind that cannot be read.
async fn find_top_level_owner(reader: &ClusterReader, object: &ClusterObject) -> Result<Target, Error> {
    let find_readable_parent = |child: &ClusterObject| {
        child.find_parent().filter(|parent| parent.workload_kind.as_deref().and_then(ApiResource::from_name).is_some())
    };
    let Some(parent) = find_readable_parent(object) else { return Ok(object.to_target()) };
    if !matches!(parent.get_kind(), Some(Kind::ReplicaSet | Kind::Job)) {
        return Ok(parent);
    }
    Ok(get_workload(reader, &parent).await?.as_ref().and_then(find_readable_parent).unwrap_or(parent))
}

/// Returns the workload whose pods the Service `name` selects, or `None` unless there is exactly one.
pub async fn find_service_workload(
    reader: &ClusterReader,
    namespace: &str,
    name: &str,
) -> Result<Option<Target>, Error> {
    let Some(service) = reader.get_object(Kind::Service, Some(namespace), name).await? else {
        return Ok(None);
    };
    let mut owners = list_selected_workloads(reader, &service).await?;
    Ok(owners.pop().filter(|_| owners.is_empty()))
}

/// Returns the workloads whose pods `service` selects.
pub async fn list_selected_workloads(reader: &ClusterReader, service: &ClusterObject) -> Result<Vec<Target>, Error> {
    let mut pods = list_pods(reader, service).await?.items;
    pods.dedup_by(|left, right| left.find_controller().is_some() && left.find_controller() == right.find_controller());
    let mut owners = Vec::new();
    for pod in &pods {
        owners.push(find_top_level_owner(reader, pod).await?);
    }
    owners.sort();
    owners.dedup();
    Ok(owners)
}
