//! Tracks pending (incident_id, agent) runs and each agent's daily usage.
//!
//! The first journal entry of an incident lists its `agents`; a matching `shadow.jsonl` record completes one run. Runs
//! still pending at start-up are queued again, so a crash neither loses a run nor duplicates a record. A newly
//! configured agent has no pending runs for earlier incidents.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{fs, thread};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use understudy_core::record::ShadowRecord;
use understudy_core::{Name, Time};
use understudy_storage::{DataDirectory, Error, encode_line, read_valid_lines, replace_file};

use crate::index::LogOffsets;
use crate::usage::DailyUsage;

/// The maximum number of cluster names to track. The names come from alert labels, so the set must be bounded.
pub const MAX_CLUSTERS: usize = 100;

/// The state derived from the journal and `shadow.jsonl`, checkpointed in `cache/account-v1.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PendingRuns {
    /// The byte offset up to which the journal has been applied. `shadow_end` is the same for `shadow.jsonl`.
    journal_end: u64,
    shadow_end: u64,
    /// The pending runs, keyed by incident id.
    #[serde(rename = "debts")]
    runs: HashMap<Name, PendingRun>,
    #[serde(rename = "spend")]
    usage: BTreeMap<Name, DailyUsage>,
    /// The first [`MAX_CLUSTERS`] distinct cluster names of the opened incidents.
    #[serde(default)]
    clusters: BTreeSet<Name>,
}

/// The agents that have not yet written a record for one incident.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingRun {
    /// The byte offset of the journal line that opened the incident.
    pub offset: u64,
    pub agents: Vec<String>,
}

/// The fields of a journal line that [`PendingRuns`] needs. `agents` is empty unless the line opens an incident.
#[derive(Deserialize)]
struct JournalOpening {
    incident_id: Name,
    #[serde(default)]
    cluster: Name,
    #[serde(default)]
    agents: Vec<String>,
}

/// The fields of a `shadow.jsonl` record that [`PendingRuns`] needs.
#[derive(Debug, Deserialize)]
pub struct RecordSummary {
    pub incident_id: Name,
    #[serde(default)]
    pub agent: Name,
    pub tokens: Option<u64>,
    pub error: Option<String>,
    pub finished_at: Option<Time>,
}

impl PendingRuns {
    /// Loads the checkpoint and applies the log lines written after it. `journal_end` and `shadow_end` are the current
    /// lengths of the two logs, in bytes.
    pub fn load(directory: &DataDirectory, journal_end: u64, shadow_end: u64) -> Result<Self, Error> {
        let checkpoint = fs::read(build_checkpoint_path(directory))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        // A log that is shorter than its checkpointed offset has been replaced, for example from a backup.
        let is_within_logs =
            |checkpoint: &Self| checkpoint.journal_end <= journal_end && checkpoint.shadow_end <= shadow_end;
        let mut pending_runs = checkpoint.filter(is_within_logs).unwrap_or_default();
        let (journal_offset, (sender, receiver)) = (pending_runs.journal_end, mpsc::sync_channel(4096));
        thread::scope(|scope| {
            let journal_reader = scope.spawn(move || {
                read_valid_lines(&directory.get_journal_path(), journal_offset, |offset, entry: JournalOpening| {
                    drop(sender.send((offset, entry)))
                })
            });
            // Consume journal entries only up to the incident of the current record. Otherwise every incident in the
            // history would be pending, and in memory, at the same time.
            let shadow_result = read_valid_lines(
                &directory.get_shadow_log_path(),
                pending_runs.shadow_end,
                |_, summary: RecordSummary| {
                    while !pending_runs.runs.contains_key(&summary.incident_id)
                        && let Ok((offset, entry)) = receiver.recv()
                    {
                        pending_runs.add_run(entry.incident_id, &entry.cluster, offset, entry.agents);
                    }
                    pending_runs.complete_run(summary);
                },
            );
            receiver.iter().for_each(|(offset, entry)| {
                pending_runs.add_run(entry.incident_id, &entry.cluster, offset, entry.agents)
            });
            (pending_runs.journal_end, pending_runs.shadow_end) =
                (journal_reader.join().expect("the journal reader thread should not panic")?, shadow_result?);
            Ok::<_, Error>(())
        })?;
        pending_runs.runs.shrink_to_fit();
        Ok(pending_runs)
    }

    /// Serializes the current state and returns a closure that writes the checkpoint from any thread.
    pub fn prepare_save(&self, directory: &DataDirectory) -> impl FnOnce() -> Result<(), Error> + use<> {
        let (path, mut line) = (build_checkpoint_path(directory), Vec::new());
        encode_line(self, &mut line);
        move || replace_file(&path, |file| file.write_all(&line))
    }

    /// Returns the pending runs, oldest first.
    pub fn list_runs(&self) -> Vec<&PendingRun> {
        let mut runs: Vec<_> = self.runs.values().collect();
        runs.sort_by_key(|run| run.offset);
        runs
    }

    pub fn get_usage(&self, agent: &str) -> DailyUsage {
        self.usage.get(agent).copied().unwrap_or_default()
    }

    pub fn clusters(&self) -> &BTreeSet<Name> {
        &self.clusters
    }

    /// Records that both logs are applied up to `log_ends`.
    pub fn set_log_ends(&mut self, log_ends: LogOffsets) {
        (self.journal_end, self.shadow_end) = (log_ends.journal, log_ends.shadow);
    }

    /// Marks a run as pending for each of `agents`. `offset` is the byte offset of the incident's first journal line.
    pub fn add_run(&mut self, incident_id: Name, cluster: &str, offset: u64, agents: Vec<String>) {
        if !agents.is_empty() {
            if !cluster.is_empty() && self.clusters.len() < MAX_CLUSTERS {
                self.clusters.insert(cluster.into());
            }
            self.runs.insert(incident_id, PendingRun { offset, agents });
        }
    }

    /// Removes the record's run from the pending runs and, if it is billable, adds it to the agent's usage.
    pub fn complete_run(&mut self, RecordSummary { incident_id, agent, tokens, error, finished_at }: RecordSummary) {
        if let Some(run) = self.runs.get_mut(&incident_id) {
            run.agents.retain(|pending_agent| *pending_agent != agent);
            if run.agents.is_empty() {
                self.runs.remove(&incident_id);
            }
        }
        if let Some(finish_time) = finished_at.filter(|_| ShadowRecord::is_billable(error.as_deref(), tokens)) {
            self.usage.entry(agent).or_default().add_usage(finish_time, 1, tokens.unwrap_or(0));
        }
    }
}

fn build_checkpoint_path(directory: &DataDirectory) -> PathBuf {
    directory.get_cache_path().join("account-v1.json")
}
