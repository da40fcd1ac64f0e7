//! Routes each call by its tool's side effect: a read executes immediately, and a write or an undo becomes a proposal.

use std::sync::Arc;

use chrono::{SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};
use understudy_core::action::ActionKind;
use understudy_core::agent_output;
use understudy_core::ledger::{Diff, LedgerEvent, SideEffect, WriteStatus};

use crate::call::{CallRequest, Caller, INCIDENT_ID_KEY, ToolCall};
use crate::error::Error;
use crate::keys::generate_random_key;
use crate::ledger::{Durability, Ledger, LedgerTransaction};
use crate::plan::UndoCall;
use crate::proposal::{WriteProposal, WriteProposer};
use crate::registry::ToolRegistry;
use crate::runner::RunnerReader;
use crate::size_limits;
use crate::tool::TrustSource;
use crate::write::WriteRecord;

#[derive(Debug)]
pub enum CallResponse {
    Read(Value),
    Write(Box<WriteRecord>),
}

impl CallResponse {
    pub fn build_report(&self) -> Value {
        match self {
            Self::Read(result) => json!({"result": result}),
            Self::Write(write) => write.build_report(),
        }
    }
}

/// Records, validates and routes calls.
pub(crate) struct CallRouter {
    ledger: Ledger,
    tools: ToolRegistry,
    runner: Arc<RunnerReader>,
    proposer: WriteProposer,
    /// The name of the cluster to which this gate writes.
    cluster: String,
}

impl CallRouter {
    pub fn new(
        ledger: Ledger,
        tools: ToolRegistry,
        runner: Arc<RunnerReader>,
        proposer: WriteProposer,
        cluster: String,
    ) -> Self {
        Self { ledger, tools, runner, proposer, cluster }
    }

    /// Records and routes a call. A call that fails or duplicates a write is also recorded as dismissed.
    pub async fn call_tool(&self, caller: &Caller, mut request: CallRequest) -> Result<CallResponse, Error> {
        request.context.extend(caller.context.clone());
        let key = self.admit_call(caller, &request).await?;
        let response = self.route_call(&key, caller, request).await;
        let detail = match &response {
            Err(error) => understudy_redact::redact_text(&error.to_string()).into_owned(),
            Ok(CallResponse::Write(write)) if write.get_key() != key => format!("it repeats {}", write.get_key()),
            Ok(_) => return response,
        };
        self.ledger
            .run_transaction(Durability::Normal, |transaction| {
                transaction.append_event(LedgerEvent::Dismissal { key, detail })
            })
            .await
            .and(response)
    }

    /// Proposes the write that reverts the applied write `key`. The undo has its own diff and requires approval.
    pub async fn propose_undo(&self, key: &str, approver: &str) -> Result<WriteRecord, Error> {
        let applied_write = self.ledger.load_write(key).await?;
        if applied_write.status != WriteStatus::Applied {
            return Err(Error::Blocked(format!(
                "only an applied write can be undone (status is {})",
                applied_write.status
            )));
        }
        let build_unsupported_error =
            || Error::Invalid(format!("this `{}` write does not support undo", applied_write.tool));
        let UndoCall { tool, arguments } =
            applied_write.plan.and_then(|plan| plan.undo).ok_or_else(build_unsupported_error)?;
        let registered_tool = self.tools.find_tool(&tool).ok_or_else(build_unsupported_error)?;
        let (agent, version) = applied_write.class.map_or_default(|class| (class.agent, class.agent_version));
        let caller = Caller::new_relayed(format!("person:{approver}"), agent, version);
        let request = CallRequest { tool, arguments, context: applied_write.context, id: None };
        let undo_key = self.admit_call(&caller, &request).await?;
        let CallRequest { arguments, context, .. } = request;
        let call = ToolCall {
            key: undo_key,
            at: Utc::now().trunc_subsecs(3),
            arguments,
            incident_target: applied_write.call.incident_target,
        };
        let (reason, undone_write_key) = (format!("{approver} asked to undo {key}."), Some(key.into()));
        self.proposer
            .propose_write(
                registered_tool,
                WriteProposal {
                    caller,
                    call,
                    reason,
                    context,
                    incident: applied_write.incident,
                    request_id: None,
                    undone_write_key,
                },
            )
            .await
    }

    /// Records the call in the ledger and returns its new key. A call that exceeds `max_calls_per_hour` is not
    /// recorded, so that a looping caller cannot fill the disk.
    async fn admit_call(&self, caller: &Caller, request: &CallRequest) -> Result<String, Error> {
        size_limits::check_arguments(&request.arguments)?;
        let CallRequest { tool, mut arguments, context, .. } = request.clone();
        understudy_redact::redact_object(&mut arguments);
        let (caller, hourly_limit, key) = (caller.name.clone(), caller.max_calls_per_hour, generate_random_key());
        let record_call = move |transaction: &LedgerTransaction| {
            if let Some(hourly_limit) = hourly_limit
                && transaction.count_calls_since(&caller, transaction.get_start_time() - TimeDelta::hours(1))?
                    >= hourly_limit.into()
            {
                return Err(Error::LimitExceeded(format!("{caller} has reached max_calls_per_hour ({hourly_limit})")));
            }
            transaction
                .append_event(LedgerEvent::Call { key: key.clone(), caller, tool, arguments, context })
                .map(|()| key)
        };
        self.ledger.run_transaction(Durability::Normal, record_call).await
    }

    async fn route_call(&self, key: &str, caller: &Caller, request: CallRequest) -> Result<CallResponse, Error> {
        let CallRequest { tool, arguments, context, id: request_id } = request;
        let name = match arguments["kind"].as_str().map(str::parse::<ActionKind>) {
            Some(kind) if tool == agent_output::PROPOSAL_TOOL_NAME => {
                kind.map_err(|error| Error::Invalid(error.to_string()))?.as_str()
            }
            _ => &tool,
        };
        let registered_tool = self.tools.find_tool(name).filter(|_| caller.can_call(name)).ok_or_else(|| {
            let tool_names: Vec<_> =
                self.tools.list_callable_specs(caller).iter().map(|spec| spec.name.as_str()).collect();
            Error::NotFound(format!(
                "unknown tool `{name:.64}` for {}; available: [{}]",
                caller.name,
                tool_names.join(", ")
            ))
        })?;
        let spec = registered_tool.get_spec();
        let (arguments, reason) = registered_tool.parse_arguments(arguments).map_err(Error::Invalid)?;
        // Check the depth again, because parsing expands a patch that was sent as a JSON string.
        size_limits::check_arguments(&arguments)?;
        let incident = match context.get(INCIDENT_ID_KEY) {
            Some(incident_id) => self.runner.fetch_incident_snapshot(incident_id).await?,
            None => None,
        };
        if let Some(incident) = incident.as_ref().filter(|incident| incident.cluster != self.cluster) {
            let (incident_cluster, gate_cluster) = (&incident.cluster, &self.cluster);
            let message = format!(
                "the incident is in cluster `{incident_cluster}`, and this gate's --cluster is `{gate_cluster}`"
            );
            return Err(Error::Invalid(message));
        }
        if incident.is_none() && matches!(spec.trust_source, TrustSource::ClassPromotion(_)) {
            return Err(Error::Invalid(format!("context.{INCIDENT_ID_KEY} must identify a current incident")));
        }
        let incident_target = incident.as_ref().and_then(|incident| incident.target.clone());
        let call = ToolCall { key: key.into(), at: Utc::now().trunc_subsecs(3), arguments, incident_target };
        if spec.side_effect == SideEffect::Read {
            if let Some(check_failure) = spec.checks.check_entity(&Diff::default(), &call.arguments, &context) {
                return Err(Error::Forbidden(check_failure.to_string()));
            }
            let mut result = registered_tool.execute_read(&call).await?;
            understudy_redact::redact_json(&mut result);
            return Ok(CallResponse::Read(result));
        }
        let proposal = WriteProposal {
            caller: caller.clone(),
            call,
            reason,
            context,
            incident,
            request_id,
            undone_write_key: None,
        };
        Ok(CallResponse::Write(self.proposer.propose_write(registered_tool, proposal).await?.into()))
    }
}
