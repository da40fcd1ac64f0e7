//! One agent's queue, concurrency limit and daily budget. Each agent has its own, so a slow agent does not delay the
//! others.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use prometheus::{Histogram, IntCounter, IntGauge};
use understudy_agent::{Agent, RunResult};
use understudy_common::logs::LogRateLimiter;
use understudy_core::record::{SKIPPED_ERROR_PREFIX, ShadowRecord};
use understudy_intake::{DailyUsage, WriterHandle};

use super::job::IncidentJob;
use super::priority_queue::PriorityQueue;
use super::retry::PendingRun;
use crate::metrics::Metrics;

#[derive(Clone, Copy)]
enum RunOutcome {
    Action,
    NoAction,
    Failed,
    NoTarget,
    AlreadyResolved,
    OverBudget,
    QueueFull,
    OtherCluster,
}

/// The values of the `result` metric label, in the order of the [`RunOutcome`] variants.
const OUTCOME_LABELS: [&str; 8] =
    ["action", "none", "failed", "no_target", "already_resolved", "over_budget", "queue_full", "other_cluster"];

pub struct AgentQueue {
    agent: Arc<Agent>,
    queue: PriorityQueue<PendingRun>,
    max_queue_length: usize,
    running_count: usize,
    /// The number of runs that are waiting for a retry delay to elapse, and are not in `queue`.
    delayed_count: usize,
    /// Today's usage, excluding attempts in progress.
    usage: DailyUsage,
    writer: WriterHandle,
    log_throttle: LogRateLimiter,
    record_counters: [IntCounter; OUTCOME_LABELS.len()],
    token_counter: IntCounter,
    run_seconds: Histogram,
    waiting_gauge: IntGauge,
    running_gauge: IntGauge,
}

impl AgentQueue {
    pub fn new(
        agent: Agent,
        usage: DailyUsage,
        max_queue_length: usize,
        writer: WriterHandle,
        metrics: &Metrics,
    ) -> Self {
        let agent_label = [agent.name()];
        Self {
            queue: PriorityQueue::new(),
            max_queue_length,
            running_count: 0,
            delayed_count: 0,
            usage,
            writer,
            log_throttle: LogRateLimiter::default(),
            record_counters: OUTCOME_LABELS
                .map(|outcome| metrics.records.with_label_values(&[agent_label[0], outcome])),
            token_counter: metrics.tokens.with_label_values(&agent_label),
            run_seconds: metrics.run_seconds.with_label_values(&agent_label),
            waiting_gauge: metrics.waiting_incidents.with_label_values(&agent_label),
            running_gauge: metrics.running_incidents.with_label_values(&agent_label),
            agent: agent.into(),
        }
    }

    pub fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    /// Queues a run for `job`, or records a skip if the agent must not investigate it.
    pub fn enqueue_job(&mut self, job: &Arc<IncidentJob>) {
        let task = job.get_task();
        if task.target.is_none() {
            self.record_skip(job, RunOutcome::NoTarget, "the alert's labels name no workload or node");
        } else if task.alert.ends_at.is_some() {
            self.record_skip(job, RunOutcome::AlreadyResolved, "the alert was already resolved when it was first seen");
        } else if let Some(mismatch) = job.cluster_mismatch().filter(|_| self.agent.can_read_live_state()) {
            self.record_skip(job, RunOutcome::OtherCluster, mismatch);
        } else {
            self.queue.push(&task.alert, PendingRun::new(job.clone()));
        }
    }

    /// Returns the next run to start, or `None` if the queue is empty or the agent is at its concurrency or run limit.
    /// Cancels the runs that exceed the daily budget or `max_queue_length`.
    pub fn take_next_run(&mut self) -> Option<PendingRun> {
        let now = Utc::now();
        let usage = self.usage.reset_if_new_day(now);
        if let Some(reason) = self.find_exhausted_budget(usage) {
            while let Some(run) = self.queue.pop_most_urgent() {
                self.cancel_run(run, RunOutcome::OverBudget, &reason);
            }
        }
        // A run in progress reserves one run of the budget, and releases it if all its requests are rejected.
        let limits = self.agent.limits();
        let has_capacity =
            self.running_count < limits.concurrency && usage.runs + (self.running_count as u64) < limits.runs_per_day;
        let mut next_run = None;
        while has_capacity
            && next_run.is_none()
            && let Some(run) = self.queue.pop_most_urgent()
        {
            if run.is_overdue(now) { self.record_last_failure(run) } else { next_run = Some(run) }
        }
        match next_run {
            Some(_) => self.running_count += 1,
            None => self.drop_excess_runs(),
        }
        self.waiting_gauge.set((self.queue.len() + self.delayed_count) as i64);
        self.running_gauge.set(self.running_count as i64);
        next_run
    }

    /// Records `attempt` as the result of `run`, or, if it should be retried, returns the run and the delay after which
    /// to pass it to [`AgentQueue::resume_run`].
    pub fn finish_attempt(
        &mut self,
        mut run: PendingRun,
        attempt: RunResult,
        elapsed: Duration,
    ) -> Option<(PendingRun, Duration)> {
        let (RunResult { mut record, retry_after }, now) = (attempt, Utc::now());
        let tokens = record.tokens.unwrap_or(0);
        self.running_count -= 1;
        self.usage.add_usage(now, 0, tokens);
        self.token_counter.inc_by(tokens);
        self.run_seconds.observe(elapsed.as_secs_f64());
        run.add_earlier_usage(&mut record);
        let has_tokens_left = record.tokens.unwrap_or(0) < self.agent.limits().tokens_per_run;
        let Some(delay) =
            retry_after.filter(|_| has_tokens_left).and_then(|min_delay| run.compute_delay(min_delay, now))
        else {
            self.record_run(record);
            return None;
        };
        if self.log_throttle.try_acquire() {
            let (incident, agent) = (&*record.incident_id, &*record.agent);
            tracing::warn!(incident, agent, error = record.error, delay_seconds = delay.as_secs(), "retrying a run");
        }
        run.set_failure(record);
        self.delayed_count += 1;
        Some((run, delay))
    }

    /// Requeues `run` after its retry delay if `is_firing`, and records its last failure otherwise.
    pub fn resume_run(&mut self, run: PendingRun, is_firing: bool) {
        self.delayed_count -= 1;
        let job = run.job().clone();
        if is_firing { self.queue.push(&job.get_task().alert, run) } else { self.record_last_failure(run) }
    }

    fn record_last_failure(&mut self, mut run: PendingRun) {
        self.record_run(run.take_failure().expect("a retried run should have a last failure"));
    }

    fn record_run(&mut self, record: ShadowRecord) {
        self.usage.add_usage(Utc::now(), ShadowRecord::is_billable(record.error.as_deref(), record.tokens).into(), 0);
        let outcome = match record.get_proposal() {
            _ if record.has_failed() => RunOutcome::Failed,
            Some(_) => RunOutcome::Action,
            None => RunOutcome::NoAction,
        };
        self.emit_record(record, outcome);
    }

    /// Records the last failure of `run` if it has been attempted, and a skip with `reason` otherwise.
    fn cancel_run(&mut self, mut run: PendingRun, outcome: RunOutcome, reason: &str) {
        match run.take_failure() {
            Some(record) => self.record_run(record),
            None => self.record_skip(run.job(), outcome, reason),
        }
    }

    /// Returns the skip reason if `usage` has reached the daily run limit or token limit.
    fn find_exhausted_budget(&self, usage: DailyUsage) -> Option<String> {
        let limits = self.agent.limits();
        let budgets = [(usage.runs, limits.runs_per_day, "runs"), (usage.tokens, limits.tokens_per_day, "tokens")];
        let (_, limit, unit) = budgets.into_iter().find(|(used, limit, _)| used >= limit)?;
        Some(format!("today's budget of {limit} {unit} is used up ({unit}_per_day)"))
    }

    fn drop_excess_runs(&mut self) {
        while self.queue.len() > self.max_queue_length
            && let Some(run) = self.queue.pop_least_urgent()
        {
            let reason = format!("{} more urgent incidents were waiting (runner.queue_length)", self.max_queue_length);
            self.cancel_run(run, RunOutcome::QueueFull, &reason);
        }
    }

    fn record_skip(&self, job: &IncidentJob, outcome: RunOutcome, reason: &str) {
        self.emit_record(
            self.agent.build_skipped_record(job.get_task(), &format!("{SKIPPED_ERROR_PREFIX}{reason}")),
            outcome,
        );
    }

    fn emit_record(&self, record: ShadowRecord, outcome: RunOutcome) {
        if self.log_throttle.try_acquire() {
            tracing::info!(
                incident = &*record.incident_id,
                agent = &*record.agent,
                result = OUTCOME_LABELS[outcome as usize],
                proposal = record.get_proposal().map(|proposal| proposal.action.to_string()),
                tokens = record.tokens,
                error = record.error,
                "recorded"
            );
        }
        self.record_counters[outcome as usize].inc();
        self.writer.enqueue_record(record);
    }
}
