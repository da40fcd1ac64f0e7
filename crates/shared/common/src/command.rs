//! Command-line support for all binaries: shell completions and exit codes. The exit code is 0 for success, 1 for a
//! failure and 2 for invalid usage or config.

use std::io::{self, Write};
use std::process::ExitCode;

use understudy_core::escape::escape_text;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    /// Writes the completion script of the command `C` to standard output.
    pub fn print_script<C: clap::CommandFactory>(self) -> io::Result<()> {
        let (mut command, mut script) = (C::command(), Vec::new());
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        io::stdout().write_all(&script)
    }
}

/// Wraps an error that a retry cannot fix, because the user has to change a flag or a file. It yields exit code 2.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct UsageError(anyhow::Error);

/// Wraps `error` in a [`UsageError`]. Pass this function to `map_err`.
pub fn to_usage_error(error: impl Into<anyhow::Error>) -> anyhow::Error {
    UsageError(error.into()).into()
}

/// Prints the error in `result`, if any, with its causes, and returns the process's exit code.
pub fn report_result(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // A broken pipe is not a failure: the reader of standard output, such as `head`, exited early.
        if error.downcast_ref::<io::Error>().is_some_and(|io_error| io_error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "error: {}", escape_text(&format!("{error:#}")));
        let is_usage_error = error.is::<UsageError>() || error.is::<understudy_config::Error>();
        ExitCode::from(if is_usage_error { 2 } else { 1 })
    })
}
