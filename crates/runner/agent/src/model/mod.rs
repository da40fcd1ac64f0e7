//! The model backend: sends the prompt, executes the model's tool calls in a loop and validates its proposal.

mod completion;
mod conversation;
mod errors;
#[cfg(test)]
mod fuzz;
mod provider;
mod responses;

use anyhow::Result;
use serde_json::{Value, json};
use understudy_config::agents as config;
use understudy_core::agent_output::AgentOutput;

use self::conversation::Conversation;
use self::provider::ModelProvider;
use crate::prompt::{self, FINAL_CALL_INSTRUCTION};
use crate::run::RunContext;
use crate::tools::ToolDefinition;

pub(crate) struct ModelAgent {
    config: config::ModelAgentConfig,
    provider: ModelProvider,
}

impl ModelAgent {
    pub fn new(config: config::ModelAgentConfig) -> Result<Self> {
        Ok(Self { provider: ModelProvider::new(&config)?, config })
    }

    /// Returns the value that is hashed into the agent's version.
    pub fn build_version_input(&self) -> Value {
        json!([self.config.model, self.config.body, self.build_system_prompt(), ToolDefinition::build_proposal_tool()])
    }

    fn build_system_prompt(&self) -> String {
        let custom_instructions = understudy_redact::redact_text(&self.config.instructions);
        [prompt::INSTRUCTIONS, FINAL_CALL_INSTRUCTION, &custom_instructions].join("\n").trim_end().into()
    }

    pub async fn propose_action(&self, run: &mut RunContext<'_>) -> Result<AgentOutput> {
        let prompt = prompt::build_prompt(run).await;
        self.run_conversation(run, prompt).await
    }

    /// Runs a conversation that starts with `initial_prompt` until the model returns a valid proposal.
    pub async fn run_conversation(&self, run: &mut RunContext<'_>, initial_prompt: String) -> Result<AgentOutput> {
        let tools = run.list_tools().await;
        run.push_message(json!({"role": "system", "content": self.build_system_prompt()}));
        run.push_message(json!({"role": "user", "content": initial_prompt}));
        Conversation::new(&self.config, &self.provider, run, tools).run_tool_loop().await
    }
}
