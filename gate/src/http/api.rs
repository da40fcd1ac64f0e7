//! The JSON API, which applications and the CLI use.

use actix_web::web::{Data, Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};
use understudy_core::ledger::{SideEffect, WriteStatus};
use understudy_gate_engine::{CallRequest, Engine, Error, ToolSpec};

use super::error::{ApiResult, build_error_report};
use super::request::parse_context_header;
use super::view::format_track_record;
use crate::access::Identity;
use crate::write_command::WriteCommand;

const MAX_BATCH_SIZE: usize = 100;
const MAX_LISTED_WRITES: u32 = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchRequest {
    calls: Vec<BatchCall>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchCall {
    tool: String,
    arguments: Value,
    id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteCommandRequest {
    keys: Vec<String>,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchRequest {
    stopped: bool,
    #[serde(default)]
    reason: String,
    /// The `id` of the stop to clear. If it is set, the request fails when a different stop is active.
    stop_id: Option<u64>,
}

#[derive(Deserialize)]
pub struct StatusFilter {
    status: Option<WriteStatus>,
}

/// Returns the MCP tool definition for `spec`.
pub fn describe_tool(spec: &ToolSpec) -> Value {
    let (mut description, mut schema) = (spec.description.trim_end_matches('.').to_owned(), spec.schema.clone());
    if spec.side_effect != SideEffect::Read {
        description += ". This proposes the change and returns its diff. It is done only when `status` is `applied`.";
        if schema["properties"].get("reason").is_none() {
            schema["properties"]["reason"] = json!({"type": "string", "description": "Why, for whoever approves it"});
        }
    }
    let annotations = json!({
        "readOnlyHint": spec.side_effect == SideEffect::Read,
        "destructiveHint": spec.side_effect == SideEffect::Irreversible,
    });
    json!({"name": spec.name, "description": description, "inputSchema": schema, "annotations": annotations})
}

pub async fn list_tools(identity: Identity, engine: Data<Engine>) -> ApiResult {
    let tools: Vec<_> = engine.list_tools(identity.require_caller()?).into_iter().map(describe_tool).collect();
    Ok(HttpResponse::Ok().json(json!({"tools": tools})))
}

pub async fn call_tool(
    identity: Identity,
    tool: Path<String>,
    request: HttpRequest,
    body: Json<Value>,
    engine: Data<Engine>,
) -> ApiResult {
    let id = request.headers().get("Idempotency-Key").map(|id| String::from_utf8_lossy(id.as_bytes()).into());
    let call = CallRequest {
        tool: tool.into_inner(),
        arguments: body.into_inner(),
        context: parse_context_header(&request)?,
        id,
    };
    Ok(HttpResponse::Ok().json(engine.call_tool(identity.require_caller()?, call).await?.build_report()))
}

/// Executes the calls in order and independently: a failed call neither aborts nor reverts the others.
pub async fn call_tool_batch(
    identity: Identity,
    request: HttpRequest,
    batch: Json<BatchRequest>,
    engine: Data<Engine>,
) -> ApiResult {
    let (caller, context) = (identity.require_caller()?, parse_context_header(&request)?);
    let mut results = Vec::new();
    for BatchCall { tool, arguments, id } in check_batch_size(batch.into_inner().calls)? {
        let response = engine.call_tool(caller, CallRequest { tool, arguments, context: context.clone(), id }).await;
        results.push(
            response.map_or_else(|error| json!({"error": error.to_string()}), |response| response.build_report()),
        );
    }
    Ok(HttpResponse::Ok().json(json!({"results": results})))
}

pub async fn execute_write_command(
    identity: Identity,
    command: Path<WriteCommand>,
    body: Json<WriteCommandRequest>,
    engine: Data<Engine>,
) -> ApiResult {
    let WriteCommandRequest { keys, reason } = body.into_inner();
    if !matches!(*command, WriteCommand::Promote | WriteCommand::Retry) {
        identity.require_approver()?;
    }
    let mut results = Vec::new();
    for key in check_batch_size(keys)? {
        results.push(match command.execute(&engine, &identity, &key, &reason).await {
            Ok(write) => write.build_report(),
            Err(error) => build_error_report(&key, &error),
        });
    }
    Ok(HttpResponse::Ok().json(json!({"results": results})))
}

pub async fn set_stop_switch(identity: Identity, switch: Json<SwitchRequest>, engine: Data<Engine>) -> ApiResult {
    let approver = &identity.require_approver()?.name;
    match switch.stopped {
        true => engine.get_approver_actions().stop_writes(approver, &switch.reason).await?,
        false => engine.get_approver_actions().resume_writes(approver, &switch.reason, switch.stop_id).await?,
    }
    Ok(HttpResponse::Ok().json(json!({"stopped": switch.stopped})))
}

pub async fn list_writes(identity: Identity, filter: Query<StatusFilter>, engine: Data<Engine>) -> ApiResult {
    identity.require_approver()?;
    let (writes, stop) = (
        engine.get_reader().list_write_summaries(filter.status, MAX_LISTED_WRITES).await?,
        engine.get_reader().get_active_stop().await?,
    );
    Ok(HttpResponse::Ok().json(json!({"writes": writes, "stop": stop})))
}

/// Returns the write's report to its caller, or the full masked record and the track record to an approver.
pub async fn get_write(identity: Identity, key: Path<String>, engine: Data<Engine>) -> ApiResult {
    if let Identity::Caller(caller) = &identity {
        return Ok(HttpResponse::Ok().json(engine.get_reader().load_caller_write(caller, &key).await?.build_report()));
    }
    identity.require_approver()?;
    let write = engine.get_reader().load_masked_write(&key).await?;
    let track_record = format_track_record(&engine, &write).await?;
    Ok(HttpResponse::Ok().json(json!({"write": write, "track_record": track_record})))
}

fn check_batch_size<T>(items: Vec<T>) -> Result<Vec<T>, Error> {
    if items.len() > MAX_BATCH_SIZE {
        Err(Error::Invalid(format!("a request may contain at most {MAX_BATCH_SIZE} calls or keys; split it")))
    } else {
        Ok(items)
    }
}
