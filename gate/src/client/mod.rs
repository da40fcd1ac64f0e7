//! The CLI commands that send requests to a running gate.

mod connection;
mod print;

use std::io::{self, Write as _};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use understudy_common::command::to_usage_error;
use understudy_core::escape::escape_json;
use understudy_core::ledger::WriteStatus;
use understudy_gate_engine::WriteRecord;

use self::connection::GateConnection;
use crate::http::CONTEXT_HEADER;
use crate::write_command::WriteCommand;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// List the writes that require an approver's decision
    #[command(after_help = "Example:\n  UNDERSTUDY_GATE_TOKEN_FILE=my-token gate list --all")]
    List {
        /// List the latest 200 writes, regardless of status
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        gate: GateConnection,
    },
    /// Show a write's diff, reason and track record
    Show {
        key: String,
        #[command(flatten)]
        gate: GateConnection,
    },
    /// Approve and apply writes
    Approve(WriteCommandArgs),
    /// Reject pending writes, or withdraw failed writes; requires --reason
    #[command(after_help = "Example:\n  gate reject 5f0c... --reason \"the database is the cause\"")]
    Reject(WriteCommandArgs),
    /// Retry writes that are known to have failed
    Retry(WriteCommandArgs),
    /// Propose a write that reverts an applied write
    Undo(WriteCommandArgs),
    /// Record that a write with an unknown outcome was applied
    MarkApplied(WriteCommandArgs),
    /// Record that a write with an unknown outcome was not applied, so that it can be retried
    MarkFailed(WriteCommandArgs),
    /// Stop all writes until `gate resume`
    Stop {
        /// Reason to record in the ledger and to report for each blocked write
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        gate: GateConnection,
    },
    /// Resume writes after `gate stop`
    Resume(GateConnection),
    /// Print the ledger as JSON Lines
    Export(GateConnection),
    /// Call a tool with a caller's token, and print the report
    #[command(
        after_help = "Example:\n  gate call set_email '{\"id\": 7329, \"email\": \"a@example.com\"}' --context customer_id=7329"
    )]
    Call {
        tool: String,
        /// The tool's arguments, as a JSON object
        #[arg(default_value = "{}")]
        arguments: String,
        /// A context entry for the call; can be repeated
        #[arg(long, value_name = "KEY=VALUE")]
        context: Vec<String>,
        #[command(flatten)]
        gate: GateConnection,
    },
}

#[derive(clap::Args)]
pub struct WriteCommandArgs {
    /// Idempotency keys, from `gate list`
    #[arg(required = true)]
    keys: Vec<String>,
    /// Reason to record in the ledger
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    gate: GateConnection,
}

impl ClientCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let output = &mut io::stdout();
        match self {
            Self::Approve(keys) => return keys.send_command(WriteCommand::Approve, WriteStatus::Applied).await,
            Self::Reject(keys) => return keys.send_command(WriteCommand::Reject, WriteStatus::Rejected).await,
            Self::Retry(keys) => return keys.send_command(WriteCommand::Retry, WriteStatus::Applied).await,
            Self::Undo(keys) => return keys.send_command(WriteCommand::Undo, WriteStatus::Pending).await,
            Self::MarkApplied(keys) => return keys.send_command(WriteCommand::MarkApplied, WriteStatus::Applied).await,
            Self::MarkFailed(keys) => return keys.send_command(WriteCommand::MarkFailed, WriteStatus::Failed).await,
            Self::List { all, gate } => {
                let (mut writes, mut stop) = (Vec::new(), None);
                for query in if all { &[""][..] } else { &["?status=unknown", "?status=pending"] } {
                    let mut list_response: Value = gate.send_get(&format!("writes{query}")).await?.json().await?;
                    writes.extend(serde_json::from_value::<Vec<WriteRecord>>(list_response["writes"].take())?);
                    stop = serde_json::from_value(list_response["stop"].take())?;
                }
                print::print_write_list(&writes, stop, output)?;
            }
            Self::Show { key, gate } => {
                let mut write_response: Value = gate.send_get(&format!("writes/{key}")).await?.json().await?;
                let write = serde_json::from_value(write_response["write"].take())
                    .context("`gate show` requires an approver's token")?;
                print::print_write(&write, write_response["track_record"].as_str().map(Into::into), output)?;
            }
            Self::Stop { reason, gate } => {
                gate.send_post("switch", &json!({"stopped": true, "reason": reason}), &[]).await?;
                writeln!(output, "All writes are stopped.")?;
            }
            Self::Resume(gate) => {
                gate.send_post("switch", &json!({"stopped": false}), &[]).await?;
                writeln!(output, "Writes may resume.")?;
            }
            Self::Export(gate) => {
                let mut ledger = gate.send_get("ledger").await?;
                while let Some(chunk) = ledger.chunk().await? {
                    output.write_all(&chunk)?;
                }
            }
            Self::Call { tool, arguments, context, gate } => {
                let arguments =
                    serde_json::from_str(&arguments).context("ARGUMENTS is not valid JSON").map_err(to_usage_error)?;
                let pairs = context.iter().map(|pair| pair.split_once('=').context("--context must be KEY=VALUE"));
                let pairs = pairs.collect::<Result<Vec<_>>>().map_err(to_usage_error)?;
                let context = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
                let report =
                    gate.send_post(&format!("tools/{tool}"), &arguments, &[(CONTEXT_HEADER, &context)]).await?;
                writeln!(output, "{}", escape_json(&format!("{report:#}")))?;
                return Ok(u8::from(report["status"] == "refused").into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl WriteCommandArgs {
    /// Sends `command` for all `keys` and prints the results. The exit code is 1 unless every write reaches
    /// `expected_status`.
    async fn send_command(self, command: WriteCommand, expected_status: WriteStatus) -> Result<ExitCode> {
        let (command, body) = (json!(command), json!({"keys": self.keys, "reason": self.reason}));
        let mut response = self.gate.send_post(command.as_str().unwrap_or_default(), &body, &[]).await?;
        let results: Vec<Value> = serde_json::from_value(response["results"].take())?;
        print::print_results(&results, &mut io::stdout())?;
        // Rejecting a partially applied write withdraws the remainder but does not change its status.
        let is_successful = |result: &Value| {
            result["error"].is_null()
                && (result["status"] == json!(expected_status) || expected_status == WriteStatus::Rejected)
        };
        Ok(u8::from(!results.iter().all(is_successful)).into())
    }
}
