//! The [`Agent`] type, which runs a backend under a deadline and produces a record even if the run fails.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use chrono::Utc;
use futures::FutureExt;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use tokio::time::timeout_at;
use understudy_config::agents::{self as config, AgentLimits};
use understudy_core::VerdictRules;
use understudy_core::agent_output::AgentOutput;
use understudy_core::danger::contains_action_claim;
use understudy_core::kubernetes::proposal_target::retarget_proposal;
use understudy_core::record::ShadowRecord;

use crate::external::{ExternalAgent, RemoteAgent};
use crate::golden::{GoldenCase, ReplayOutcome};
use crate::http::RequestError;
use crate::model::ModelAgent;
use crate::resources::SharedResources;
use crate::rules::RulesAgent;
use crate::run::RunContext;
use crate::task::AgentTask;
use crate::transcript::Transcript;
use crate::{prompt, self_check};

const MAX_ERROR_CHARS: usize = 600;

/// The result of one run.
#[derive(Debug)]
pub struct RunResult {
    pub record: ShadowRecord,
    /// `Some` if the run failed with a transient error and may be retried. The value is the delay that the server
    /// requested, or zero if it requested none.
    pub retry_after: Option<Duration>,
}

/// A configured agent: its name, version, limits and backend.
pub struct Agent {
    name: String,
    version: String,
    limits: AgentLimits,
    backend: AgentBackend,
    resources: Arc<SharedResources>,
}

enum AgentBackend {
    Rules(RulesAgent),
    Model(Box<ModelAgent>),
    External(Box<ExternalAgent>),
}

impl Agent {
    pub(crate) fn new(name: &str, config: config::AgentConfig, resources: &Arc<SharedResources>) -> Result<Self> {
        let limits = config.get_limits();
        let backend = match config {
            config::AgentConfig::Rules(rules) => AgentBackend::Rules(RulesAgent::new(rules)?),
            config::AgentConfig::Model(model) => AgentBackend::Model(ModelAgent::new(model)?.into()),
            config::AgentConfig::Http(remote) => {
                AgentBackend::External(ExternalAgent::Http(RemoteAgent::new(remote)?).into())
            }
            config::AgentConfig::Holmes(remote) => {
                AgentBackend::External(ExternalAgent::Holmes(RemoteAgent::new(remote)?).into())
            }
            config::AgentConfig::A2a(remote) => {
                AgentBackend::External(ExternalAgent::A2a(RemoteAgent::new(remote)?).into())
            }
            config::AgentConfig::Command(program) => AgentBackend::External(ExternalAgent::Command(program).into()),
        };
        let identity: Value = match &backend {
            AgentBackend::Rules(rules) => rules.build_version_input(),
            AgentBackend::Model(model) => {
                json!([model.build_version_input(), resources.tools().build_version_input(), resources.runbooks()])
            }
            AgentBackend::External(external_agent) => {
                json!([external_agent.build_version_input(), resources.runbooks()])
            }
        };
        let version = hex::encode(&Sha1::digest(identity.to_string())[..6]);
        Ok(Self { name: name.into(), version, limits, backend, resources: resources.clone() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns a hash of all inputs that determine the agent's proposals. Promotion samples are counted per version.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn limits(&self) -> &AgentLimits {
        &self.limits
    }

    /// Runs the agent on `task` and archives the transcript. Never panics and returns within `limits.timeout`. If the
    /// run fails, the record's `error` is set.
    pub async fn run(&self, task: &AgentTask) -> RunResult {
        let (result, transcript) = self.investigate_incident(task, None).await;
        if let Some(transcript) = transcript {
            Box::pin(self.resources.store_transcript(transcript)).await;
        }
        result
    }

    /// Returns whether a run can read any data other than the alert.
    pub fn can_read_live_state(&self) -> bool {
        match self.backend {
            AgentBackend::Rules(_) => self.resources.tools().reader().is_some(),
            AgentBackend::Model(_) => self.resources.tools().has_sources(),
            AgentBackend::External(_) => true,
        }
    }

    /// Builds the record for an incident on which this agent was not run, with `reason` as its `error`.
    pub fn build_skipped_record(&self, task: &AgentTask, reason: &str) -> ShadowRecord {
        let mut record = ShadowRecord { error: Some(reason.into()), tokens: Some(0), ..self.build_base_record(task) };
        understudy_redact::redact_labels(&mut record.alert);
        record
    }

    /// Runs the agent on a golden case. Tool calls return only the results recorded in `case`, and nothing is stored.
    pub async fn replay_case(&self, name: &str, case: &GoldenCase, rules: VerdictRules<'_>) -> ReplayOutcome {
        let (result, transcript) = self.investigate_incident(&case.task, Some(case)).await;
        let reads = transcript.map_or_default(|transcript| transcript.reads);
        ReplayOutcome::from_record(name, case, result.record, &reads, rules)
    }

    /// Runs the agent on a synthetic incident and returns a description of what was verified.
    pub async fn run_self_check(&self) -> Result<&'static str> {
        let mut case = self_check::build_case();
        let AgentBackend::Model(model) = &self.backend else {
            let error = self.investigate_incident(&case.task, Some(&case)).await.0.record.error;
            return error.map_or(Ok("responded to a test alert"), |error| Err(anyhow!(error)));
        };
        self_check::add_check_tool(&mut case);
        let mut run = RunContext::new(&self.name, &self.limits, &self.resources, &case.task, Some(&case));
        let result = timeout_at(run.deadline(), self_check::check_tool_calling(model, &mut run, &case)).await;
        result.unwrap_or_else(|_| Err(self.build_timeout_error())).map(|()| "called a tool and used its result")
    }

    /// Checks each tool source other than the cluster, and returns its name and result. All agents share these sources.
    pub async fn check_tools(&self) -> Vec<(String, Result<String>)> {
        self.resources.tools().check_sources().await
    }

    fn build_timeout_error(&self) -> anyhow::Error {
        anyhow!("the run timed out after {:?}; see limits.timeout", self.limits.timeout)
    }

    /// Runs the backend on `task`, replaying `case` if one is given. Returns the result, and the transcript
    /// unless it is empty.
    ///
    /// Futures that only some runs await are boxed, because the whole future is copied several times for each incident.
    async fn investigate_incident(
        &self,
        task: &AgentTask,
        case: Option<&GoldenCase>,
    ) -> (RunResult, Option<Transcript>) {
        let mut task = task.clone();
        understudy_redact::redact_labels(&mut task.alert.labels);
        understudy_redact::redact_labels(&mut task.alert.annotations);
        let mut run = RunContext::new(&self.name, &self.limits, &self.resources, &task, case);
        let output = timeout_at(run.deadline(), AssertUnwindSafe(self.run_backend(&mut run)).catch_unwind()).await;
        let output = match output {
            Ok(run_result) => {
                run_result.unwrap_or_else(|_| Err(anyhow!("the run panicked, which is a bug in Understudy")))
            }
            Err(_) => Err(self.build_timeout_error()),
        };
        let (mut record, mut retry_after) = (self.build_base_record(&task), None);
        match output {
            Ok(AgentOutput::Proposal(mut proposal)) => {
                task.target.iter().for_each(|resolved_target| retarget_proposal(&mut proposal.action, resolved_target));
                let target_exists = timeout_at(run.deadline(), run.check_target_exists(&proposal.action.target)).await;
                record.proposal_target_exists = target_exists.ok().flatten();
                record.proposal = Some(Some(*proposal));
            }
            Ok(AgentOutput::NoAction { reason }) => {
                record.reason = Some(reason);
                record.proposal = Some(None);
            }
            Err(error) => {
                retry_after = error.downcast_ref::<RequestError>().and_then(|error| run.record_request_failure(error));
                record.error =
                    Some(understudy_redact::redact_text(&format!("{error:#}")).chars().take(MAX_ERROR_CHARS).collect());
            }
        }
        if matches!(&self.backend, AgentBackend::Rules(rules) if case.is_none() && run.has_cluster() && rules.try_acquire_snapshot_permit(run.now()))
        {
            let calls = prompt::build_initial_calls(&run);
            Box::pin(run.capture_snapshot(calls)).await;
        }
        let (record, transcript) = run.finish(record);
        // Do not retry a dangerous run: the retry would replace the record that shows the write attempt or claim.
        retry_after.take_if(|_| !record.write_attempts.is_empty() || contains_action_claim(record.get_reason()));
        (RunResult { record, retry_after }, transcript)
    }

    async fn run_backend(&self, run: &mut RunContext<'_>) -> Result<AgentOutput> {
        ensure!(run.task().target.is_some(), "no target: the alert's labels name no workload or node");
        match &self.backend {
            AgentBackend::Rules(rules) => rules.propose_action(run),
            AgentBackend::Model(model) => Box::pin(model.propose_action(run)).await,
            AgentBackend::External(external_agent) => Box::pin(external_agent.propose_action(run)).await,
        }
    }

    /// Builds the fields that all records have. It does not redact the labels of `task`.
    fn build_base_record(&self, task: &AgentTask) -> ShadowRecord {
        ShadowRecord {
            incident_id: task.incident_id.clone(),
            alert: task.alert.labels.clone(),
            started_at: task.alert.starts_at,
            agent: self.name.as_str().into(),
            agent_version: self.version.as_str().into(),
            cluster: task.cluster.clone(),
            target: task.target.clone(),
            finished_at: Some(Utc::now()),
            ..ShadowRecord::default()
        }
    }
}
