//! Loads and validates `understudy.toml`, the optional config file that all binaries share. Unknown keys are errors.

pub mod agents;
mod endpoint;
pub mod gate;
pub mod gitops;
pub mod runner;
pub mod scorer;
mod secret;
pub mod tools;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use understudy_core::VerdictRules;
use understudy_core::actor::ActorRules;
use understudy_core::danger::DangerRules;
use understudy_core::incident::IncidentRules;
use understudy_core::promotion::{Promotion, PromotionRules};
use understudy_core::scoring::ScoringRules;

pub use crate::endpoint::validate_url;
pub use crate::secret::SecretSource;

/// The contents of `understudy.toml`. Each field is one top-level table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub runner: runner::RunnerConfig,
    pub incidents: IncidentRules,
    pub agents: agents::AgentsConfig,
    pub runs: agents::RunsConfig,
    pub runbooks: agents::Runbooks,
    pub tools: tools::AgentToolsConfig,
    pub actors: ActorRules,
    pub gitops: gitops::GitopsConfig,
    pub scorer: scorer::ScorerConfig,
    pub scoring: ScoringRules,
    pub danger: DangerRules,
    pub promotion: PromotionRules,
    pub promote: Vec<Promotion>,
    pub gate: gate::GateConfig,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the config file {}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: {message}", path.display())]
    Invalid { path: PathBuf, message: String },
}

impl Config {
    /// Reads and validates the file at `path`. Returns the default config if `path` is `None`.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = read_text(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        Self::parse(&text).map_err(|message| Error::Invalid { path: path.into(), message })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut config: Self = toml::from_str(text).map_err(|error| format_error_without_excerpt(&error))?;
        for entry in &mut config.promote {
            entry.cluster = config.incidents.resolve_cluster(&entry.cluster).into();
        }
        config.validate().map(|()| config)
    }

    /// Sets `runner.cluster` to the canonical name of the cluster `flag`, or of the configured cluster if `flag` is
    /// `None`.
    pub fn set_cluster(&mut self, flag: Option<&str>) {
        self.runner.cluster = self.incidents.resolve_cluster(flag.unwrap_or(&self.runner.cluster)).into();
    }

    pub fn get_rules(&self) -> VerdictRules<'_> {
        VerdictRules { incidents: &self.incidents, scoring: &self.scoring, danger: &self.danger }
    }

    /// Checks the constraints that the types cannot express. Each error message names the key and how to fix it.
    fn validate(&self) -> Result<(), String> {
        self.runner.validate()?;
        self.incidents.validate()?;
        self.agents.validate()?;
        self.tools.validate()?;
        self.gitops.validate()?;
        self.gate.validate()?;
        self.promotion.validate()
    }
}

/// Reads `path` as UTF-8, or as UTF-16 if it starts with that byte order mark.
fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(fs::File::open(path)?))
}

/// Formats the position and message of `error` without the source excerpt, because errors are logged and the line may
/// contain a pasted secret.
fn format_error_without_excerpt(error: &toml::de::Error) -> String {
    let full_message = error.to_string();
    match full_message.lines().next().filter(|_| error.span().is_some()) {
        Some(position) => format!("{position}: {}", error.message()),
        None => full_message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_labels_are_validated() {
        let parse_entry = |keys: &str| Config::parse(&format!("[[incidents.target_labels]]\n{keys}"));
        let config = parse_entry("workload_label = 'component'\nnamespace = 'shop'\nkind = 'Deployment'").unwrap();
        assert_eq!(config.incidents.target_labels[0].workload_label, "component");
        for (keys, expected) in [
            ("namespace = 'shop'", "missing field `workload_label`"),
            ("workload_label = ''", "must not be empty"),
            ("workload_label = 'a'\nnamespace = 'b'\nnamespace_label = 'c'", "not both"),
            ("workload_label = 'a'\nnamespace = 'Shop'", "not a valid `namespace`"),
            ("workload_label = 'a'\nkind = 'Secret'", "not a supported `kind`"),
        ] {
            let message = parse_entry(keys).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn parse_error_reports_line_number_and_omits_secret() {
        for (line, expected) in [
            ("token = 'hunter2'", "expected a secret reference"),
            ("password = 'hunter2'", "unknown field `password`"),
            ("token = hunter2", "must be quoted"),
        ] {
            let message = Config::parse(&format!("[gate.approvers.alice]\n{line}")).unwrap_err();
            assert!(
                message.contains("line 2") && message.contains(expected) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
