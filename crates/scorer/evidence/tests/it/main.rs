//! Integration tests of `understudy_evidence`.

mod audit;
mod clusters;
mod damaged_entries;
mod derivation;
mod events;
mod export_formats;
mod malformed_input;
mod prefilter;
mod recording;
mod scenarios;
mod support;
