//! The requests that remove a pod, and the pod's fields in a diff. Each request has a UID precondition, so it never
//! affects a replacement pod.

use http::Method;
use serde_json::json;
use understudy_core::kubernetes::owner::ControllerRef;
use understudy_core::ledger::EntityFields;
use understudy_gate_engine::ToolError;
use understudy_kube_read::ClusterObject;

use super::api::WriteRequest;
use super::lookup::build_object_path;

pub fn build_deletion_request(pod: &ClusterObject) -> Result<WriteRequest, ToolError> {
    let body = json!({"preconditions": {"uid": pod.get_uid()}});
    Ok(WriteRequest { method: Method::DELETE, path: build_object_path(pod)?, content_type: "application/json", body })
}

pub fn build_eviction_request(pod: &ClusterObject) -> Result<WriteRequest, ToolError> {
    let WriteRequest { path, content_type, body: options, .. } = build_deletion_request(pod)?;
    let metadata = json!({"name": pod.get_name(), "namespace": pod.get_namespace()});
    let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
    Ok(WriteRequest { method: Method::POST, path: format!("{path}/eviction"), content_type, body })
}

pub fn summarize_pod(pod: &ClusterObject) -> EntityFields {
    let owner = pod.find_controller().map(|ControllerRef { kind, name }| format!("{kind}/{name}"));
    let fields = [("node", pod["spec"]["nodeName"].clone()), ("phase", pod["status"]["phase"].clone())];
    fields.into_iter().chain([("owner", owner.into())]).map(|(name, value)| (name.into(), value)).collect()
}
