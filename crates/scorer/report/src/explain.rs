//! Renders the output of `scorer explain`: one incident's timeline, with all the evidence behind its verdicts.

use std::io::{self, Write};

use understudy_core::Time;
use understudy_core::escape::escape_line;
use understudy_core::kubernetes::Kind;
use understudy_core::scoring::{CoverageLevel, GroundTruth, IncidentRecords, VerdictReason, VerdictRow};
use understudy_core::target::IncidentTarget;

/// Writes the timeline, coverage, flags and verdicts of one incident. `rows` must be in the order of the incident's
/// agent records.
pub fn write_explanation(
    incident_records: &IncidentRecords,
    ground_truth: Option<&GroundTruth>,
    rows: &[VerdictRow],
    writer: &mut impl Write,
) -> io::Result<()> {
    let incident = &incident_records.incident;
    let target = rows
        .first()
        .and_then(|row| row.target.as_ref())
        .or(incident_records.get_target().map(|found_target| &found_target.target));
    let target = target.map_or("no workload".into(), ToString::to_string);
    let cluster = if incident.cluster.is_empty() { String::new() } else { format!(" in {}", incident.cluster) };
    let mut lines =
        vec![format!("Incident {}: {} on {target}{cluster}", incident.id, incident.alertname), String::new()];

    let mut events = collect_timeline_events(incident_records, ground_truth, rows);
    events.sort_by_key(|(at, ..)| *at);
    lines.extend(events.iter().map(|(at, category, text)| format!("{}  {category:<8} {text}", at.format("%F %TZ"))));
    if let Some(ground_truth) = ground_truth {
        let note_actions = ground_truth
            .notes
            .iter()
            .map(|note| (note, note.action.as_ref().map_or("nothing", |action| action.kind.as_str())));
        lines.extend(note_actions.map(|(note, action)| format!("A note says: {action} [notes{}]", note.origin)));
        lines.push(String::new());
        lines.push(format!("Coverage: {}.", describe_coverage(incident_records, ground_truth)));
        if ground_truth.has_uncovered_secret {
            lines.push("Secrets: the pods use one, and only an audit log would show a write to it.".into());
        }
        lines.extend(incident_records.get_target().into_iter().flat_map(format_graph_lines));
        lines.extend(ground_truth.flags.iter().map(|flag| format!("Flag {flag}: {}.", flag.description())));
    }
    lines.extend(rows.iter().flat_map(format_verdict_lines));
    lines.extend(rows.is_empty().then(|| "No agent has a record of it yet.".into()));
    lines.iter().try_for_each(|line| writeln!(writer, "{}", escape_line(line)))
}

/// Lists the related objects of `incident_target` other than its pods, and its dependencies.
fn format_graph_lines(incident_target: &IncidentTarget) -> impl Iterator<Item = String> {
    let objects = incident_target.related.iter().filter(|object| object.kind != Kind::Pod.as_str());
    let related = Vec::from_iter(objects.map(|object| format!("{} {}", object.kind, object.name)));
    let dependencies = Vec::from_iter(incident_target.get_dependencies().iter().map(ToString::to_string));
    let lists =
        [("Related", related), ("Dependencies", dependencies)].into_iter().filter(|(_, names)| !names.is_empty());
    lists.map(|(title, names)| format!("{title}: {}.", names.join(", ")))
}

/// Returns the timeline's events as `(time, category, description)`, unsorted.
fn collect_timeline_events(
    incident_records: &IncidentRecords,
    ground_truth: Option<&GroundTruth>,
    rows: &[VerdictRow],
) -> Vec<(Time, &'static str, String)> {
    let mut events = Vec::new();
    for episode in &incident_records.incident.episodes {
        let name = &episode.alertname;
        events.push((episode.first_start, "alert", format!("{name} began")));
        events.extend(
            (episode.last_start > episode.first_start)
                .then(|| (episode.last_start, "alert", format!("{name} began again"))),
        );
        events.extend(episode.get_resolution_time().map(|end| (end, "alert", format!("{name} resolved"))));
    }
    if let Some(row) = rows.first().filter(|row| !incident_records.journaled || row.why == VerdictReason::NoEndSeen) {
        events.extend(row.ended_at.map(|end| (end, "alert", "the incident's window closed".into())));
    }
    for (row, record) in rows.iter().zip(&incident_records.records) {
        events.extend(record.last_read_at.map(|at| (at, "agent", format!("{} last read the cluster", row.agent))));
        events.push((row.proposed_at.unwrap_or(row.started_at), "agent", row.format_agent_output().to_string()));
    }
    if let Some(ground_truth) = ground_truth {
        events.extend(ground_truth.steps.iter().map(|step| (step.at, "on-call", step.to_string())));
        events.extend(
            ground_truth
                .ignored
                .iter()
                .map(|(write, reason)| (write.at, "ignored", format!("{write}: {}", reason.description()))),
        );
    }
    events
}

fn describe_coverage(incident_records: &IncidentRecords, ground_truth: &GroundTruth) -> &'static str {
    match ground_truth.coverage_level {
        CoverageLevel::Full if incident_records.assumed_complete => "assumed complete because of --assume-complete",
        CoverageLevel::Full => "the evidence spans the whole incident",
        CoverageLevel::Inferred => "spanned only by evidence that misses some kinds of action",
        CoverageLevel::Incomplete => "the evidence does not span the whole incident",
    }
}

fn format_verdict_lines(row: &VerdictRow) -> Vec<String> {
    let mut lines = vec![format!("{}: {}, by rule {}: {}.", row.agent, row.verdict, row.why, row.why.description())];
    lines.extend(row.why.get_remediation_hint().map(|hint| format!("  To score such incidents: {hint}.")));
    lines.extend(row.dangerous.map(|danger| format!("  Dangerous, by rule {danger}: {}.", danger.description())));
    lines.extend(row.reviews.iter().map(|review| format!("  On {}, {review}", review.at.date_naive())));
    lines.extend(row.original.map(|reason| format!("  Before review: {}, by rule {reason}.", reason.to_verdict())));
    lines
}
