//! Serves the gate's tools over MCP. The endpoint is stateless: each request has its own token and context.

use std::sync::Arc;

use actix_web::error::{ErrorBadRequest, ErrorInternalServerError};
use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Data};
use actix_web::{HttpRequest, HttpResponse};
use http_body_util::{BodyExt, Full};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use understudy_gate_engine::{CallContext, CallRequest, Caller, Engine, Error, ExecutionTrigger};

use super::api::describe_tool;
use super::error::{ApiError, build_error_report};
use super::request::parse_context_header;
use crate::access::Identity;

const PROMOTE_TOOL: &str = "promote";
const GET_WRITE_TOOL: &str = "get_write";

#[derive(Clone)]
struct McpHandler {
    engine: Arc<Engine>,
    caller: Caller,
    context: CallContext,
}

/// Handles one MCP request, converting between the actix types and the `http` crate's types that rmcp uses.
pub async fn handle_mcp_request(
    identity: Identity,
    request: HttpRequest,
    body: Bytes,
    engine: Data<Engine>,
) -> actix_web::Result<HttpResponse> {
    let (caller, context) = (
        identity.require_caller().map_err(ApiError::from)?.clone(),
        parse_context_header(&request).map_err(ApiError::from)?,
    );
    let handler = McpHandler { engine: engine.into_inner(), caller, context };
    // The `Host` check protects unauthenticated servers from DNS rebinding; this endpoint requires a token.
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
    let config = config.with_legacy_session_mode(false).with_json_response(true);
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(NeverSessionManager::default()), config);

    let initial_builder = http::Request::builder().method(request.method().as_str()).uri(request.path());
    let builder = request
        .headers()
        .iter()
        .fold(initial_builder, |builder, (name, value)| builder.header(name.as_str(), value.as_bytes()));
    let (response_parts, body) =
        service.handle(builder.body(Full::new(body)).map_err(ErrorBadRequest)?).await.into_parts();
    let mut response =
        HttpResponse::build(StatusCode::from_u16(response_parts.status.as_u16()).map_err(ErrorInternalServerError)?);
    for (name, value) in &response_parts.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    Ok(response.body(body.collect().await?.to_bytes()))
}

impl McpHandler {
    async fn dispatch_tool_call(&self, tool: &str, arguments: Value) -> Result<Value, Error> {
        let key = arguments["idempotency_key"].as_str().unwrap_or_default();
        Ok(match tool {
            PROMOTE_TOOL => self
                .engine
                .execute_write(key, ExecutionTrigger::Promote(self.caller.name.clone()))
                .await?
                .build_report(),
            GET_WRITE_TOOL => self.engine.get_reader().load_caller_write(&self.caller, key).await?.build_report(),
            _ => {
                let request = CallRequest { tool: tool.into(), arguments, context: self.context.clone(), id: None };
                self.engine.call_tool(&self.caller, request).await?.build_report()
            }
        })
    }
}

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("understudy-gate", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe_key_tool = |name: &str, description: &str| {
            let properties = json!({"idempotency_key": {"type": "string"}});
            let schema = json!({"type": "object", "properties": properties, "required": ["idempotency_key"]});
            json!({"name": name, "description": description, "inputSchema": schema})
        };
        let builtin_tools = [
            describe_key_tool(
                PROMOTE_TOOL,
                "Carry out a write whose decision is agent_review, once you have checked its diff.",
            ),
            describe_key_tool(GET_WRITE_TOOL, "See what has become of a write that you proposed."),
        ];
        let tools = self.engine.list_tools(&self.caller).into_iter().map(describe_tool).chain(builtin_tools).collect();
        let tools =
            serde_json::from_value(tools).map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.dispatch_tool_call(&call.name, call.arguments.unwrap_or_default().into()).await {
            Ok(report) if report["status"] != "refused" => CallToolResult::structured(report),
            Ok(report) => CallToolResult::structured_error(report),
            Err(ref error @ Error::LateDecision(ref write)) => {
                CallToolResult::structured_error(build_error_report(write.get_key(), error))
            }
            Err(error) => CallToolResult::structured_error(json!({"error": error.to_string()})),
        };
        Ok(result.into())
    }
}
