//! The read-only tools that are available to an agent. A call to any other tool is never executed.

mod call;
mod definition;
mod kube;
mod mcp;
mod output;
mod promql;
mod registry;
mod write_detection;

pub use self::call::{ToolCall, ToolResult};
pub use self::definition::ToolDefinition;
pub(crate) use self::kube::{is_cluster_tool, list_cluster_tools};
pub(crate) use self::output::{RetainedPart, format_age, truncate_text};
pub(crate) use self::registry::ToolRegistry;
pub(crate) use self::write_detection::is_write_call;
