//! Dispatches each incident to each agent, and ensures that every (incident, agent) pair produces exactly one record: a
//! proposal, a failure or a skip.

mod agent_queue;
mod job;
mod priority_queue;
mod retry;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;
use prometheus::IntCounter;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use understudy_agent::{Agent, RunResult};
use understudy_common::logs::LogRateLimiter;
use understudy_config::runner::RunnerConfig;
use understudy_core::escape::escape_line;
use understudy_core::record::{SKIPPED_ERROR_PREFIX, ShadowRecord};
use understudy_intake::{DailyUsage, OpenedIncident, WriterHandle};
use understudy_kube_read::ClusterReader;

use self::agent_queue::AgentQueue;
use self::job::IncidentJob;
use self::retry::PendingRun;
use crate::clusters::ClusterFilter;
use crate::metrics::Metrics;

pub struct Scheduler {
    agent_queues: Vec<AgentQueue>,
    runs: JoinSet<FinishedAttempt>,
    /// One task per delayed retry. Each returns the index in `agent_queues`, the run, and whether its alert is still
    /// firing.
    retry_timers: JoinSet<(usize, PendingRun, bool)>,
    cluster: Option<ClusterReader>,
    cluster_filter: ClusterFilter,
    log_throttle: LogRateLimiter,
    writer: WriterHandle,
    incident_counter: IntCounter,
    shutdown_grace: Duration,
}

struct FinishedAttempt {
    queue_index: usize,
    run: PendingRun,
    attempt: RunResult,
    elapsed: Duration,
}

impl Scheduler {
    pub fn new(
        agents: Vec<(DailyUsage, Agent)>,
        cluster: Option<ClusterReader>,
        cluster_filter: ClusterFilter,
        writer: WriterHandle,
        metrics: &Metrics,
        config: &RunnerConfig,
    ) -> Self {
        let build_queue = |(usage, agent)| AgentQueue::new(agent, usage, config.queue_length, writer.clone(), metrics);
        let agent_queues = agents.into_iter().map(build_queue).collect();
        let incident_counter = metrics.incidents.clone();
        let (runs, retry_timers, log_throttle) = Default::default();
        Self {
            agent_queues,
            runs,
            retry_timers,
            cluster,
            cluster_filter,
            log_throttle,
            writer,
            incident_counter,
            shutdown_grace: config.shutdown_grace,
        }
    }

    /// Schedules runs until `shutdown` completes, then waits up to `shutdown_grace` for the runs in progress. A run
    /// that has no record by then is in `pending_incidents` at the next start-up.
    pub async fn run(
        mut self,
        pending_incidents: Vec<OpenedIncident>,
        mut incident_receiver: UnboundedReceiver<Vec<OpenedIncident>>,
        mut shutdown: oneshot::Receiver<()>,
    ) {
        self.enqueue_incidents(pending_incidents, true);
        loop {
            self.start_queued_runs();
            // Poll new incidents before finished runs, so that a free slot goes to the run with the highest priority.
            tokio::select! {
                biased;
                _ = &mut shutdown => break,
                Some(new_incidents) = incident_receiver.recv() => {
                    self.incident_counter.inc_by(new_incidents.len() as u64);
                    self.enqueue_incidents(new_incidents, false);
                }
                Some(Ok(finished)) = self.runs.join_next() => self.finish_attempt(finished),
                Some(Ok((queue_index, run, is_firing))) = self.retry_timers.join_next() => self.agent_queues[queue_index].resume_run(run, is_firing),
            }
            while let Some(Ok(finished)) = self.runs.try_join_next() {
                self.finish_attempt(finished);
            }
        }
        let _ = timeout(self.shutdown_grace, async {
            while let Some(Ok(finished)) = self.runs.join_next().await {
                self.finish_attempt(finished);
            }
        })
        .await;
    }

    fn enqueue_incidents(&mut self, new_incidents: Vec<OpenedIncident>, is_resumed: bool) {
        new_incidents.iter().for_each(|opened| self.cluster_filter.add_cluster(&opened.delivery.cluster));
        for OpenedIncident { delivery, agents } in new_incidents {
            let mismatch = self.cluster_filter.find_mismatch(&delivery.cluster);
            if let Some(mismatch) = mismatch.as_ref().filter(|_| self.log_throttle.try_acquire()) {
                tracing::warn!(incident = &*delivery.incident_id, "{}", escape_line(mismatch));
            }
            let job = Arc::new(IncidentJob::new(delivery, is_resumed, mismatch));
            for name in agents {
                match self.agent_queues.iter_mut().find(|queue| queue.agent().name() == name) {
                    Some(queue) => queue.enqueue_job(&job),
                    None => self.writer.enqueue_record(build_removed_agent_record(&job, name)),
                }
            }
        }
    }

    fn start_queued_runs(&mut self) {
        for (index, queue) in self.agent_queues.iter_mut().enumerate() {
            while let Some(run) = queue.take_next_run() {
                let (agent, cluster) = (queue.agent().clone(), self.cluster.clone());
                self.runs.spawn(async move {
                    let started_at = Instant::now();
                    let attempt = async { agent.run(run.job().resolve_task(cluster.as_ref()).await).await };
                    // Record a panic as a failure. Otherwise the run would stay pending and panic again at every
                    // start-up.
                    let attempt = AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or_else(|_| RunResult {
                        record: agent.build_skipped_record(run.job().get_task(), "the run crashed; see the log"),
                        retry_after: None,
                    });
                    FinishedAttempt { queue_index: index, run, attempt, elapsed: started_at.elapsed() }
                });
            }
        }
    }

    fn finish_attempt(&mut self, FinishedAttempt { queue_index, run, attempt, elapsed }: FinishedAttempt) {
        let Some((run, delay)) = self.agent_queues[queue_index].finish_attempt(run, attempt, elapsed) else { return };
        let writer = self.writer.clone();
        self.retry_timers.spawn(async move {
            sleep(delay).await;
            // If the lookup fails, assume that the alert is firing. The retry period still bounds the attempts.
            let is_firing = writer.is_firing(run.job().build_first_delivery()).await.unwrap_or(true);
            (queue_index, run, is_firing)
        });
    }
}

/// Builds the skip record for a pending run whose `agent` is no longer in the config.
fn build_removed_agent_record(job: &IncidentJob, agent: String) -> ShadowRecord {
    let task = job.get_task().clone();
    ShadowRecord {
        incident_id: task.incident_id,
        started_at: task.alert.starts_at,
        alert: task.alert.labels,
        agent: agent.into(),
        cluster: task.cluster,
        target: task.target,
        error: Some(format!("{SKIPPED_ERROR_PREFIX}the agent left the config before its turn came")),
        finished_at: Some(Utc::now()),
        ..ShadowRecord::default()
    }
}
