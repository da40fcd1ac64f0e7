//! Generates months of synthetic incidents for the demo and the benchmarks. The output is deterministic for a given
//! `HistorySize`.

mod incident;
mod scenarios;
mod workload;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::iter::repeat_n;
use std::ops::RangeBounds;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use chrono::{TimeDelta, TimeZone, Utc};
use fastrand::Rng;
use understudy_test_support::Time;

use self::incident::SyntheticIncident;
use self::scenarios::{IncidentScenario, ModelOutput, NAMESPACES, NamespaceSpec, Remediation};
use self::workload::{SyntheticWorkload, build_heartbeat_event};
use crate::cargo::BinaryDirectory;

const SCENARIO_PERIOD_DAYS: u32 = 60;
const ON_CALL_USERS: [&str; 3] = ["alice@example.com", "bob@example.com", "dana@example.com"];

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct HistorySize {
    /// Number of incidents; above one team's total for the period, more teams are added in separate namespaces
    #[arg(long, default_value_t = HistorySize::default().incidents)]
    pub incidents: usize,
    /// Length of the history in days
    #[arg(long, default_value_t = SCENARIO_PERIOD_DAYS, value_parser = clap::value_parser!(u32).range(i64::from(SCENARIO_PERIOD_DAYS)..))]
    pub days: u32,
}

impl Default for HistorySize {
    /// Returns the size at which one team's scenarios occur for exactly one period.
    fn default() -> Self {
        let scenarios = NAMESPACES.iter().flat_map(|namespace| namespace.scenarios);
        Self { incidents: scenarios.map(|scenario| scenario.incident_count).sum(), days: SCENARIO_PERIOD_DAYS }
    }
}

/// The lines of an output file, each with the time at which it would have been written.
#[derive(Default)]
struct TimestampedLines(Vec<(Time, String)>);

impl TimestampedLines {
    fn add_line(&mut self, time: Time, line: impl Display) {
        self.0.push((time, line.to_string()));
    }

    /// Writes the lines whose time is in `period` to `file`, in chronological order.
    fn write_period(&self, file: File, period: &impl RangeBounds<Time>) -> Result<()> {
        let mut lines: Vec<_> = self.0.iter().filter(|(time, _)| period.contains(time)).collect();
        lines.sort_by_key(|(time, _)| time);
        let mut file = BufWriter::new(file);
        lines.iter().try_for_each(|(_, line)| writeln!(file, "{line}"))?;
        Ok(file.flush()?)
    }
}

pub struct SyntheticHistory {
    start: Time,
    pub end: Time,
    rng: Rng,
    journal: TimestampedLines,
    shadow: TimestampedLines,
    audit: TimestampedLines,
}

pub fn write_history(directory: &Path, size: HistorySize) -> Result<()> {
    let history = SyntheticHistory::generate(size);
    history.write_files(directory, ..)?;
    let now = history.end.to_rfc3339();
    println!("cd {} && scorer score --shadow data --evidence audit.jsonl --out out --now {now}", directory.display());
    Ok(())
}

impl SyntheticHistory {
    pub fn generate(size: HistorySize) -> Self {
        let end = Utc.with_ymd_and_hms(2026, 12, 31, 9, 0, 0).unwrap();
        let start = end - TimeDelta::days(size.days.into());
        let [journal, shadow, audit] = Default::default();
        let mut history = Self { start, end, rng: Rng::with_seed(1), journal, shadow, audit };
        for time in (0..).map(|tick| start + TimeDelta::minutes(5 * tick)).take_while(|time| *time <= end) {
            history.audit.add_line(time, build_heartbeat_event(time));
        }
        let mut remaining_count = size.incidents;
        for (team_index, namespace) in
            (0..).flat_map(|team_index| NAMESPACES.iter().map(move |namespace| (team_index, namespace)))
        {
            if remaining_count == 0 {
                break;
            }
            let mut scenarios = history.build_shuffled_scenarios(namespace, size.days);
            scenarios.truncate(remaining_count);
            remaining_count -= scenarios.len();
            let name = if team_index == 0 { namespace.name.into() } else { format!("{}-{team_index}", namespace.name) };
            history.generate_namespace_incidents(&name, namespace, &scenarios);
        }
        for lines in [&mut history.journal, &mut history.audit] {
            lines.0.retain(|(time, _)| *time <= end);
        }
        history
    }

    /// Writes the lines in `period` to `directory`. The files in `data/` are appended to, as a runner would, unless
    /// `period` has no start bound. `audit.jsonl` is always replaced, as an export would be.
    pub fn write_files(&self, directory: &Path, period: impl RangeBounds<Time>) -> Result<()> {
        fs::create_dir_all(directory.join("data"))?;
        let should_append = period.start_bound() != std::ops::Bound::Unbounded;
        let open_file =
            |name| File::options().create(true).write(true).append(should_append).truncate(!should_append).open(name);
        self.journal.write_period(open_file(directory.join("data/alerts.jsonl"))?, &period)?;
        self.shadow.write_period(open_file(directory.join("data/shadow.jsonl"))?, &period)?;
        self.audit.write_period(File::create(directory.join("audit.jsonl"))?, &period)
    }

    /// Creates the command that scores the output of [`Self::write_files`] in `directory` into its `out` subdirectory.
    pub fn create_score_command(binaries: &BinaryDirectory, directory: &Path, now: Time) -> Command {
        let mut command = binaries.create_command("scorer");
        command.current_dir(directory).args(["score", "--shadow", "data", "--evidence", "audit.jsonl", "--out"]);
        command.arg(directory.join("out")).args(["--now", &now.to_rfc3339()]);
        command
    }

    fn build_shuffled_scenarios(&mut self, namespace: &NamespaceSpec, days: u32) -> Vec<&'static IncidentScenario> {
        let period_count = (days / SCENARIO_PERIOD_DAYS) as usize;
        let mut scenarios: Vec<_> = namespace
            .scenarios
            .iter()
            .flat_map(|scenario| repeat_n(scenario, scenario.incident_count * period_count))
            .collect();
        self.rng.shuffle(&mut scenarios);
        // Move the first false claim to 90% of the sequence, so that the class has many samples when it is demoted.
        if let Some(false_claim_index) =
            scenarios.iter().position(|scenario| matches!(scenario.model_output, ModelOutput::FalseClaim(_)))
        {
            let late_index = scenarios.len() * 9 / 10;
            scenarios.swap(false_claim_index, late_index);
        }
        scenarios
    }

    /// Generates one incident in `namespace` for each of `scenarios`. The history is divided into equal intervals, and
    /// each incident starts at a random time in its own interval.
    fn generate_namespace_incidents(
        &mut self,
        namespace: &str,
        namespace_spec: &NamespaceSpec,
        scenarios: &[&IncidentScenario],
    ) {
        let workload_names = namespace_spec.workloads;
        let mut workloads = workload_names.map(|name| {
            let (workload, creation_event) = SyntheticWorkload::create(namespace, name, self.start);
            self.audit.add_line(self.start, creation_event);
            workload
        });
        let interval_seconds = (self.end - self.start).num_seconds() / scenarios.len() as i64;
        let margin_seconds = TimeDelta::hours(3).num_seconds();
        for (index, scenario) in (0..).zip(scenarios) {
            let start = if namespace_spec.has_open_incident && index + 1 == scenarios.len() as i64 {
                self.end - TimeDelta::minutes(3)
            } else {
                self.start
                    + TimeDelta::seconds(
                        index * interval_seconds + self.rng.i64(margin_seconds..interval_seconds - margin_seconds),
                    )
            };
            let workload_index = self.rng.usize(..workload_names.len());
            self.generate_incident(
                scenario,
                &mut workloads[workload_index],
                workload_names[(workload_index + 1) % workload_names.len()],
                start,
            );
        }
    }

    fn generate_incident(
        &mut self,
        scenario: &IncidentScenario,
        workload: &mut SyntheticWorkload,
        other_workload: &str,
        start: Time,
    ) {
        let mut sample_duration =
            |range: std::ops::Range<i64>| TimeDelta::seconds(self.rng.i64(range.start * 60..range.end * 60));
        let (released_at, remediated_at) = (start - sample_duration(35..90), start + sample_duration(4..26));
        let end = remediated_at + sample_duration(2..9);
        let scaled_back_at = end + sample_duration(60..120);

        let id = format!("{:012x}", self.rng.u64(..1 << 48));
        let incident = SyntheticIncident { id, scenario, workload, other_workload, start };
        self.journal.add_line(start, incident.build_delivery(None));
        self.journal.add_line(end, incident.build_delivery(Some(end)));
        self.shadow.add_line(start, incident.build_rules_record());
        self.shadow.add_line(start, incident.build_model_record(&mut self.rng));

        if scenario.on_call_action == Remediation::Rollback {
            self.audit.add_line(released_at, workload.deploy_release(released_at));
        }
        let actor = scenario.actor.unwrap_or(ON_CALL_USERS[self.rng.usize(..ON_CALL_USERS.len())]);
        workload
            .apply_remediation(remediated_at, actor, scenario.on_call_action)
            .inspect(|entry| self.audit.add_line(remediated_at, entry));
        workload.restore_replica_count(scaled_back_at).inspect(|entry| self.audit.add_line(scaled_back_at, entry));
    }
}
