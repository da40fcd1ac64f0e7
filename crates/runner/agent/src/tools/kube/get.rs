//! The `get` tool, which returns any object except a Secret as YAML, or a short list of objects.

use anyhow::{Context, Result, ensure};
use understudy_core::kubernetes::Kind;
use understudy_kube_read::{ApiResource, ClusterObject, ClusterReader, Error, ListQuery, iter_items};

use super::format::{format_last_change, format_pagination_note, format_time_ago, format_value};
use super::pods;
use crate::tools::call::ToolCall;

const MAX_LISTED_OBJECTS: u32 = 50;

pub(super) async fn get_resource(reader: &ClusterReader, call: &ToolCall) -> Result<String> {
    let (kind, namespace) = (call.require_string_argument("kind")?, call.get_string_argument("namespace"));
    ensure!(Kind::from_alias(kind) != Some(Kind::Secret), Error::SecretsForbidden);
    let resource = match (ApiResource::from_name(kind), call.get_string_argument("api_version")) {
        (Some(built_in_resource), requested_version)
            if requested_version.is_none_or(|requested_version| {
                requested_version == built_in_resource.api_version || !requested_version.contains('.')
            }) =>
        {
            Some(built_in_resource)
        }
        (_, Some(api_version)) => reader.discover_resource(api_version, kind).await?,
        (_, None) => None,
    };
    let resource = resource.context("unknown kind; for a custom resource give its api_version")?;
    let Some(name) = call.get_string_argument("name") else { return list_objects(reader, resource, call).await };
    ensure!(namespace.is_some() || !resource.namespaced, "`namespace` is required");
    let Some(object) = reader.get_object(resource.clone(), namespace, name).await? else {
        return Ok(format!("{} {name} does not exist.", resource.kind));
    };
    let last_change = format_last_change(&object);
    let mut object = object.into_json();
    understudy_redact::redact_object(&mut object);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| !matches!(key.as_str(), "uid" | "resourceVersion" | "selfLink"));
    }
    Ok(format!("# last changed {last_change}\n{}", serde_saphyr::to_string(&object)?))
}

async fn list_objects(reader: &ClusterReader, resource: ApiResource, call: &ToolCall) -> Result<String> {
    let query = ListQuery {
        label_selector: call.get_string_argument("selector").unwrap_or_default().into(),
        limit: Some(MAX_LISTED_OBJECTS),
        ..ListQuery::default()
    };
    let format_item = if resource == Kind::Pod.into() { pods::format_pod } else { format_object };
    let page = reader.list_objects(resource, call.get_string_argument("namespace"), &query).await?;
    let lines: Vec<_> = format_pagination_note(&page).into_iter().chain(page.items.iter().map(format_item)).collect();
    Ok(if lines.is_empty() { "There are none.".into() } else { lines.join("\n") })
}

fn format_object(object: &ClusterObject) -> String {
    let namespace = object.get_namespace().map_or_default(|name| format!("{name}/"));
    let mut line = format!("{namespace}{}, created {}", object.get_name(), format_time_ago(object.get_creation_time()));
    let fields = ["/spec/replicas", "/status/readyReplicas", "/status/phase", "/spec/unschedulable"];
    line.extend(
        fields
            .iter()
            .filter_map(|path| Some(format!(", {}={}", path.rsplit('/').next()?, format_value(object.pointer(path)?)))),
    );
    line.extend(
        iter_items(&object["status"]["conditions"])
            .map(|condition| format!(", {}={}", format_value(&condition["type"]), format_value(&condition["status"]))),
    );
    line
}
