//! Builds commands for third-party programs, which must not inherit the runner's credentials.

use std::env;

use tokio::process::Command;

/// Builds a command from `command_line`, a program followed by its arguments, without invoking a shell. The process
/// inherits only `PATH` and the variables named in `pass_env`.
pub(crate) fn build_command(command_line: &[String], pass_env: &[String]) -> Command {
    let mut command = Command::new(command_line.first().map_or_default(String::as_str));
    let variable_names = pass_env.iter().map(String::as_str).chain(["PATH"]);
    command
        .args(command_line.iter().skip(1))
        .env_clear()
        .envs(variable_names.filter_map(|name| Some((name, env::var_os(name)?))));
    command
}
