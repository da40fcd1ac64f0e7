//! Checks the permissions of the credentials with the API server's self-subject reviews.
//!
//! These reviews are the only POST requests that this crate sends. The server persists nothing for them, and only
//! `runner check` uses them.

use futures::future::try_join_all;
use serde_json::{Value, json};
use understudy_core::kubernetes::Kind;

use crate::{ClusterObject, ClusterReader, Error, ListQuery, iter_items};

#[derive(Debug, Default)]
pub struct PermissionReport {
    /// The permissions that the tools require and the credentials lack, such as `list pods`.
    pub missing: Vec<String>,
    /// The granted permissions to write, to access a container or to read Secrets, such as `patch deployments in shop`.
    pub excess: Vec<String>,
}

const REQUIRED_KINDS: [Kind; 10] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::ReplicaSet,
    Kind::ControllerRevision,
    Kind::Pod,
    Kind::Node,
    Kind::HorizontalPodAutoscaler,
    Kind::ConfigMap,
    Kind::Event,
];

/// The (verb, group, resource) triples that are also checked individually, because a cloud provider's authorizer does
/// not report its rules in a rules review.
const FORBIDDEN_PERMISSIONS: [(&str, &str, &str); 6] = [
    ("patch", "apps", "deployments"),
    ("delete", "", "pods"),
    ("patch", "", "nodes"),
    ("create", "", "pods/exec"),
    ("get", "", "secrets"),
    ("list", "", "secrets"),
];

/// Reports the required permissions that are missing cluster-wide, and the excess permissions in any namespace.
pub async fn check_permissions(reader: &ClusterReader) -> Result<PermissionReport, Error> {
    let mut report = PermissionReport::default();

    let reads =
        REQUIRED_KINDS.iter().flat_map(|kind| ["get", "list"].map(|verb| (verb, kind.get_group(), kind.get_plural())));
    for (verb, group, resource) in reads.chain([("get", "", "pods/log")]) {
        if !is_allowed(reader, verb, group, resource).await? {
            report.missing.push(format!("{verb} {resource}"));
        }
    }
    for (verb, group, resource) in FORBIDDEN_PERMISSIONS {
        if is_allowed(reader, verb, group, resource).await? {
            report.excess.push(format!("{verb} {resource}"));
        }
    }

    let namespace_objects =
        reader.list_objects(Kind::Namespace, None, &ListQuery::default()).await.map_or_default(|page| page.items);
    let mut namespaces: Vec<_> = namespace_objects.iter().map(ClusterObject::get_name).collect();
    if namespaces.is_empty() {
        namespaces.push(reader.get_default_namespace());
    }
    let mut excess_by_namespace = Vec::new();
    for batch in namespaces.chunks(8) {
        excess_by_namespace
            .extend(try_join_all(batch.iter().map(|namespace| list_excess_permissions(reader, namespace))).await?);
    }
    for (namespace, excess) in namespaces.iter().zip(&excess_by_namespace) {
        report.excess.extend(excess.iter().map(|permission| {
            match excess_by_namespace.iter().all(|permissions| permissions.contains(permission)) {
                true => permission.clone(),
                false => format!("{permission} in {namespace}"),
            }
        }));
    }
    report.excess.sort();
    report.excess.dedup();
    Ok(report)
}

async fn is_allowed(reader: &ClusterReader, verb: &str, group: &str, resource: &str) -> Result<bool, Error> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    Ok(
        reader.create_self_review("selfsubjectaccessreviews", json!({"resourceAttributes": attributes})).await?["allowed"]
            == true,
    )
}

async fn list_excess_permissions(reader: &ClusterReader, namespace: &str) -> Result<Vec<String>, Error> {
    let status = reader.create_self_review("selfsubjectrulesreviews", json!({"namespace": namespace})).await?;
    let granted = iter_items(&status["resourceRules"]).flat_map(|rule| {
        let iter_strings = |key| iter_items(&rule[key]).filter_map(Value::as_str);
        iter_strings("verbs").flat_map(move |verb| iter_strings("resources").map(move |resource| (verb, resource)))
    });
    let excess = granted.filter(|&(verb, resource)| is_excess_permission(verb, resource));
    Ok(excess.map(|(verb, resource)| format!("{verb} {resource}")).collect())
}

fn is_excess_permission(verb: &str, resource: &str) -> bool {
    match verb {
        // Every account is allowed to create self-subject reviews.
        _ if resource.starts_with("selfsubject") => false,
        "get" | "list" | "watch" => {
            matches!(resource, "*" | "secrets")
                || ["/exec", "/attach", "/portforward", "/proxy"]
                    .iter()
                    .any(|subresource| resource.ends_with(subresource))
        }
        _ => true,
    }
}
