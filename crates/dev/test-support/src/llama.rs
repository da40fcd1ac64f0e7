//! Runs a real `llama-server`. Its model is too small to diagnose incidents, so it tests only the protocol and the
//! runner's validation and limits.

use crate::{ChildProcess, create_tool_command, get_tools_directory, reserve_address, resolve_project_path};

#[derive(Debug)]
pub struct LlamaServer {
    /// The base URL to pass as `--llm-url`.
    pub url: String,
    pub process: ChildProcess,
}

impl LlamaServer {
    /// Starts the server. The model generates about ten tokens per second until it reaches a token limit, so
    /// `max_reply_tokens` sets that limit for requests that specify none.
    pub fn start(max_reply_tokens: u32) -> Self {
        let address = reserve_address();
        let mut command = create_tool_command("llama-server");
        command.arg("--model").arg(get_tools_directory().join("model.gguf"));
        command.args(["--jinja", "--chat-template-file"]).arg(resolve_project_path("lab/model/tools.jinja"));
        command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        // Use one thread: the workers busy-wait on each other, which is very slow next to a control plane on two cores.
        command.args(["--threads", "1", "--parallel", "1", "--ctx-size", "8192", "--seed", "1"]);
        command.args(["--n-predict", &max_reply_tokens.to_string()]);
        let process = ChildProcess::start_server(command, &format!("http://{address}/health"));
        Self { url: format!("http://{address}/v1"), process }
    }

    /// Returns the `runner serve` flags that select this server.
    pub fn get_runner_flags(&self) -> [&str; 4] {
        ["--model", "smollm2", "--llm-url", &self.url]
    }
}
