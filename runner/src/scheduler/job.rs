//! The state of an incident that is shared by all agents' runs.

use tokio::sync::OnceCell;
use understudy_agent::AgentTask;
use understudy_core::Time;
use understudy_core::incident::AlertDelivery;
use understudy_kube_read::{ClusterReader, resolve_target};

pub struct IncidentJob {
    unresolved_task: AgentTask,
    /// The task with its target resolved in the cluster. It is boxed because most jobs in a long queue are never
    /// resolved.
    resolved_task: OnceCell<Box<AgentTask>>,
    received_at: Time,
    /// Whether the incident was opened before this process started.
    is_resumed: bool,
    /// The reason why the incident's cluster may not be the runner's, or `None` if it matches.
    cluster_mismatch: Option<String>,
}

impl IncidentJob {
    pub fn new(first_delivery: AlertDelivery, is_resumed: bool, cluster_mismatch: Option<String>) -> Self {
        let AlertDelivery { incident_id, cluster, target, alert, received_at } = first_delivery;
        let unresolved_task = AgentTask { incident_id, cluster, alert, target };
        Self { unresolved_task, resolved_task: OnceCell::new(), received_at, is_resumed, cluster_mismatch }
    }

    pub fn received_at(&self) -> Time {
        self.received_at
    }

    pub fn cluster_mismatch(&self) -> Option<&str> {
        self.cluster_mismatch.as_deref()
    }

    pub fn build_first_delivery(&self) -> AlertDelivery {
        let AgentTask { incident_id, cluster, alert, target } = self.unresolved_task.clone();
        AlertDelivery { incident_id, received_at: self.received_at, cluster, target, alert }
    }

    /// Returns the resolved task if there is one, and the task built from the alert's labels otherwise.
    pub fn get_task(&self) -> &AgentTask {
        self.resolved_task.get().map_or(&self.unresolved_task, Box::as_ref)
    }

    /// Returns the task with its target resolved in `cluster`. Only the first caller performs the lookup, so all agents
    /// record the same target.
    pub async fn resolve_task(&self, cluster: Option<&ClusterReader>) -> &AgentTask {
        let task = &self.unresolved_task;
        let (Some(cluster), Some(label_target)) = (cluster, &task.target) else { return task };
        let resolve_target = || async {
            let mut target = resolve_target(cluster, label_target.clone(), &task.alert.labels).await;
            // The gate treats `spec` as the state before on-call acted, which a lookup after a restart cannot
            // guarantee.
            target.spec_digest.take_if(|_| self.is_resumed);
            Box::new(AgentTask { target: Some(target), ..task.clone() })
        };
        // Box the lookup, so that a runner without a cluster does not allocate its large future for each run.
        Box::pin(self.resolved_task.get_or_init(resolve_target)).await
    }
}
