//! Integration tests that run the `scorer` binary.

mod export;
mod fixture;
mod input;
mod ledger;
mod multi_cluster;
mod notes;
mod outputs;
mod promotion;
mod pull_requests;
mod state;
mod untrusted_input;
