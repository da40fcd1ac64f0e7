//! The `[runner]` table: the HTTP server, its limits and the cluster watcher.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunnerConfig {
    /// The cluster name for alerts that have no cluster label, and for the watcher's records.
    pub cluster: String,
    /// The file that contains the token that clients must send.
    pub token_file: Option<PathBuf>,
    /// The scorer's `--out` directory. If set, the runner serves the reports and metrics in it.
    pub reports: Option<PathBuf>,
    pub max_body_mib: usize,
    /// The maximum number of queued incidents for each agent. When the queue is full, the least urgent one is skipped.
    pub queue_length: usize,
    /// How long shutdown waits for running agents. Unfinished runs are repeated after the next start.
    #[serde(with = "humantime_serde")]
    pub shutdown_grace: Duration,
    /// The Alertmanager to poll for firing alerts, in order to close incidents whose `resolved` notification was
    /// suppressed by a silence.
    pub alertmanager_url: Option<Url>,
    pub alertmanager_token_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub alertmanager_poll: Duration,
    /// Whether to record changes to the cluster, if a cluster is configured.
    pub watch: bool,
    /// The namespaces to watch. An empty list watches the entire cluster.
    pub watch_namespaces: Vec<String>,
}

impl Default for RunnerConfig {
    fn default() -> Self {
        Self {
            cluster: String::new(),
            token_file: None,
            reports: None,
            max_body_mib: 32,
            queue_length: 10_000,
            shutdown_grace: Duration::from_secs(5),
            alertmanager_url: None,
            alertmanager_token_file: None,
            alertmanager_poll: Duration::from_secs(30),
            watch: true,
            watch_namespaces: Vec::new(),
        }
    }
}

impl RunnerConfig {
    pub fn validate(&self) -> Result<(), String> {
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        let message = if !(1..=1024).contains(&self.max_body_mib) {
            "runner.max_body_mib must be from 1 to 1024"
        } else if self.queue_length == 0 {
            "runner.queue_length must be at least 1"
        } else if !self.alertmanager_url.as_ref().is_none_or(is_http) {
            "runner.alertmanager_url must start with http:// or https://"
        } else if self.alertmanager_poll.is_zero() {
            "runner.alertmanager_poll must be longer than zero, such as \"30s\""
        } else if self.watch_namespaces.iter().any(|name| name.is_empty() || name.contains(['*', ',', '/', ' '])) {
            "runner.watch_namespaces takes one exact name for each item; omit it to watch all namespaces"
        } else {
            return Ok(());
        };
        Err(message.into())
    }
}
