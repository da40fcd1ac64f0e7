//! Builds the tools that `[gate.tools]` declares: SQL, files, HTTP, email and tools of other MCP servers.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use understudy_config::gate::{self, FileOperation, GateConfig, ToolBackend};
use understudy_gate_engine::{DiffChecks, Tool, ToolSpec, TrustSource};

use crate::{email, file, http, mcp, sql};

/// Builds the tools in `config.tools`. Reads their secrets but opens no connections.
pub fn build_configured_tools(config: &GateConfig) -> Result<Vec<Arc<dyn Tool>>> {
    let tools = config
        .tools
        .iter()
        .map(|(name, tool_config)| build_tool(name, tool_config).context(format!("gate.tools.{name}")));
    tools.collect()
}

fn build_tool(name: &str, tool_config: &gate::ToolConfig) -> Result<Arc<dyn Tool>> {
    let spec = build_tool_spec(name, tool_config);
    Ok(match tool_config.get_backend() {
        ToolBackend::Sql(sql) => Arc::new(sql::SqlTool::new(spec, sql)?),
        ToolBackend::File(file) => Arc::new(file::FileTool::new(spec, file)?),
        ToolBackend::Http(http) => Arc::new(http::HttpTool::new(spec, http)?),
        ToolBackend::Email(email) => Arc::new(email::EmailTool::new(spec, email)?),
        ToolBackend::Mcp(upstream) => Arc::new(mcp::UpstreamMcpTool::new(spec, upstream)?),
    })
}

fn build_tool_spec(name: &str, tool_config: &gate::ToolConfig) -> ToolSpec {
    let string_schema = json!({"type": "string"});
    let mut properties = match tool_config.get_backend() {
        ToolBackend::File(gate::FileToolConfig { operation: FileOperation::Write, .. }) => {
            json!({"path": string_schema, "content": string_schema})
        }
        ToolBackend::File(_) => json!({"path": string_schema}),
        ToolBackend::Email(_) => {
            json!({"to": {"type": "array", "items": string_schema}, "subject": string_schema, "body": string_schema})
        }
        ToolBackend::Sql(_) | ToolBackend::Http(_) | ToolBackend::Mcp(_) => json!({}),
    };
    tool_config.arguments.iter().for_each(|(name, schema)| properties[name] = schema.clone());
    let names = properties.as_object().into_iter().flat_map(|properties| properties.keys());
    let required: Vec<_> = names.filter(|name| !tool_config.optional.contains(name)).collect();
    let gate::ToolConfig { description, entity, fields, max_affected, max_writes_per_hour, mode, .. } =
        tool_config.clone();
    ToolSpec {
        name: name.into(),
        description,
        schema: json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
        side_effect: tool_config.resolve_side_effect(),
        trust_source: TrustSource::Config { decision: mode.into(), max_writes_per_hour },
        checks: DiffChecks { entity, fields, max_affected: max_affected as usize },
    }
}
