//! The gate's HTTP server. Every route except the health checks requires a token, and GET requests have no side
//! effects.

mod api;
mod error;
mod export;
mod mcp;
mod page;
mod request;
mod server;
mod view;

pub use request::CONTEXT_HEADER;
pub use server::build_server;
