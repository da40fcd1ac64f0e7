//! `cargo xtask lab` and `cargo xtask cluster`: run the suites that need real servers, which `cargo test` ignores, or a
//! cluster for manual testing.

use std::io;

use anyhow::{Result, ensure};
use understudy_test_support::{Cluster, read_text, resolve_project_path};

use crate::cargo::{BinaryDirectory, create_cargo_command, list_file_stems, run_with_inherited_stdio};

/// Runs the ignored tests of `suites`, or of every suite if `suites` is empty.
pub fn run_lab_suites(suites: Vec<String>, test_arguments: &[String]) -> Result<()> {
    let available_suites = list_file_stems(&resolve_project_path("crates/dev/e2e/tests"), |path| {
        path.is_file() && read_text(path).contains("#[ignore")
    })?;
    for suite in &suites {
        ensure!(
            available_suites.contains(suite),
            "unknown suite `{suite}`; expected one of: {}",
            available_suites.join(", ")
        );
    }
    BinaryDirectory::build_debug()?;
    let target_flags =
        if suites.is_empty() { available_suites } else { suites }.into_iter().map(|suite| format!("--test={suite}"));
    let mut test_command = create_cargo_command();
    run_with_inherited_stdio(
        test_command
            .args(["test", "--workspace", "--no-fail-fast"])
            .args(target_flags)
            .args(["--", "--ignored"])
            .args(test_arguments),
    )
}

/// Starts a cluster and keeps it running until a line is read from standard input.
pub fn run_interactive_cluster() -> Result<()> {
    let cluster = Cluster::start();
    println!("export KUBECONFIG={}", cluster.get_kubeconfig_path("admin").display());
    println!("# Its directory also has kubeconfigs for alice, bob and carol, audit.jsonl, faults.json and logs.json.");
    println!("# Press Enter to stop the cluster and remove its directory.");
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}
