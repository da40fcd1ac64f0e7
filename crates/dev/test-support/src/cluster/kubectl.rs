//! Runs kubectl as one of the users of a test cluster.

use std::path::Path;
use std::process::Command;

use super::credentials;
use crate::create_tool_command;

pub fn create_kubectl_command(directory: &Path, user: &str) -> Command {
    let mut command = create_tool_command("kubectl");
    command.env("KUBECONFIG", credentials::get_kubeconfig_path(directory, user)).env("HOME", directory);
    command
}
