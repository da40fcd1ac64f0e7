//! Runs an agent as a subprocess, which reads the incident from standard input and writes its proposal to standard
//! output.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use understudy_config::agents as config;

use crate::credentials::CredentialMasker;
use crate::http::{MAX_RESPONSE_BYTES, format_excerpt};
use crate::process;

/// Kills the subprocess's process group when dropped, so that no descendant outlives the run.
struct ProcessGroupGuard(Option<Pid>);

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| killpg(leader, Signal::SIGKILL));
    }
}

/// Runs `program` with `incident` as input and returns its standard output with credentials masked.
pub(super) async fn run_command(program: &config::CommandAgentConfig, incident: &Value) -> Result<String> {
    // An empty `HOME` prevents the program from finding `~/.kube/config` and cloud credentials by default.
    let home_directory = tempfile::tempdir().context("cannot create a temporary home directory for the agent")?;
    let mut command = process::build_command(&program.command, &program.pass_env);
    if !program.pass_env.iter().any(|name| name == "HOME") {
        command.env("HOME", home_directory.path());
    }
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot start {:?}", program.command[0]))?;
    let group_guard = ProcessGroupGuard(child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let write_input = async {
        // Ignore write errors, because a program may exit without reading its input.
        let _ = stdin.context("the agent's stdin is not piped")?.write_all(format!("{incident}\n").as_bytes()).await;
        Ok(())
    };
    // Kill the group when the program exits, because remaining descendants would keep the pipes open.
    let wait_for_exit = async { Ok(child.wait().await.inspect(|_| drop(group_guard))?) };
    let ((), status, output, stderr_text) =
        tokio::try_join!(write_input, wait_for_exit, read_pipe(stdout), read_pipe(stderr))?;
    let masker = CredentialMasker::new(None, &program.pass_env);
    let stderr_text = understudy_redact::redact_text(&masker.mask_error(&stderr_text)).into_owned();
    let stderr_tail = &stderr_text[stderr_text.ceil_char_boundary(stderr_text.len().saturating_sub(300))..];
    ensure!(status.success(), "the agent failed with {status}: {}", format_excerpt(stderr_tail));
    Ok(masker.mask_response(&output))
}

async fn read_pipe(pipe: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    pipe.context("the agent's output is not piped")?
        .take(MAX_RESPONSE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .await?;
    ensure!(bytes.len() <= MAX_RESPONSE_BYTES, "the agent's output is larger than 8 MiB");
    Ok(String::from_utf8_lossy_owned(bytes))
}
