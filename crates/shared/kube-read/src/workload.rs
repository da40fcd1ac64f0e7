//! Looks up a workload and its pods, revisions and autoscalers.

use std::cmp::Reverse;

use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::owner::can_belong_to_workload;
use understudy_core::kubernetes::references::parse_scale_target;
use understudy_core::kubernetes::revision::get_revision_kind;
use understudy_core::target::Target;

use crate::error::Error;
use crate::object::ClusterObject;
use crate::reader::{ClusterReader, ListPage, ListQuery};
use crate::resource::ApiResource;

/// The kinds to try for a target that has no kind, most likely first.
const CANDIDATE_KINDS: [Kind; 7] =
    [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet, Kind::Rollout, Kind::CronJob, Kind::Job, Kind::Pod];
/// A 403 is an error only for this many leading [`CANDIDATE_KINDS`]. Many clusters lack the other kinds or do not grant
/// read access to them.
const REQUIRED_KIND_COUNT: usize = 3;
const MAX_LIST_ITEMS: u32 = 500;

/// Returns the object that `target` identifies, or `None` if it does not exist.
pub async fn get_workload(reader: &ClusterReader, target: &Target) -> Result<Option<ClusterObject>, Error> {
    let resources = match &target.workload_kind {
        Some(kind) => vec![ApiResource::from_name(kind).ok_or_else(|| Error::InvalidName(kind.to_string()))?],
        None if target.namespace.is_none() => vec![Kind::Node.into()],
        None => CANDIDATE_KINDS.map(ApiResource::from).into(),
    };
    for (index, resource) in resources.into_iter().enumerate() {
        match reader.get_object(resource, target.namespace.as_deref(), &target.workload).await {
            Ok(Some(object)) => return Ok(Some(object)),
            Err(error) if index < REQUIRED_KIND_COUNT || error.get_status_code() != Some(403) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// Lists the pods of `workload`, which may also be a Node, a Service or a Pod.
pub async fn list_pods(reader: &ClusterReader, workload: &ClusterObject) -> Result<ListPage, Error> {
    let (kind, namespace, name) = (workload.get_kind(), workload.get_namespace(), workload.get_name());
    let mut page = match kind {
        Some(Kind::Node | Kind::Pod) => {
            let field = if kind == Some(Kind::Node) { "spec.nodeName" } else { "metadata.name" };
            let query = ListQuery { field_selector: format!("{field}={name}"), ..build_query() };
            return reader.list_objects(Kind::Pod, namespace, &query).await;
        }
        Some(Kind::Service) => return list_selected_objects(reader, Kind::Pod, workload).await,
        Some(Kind::CronJob) => {
            let query = ListQuery { label_selector: "job-name".into(), ..build_query() };
            reader.list_objects(Kind::Pod, namespace, &query).await?
        }
        _ => list_selected_objects(reader, Kind::Pod, workload).await?,
    };
    // A workload adopts the pods without a controller that match its selector. A CronJob has no selector.
    page.items.retain(|pod| {
        pod.find_controller().map_or(kind != Some(Kind::CronJob), |controller| can_belong_to_workload(controller, name))
    });
    Ok(page)
}

/// Lists the ReplicaSets or ControllerRevisions of `workload`, newest first. The list is empty for a kind that has
/// neither.
pub async fn list_revisions(reader: &ClusterReader, workload: &ClusterObject) -> Result<Vec<ClusterObject>, Error> {
    let Some(kind) = workload.get_kind().and_then(get_revision_kind) else { return Ok(Vec::new()) };
    let mut revisions = list_selected_objects(reader, kind, workload).await?.items;
    revisions.retain(|revision| revision.find_parent() == Some(workload.to_target()));
    revisions.sort_by_cached_key(|revision| Reverse(revision.find_revision_number()));
    Ok(revisions)
}

/// Lists the HPAs in `namespace` whose scale target or own name is `name`.
pub async fn list_autoscalers(
    reader: &ClusterReader,
    namespace: &str,
    name: &str,
) -> Result<Vec<ClusterObject>, Error> {
    let mut autoscalers =
        reader.list_objects(Kind::HorizontalPodAutoscaler, Some(namespace), &build_query()).await?.items;
    autoscalers.retain(|hpa| {
        hpa.get_name() == name || parse_scale_target(namespace, hpa).is_some_and(|target| target.workload == name)
    });
    Ok(autoscalers)
}

/// Lists the objects of `kind` that match the selector of `workload`. An absent or empty selector matches none.
async fn list_selected_objects(
    reader: &ClusterReader,
    kind: Kind,
    workload: &ClusterObject,
) -> Result<ListPage, Error> {
    let Some(selector) = workload.parse_selector().filter(|selector| !selector.selects_all()) else {
        return Ok(ListPage::default());
    };
    let query = ListQuery { label_selector: selector.to_string(), ..build_query() };
    reader.list_objects(kind, workload.get_namespace(), &query).await
}

pub(crate) fn build_query() -> ListQuery {
    ListQuery { limit: Some(MAX_LIST_ITEMS), ..ListQuery::default() }
}
