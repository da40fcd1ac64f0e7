//! Builds and locates the workspace binaries, and manages subdirectories of `target`.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use understudy_test_support::{create_tool_command, resolve_project_path};

/// A directory that contains the workspace binaries.
pub struct BinaryDirectory(pub PathBuf);

#[derive(clap::Args)]
pub struct ReleaseArgs {
    /// Use the binaries in this directory, such as those of another version, instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

impl ReleaseArgs {
    /// Returns the directory given by `--binaries`. Without that flag, builds the release profile.
    pub fn resolve_binaries(self) -> Result<BinaryDirectory> {
        match self.binaries {
            Some(directory) => Ok(BinaryDirectory(path::absolute(directory)?)),
            None => BinaryDirectory::build_profile("release", &["--release", "--locked"]),
        }
    }
}

impl BinaryDirectory {
    pub fn build_debug() -> Result<Self> {
        // `--examples` resolves features as `cargo test --workspace` does, so the two share one build of dependencies.
        Self::build_profile("debug", &["--examples"])
    }

    fn build_profile(profile: &str, flags: &[&str]) -> Result<Self> {
        let binary_flags = Self::list_binary_names()?.into_iter().map(|name| format!("--bin={name}"));
        run_with_inherited_stdio(create_cargo_command().args(["build", "--workspace"]).args(binary_flags).args(flags))?;
        Ok(Self(find_target_directory()?.join(profile)))
    }

    /// Returns the binary names, sorted. Each package in the repository root builds one binary, named after its
    /// directory.
    pub fn list_binary_names() -> Result<Vec<String>> {
        list_file_stems(&resolve_project_path(""), |path| path.join("src/main.rs").exists())
    }

    pub fn create_command(&self, name: &str) -> Command {
        create_tool_command(self.0.join(name))
    }
}

pub fn create_cargo_command() -> Command {
    let mut command = Command::new(env!("CARGO"));
    // These variables describe xtask's own package, and some build scripts rerun whenever they change.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.current_dir(resolve_project_path(""));
    command
}

/// Runs `command` without capturing its output, and returns an error if it fails.
pub fn run_with_inherited_stdio(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed with {status}");
    Ok(())
}

/// Returns the sorted file stems of the entries of `directory` that satisfy `predicate`.
pub fn list_file_stems(directory: &Path, predicate: impl Fn(&Path) -> bool) -> Result<Vec<String>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let stems = paths.iter().filter(|path| predicate(path)).filter_map(|path| path.file_stem());
    let mut names: Vec<_> = stems.map(|stem| stem.display().to_string()).collect();
    names.sort();
    Ok(names)
}

/// Deletes `target/NAME` if it exists, creates it empty and returns its path.
pub fn recreate_target_subdirectory(name: &str) -> Result<PathBuf> {
    let directory = find_target_directory()?.join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    Ok(directory)
}

fn find_target_directory() -> Result<PathBuf> {
    Ok(env::current_exe()?
        .ancestors()
        .nth(2)
        .context("the xtask executable is not inside a Cargo target directory")?
        .into())
}
