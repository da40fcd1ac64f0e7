//! The registered tools. The engine calls a [`Tool`] only through this module, which applies `gate.timeout`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jsonschema::Validator;
use serde_json::{Value, json};
use understudy_core::agent_output::AgentOutput;

use crate::call::{Caller, ToolCall};
use crate::error::Error;
use crate::plan::WritePlan;
use crate::size_limits;
use crate::tool::{ResultState, Tool, ToolError, ToolSpec, TrustSource, WriteOutcome};
use crate::write::WriteRecord;

/// The tools by name. Clones share them.
#[derive(Clone)]
pub(crate) struct ToolRegistry(Arc<BTreeMap<String, RegisteredTool>>);

impl ToolRegistry {
    /// Registers `tools`. Returns [`Error::Invalid`] if the argument schema of one is not a valid JSON schema.
    pub fn new(tools: Vec<Arc<dyn Tool>>, timeout: Duration) -> Result<Self, Error> {
        let register_tool =
            |tool: Arc<dyn Tool>| Ok((tool.get_spec().name.clone(), RegisteredTool::new(tool, timeout)?));
        Ok(Self(Arc::new(tools.into_iter().map(register_tool).collect::<Result<_, Error>>()?)))
    }

    pub fn find_tool(&self, name: &str) -> Option<&RegisteredTool> {
        self.0.get(name)
    }

    pub fn iter_specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.0.values().map(RegisteredTool::get_spec)
    }

    pub fn list_callable_specs(&self, caller: &Caller) -> Vec<&ToolSpec> {
        self.iter_specs().filter(|spec| caller.can_call(&spec.name)).collect()
    }
}

/// A tool with its compiled argument schema and its timeout.
pub(crate) struct RegisteredTool {
    tool: Arc<dyn Tool>,
    validator: Validator,
    timeout: Duration,
}

impl RegisteredTool {
    fn new(tool: Arc<dyn Tool>, timeout: Duration) -> Result<Self, Error> {
        let ToolSpec { name, schema, .. } = tool.get_spec();
        let build_schema_error =
            |error| Error::Invalid(format!("gate.tools.{name}.arguments is not a valid JSON schema: {error}"));
        let validator =
            jsonschema::options().should_validate_formats(true).build(schema).map_err(build_schema_error)?;
        Ok(Self { tool, validator, timeout })
    }

    pub fn get_spec(&self) -> &ToolSpec {
        self.tool.get_spec()
    }

    /// Validates `arguments`. Returns them in the form that the tool accepts, together with the agent's reason.
    pub fn parse_arguments(&self, mut arguments: Value) -> Result<(Value, String), String> {
        let spec = self.get_spec();
        let fields = arguments.as_object_mut().ok_or("the arguments must be a JSON object")?;
        if let TrustSource::ClassPromotion(kind) = spec.trust_source {
            fields.entry("kind").or_insert(kind.as_str().into());
            return match AgentOutput::parse(&arguments).map_err(|parse_error| parse_error.to_string())? {
                AgentOutput::Proposal(proposal) if proposal.action.kind == kind => {
                    Ok((json!(proposal.action), proposal.reason))
                }
                _ => Err(format!("`kind` must be {kind} for this tool, or be omitted")),
            };
        }
        let declares_reason = spec.schema["properties"].get("reason").is_some();
        let reason = if declares_reason { fields.get("reason").cloned() } else { fields.remove("reason") };
        let reason =
            size_limits::redact_and_truncate_reason(reason.as_ref().and_then(Value::as_str).unwrap_or_default());
        let message = self.validator.validate(&arguments).err().map(|error| match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("`{}`: {}", path.trim_start_matches('/'), error.masked()),
        });
        message.map_or(Ok((arguments, reason)), Err)
    }

    pub async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        self.run_with_timeout(self.tool.execute_read(call)).await
    }

    pub async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        self.run_with_timeout(self.tool.plan_write(call)).await
    }

    /// Makes one attempt. After a timeout the outcome is unknown, because the request may have been sent.
    pub async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        let (name, timeout) = (&self.get_spec().name, self.timeout);
        tokio::time::timeout(timeout, self.tool.apply_write(call, approved_plan)).await.unwrap_or_else(|_| {
            WriteOutcome::new_unknown(format!(
                "tool `{name}` timed out after {timeout:?} (gate.timeout); the outcome of write {} is unknown",
                call.key
            ))
        })
    }

    /// Returns `None` if the tool cannot determine the outcome or times out.
    pub async fn resolve_outcome(&self, call: &ToolCall, approved_plan: &WritePlan) -> Option<WriteOutcome> {
        tokio::time::timeout(self.timeout, self.tool.resolve_outcome(call, approved_plan)).await.ok().flatten()
    }

    pub async fn check_result(
        &self,
        applied_write: &WriteRecord,
        later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        self.run_with_timeout(self.tool.check_result(applied_write, later_writes)).await
    }

    async fn run_with_timeout<T>(&self, future: impl Future<Output = Result<T, ToolError>>) -> Result<T, ToolError> {
        let timeout = self.timeout;
        let build_timeout_error =
            |_| ToolError::Unavailable(format!("the tool timed out after {timeout:?} (gate.timeout)"));
        tokio::time::timeout(timeout, future).await.map_err(build_timeout_error)?
    }
}
