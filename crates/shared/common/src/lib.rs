//! Support code that Understudy's binaries share: exit codes, logging, shutdown signals, tokens, HTTP clients and
//! retries.

pub mod command;
pub mod http;
pub mod logs;
pub mod retry;
pub mod shutdown;
pub mod token;
