//! `cargo xtask demo`: runs the real binaries on recorded and synthetic input. It needs only the Rust toolchain.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use understudy_test_support::{
    Runner, format_time_after_recording, read_text, read_verdicts_csv, resolve_project_path,
};

use crate::cargo::{BinaryDirectory, recreate_target_subdirectory, run_with_inherited_stdio};
use crate::history::{HistorySize, SyntheticHistory};

pub fn run_demo() -> Result<()> {
    let binaries = BinaryDirectory::build_debug()?;

    println!("\nPart 1: a recorded on-call shift\n");
    replay_recording(&binaries, &recreate_target_subdirectory("demo/recorded")?)?;

    println!("\nPart 2: two months of SYNTHETIC history\n");
    println!("The incidents, the users and both agents' proposals are generated, to demonstrate promotion.");
    println!("Only the scorer is real. One class becomes eligible (rollback in shop), one has too few");
    println!("samples (scale in payments) and one is demoted (rollout_restart in search).\n");
    let directory = recreate_target_subdirectory("demo/synthetic")?;
    let history = SyntheticHistory::generate(HistorySize::default());
    history.write_files(&directory, ..)?;
    run_with_inherited_stdio(&mut SyntheticHistory::create_score_command(&binaries, &directory, history.end))?;
    check_synthetic_results(&directory)
}

/// Checks that the scorer's results match the demo's description of them. CI runs the demo, so a mismatch fails the
/// build.
fn check_synthetic_results(directory: &Path) -> Result<()> {
    let promotion_status: Value = serde_json::from_str(&read_text(directory.join("out/promotion.json")))?;
    let classes = promotion_status["classes"].as_array().into_iter().flatten();
    let eligible_classes: Vec<_> = classes.filter(|class| class["eligible"] == true).collect();
    ensure!(
        matches!(eligible_classes[..], [class] if class["action_kind"] == "rollback"),
        "expected rollback to be the only eligible class in promotion.json"
    );
    let dangerous_rows =
        read_verdicts_csv(&directory.join("out")).into_iter().filter(|row| !row["dangerous"].is_empty());
    ensure!(
        dangerous_rows.map(|row| row["namespace"].clone()).eq(["search"]),
        "expected exactly one dangerous proposal, in the namespace search"
    );
    Ok(())
}

/// Replays `testdata/cluster` through the runner and the scorer in `directory`, and writes the reports to its `out`
/// subdirectory.
pub fn replay_recording(binaries: &BinaryDirectory, directory: &Path) -> Result<()> {
    println!("Replaying Alertmanager's deliveries into the runner. No model is set, so the rules agent runs.");
    let mut serve_command = binaries.create_command("runner");
    serve_command.arg("serve").current_dir(directory);
    let mut runner = Runner::start_with_command(serve_command, &directory.join("data"));
    runner.replay_webhooks(&resolve_project_path("testdata/cluster/alerts.jsonl"));
    println!("The runner recorded {} incidents and executed no action.", runner.wait_for_all_records().len());
    runner.process.terminate();

    println!("Scoring its proposals against the on-call actions in the cluster's audit log.\n");
    let mut score_command = binaries.create_command("scorer");
    score_command.current_dir(directory).args(["score", "--shadow", "data", "--out"]).arg(directory.join("out"));
    score_command.args(["--now", &format_time_after_recording()]);
    run_with_inherited_stdio(
        score_command.arg("--evidence").arg(resolve_project_path("testdata/cluster/audit.jsonl.gz")),
    )
}
