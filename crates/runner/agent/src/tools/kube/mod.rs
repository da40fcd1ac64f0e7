//! The cluster tools. Each summarizes objects in a few lines, because a Deployment as JSON takes about 2,000 tokens.

mod definitions;
mod events;
mod format;
mod get;
mod history;
mod node;
mod pods;
mod workload;

use anyhow::{Result, bail};
use understudy_core::target::Target;
use understudy_kube_read::{ClusterReader, get_workload, list_pods};

pub(crate) use self::definitions::{is_cluster_tool, list_cluster_tools};
use super::call::ToolCall;

pub(super) async fn call_tool(reader: &ClusterReader, call: &ToolCall) -> Result<String> {
    match call.tool.as_str() {
        "logs" => pods::fetch_logs(reader, call).await,
        "events" => events::list_events(reader, call).await,
        "hpa" => workload::describe_autoscalers(reader, call).await,
        "get" => get::get_resource(reader, call).await,
        tool => {
            let target = if tool == "node" {
                Target::new_node(call.require_string_argument("name")?)
            } else {
                call.parse_workload_arguments()?
            };
            // A missing object is a valid result, not a tool error.
            let Some(object) = get_workload(reader, &target).await? else {
                return Ok(format!("{target} does not exist."));
            };
            match tool {
                "workload" => Ok(workload::describe_workload(reader, object).await),
                "pods" => Ok(pods::format_pod_list(list_pods(reader, &object).await?)),
                "rollout_history" => history::describe_revisions(reader, &object).await,
                "node" => node::describe_node(reader, &object).await,
                _ => bail!("there is no such tool"),
            }
        }
    }
}
