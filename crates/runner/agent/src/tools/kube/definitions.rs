//! The names, descriptions and parameters of the cluster tools.

use crate::tools::definition::ToolDefinition;

/// Returns the definitions of the cluster tools. They are hashed into `agent_version`.
pub(crate) fn list_cluster_tools() -> Vec<ToolDefinition> {
    let string_parameter = |name, description| (name, "string", description);
    let (namespace, name) = (string_parameter("namespace!", ""), string_parameter("name!", "The workload's"));
    let workload = [namespace, name, string_parameter("kind", "")];
    vec![
        ToolDefinition::new("workload", "A workload's replicas, conditions, containers and ConfigMaps.", &workload),
        ToolDefinition::new("pods", "A workload's pods with their state, the least healthy first.", &workload),
        ToolDefinition::new(
            "logs",
            "The end of a pod's log, with repeats folded.",
            &[
                namespace,
                string_parameter("pod", ""),
                string_parameter("name", "Instead of pod: a workload, for its least healthy pod"),
                string_parameter("container", ""),
                ("previous", "boolean", "The run before the last restart"),
            ],
        ),
        ToolDefinition::new(
            "events",
            "Recent events, warnings first.",
            &[
                string_parameter("namespace", "Omit for a node"),
                string_parameter("name", "An object's; its pods are included"),
            ],
        ),
        ToolDefinition::new("rollout_history", "A workload's revisions and what each changed.", &workload),
        ToolDefinition::new("hpa", "The autoscaler of a workload.", &[namespace, name]),
        ToolDefinition::new(
            "node",
            "A node's conditions, taints, capacity and pods.",
            &[string_parameter("name!", "")],
        ),
        ToolDefinition::new(
            "get",
            "Any other object, or a list without name. Never Secrets.",
            &[
                string_parameter("kind!", ""),
                string_parameter("namespace", ""),
                string_parameter("name", ""),
                string_parameter("selector", "Labels, like app=web"),
                string_parameter("api_version", "For a custom resource"),
            ],
        ),
    ]
}

pub(crate) fn is_cluster_tool(tool: &str) -> bool {
    list_cluster_tools().iter().any(|definition| definition.name == tool)
}
