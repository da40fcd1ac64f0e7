//! Loads past incidents from the scorer's verdicts: the actions that resolved them and each agent's proposal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use understudy_core::Time;
use understudy_core::action::Action;
use understudy_core::scoring::{Verdict, VerdictReason, VerdictRow};
use understudy_core::target::Target;
use understudy_storage::{VERDICTS_FILE_NAME, read_verdicts};

use crate::task::AgentTask;
use crate::tools::format_age;

const MAX_SAME_TARGET_INCIDENTS: usize = 3;
const MAX_SAME_ALERT_INCIDENTS: usize = 2;
/// The number of incidents cached per cluster, target and agent. It exceeds the number shown in the prompt, because
/// some may have ended after the current incident started.
const MAX_CACHED_INCIDENTS: usize = 2 * MAX_SAME_TARGET_INCIDENTS;

/// One agent's result on one finished incident. It contains no free text, so log content cannot reach a later prompt
/// through it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PastIncident {
    pub incident_id: String,
    pub cluster: String,
    pub alertname: String,
    pub target: Target,
    pub ended_at: Time,
    /// The actions that on-call took. Empty if the incident ended without any action.
    pub fix: Vec<Action>,
    pub agent: String,
    pub proposal: Option<Action>,
    pub verdict: Verdict,
}

/// A cached view of the scorer's verdicts file.
pub(crate) struct IncidentHistory {
    verdicts_path: PathBuf,
    /// The file's modification time and its incidents. Reloaded when the modification time changes.
    cache: Arc<Mutex<(Option<SystemTime>, Vec<PastIncident>)>>,
}

/// Returns whether the steps in `scored` are known to be what on-call did. A late run invalidates only the proposal.
pub(crate) fn has_known_steps(scored: &VerdictRow) -> bool {
    scored.verdict.is_scored() || scored.why == VerdictReason::Late
}

impl IncidentHistory {
    pub fn new(reports_directory: &Path) -> Self {
        Self { verdicts_path: reports_directory.join(VERDICTS_FILE_NAME), cache: Arc::default() }
    }

    /// Returns the past incidents that are relevant to `task`. If the verdicts cannot be read, it logs a warning and
    /// returns an empty list.
    pub async fn find_relevant_incidents(&self, task: &AgentTask) -> Vec<PastIncident> {
        let (mut cache, path, task) = (self.cache.clone().lock_owned().await, self.verdicts_path.clone(), task.clone());
        let lookup = tokio::task::spawn_blocking(move || {
            let modified_at = path.metadata().and_then(|metadata| metadata.modified()).ok();
            if modified_at != cache.0 {
                let result = load_past_incidents(&path)
                    .inspect_err(|error| tracing::warn!("cannot load past incidents: {error:#}"));
                *cache = (modified_at, result.unwrap_or_default());
            }
            select_relevant_incidents(&cache.1, &task)
        });
        lookup.await.unwrap_or_default()
    }
}

fn load_past_incidents(verdicts_path: &Path) -> Result<Vec<PastIncident>> {
    let mut latest_by_key: HashMap<_, Vec<PastIncident>> = HashMap::new();
    read_verdicts(verdicts_path, None, |row| {
        if let Some(incident) = Some(row).filter(has_known_steps).and_then(build_past_incident) {
            let entries = latest_by_key
                .entry((incident.cluster.clone(), incident.target.clone(), incident.agent.clone()))
                .or_default();
            entries.insert(entries.partition_point(|other| other.ended_at > incident.ended_at), incident);
            entries.truncate(MAX_CACHED_INCIDENTS);
        }
    })?;
    Ok(latest_by_key.into_values().flatten().collect())
}

fn build_past_incident(scored: VerdictRow) -> Option<PastIncident> {
    Some(PastIncident {
        ended_at: scored.ended_at?,
        target: scored.target?,
        fix: scored.steps.iter().map(|step| step.action.clone()).collect(),
        incident_id: scored.incident_id.into(),
        cluster: scored.cluster.into(),
        alertname: scored.alertname.into(),
        agent: scored.agent.into(),
        proposal: scored.proposal,
        verdict: scored.verdict,
    })
}

/// Selects the latest incidents on the target of `task`, followed by those with the same alert name on other targets.
///
/// Only incidents that ended before the alert of `task` started are included. Any other may have been resolved by the
/// action that the agent is expected to propose.
pub(crate) fn select_relevant_incidents(incidents: &[PastIncident], task: &AgentTask) -> Vec<PastIncident> {
    let has_ended =
        |incident: &&PastIncident| incident.incident_id != task.incident_id && incident.ended_at < task.alert.starts_at;
    let is_same_target = |incident: &&PastIncident| {
        incident.cluster == task.cluster
            && task.target.as_ref().is_some_and(|resolved_target| resolved_target.target.matches(&incident.target))
    };
    let (same_target, mut other_targets): (Vec<_>, Vec<_>) =
        incidents.iter().filter(has_ended).partition(is_same_target);
    other_targets.retain(|incident| incident.alertname == task.alert.get_name());
    let take_latest = |mut candidates: Vec<&PastIncident>, max_count| -> Vec<PastIncident> {
        candidates.sort_by_key(|incident| (Reverse(incident.ended_at), &incident.incident_id, &incident.agent));
        candidates
            .chunk_by(|left, right| left.incident_id == right.incident_id)
            .take(max_count)
            .flatten()
            .map(|&incident| incident.clone())
            .collect()
    };
    [take_latest(same_target, MAX_SAME_TARGET_INCIDENTS), take_latest(other_targets, MAX_SAME_ALERT_INCIDENTS)].concat()
}

/// Formats one prompt line per incident. The line includes the proposal of `agent` if it disagreed with on-call.
pub(crate) fn format_history(history: &[PastIncident], agent: &str, now: Time) -> String {
    let format_incident = |agent_entries: &[PastIncident]| {
        let incident = &agent_entries[0];
        let steps: Vec<_> = incident.fix.iter().map(Action::to_string).collect();
        let resolution = if steps.is_empty() {
            "ended with nobody acting".into()
        } else {
            format!("fixed by {}", steps.join(", then "))
        };
        let disagreement = agent_entries
            .iter()
            .find(|entry| entry.agent == agent && entry.verdict.is_scored() && entry.verdict != Verdict::Agree);
        let disagreement = disagreement.map(|entry| {
            let proposed = entry.proposal.as_ref().map_or("nothing".into(), Action::to_string);
            format!(" You proposed {proposed}, which was scored `{}`.", entry.verdict)
        });
        format!(
            "- {} ago, {:?} on {}: {resolution}.{}\n",
            format_age(incident.ended_at, now),
            incident.alertname,
            incident.target,
            disagreement.unwrap_or_default()
        )
    };
    history.chunk_by(|left, right| left.incident_id == right.incident_id).map(format_incident).collect()
}
