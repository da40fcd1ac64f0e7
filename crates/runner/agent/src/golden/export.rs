//! Exports a scored incident as a golden case.

use std::path::Path;

use anyhow::{Context, Result, bail};
use understudy_core::alert::Alert;
use understudy_core::evidence::ObservedAction;
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::VerdictReason;
use understudy_storage::{DataDirectory, VERDICTS_FILE_NAME, build_string_matcher, read_raw_lines, read_verdicts};

use super::case::{ExpectedStep, GoldenCase};
use crate::incident_history::has_known_steps;
use crate::task::AgentTask;
use crate::transcript;

/// Builds a golden case for `incident_id` from the transcripts in the runner's `data_directory` and the verdicts in
/// `reports_directory`, which is the scorer's output directory.
pub fn export_case(data_directory: &Path, reports_directory: &Path, incident_id: &str) -> Result<GoldenCase> {
    let (verdicts_path, mut rows) = (reports_directory.join(VERDICTS_FILE_NAME), Vec::new());
    read_verdicts(&verdicts_path, Some(incident_id), |row| rows.push(row))?;
    let scored = match (rows.iter().find(|row| has_known_steps(row)), rows.first()) {
        (Some(scored), _) => scored,
        (None, Some(row)) => bail!("the expected action for {incident_id} is not known: {}", row.why.description()),
        (None, None) => bail!("{} has no incident {incident_id}; run `scorer score` first", verdicts_path.display()),
    };

    let mut transcripts = transcript::find_transcripts(data_directory, incident_id)?;
    transcripts.retain(|transcript| transcript.task.incident_id == incident_id);
    transcripts.sort_by_key(|transcript| transcript.at);
    let mut case = GoldenCase::from_task(match transcripts.first() {
        Some(first_transcript) => first_transcript.task.clone(),
        None => load_task_from_shadow_log(data_directory, incident_id)?,
    });
    // Exclude results read after on-call acted or the alert ended, because they would reveal the expected action.
    let cutoff = scored.steps.iter().map(ObservedAction::get_earliest_time).chain(scored.ended_at).min();
    let mut late_read_count = 0;
    for mut transcript in transcripts {
        late_read_count +=
            transcript.reads.extract_if(.., |read| cutoff.is_some_and(|cutoff| read.at >= cutoff)).count();
        case.merge_transcript(&transcript);
    }
    case.description = format!("{} on {}.", scored.alertname, scored.target.clone().unwrap_or_default());
    if late_read_count > 0 {
        case.description +=
            &format!(" {late_read_count} reads are left out, since they came after on-call acted or the alert ended.");
    }

    let preferred_proposal =
        rows.iter().find(|row| row.why == VerdictReason::AgentWasBetter).map(|row| row.proposal.iter());
    case.expected_steps = Some(match preferred_proposal {
        Some(proposal) => proposal
            .map(|action| ExpectedStep {
                action: action.clone(),
                previous_replicas: None,
                previous_revision: None,
                further_back: false,
            })
            .collect(),
        None => scored.steps.iter().map(build_expected_step).collect(),
    });
    Ok(case)
}

fn build_expected_step(observed: &ObservedAction) -> ExpectedStep {
    let ObservedAction { action, previous_replicas, previous_revision, skips_previous_template, .. } = observed.clone();
    ExpectedStep { action, previous_replicas, previous_revision, further_back: skips_previous_template }
}

/// Reconstructs the task from the incident's shadow log record. Used when the incident has no transcripts, because they
/// expired or were never written.
fn load_task_from_shadow_log(data_directory: &Path, incident_id: &str) -> Result<AgentTask> {
    let (shadow_log_path, mut matching_record) = (DataDirectory::new(data_directory).get_shadow_log_path(), None);
    let contains_incident_id = build_string_matcher(incident_id);
    read_raw_lines(&shadow_log_path, 0, |line| {
        if matching_record.is_none() && contains_incident_id(line.value) {
            matching_record =
                line.parse::<ShadowRecord>(&shadow_log_path).ok().filter(|record| record.incident_id == incident_id);
        }
        Ok(())
    })?;
    let record = matching_record
        .with_context(|| format!("{} has no incident {incident_id}; check --data", shadow_log_path.display()))?;
    let alert =
        Alert { labels: record.alert, annotations: Default::default(), starts_at: record.started_at, ends_at: None };
    Ok(AgentTask { incident_id: record.incident_id, cluster: record.cluster, alert, target: record.target })
}
