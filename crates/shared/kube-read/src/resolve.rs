//! Resolves the target inferred from an alert's labels to the owning workload in the cluster.

use std::time::Duration;

use understudy_core::alert::Labels;
use understudy_core::change::ObjectSnapshot;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::guess_pod_controller;
use understudy_core::kubernetes::references::{list_config_map_names, parse_scale_target};
use understudy_core::labels::find_pod;
use understudy_core::target::{IncidentTarget, ObjectRef, Target, TargetSource};

use crate::{ApiResource, ClusterObject, ClusterReader, Error, get_workload, list_autoscalers, list_pods};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RELATED_PODS: usize = 100;

/// Completes `found_target` with the workload's kind, replica count, spec digest and related objects. Fields that
/// cannot be looked up within `LOOKUP_TIMEOUT` keep the values inferred from `labels`.
pub async fn resolve_target(
    reader: &ClusterReader,
    mut found_target: IncidentTarget,
    labels: &Labels,
) -> IncidentTarget {
    let result =
        tokio::time::timeout(LOOKUP_TIMEOUT, resolve_in_cluster(reader, &mut found_target, find_pod(labels))).await;
    if let Err(error) = result.unwrap_or(Err(Error::TimedOut)) {
        tracing::warn!(workload = %found_target.target, %error, "cannot resolve the alert's target in the cluster");
    }
    found_target.related.sort();
    found_target.related.dedup();
    found_target
}

/// Returns whether `target` exists, or `None` if the lookup fails or times out. A false negative would mark a
/// proposal as dangerous.
pub async fn check_target_exists(reader: &ClusterReader, target: &Target) -> Option<bool> {
    let lookup = async {
        match get_workload(reader, target).await.ok()? {
            Some(_) => Some(true),
            // Confirm the 404 through discovery, because a misrouted proxy returns 404 for every path.
            None => {
                reader.discover_resource(Kind::Pod.get_api_version(), Kind::Pod.as_str()).await.ok()?.map(|_| false)
            }
        }
    };
    tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.ok()?
}

async fn resolve_in_cluster(
    reader: &ClusterReader,
    found_target: &mut IncidentTarget,
    pod: Option<&str>,
) -> Result<(), Error> {
    let Some(namespace) = found_target.target.namespace.clone() else {
        found_target.spec_digest =
            get_workload(reader, &found_target.target).await?.as_deref().map(ObjectSnapshot::compute_spec_digest);
        return Ok(());
    };
    let name = found_target.target.workload.clone();
    let owner = match (found_target.found_by, pod) {
        _ if found_target.target.has_kind(Kind::HorizontalPodAutoscaler) => {
            find_hpa_target(reader, &namespace, &name).await?
        }
        (TargetSource::PodName, Some(pod)) => find_pod_owner(reader, &namespace, pod).await?,
        (TargetSource::AppLabel, _) if get_workload(reader, &found_target.target).await?.is_none() => match pod {
            Some(pod) => find_pod_owner(reader, &namespace, pod).await?,
            None => find_service_workload(reader, &namespace, &name).await?,
        },
        _ => None,
    };
    if let Some(owner) = owner {
        found_target.related.extend(
            found_target
                .target
                .has_kind(Kind::HorizontalPodAutoscaler)
                .then(|| ObjectRef::new(Kind::HorizontalPodAutoscaler, &name)),
        );
        (found_target.target, found_target.found_by) = (owner, TargetSource::Owner);
    }
    let Some(workload) = get_workload(reader, &found_target.target).await? else { return Ok(()) };
    found_target.target.workload_kind = Some(workload.get_kind_name().into());
    found_target.replicas = workload["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok());
    found_target.spec_digest = Some(ObjectSnapshot::compute_spec_digest(&workload));
    let config_map_names = list_config_map_names(&workload);
    found_target.related.extend(config_map_names.into_iter().map(|name| ObjectRef::new(Kind::ConfigMap, name)));

    let (pods, hpas) =
        tokio::join!(list_pods(reader, &workload), list_autoscalers(reader, &namespace, &found_target.target.workload));
    let names = pods.iter().flat_map(|page| &page.items).take(MAX_RELATED_PODS).map(ClusterObject::get_name);
    found_target.related.extend(names.map(|name| ObjectRef::new(Kind::Pod, name)));
    let scales_target = |hpa: &&ClusterObject| {
        parse_scale_target(&namespace, hpa).is_some_and(|scaled| scaled.matches(&found_target.target))
    };
    found_target.related.extend(
        hpas.iter()
            .flatten()
            .filter(scales_target)
            .map(|hpa| ObjectRef::new(Kind::HorizontalPodAutoscaler, hpa.get_name())),
    );
    pods.and(hpas).map(drop)
}

async fn find_hpa_target(reader: &ClusterReader, namespace: &str, hpa: &str) -> Result<Option<Target>, Error> {
    Ok(reader
        .get_object(Kind::HorizontalPodAutoscaler, Some(namespace), hpa)
        .await?
        .and_then(|hpa| parse_scale_target(namespace, &hpa)))
}

async fn find_pod_owner(reader: &ClusterReader, namespace: &str, name: &str) -> Result<Option<Target>, Error> {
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
async fn find_service_workload(reader: &ClusterReader, namespace: &str, name: &str) -> Result<Option<Target>, Error> {
    let Some(service) = reader.get_object(Kind::Service, Some(namespace), name).await? else {
        return Ok(None);
    };
    let mut pods = list_pods(reader, &service).await?.items;
    pods.dedup_by(|left, right| left.find_controller().is_some() && left.find_controller() == right.find_controller());
    let mut owners = Vec::new();
    for pod in &pods {
        owners.push(find_top_level_owner(reader, pod).await?);
    }
    owners.dedup();
    Ok(owners.pop().filter(|_| owners.is_empty()))
}
