//! The `--model` and `--llm-url` flags, which replace the configured agents with a single one.

use anyhow::{Context, Result, anyhow};
use reqwest::Url;
use understudy_config::{Config, SecretSource, agents, validate_url};

#[derive(Debug, Clone, clap::Args)]
pub struct ModelOverride {
    /// Run only this model: one served at --llm-url, or an agent in the config file. Its API key is read from
    /// UNDERSTUDY_LLM_API_KEY
    #[arg(long, env = "UNDERSTUDY_MODEL", value_name = "NAME")]
    model: Option<String>,
    /// Base URL of an OpenAI-compatible API, such as http://127.0.0.1:11434/v1
    #[arg(long, env = "UNDERSTUDY_LLM_URL", value_name = "URL", requires = "model", hide_env_values = true)]
    llm_url: Option<Url>,
}

impl ModelOverride {
    /// Returns a copy of `config` whose only agent is the one that `--model` selects, or an unchanged copy without that
    /// flag.
    pub fn apply_to_config(&self, config: &Config) -> Result<Config> {
        let mut config = config.clone();
        let Some(name) = &self.model else { return Ok(config) };
        let uses_model = |(_, agent): &(&String, &agents::AgentConfig)| matches!(agent, agents::AgentConfig::Model(candidate) if candidate.model == *name);
        let configured = config.agents.0.get_key_value(name).or_else(|| config.agents.0.iter().find(uses_model));
        let selected_agent = match (configured, &self.llm_url) {
            (Some((name, agents::AgentConfig::Model(model))), Some(url)) => (
                name.clone(),
                agents::AgentConfig::Model(agents::ModelAgentConfig { url: validate_model_url(url)?, ..model.clone() }),
            ),
            (_, Some(url)) => {
                (name.clone(), agents::AgentConfig::Model(build_model_config(name, validate_model_url(url)?)))
            }
            (configured, None) => configured.map(|(name, agent)| (name.clone(), agent.clone())).with_context(|| {
                format!("--model {name} matches no agent in the config file; add --llm-url with the model server's URL")
            })?,
        };
        config.agents.0 = [selected_agent].into();
        Ok(config)
    }
}

fn validate_model_url(url: &Url) -> Result<Url> {
    validate_url(url).map(|()| url.clone()).map_err(|message| anyhow!("--llm-{message}"))
}

fn build_model_config(name: &str, url: Url) -> agents::ModelAgentConfig {
    // `OPENAI_API_KEY` is sent only to api.openai.com.
    let openai_variable = (url.host_str() == Some("api.openai.com")).then_some("OPENAI_API_KEY");
    agents::ModelAgentConfig {
        model: name.into(),
        url,
        api_key: SecretSource::find_variable(["UNDERSTUDY_LLM_API_KEY"].into_iter().chain(openai_variable)),
        api_key_header: None,
        body: Default::default(),
        instructions: String::new(),
        price: None,
        limits: Default::default(),
    }
}
