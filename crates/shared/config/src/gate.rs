//! The `[gate]` table: callers, approvers, timeouts and rate limits.

mod default_value;
mod mode;
mod name;
mod tools;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use self::default_value::get_default_value;
pub use self::mode::ToolMode;
use self::name::is_valid_name;
pub use self::tools::*;
use crate::{SecretSource, validate_url};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateConfig {
    /// The URL of the runner, which serves proposals, incidents and the promotion status. If unset, the gate makes no
    /// writes to a cluster.
    pub runner_url: Option<Url>,
    pub runner_token_file: Option<PathBuf>,
    /// The file that contains the token for reading the ledger and the metrics. That token grants no other access.
    pub ledger_token_file: Option<PathBuf>,
    /// The gate's external URL, which is used to build links.
    pub url: Option<Url>,
    pub webhook_url_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub poll: Duration,
    /// The timeout of one shadow run, read or write attempt.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How long a write remains valid after its diff was computed.
    #[serde(with = "humantime_serde")]
    pub expire_after: Duration,
    /// The hourly write limit of each class.
    pub max_writes_per_hour: u32,
    /// The minimum interval between two writes to the same workload or node.
    #[serde(with = "humantime_serde")]
    pub cool_down: Duration,
    pub proxy: Option<ProxyConfig>,
    pub approvers: BTreeMap<String, ApproverConfig>,
    pub callers: BTreeMap<String, CallerConfig>,
    pub tools: BTreeMap<String, ToolConfig>,
}

impl Default for GateConfig {
    fn default() -> Self {
        Self {
            runner_url: None,
            runner_token_file: None,
            ledger_token_file: None,
            url: None,
            webhook_url_file: None,
            poll: Duration::from_secs(2),
            timeout: Duration::from_secs(15),
            expire_after: Duration::from_mins(30),
            max_writes_per_hour: 5,
            cool_down: Duration::from_mins(10),
            proxy: None,
            approvers: BTreeMap::new(),
            callers: BTreeMap::new(),
            tools: BTreeMap::new(),
        }
    }
}

/// Configures an authenticating proxy, which sends `token` as its credential and the user's name in `user_header`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxyConfig {
    pub token: SecretSource,
    pub user_header: String,
}

/// Configures a user who may approve writes.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApproverConfig {
    /// If unset, the approver can authenticate only through the proxy.
    pub token: Option<SecretSource>,
}

/// Configures an application that calls tools on behalf of an agent. The caller's name is the `agent` of its classes.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallerConfig {
    pub token: SecretSource,
    /// Patterns for the names of the tools that the caller may call. `*` is a wildcard.
    pub tools: Vec<String>,
    /// The `agent_version` of the caller's classes.
    #[serde(default)]
    pub version: String,
    /// Context values that apply to every call. They override the values in the request.
    #[serde(default)]
    pub context: BTreeMap<String, String>,
    #[serde(default = "get_default_value::<600>")]
    pub max_calls_per_hour: u32,
    /// Whether the writes of an autonomous class are applied without a call to `promote`.
    #[serde(default)]
    pub auto_promote: bool,
}

impl GateConfig {
    pub(crate) fn validate(&self) -> Result<(), String> {
        for (prefix, url) in [("runner_", &self.runner_url), ("", &self.url)] {
            url.iter().try_for_each(validate_url).map_err(|message| format!("gate.{prefix}{message}"))?;
        }
        for (key, duration, max_duration) in [
            ("poll", self.poll, Duration::from_mins(1)),
            ("timeout", self.timeout, Duration::from_mins(1)),
            ("expire_after", self.expire_after, Duration::from_hours(7 * 24)),
        ] {
            if duration.is_zero() || duration > max_duration {
                return Err(format!("gate.{key} must be more than zero and at most {}s", max_duration.as_secs()));
            }
        }
        if self.cool_down > Duration::from_hours(7 * 24) {
            return Err("gate.cool_down must be at most 7 days".into());
        }
        if let Some(name) = self.callers.keys().find(|name| !is_valid_name(name)) {
            return Err(format!("gate.callers.{name}: use up to 64 letters, digits, `_` and `-` for its name"));
        }
        let approver_without_token = self.approvers.iter().find(|(_, approver)| approver.token.is_none());
        if let Some((name, _)) = approver_without_token.filter(|_| self.proxy.is_none()) {
            return Err(format!("gate.approvers.{name}: set `token`, or configure [gate.proxy]"));
        }
        let validate_tool = |(name, tool): (&String, &ToolConfig)| {
            tool.validate(name).map_err(|message| format!("gate.tools.{name}: {message}"))
        };
        self.tools.iter().try_for_each(validate_tool)
    }
}
