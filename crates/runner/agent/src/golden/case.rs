//! The golden case file format, and the lookup of recorded tool results during a replay.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use understudy_core::Time;
use understudy_core::action::Action;
use understudy_core::target::Target;
use understudy_kube_read::ApiResource;
use understudy_storage::FORMAT_VERSION;
use walkdir::{DirEntry, WalkDir};

use crate::files::{decode_versioned_json, encode_file_name, write_file_atomically};
use crate::incident_history::PastIncident;
use crate::task::AgentTask;
use crate::tools::{ToolCall, ToolDefinition, ToolResult, is_cluster_tool};
use crate::transcript::Transcript;

/// An incident with its recorded tool results and expected steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoldenCase {
    /// The format version.
    v: u32,
    /// A human-readable description, which is never sent to an agent.
    #[serde(default)]
    #[serde(rename = "about")]
    pub description: String,
    /// The steps that on-call took. Empty if no action was the correct response, and `None` if the steps are unknown.
    #[serde(rename = "right")]
    pub expected_steps: Option<Vec<ExpectedStep>>,
    pub task: AgentTask,
    /// The time that a replay uses as the current time.
    pub at: Time,
    #[serde(default)]
    pub reads: Vec<ToolResult>,
    /// The tools that were offered in addition to the cluster tools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastIncident>,
    /// Proposed targets that did not exist in the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "missing")]
    pub missing_targets: Vec<Target>,
}

/// An action that on-call took, without its actor or evidence source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExpectedStep {
    #[serde(flatten)]
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<u64>,
    /// Whether this is a rollback to a revision older than the previous one. A default rollback does not match it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub further_back: bool,
}

impl GoldenCase {
    /// Creates a case that contains only `task`, without tool results or expected steps.
    pub(crate) fn from_task(task: AgentTask) -> Self {
        let (reads, tools, history, missing_targets) = Default::default();
        Self {
            v: FORMAT_VERSION,
            description: String::new(),
            expected_steps: None,
            at: task.alert.starts_at,
            task,
            reads,
            tools,
            history,
            missing_targets,
        }
    }

    /// Adds the tool results of `transcript`, except for calls that already have a successful result. If the case has
    /// no results yet, `at` and `history` are also taken from `transcript`.
    pub(crate) fn merge_transcript(&mut self, transcript: &Transcript) {
        if self.reads.is_empty() {
            (self.at, self.history) = (transcript.at, transcript.history.clone());
        }
        for read in &transcript.reads {
            if !self.reads.iter().any(|existing| existing.call == read.call && !existing.failed) {
                self.reads.push(read.clone());
            }
        }
        if self.tools.len() < transcript.tools.len() {
            self.tools = transcript.tools.clone();
        }
        let missing_target_proposal =
            transcript.record.get_proposal().filter(|_| transcript.record.proposal_target_exists == Some(false));
        self.missing_targets.extend(missing_target_proposal.map(|proposal| proposal.action.target.clone()));
    }

    /// Writes the case to `INCIDENT.json` in `directory` and returns the path.
    pub fn save(&self, directory: &Path) -> Result<PathBuf> {
        let name = format!("{}.json", encode_file_name(&self.task.incident_id));
        write_file_atomically(directory, &name, (serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        Ok(directory.join(name))
    }

    pub(crate) fn has_cluster(&self) -> bool {
        self.reads.iter().any(|read| is_cluster_tool(&read.call.tool))
    }

    /// Returns the recorded result of a call equivalent to `call`, or an error if there is none. It never substitutes
    /// the result of a different call, which the agent would treat as evidence.
    pub(crate) fn replay_call(&self, call: &ToolCall) -> Result<String> {
        let matching_reads = self.reads.iter().filter(|read| is_equivalent_call(&read.call, call));
        match matching_reads.min_by_key(|read| (read.failed, read.call.arguments != call.arguments)) {
            Some(read) if read.failed => bail!("{}", read.output.trim_start_matches("error: ")),
            Some(read) => Ok(read.output.clone()),
            None => {
                let same_tool_calls = self.reads.iter().filter(|read| read.call.tool == call.tool);
                let same_tool_calls: String =
                    same_tool_calls.map(|read| format!("\nRecorded: {}", read.call.arguments)).collect();
                bail!("{NOT_RECORDED_MESSAGE}, which says nothing about the cluster.{same_tool_calls}")
            }
        }
    }
}

pub(super) const NOT_RECORDED_MESSAGE: &str = "this is a replay and that read was not recorded";

/// Returns whether both calls use the same tool with equivalent arguments.
fn is_equivalent_call(recorded: &ToolCall, requested: &ToolCall) -> bool {
    let normalize_argument = |call: &ToolCall, key: &str| match key {
        "kind" => call
            .get_string_argument(key)
            .map(|kind| ApiResource::from_name(kind).map_or(kind.to_lowercase(), |resource| resource.kind.into())),
        _ => call.get_string_argument(key).map(String::from).or_else(|| {
            Some(&call.arguments[key]).filter(|value| !value.is_null() && !value.is_string()).map(ToString::to_string)
        }),
    };
    let is_argument_equal = |key: &String| match (
        recorded.tool.as_str(),
        key.as_str(),
        normalize_argument(recorded, key),
        normalize_argument(requested, key),
    ) {
        (_, _, Some(recorded_value), Some(requested_value)) => recorded_value == requested_value,
        (_, _, None, None) => true,
        // A workload's `kind` only speeds up the lookup, and `name` is redundant when `pod` is given.
        (tool, "kind", ..) => tool != "get" && is_cluster_tool(tool),
        ("logs", "name", ..) => requested.get_string_argument("pod").is_some(),
        _ => false,
    };
    let mut keys = [recorded, requested]
        .into_iter()
        .filter_map(|call| call.arguments.as_object())
        .flat_map(|arguments| arguments.keys());
    recorded.tool == requested.tool && keys.all(is_argument_equal)
}

/// Loads the case file at `path`, or all cases below it if it is a directory. Each case is named by its relative path
/// without `.json`.
pub fn load_cases(path: &Path) -> Result<Vec<(String, GoldenCase)>> {
    ensure!(path.exists(), "{} does not exist; pass a directory of cases written by `runner export`", path.display());
    let root = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    // Skip hidden files, because editors and ConfigMap volumes store hidden copies.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'));
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !is_hidden(entry.path());
    let mut cases = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let file = match entry {
            // An editor's lock file is a dangling symlink.
            Err(error) if error.path().is_some_and(is_hidden) => continue,
            entry => entry?.into_path(),
        };
        let is_json = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        if !file.is_dir() && (is_json || file == path) {
            let read_case = || decode_versioned_json(encoding_rs_io::DecodeReaderBytes::new(File::open(&file)?));
            let case = read_case().with_context(|| format!("{} is not a golden case", file.display()))?;
            cases.push((file.strip_prefix(root)?.with_extension("").display().to_string(), case));
        }
    }
    ensure!(!cases.is_empty(), "{} contains no cases; create them with `runner export`", path.display());
    Ok(cases)
}
