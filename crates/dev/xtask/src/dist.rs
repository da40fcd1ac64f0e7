//! `cargo xtask dist`: builds the release archive and runs a smoke test on it.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use understudy_test_support::{
    CommandRunExt, create_tool_command, read_verdicts_csv, resolve_project_path, write_file,
};

use crate::cargo::{
    BinaryDirectory, ReleaseArgs, create_cargo_command, recreate_target_subdirectory, run_with_inherited_stdio,
};
use crate::demo::replay_recording;

const PACKAGED_PATHS: [&str; 6] = ["README.md", "LICENSE", "CHANGELOG.md", "understudy.toml", "docs", "deploy"];

pub fn build_release_archive(release_args: ReleaseArgs) -> Result<()> {
    let binaries = release_args.resolve_binaries()?;
    let name = format!("understudy-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let (dist_directory, archive_name) = (recreate_target_subdirectory("dist")?, format!("{name}.tar.gz"));
    stage_release_files(&binaries, &dist_directory.join(&name))?;
    run_with_inherited_stdio(create_tool_command("tar").current_dir(&dist_directory).args([
        "--owner=0",
        "--group=0",
        "-czf",
        &archive_name,
        &name,
    ]))?;
    write_file(
        dist_directory.join("SHA256SUMS"),
        create_tool_command("sha256sum").current_dir(&dist_directory).arg(&archive_name).run(),
    );
    smoke_test_archive(&dist_directory.join(&archive_name))?;
    println!("\nBuilt and tested {}", dist_directory.join(&archive_name).display());
    Ok(())
}

/// Writes the binaries, their shell completions, `DEPENDENCIES.txt` and `PACKAGED_PATHS` to `staging_directory`.
fn stage_release_files(binaries: &BinaryDirectory, staging_directory: &Path) -> Result<()> {
    let (bin_directory, completions_directory) = (staging_directory.join("bin"), staging_directory.join("completions"));
    fs::create_dir_all(&bin_directory)?;
    fs::create_dir_all(&completions_directory)?;
    for name in BinaryDirectory::list_binary_names()? {
        fs::copy(binaries.0.join(&name), bin_directory.join(&name))?;
        let completion_files =
            [("bash", format!("{name}.bash")), ("fish", format!("{name}.fish")), ("zsh", format!("_{name}"))];
        for (shell, file_name) in completion_files {
            write_file(
                completions_directory.join(file_name),
                binaries.create_command(&name).args(["completions", shell]).run(),
            );
        }
    }
    write_file(staging_directory.join("DEPENDENCIES.txt"), format_dependency_list()?);
    run_with_inherited_stdio(
        create_tool_command("cp").arg("-R").args(PACKAGED_PATHS.map(resolve_project_path)).arg(staging_directory),
    )
}

/// Lists every third-party crate that is linked into a binary, one per line, with its licence and repository URL.
fn format_dependency_list() -> Result<String> {
    let package_flags =
        BinaryDirectory::list_binary_names()?.into_iter().map(|name| format!("--package=understudy-{name}"));
    let mut tree = create_cargo_command();
    tree.args(["tree", "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}: {l} {r}"]).args(package_flags);
    let tree = tree.run();
    let third_party_lines = tree.lines().filter(|line| !line.is_empty() && !line.starts_with("understudy-"));
    let lines: BTreeSet<_> =
        third_party_lines.map(|line| format!("{}\n", line.trim_end_matches(" (*)").trim_end())).collect();
    Ok(lines.into_iter().collect())
}

/// Extracts the archive outside the repository and runs its binaries from an empty directory, as a user would.
fn smoke_test_archive(archive_path: &Path) -> Result<()> {
    let (unpack_directory, working_directory) = (tempfile::tempdir()?, tempfile::tempdir()?);
    run_with_inherited_stdio(
        create_tool_command("tar")
            .current_dir(&unpack_directory)
            .args(["--strip-components=1", "-xzf"])
            .arg(archive_path),
    )?;
    replay_recording(&BinaryDirectory(unpack_directory.path().join("bin")), working_directory.path())?;
    let rows = read_verdicts_csv(&working_directory.path().join("out"));
    ensure!(rows.iter().any(|row| row["verdict"] == "agree"), "the extracted binaries produced no `agree` verdict");
    Ok(())
}
