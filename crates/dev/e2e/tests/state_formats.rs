//! Checks that a scorer state loses nothing when a later build opens it.
//!
//! `scorer-v2-audit` was written by the release that used format version 2. It has audit actions, object states, an HPA
//! link, a sheet, a note, a ruling, a gate's ledger, demotions, a threshold change and `--assume-complete`. `expected`
//! holds that release's reports, and the other files are inputs.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::{TempDir, tempdir};
use understudy_test_support::{
    CommandRunExt, create_tool_command, create_workspace_command, read_text, read_verdicts_csv, resolve_project_path,
    write_file,
};

/// The time of the last run in `scorer-v2-audit`.
const LAST_RUN: &str = "--now 2027-01-09T18:00:00Z";

/// A temporary copy of a sample, which is both the working directory and the output directory of the scorer.
struct SampleCopy(TempDir);

impl SampleCopy {
    fn new(sample: &str) -> Self {
        let copy = Self(tempdir().unwrap());
        create_tool_command("cp")
            .arg("-R")
            .arg(resolve_project_path("testdata/formats").join(sample).join("."))
            .arg(copy.0.path())
            .run();
        write_file(copy.resolve_path("empty.jsonl"), "");
        copy
    }

    fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read_file(&self, name: &str) -> String {
        read_text(self.resolve_path(name))
    }

    /// Runs `scorer` with the whitespace-separated `arguments`, and returns its standard output.
    fn run_scorer(&self, arguments: &str) -> String {
        create_workspace_command("scorer")
            .current_dir(self.0.path())
            .args(arguments.split_whitespace())
            .args(["--out", "."])
            .run()
    }

    fn find_reason(&self, incident_id: &str) -> String {
        read_verdicts_csv(self.0.path()).into_iter().find(|row| row["incident_id"] == incident_id).unwrap()["why"]
            .clone()
    }
}

#[test]
fn migrated_state_gives_reports_of_previous_release() {
    let sample = SampleCopy::new("scorer-v2-audit");
    let demotions = sample.read_file("state/demotions.jsonl");
    // The second run reads the exports again, which must not duplicate anything.
    for evidence in ["", "--evidence audit.jsonl notes.csv"] {
        sample.run_scorer(&format!("score --shadow empty.jsonl {evidence} --config understudy.toml {LAST_RUN}"));
        assert_eq!(sample.read_file("verdicts.csv"), sample.read_file("expected/verdicts.csv"));
        let (report, expected_report) = (sample.read_file("report.md"), sample.read_file("expected/report.md"));
        // Table rows and warnings are data. The headers and the prose may be reworded.
        let is_data =
            |line: &&str| line.starts_with(['|', '>']) && line.contains(|character: char| character.is_ascii_digit());
        assert_eq!(
            Vec::from_iter(report.lines().filter(is_data)),
            Vec::from_iter(expected_report.lines().filter(is_data))
        );
        let metrics = sample.read_file("metrics.prom");
        let counters =
            metrics.lines().filter(|line| line.starts_with("agent_shadow_result_total") && !line.ends_with(" 0"));
        assert_eq!(Vec::from_iter(counters), Vec::from_iter(sample.read_file("expected/counter.prom").lines()));
        assert_eq!(sample.read_file("state/demotions.jsonl"), demotions);
    }
}

#[test]
fn migrated_template_history_identifies_later_rollback() {
    let sample = SampleCopy::new("scorer-v2-audit");
    sample.run_scorer("score --shadow later-shadow.jsonl --evidence later-audit.jsonl --now 2027-01-12");
    assert_eq!(sample.find_reason("incident-9"), "same_action");
}

#[test]
fn migrated_actions_and_notes_follow_later_corrections() {
    let sample = SampleCopy::new("scorer-v2-audit");
    write_file(sample.resolve_path("understudy.toml"), "actors.automation = ['scale-bot']");
    write_file(sample.resolve_path("notes.csv"), "incident,fix\n");
    sample.run_scorer(&format!("score --shadow empty.jsonl --evidence notes.csv --config understudy.toml {LAST_RUN}"));
    assert_eq!(["incident-1", "incident-4"].map(|id| sample.find_reason(id)), ["nobody_acted", "no_coverage"]);
}

#[test]
fn old_state_is_explained_without_modification_and_migrated_by_ruling() {
    let sample = SampleCopy::new("scorer-v2-audit");
    let read_database = || fs::read(sample.resolve_path("state/book.sqlite")).unwrap();
    let original = read_database();
    for incident_id in ["incident-0", "incident-2", "incident-4"] {
        assert!(sample.run_scorer(&format!("explain {incident_id}")).contains("first: agree, by rule same_action"));
    }
    assert!(sample.run_scorer("review").contains("incident-5"));
    assert!(read_database() == original);

    let output = sample.run_scorer("review incident-2 --exclude --reviewer bob --reason drill");
    assert!(output.contains("unscored (excluded), was agree (same_action)"), "{output}");
    assert_eq!(sample.find_reason("incident-1"), "same_action");
}

/// `scorer-v3` holds facts of every kind, from `testdata/cluster`. Its rules digest is not that of this build, so the
/// actions are derived from those facts again.
#[test]
fn version_3_facts_give_same_verdicts_and_keep_their_keys() {
    let sample = SampleCopy::new("scorer-v3");
    create_tool_command("gzip").arg("-d").arg(sample.resolve_path("state/book.sqlite.gz")).run();
    let count_facts = || {
        let connection = Connection::open(sample.resolve_path("state/book.sqlite")).unwrap();
        connection.query_one("SELECT count(*) FROM changes", [], |row| row.get::<_, u32>(0)).unwrap()
    };
    let fact_count = count_facts();
    let read_results = |directory: &str| {
        let rows = read_verdicts_csv(&sample.resolve_path(directory));
        Vec::from_iter(
            rows.into_iter().map(|row| ["incident_id", "why", "human_steps"].map(|column| row[column].clone())),
        )
    };
    for evidence in ["", "--evidence evidence"] {
        sample.run_scorer(&format!("score --shadow empty.jsonl {evidence} {LAST_RUN}"));
        assert_eq!(read_results("."), read_results("expected"));
    }
    assert_eq!(count_facts(), fact_count, "reading the same evidence again should add no facts");
}
