//! Reads the part of a workload's resource graph that its own spec does not list: the objects that select it, and the
//! workloads that it calls.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use kube::core::SelectorExt;
use serde::Deserialize;
use understudy_core::Name;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::names::is_object_name;
use understudy_core::kubernetes::references::{list_config_map_names, list_ingress_backends, list_required_objects};
use understudy_core::kubernetes::service_hosts::list_service_hosts;
use understudy_core::target::{ObjectRef, ResourceGraph};

use crate::owner::list_selected_workloads;
use crate::workload::build_query;
use crate::{ClusterObject, ClusterReader, Error};

/// These limits bound the number of requests for one incident.
const MAX_CONFIG_MAPS: usize = 20;
const MAX_FOREIGN_HOSTS: usize = 20;
const MAX_CALLED_SERVICES: usize = 20;

/// Returns the objects of [`Kind::SUPPORTING`] that apply to `workload` or its `pods`, and the kinds that were listed
/// completely. A kind that cannot be listed is omitted.
pub async fn find_supporting_objects(
    reader: &ClusterReader,
    workload: &ClusterObject,
    pods: &[ClusterObject],
) -> (Vec<ObjectRef>, Vec<Name>) {
    let query = build_query();
    let pages =
        join_all(Kind::SUPPORTING.map(|kind| reader.list_objects(kind, workload.get_namespace(), &query))).await;
    let template_labels = ["/spec/template/metadata/labels", "/spec/jobTemplate/spec/template/metadata/labels"]
        .into_iter()
        .find_map(|pointer| BTreeMap::<String, String>::deserialize(workload.pointer(pointer)?).ok());
    let label_sets =
        Vec::from_iter(template_labels.iter().chain(pods.iter().filter_map(|pod| pod.metadata().labels.as_ref())));
    // A StatefulSet's claims are named only in its pods.
    let mut related = Vec::from_iter(pods.iter().flat_map(|pod| list_required_objects(pod)));
    related.retain(|object| object.kind == Kind::PersistentVolumeClaim.as_str());
    let mut listed_kinds: Vec<Name> = Vec::new();
    for (kind, page) in Kind::SUPPORTING.into_iter().zip(pages) {
        let Ok(page) = page else { continue };
        let applies_to_workload = |object: &&ClusterObject| match kind {
            Kind::ResourceQuota | Kind::LimitRange => true,
            Kind::PersistentVolumeClaim => false,
            Kind::Ingress => {
                list_ingress_backends(object).any(|name| related.contains(&ObjectRef::new(Kind::Service, name)))
            }
            _ => {
                object.parse_selector().is_some_and(|selector| label_sets.iter().any(|labels| selector.matches(labels)))
            }
        };
        let objects = Vec::from_iter(page.items.iter().filter(applies_to_workload));
        related.extend(objects.into_iter().map(|object| ObjectRef::new(kind, object.get_name())));
        let has_inputs = kind != Kind::Ingress || listed_kinds.iter().any(|listed| listed == Kind::Service.as_str());
        listed_kinds.extend((has_inputs && page.continue_token.is_none()).then(|| kind.as_str().into()));
    }
    (related, listed_kinds)
}

/// Returns a graph with the Services that the variables, arguments and ConfigMaps of `workload` name, and their
/// workloads.
pub async fn find_dependencies(reader: &ClusterReader, workload: &ClusterObject) -> Result<ResourceGraph, Error> {
    let namespace = workload.get_namespace().unwrap_or_default();
    let config_map_names = list_config_map_names(workload).into_iter().take(MAX_CONFIG_MAPS);
    let config_maps =
        try_join_all(config_map_names.map(|name| reader.get_object(Kind::ConfigMap, Some(namespace), name))).await?;
    let hosts = list_service_hosts(namespace, workload, config_maps.iter().flatten().map(|object| &**object));
    if hosts.is_empty() {
        return Ok(ResourceGraph::default());
    }
    // Local names are matched against a list, so that a word from a configuration value is never sent in a request.
    let mut services = reader.list_objects(Kind::Service, Some(namespace), &build_query()).await?.items;
    services.retain(|service| hosts.contains(&(namespace, service.get_name())));
    let called_services = services.iter().map(|service| service.get_name().into()).collect();
    let foreign_hosts =
        hosts.iter().filter(|(other, name)| *other != namespace && is_object_name(other) && is_object_name(name));
    let lookups =
        foreign_hosts.take(MAX_FOREIGN_HOSTS).map(|(other, name)| reader.get_object(Kind::Service, Some(other), name));
    // Credentials that are limited to some namespaces cannot read the others.
    services.extend(join_all(lookups).await.into_iter().flatten().flatten());
    let lookups = services.iter().take(MAX_CALLED_SERVICES).map(|service| list_selected_workloads(reader, service));
    let mut dependencies = try_join_all(lookups).await?.concat();
    dependencies.retain(|dependency| !dependency.matches(&workload.to_target()));
    dependencies.sort();
    dependencies.dedup();
    Ok(ResourceGraph { dependencies, called_services, ..ResourceGraph::default() })
}
