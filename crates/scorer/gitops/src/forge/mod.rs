//! Exports a repository's merged pull requests through the API of a forge: GitHub or GitLab.

mod api;
mod checkout;
mod client;
mod export;

pub use client::{ForgeClient, ForgeKind};
pub use export::export_pull_requests;
