//! Implements every write that Understudy can perform. This is the only crate that writes to external systems, and only
//! the gate links it.
//!
//! Arguments are always treated as data: they are bound as parameters or encoded, and are never interpolated into SQL,
//! a header or a host name.

mod arguments;
mod configured;
mod email;
mod file;
mod http;
mod kubernetes;
mod mcp;
mod outbound;
mod sql;

pub use configured::build_configured_tools;
pub use kubernetes::build_kubernetes_tools;
