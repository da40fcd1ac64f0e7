//! The `node` tool, which summarizes a node's capacity, conditions, taints and pods.

use anyhow::Result;
use understudy_kube_read::{ClusterObject, ClusterReader, iter_items, list_pods};

use super::format::{format_conditions, format_value};
use super::pods;

pub(super) async fn describe_node(reader: &ClusterReader, node: &ClusterObject) -> Result<String> {
    let state = if node["spec"]["unschedulable"] == true { "cordoned" } else { "schedulable" };
    let [cpu, memory, pods] = ["cpu", "memory", "pods"].map(|key| format_value(&node["status"]["allocatable"][key]));
    let mut lines =
        vec![format!("Node {}, {state}, room for cpu {cpu}, memory {memory}, {pods} pods", node.get_name())];
    lines.extend(format_conditions(node));
    lines.extend(
        iter_items(&node["spec"]["taints"])
            .map(|taint| format!("taint {} {}", format_value(&taint["key"]), format_value(&taint["effect"]))),
    );
    lines.push(pods::format_pod_list(list_pods(reader, node).await?));
    Ok(lines.join("\n"))
}
