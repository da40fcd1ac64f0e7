//! The Kubernetes tools: one write tool for each action kind, and one read tool.
//!
//! A shadow run is a server-side dry run. The live write is the same request with a precondition, so the API server
//! rejects it if it is sent twice or if the object has changed.

mod api;
mod diff;
mod drain;
mod lookup;
mod markers;
mod object;
mod patch_builder;
mod patch_execution;
mod pod;
mod pod_deletion;
mod read_tool;
mod specs;
mod target;
mod warnings;
mod write_tool;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use understudy_core::action::ActionKind;
use understudy_core::actor::ActorRules;
use understudy_gate_engine::Tool;
use understudy_kube_read::{ClusterReader, Error, load_credentials};

use self::api::ApiWriter;
use self::read_tool::KubernetesReadTool;
use self::write_tool::KubernetesWriteTool;

/// Builds the Kubernetes tools without sending any request. Returns an empty list if no cluster credentials are found.
pub async fn build_kubernetes_tools(
    kubeconfig: Option<&Path>,
    actors: &ActorRules,
    timeout: Duration,
) -> Result<Vec<Arc<dyn Tool>>, Error> {
    let Some(config) = load_credentials(kubeconfig).await? else { return Ok(Vec::new()) };
    let client = kube::Client::try_from(config)?;
    let (reader, writer) = (ClusterReader::from(client.clone()), ApiWriter::new(client, timeout));
    let actors = Arc::new(actors.clone());
    let build_write_tool = |kind| Arc::new(KubernetesWriteTool::new(kind, &reader, &writer, &actors)) as Arc<dyn Tool>;
    let mut tools = Vec::from(ActionKind::PROPOSABLE.map(build_write_tool));
    tools.push(Arc::new(KubernetesReadTool::new(reader)));
    Ok(tools)
}
