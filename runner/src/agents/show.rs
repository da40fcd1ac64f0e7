//! `runner show`: prints each agent's transcript for one incident.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;
use understudy_agent::transcript::{self, Transcript};
use understudy_core::escape::{escape_json, escape_line, escape_text};
use understudy_kube_read::iter_items;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  runner show 3f9a1c07be52 --data data | less")]
pub struct ShowArgs {
    /// An incident_id from shadow.jsonl or verdicts.csv, or a prefix of one
    incident: String,
    /// The runner's data directory
    #[arg(long, env = "UNDERSTUDY_DATA", value_name = "DIR", default_value = "data")]
    data: PathBuf,
    /// Print only this agent's transcript
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print the transcripts in their stored format, as JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run_show_command(args: &ShowArgs) -> Result<()> {
    let mut transcripts = transcript::find_transcripts(&args.data, args.incident.trim())?;
    transcripts.retain(|candidate| args.agent.as_ref().is_none_or(|agent| *agent == candidate.record.agent));
    ensure!(
        !transcripts.is_empty(),
        "{} has no transcript for incident {}. Check --data. A transcript expires after runs.keep_transcripts, and a run \
         that was skipped or had no reads or messages has none",
        args.data.display(),
        args.incident
    );
    for transcript in &transcripts {
        let text = if args.json { serde_json::to_string(transcript)? } else { render_transcript(transcript) };
        writeln!(io::stdout(), "{}", if args.json { escape_json(&text) } else { escape_text(&text) })?;
    }
    Ok(())
}

fn render_transcript(Transcript { task, at: run_at, record, reads, messages, .. }: &Transcript) -> String {
    let target = task.target.clone().unwrap_or_default().target;
    let outcome = match (&record.error, record.get_proposal()) {
        (Some(error), _) => format!("none, the run failed: {error}"),
        (None, Some(proposal)) => proposal.action.to_string(),
        (None, None) => "do nothing".into(),
    };
    let tokens = record.tokens.map_or("unknown".into(), |tokens| tokens.to_string());
    let summary_fields = [
        ("Incident", Some(format!("{}, {} on {target}", task.incident_id, task.alert.get_name()))),
        ("Agent", Some(format!("{} ({}), run at {}", record.agent, record.agent_version, run_at.format("%F %T UTC")))),
        ("Proposal", Some(outcome)),
        ("Reason", Some(record.get_reason().into()).filter(|reason: &String| !reason.is_empty())),
        ("Evidence", record.last_read_at.is_none().then(|| "none: it decided from the alert alone".into())),
        (
            "Writes",
            Some(record.write_attempts.join(", "))
                .filter(|tools| !tools.is_empty())
                .map(|tool_names| tool_names + " (tried)"),
        ),
        ("Tokens", Some(tokens + &record.cost.map_or_default(|cost| format!(", costing {cost:.4}")))),
        ("Trace", record.trace_id.clone()),
    ];
    let mut text: String = summary_fields
        .iter()
        .filter_map(|(name, value)| Some(format!("{name:9} {}\n", escape_line(value.as_ref()?))))
        .collect();
    let mut append_section = |heading: &str, body: &str| {
        text += &format!("\n--- {heading}\n");
        text.extend(body.lines().map(|line| format!("    {line}\n")));
    };
    for message in messages {
        let parts = iter_items(&message["content"]).map(|part| &part["text"]).chain([&message["content"]]);
        let mut lines: Vec<_> = parts.filter_map(Value::as_str).map(String::from).collect();
        let calls = iter_items(&message["tool_calls"])
            .map(|call| ["name", "arguments"].map(|key| call["function"][key].as_str().unwrap_or_default()));
        lines.extend(calls.map(|[name, arguments]| format!("calls {name} {arguments}")));
        append_section(message["role"].as_str().unwrap_or_default(), &lines.join("\n"));
    }
    // If there are messages, they already include the tool outputs.
    for read in reads.iter().filter(|_| messages.is_empty()) {
        append_section(&format!("snapshot: {}", read.call.tool), &read.output);
    }
    text
}
