//! External agents, which use their own tools and models. The runner sends the incident and validates the output.

mod a2a;
mod command;
mod holmes;
mod output;
mod remote;

use anyhow::Result;
use serde_json::{Value, json};
use understudy_config::agents as config;
use understudy_core::agent_output::{self, AgentOutput};

use self::output::parse_agent_output;
pub(crate) use self::remote::RemoteAgent;
use crate::http;
use crate::prompt::{self, INSTRUCTIONS};
use crate::run::RunContext;

pub(crate) enum ExternalAgent {
    Http(RemoteAgent),
    Holmes(RemoteAgent),
    A2a(RemoteAgent),
    Command(config::CommandAgentConfig),
}

impl ExternalAgent {
    /// Returns the value that is hashed into the agent's version.
    pub fn build_version_input(&self) -> Value {
        let settings = match self {
            Self::Http(remote) | Self::Holmes(remote) | Self::A2a(remote) => remote.build_version_input(),
            Self::Command(program) => json!([program.command, program.version]),
        };
        json!([settings, INSTRUCTIONS, agent_output::build_output_schema()])
    }

    pub async fn propose_action(&self, run: &mut RunContext<'_>) -> Result<AgentOutput> {
        let prompt = prompt::build_prompt(run).await;
        run.push_message(json!({"role": "user", "content": prompt}));
        run.record_direct_cluster_access();
        match self {
            Self::Holmes(remote) => holmes::request_proposal(remote, &prompt, run).await,
            Self::A2a(remote) => a2a::request_proposal(remote, &prompt, run).await,
            Self::Http(remote) => {
                let body = remote.merge_configured_fields(build_incident_payload(run, &prompt));
                let request = http::get_client()?.post(remote.endpoint().url().clone()).json(&body).build()?;
                let response = remote.endpoint().send_request(request, run.deadline()).await?;
                parse_agent_output(&response, run)
            }
            Self::Command(program) => {
                let output = command::run_command(program, &build_incident_payload(run, &prompt)).await?;
                parse_agent_output(&output, run)
            }
        }
    }
}

/// Builds the JSON payload that `http` and `command` agents receive.
fn build_incident_payload(run: &RunContext, prompt: &str) -> Value {
    let mut payload = json!(run.task());
    payload["v"] = 1.into();
    payload["instructions"] = INSTRUCTIONS.into();
    payload["briefing"] = prompt.into();
    payload["schema"] = agent_output::build_output_schema();
    payload
}
