//! The `[agents.NAME]` tables, which define the agents that the runner shadows, and the `[runs]` and `[runbooks]`
//! tables, which apply to every agent.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};
use understudy_core::action::ActionKind;
use url::Url;

use crate::endpoint::validate_command;
use crate::{SecretSource, validate_url};

/// The configured agents, keyed by name. If the map is empty, the built-in `rules` agent runs.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct AgentsConfig(pub BTreeMap<String, AgentConfig>);

/// One `[agents.NAME]` table. Its `kind` key selects the variant.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AgentConfig {
    Rules(RulesAgentConfig),
    Model(ModelAgentConfig),
    Http(RemoteAgentConfig),
    Holmes(RemoteAgentConfig),
    A2a(RemoteAgentConfig),
    Command(CommandAgentConfig),
}

/// Configures the built-in agent that maps alert names to actions.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RulesAgentConfig {
    /// Maps alertname patterns (`*` is a wildcard) to actions. If set, it replaces the built-in table.
    pub table: Option<BTreeMap<String, String>>,
    /// If unset, the agent has no daily run limit, because its runs use no tokens.
    pub limits: Option<AgentLimits>,
}

/// Configures a model that is served by an OpenAI-compatible API and driven by the runner's tool-calling loop.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelAgentConfig {
    pub model: String,
    /// The base URL, without `/chat/completions` or `/responses`. Its query string, such as Azure's `api-version`, is
    /// preserved.
    pub url: Url,
    pub api_key: Option<SecretSource>,
    /// The header whose value is the unprefixed `api_key`. If unset, the key is sent as a bearer token.
    pub api_key_header: Option<String>,
    /// Extra fields for every request body, such as `temperature`, `max_tokens` or `reasoning_effort`.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// Text that is appended to the system prompt.
    #[serde(default)]
    pub instructions: String,
    pub price: Option<TokenPrices>,
    #[serde(default)]
    pub limits: AgentLimits,
}

/// The prices of one million input tokens and one million output tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenPrices {
    pub input: f64,
    pub output: f64,
}

/// Configures an external agent that the runner calls over HTTP.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoteAgentConfig {
    pub url: Url,
    pub api_key: Option<SecretSource>,
    pub api_key_header: Option<String>,
    /// Extra fields for every request body, such as HolmesGPT's `model`.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// The version that the agent's owners declare. The runner cannot detect a change to an external agent's model or
    /// prompt.
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub limits: AgentLimits,
}

/// Configures an external agent that runs as a child process.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandAgentConfig {
    pub command: Vec<String>,
    /// The environment variables that the process inherits in addition to `PATH`.
    #[serde(default)]
    pub pass_env: Vec<String>,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub limits: AgentLimits,
}

/// The per-run and per-day resource limits of one agent.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentLimits {
    /// The maximum number of model calls in one run.
    pub steps: u32,
    pub tokens_per_run: u64,
    /// The maximum size of one request in tokens. The oldest tool results are dropped to stay within it.
    pub tokens_per_request: u64,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub concurrency: usize,
    pub runs_per_day: u64,
    pub tokens_per_day: u64,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self {
            steps: 10,
            tokens_per_run: 100_000,
            tokens_per_request: 30_000,
            timeout: Duration::from_mins(3),
            concurrency: 4,
            runs_per_day: 500,
            tokens_per_day: 10_000_000,
        }
    }
}

/// The `[runs]` table: transcript retention and tracing.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunsConfig {
    /// The retention period of transcripts. If it is zero, no transcripts are written.
    #[serde(with = "humantime_serde")]
    pub keep_transcripts: Duration,
    /// The base URL of an OTLP/HTTP collector, without `/v1/traces`.
    pub otlp_url: Option<Url>,
}

impl Default for RunsConfig {
    fn default() -> Self {
        Self { keep_transcripts: Duration::from_hours(30 * 24), otlp_url: None }
    }
}

/// Maps alertname patterns (`*` is a wildcard) to the team's runbooks.
pub type Runbooks = BTreeMap<String, Runbook>;

/// A runbook, given inline or as a file path.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"a string or { file = "/path" }"#)]
pub enum Runbook {
    Text(String),
    File { file: PathBuf },
}

impl AgentConfig {
    /// Returns the agent's limits. A rules agent without a `limits` key gets the defaults with unlimited
    /// `runs_per_day`.
    pub fn get_limits(&self) -> AgentLimits {
        match self {
            Self::Rules(rules) => {
                rules.limits.unwrap_or(AgentLimits { runs_per_day: u64::MAX, ..AgentLimits::default() })
            }
            Self::Model(ModelAgentConfig { limits, .. })
            | Self::Http(RemoteAgentConfig { limits, .. })
            | Self::Holmes(RemoteAgentConfig { limits, .. })
            | Self::A2a(RemoteAgentConfig { limits, .. })
            | Self::Command(CommandAgentConfig { limits, .. }) => *limits,
        }
    }

    fn validate(&self) -> Result<(), String> {
        self.get_limits().validate()?;
        match self {
            Self::Rules(rules) => rules.table.iter().flatten().try_for_each(|(alert_pattern, action)| {
                RulesAgentConfig::parse_action(action)
                    .map(drop)
                    .map_err(|message| format!("table.{alert_pattern}: {message}"))
            }),
            Self::Model(model) => model.validate(),
            Self::Http(remote) | Self::Holmes(remote) | Self::A2a(remote) => validate_url(&remote.url),
            Self::Command(command) => validate_command(&command.command),
        }
    }
}

impl RulesAgentConfig {
    /// Parses a value of `table`, and returns `None` for `none`. Accepts only the kinds that need no arguments other
    /// than the alert and the replica count.
    pub fn parse_action(text: &str) -> Result<Option<ActionKind>, String> {
        use ActionKind::{Cordon, DeletePod, Drain, Rollback, RolloutRestart, Scale, Uncordon};
        match text.parse() {
            Ok(kind @ (RolloutRestart | Scale | Rollback | DeletePod | Cordon | Uncordon | Drain)) => Ok(Some(kind)),
            _ if text.trim().eq_ignore_ascii_case("none") => Ok(None),
            _ => Err(format!(
                "a rule cannot propose `{text}`; use none, rollout_restart, scale, rollback, delete_pod, cordon, \
                 uncordon or drain"
            )),
        }
    }
}

impl ModelAgentConfig {
    fn validate(&self) -> Result<(), String> {
        let reserved_keys = ["model", "messages", "input", "tools", "stream", "response_format"];
        if let Some(key) = reserved_keys.iter().find(|key| self.body.contains_key(**key)) {
            return Err(format!("body.{key}: the runner sets this; remove it"));
        }
        if self
            .price
            .is_some_and(|price| ![price.input, price.output].iter().all(|value| (0.0..f64::MAX).contains(value)))
        {
            return Err("price: input and output must be non-negative prices per million tokens".into());
        }
        validate_url(&self.url)
    }
}

impl AgentLimits {
    fn validate(&self) -> Result<(), String> {
        let zero_checks = [
            ("steps", self.steps == 0),
            ("tokens_per_run", self.tokens_per_run == 0),
            ("tokens_per_request", self.tokens_per_request == 0),
            ("timeout", self.timeout.is_zero()),
            ("concurrency", self.concurrency == 0),
        ];
        match zero_checks.iter().find(|(_, is_zero)| *is_zero) {
            Some((key, _)) => Err(format!("limits.{key}: must be more than zero")),
            None if self.timeout > Duration::from_hours(24) => Err("limits.timeout: must be at most 24h".into()),
            None => Ok(()),
        }
    }
}

impl AgentsConfig {
    pub(crate) fn validate(&self) -> Result<(), String> {
        self.0
            .iter()
            .try_for_each(|(name, agent)| agent.validate().map_err(|message| format!("agents.{name}.{message}")))
    }
}
