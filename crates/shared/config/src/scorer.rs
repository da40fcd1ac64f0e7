//! The `[scorer]` table: the destinations of the scorer's metrics and notices.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScorerConfig {
    pub pushgateway: Option<Url>,
    /// The file that contains the URL of a Slack-compatible webhook. The URL is a secret.
    pub webhook_url_file: Option<PathBuf>,
    /// The external URL of the report, which notices link to.
    pub report_url: Option<Url>,
}
