//! Test fixtures that start the workspace binaries and real third-party servers on the loopback interface.
//!
//! Each fixture has its own ports and directory, so any number can run concurrently, and it stops when it is dropped.
//! Helpers panic instead of returning errors. A process that is dropped during a panic prints the end of its log.
//!
//! [`Runner`], [`create_score_command`] and [`ScriptedModel`] need only the Rust toolchain. The fixtures for
//! third-party servers need the programs that `.ci/install` installs, and are used by the suites in
//! `crates/dev/e2e/tests`, which `cargo xtask lab` runs.

mod browser;
mod cluster;
mod command;
mod files;
mod gate;
pub mod http;
mod llama;
mod monitoring;
mod process;
mod runner;
mod scorer;
#[cfg(feature = "scripted-model")]
mod scripted_model;
mod time;
mod wait;

pub use browser::Browser;
pub use cluster::{Cluster, PodFault};
pub use command::{CommandRunExt, create_tool_command, create_workspace_command, get_tools_directory};
pub use files::{
    CsvRow, path_to_str, read_csv, read_json_lines, read_text, resolve_project_path, write_anonymous_kubeconfig,
    write_file,
};
pub use gate::{Gate, build_down_webhook};
pub use llama::LlamaServer;
pub use monitoring::{Alertmanager, FiringAlert, MetricSample, Prometheus, Pushgateway};
pub use process::{ChildProcess, reserve_address};
pub use runner::Runner;
pub use scorer::{create_score_command, format_days_from_now, format_time_after_recording, read_verdicts_csv};
#[cfg(feature = "scripted-model")]
pub use scripted_model::{ScriptedModel, build_proposal_completion, build_tool_call_completion};
pub use time::Time;
pub use wait::{wait_for_value, wait_until};
