//! Locates programs and runs them to completion.

use std::env;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

/// Prefixes of the environment variables that child processes do not inherit, so that a developer's settings cannot
/// point a test at a real cluster, model or collector.
const REMOVED_ENV_PREFIXES: [&str; 6] = ["KUBE", "HELM_", "UNDERSTUDY_", "OPENAI_", "OTEL_", "RUST_LOG"];

/// Creates a command for the workspace binary `name`, from the same build as the current executable.
pub fn create_workspace_command(name: &str) -> Command {
    let current_executable = env::current_exe().expect("failed to get the path of the current executable");
    // A test executable is in `build/PACKAGE/HASH/out`, relative to the directory that holds the binaries.
    let binary_path = current_executable
        .ancestors()
        .skip(1)
        .take(5)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    create_tool_command(
        binary_path
            .unwrap_or_else(|| panic!("`{name}` is not built; use `cargo test --workspace` or `cargo xtask lab`")),
    )
}

/// Creates a command for `program`, without the variables that match `REMOVED_ENV_PREFIXES`. Programs installed by
/// `.ci/install` take precedence over those on `PATH`.
pub fn create_tool_command(program: impl Into<PathBuf>) -> Command {
    let mut command = Command::new(program.into());
    let tool_directories = ["bin", "python/bin"].map(|directory| get_tools_directory().join(directory));
    let inherited_path = env::var_os("PATH").unwrap_or_default();
    command.env(
        "PATH",
        env::join_paths(tool_directories.into_iter().chain(env::split_paths(&inherited_path)))
            .expect("failed to join the PATH entries"),
    );
    for (name, _) in env::vars_os() {
        if REMOVED_ENV_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Returns the directory in which `.ci/install` installs programs. `lab/tools.sh` computes the same path.
pub fn get_tools_directory() -> PathBuf {
    let read_path_variable = |name| env::var_os(name).map(PathBuf::from);
    let get_cache_directory =
        || read_path_variable("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    read_path_variable("LAB_TOOLS").unwrap_or_else(|| get_cache_directory().join("understudy-tools"))
}

/// Extends [`Command`] with methods that run it to completion and capture its output.
pub trait CommandRunExt {
    /// Runs the command and returns its standard output. Panics with both output streams if it fails.
    #[track_caller]
    fn run(&mut self) -> String {
        self.try_run().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Runs the command and returns its standard output. If it fails, the error holds the command line, the exit status
    /// and both output streams.
    fn try_run(&mut self) -> Result<String, String>;

    /// Supplies `text` as the command's standard input.
    fn set_stdin_text(&mut self, text: &str) -> &mut Self;
}

impl CommandRunExt for Command {
    fn try_run(&mut self) -> Result<String, String> {
        let output = self.output().unwrap_or_else(|error| panic_on_spawn_error(self, &error));
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if output.status.success() {
            return Ok(stdout.into());
        }
        let arguments: Vec<_> = self.get_args().collect();
        Err(format!("{} {arguments:?} failed with {}\n{stdout}{stderr}", self.get_program().display(), output.status))
    }

    fn set_stdin_text(&mut self, text: &str) -> &mut Self {
        let mut file = tempfile::tempfile().expect("failed to create a temporary file");
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).expect("failed to write the standard input file");
        self.stdin(file)
    }
}

pub(crate) fn panic_on_spawn_error(command: &Command, error: &std::io::Error) -> ! {
    panic!(
        "cannot start {}: {error}; run .ci/install to install the required programs",
        command.get_program().display()
    )
}
