//! Loads the team's runbooks, and selects those that apply to an alert.

use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use understudy_config::agents::{self as config, Runbook};
use understudy_core::actor::matches_wildcard;

use crate::alert_pattern::compute_specificity;

const MAX_RUNBOOK_BYTES: usize = 16 << 10;

/// Pairs of an alertname pattern and its runbook text, sorted from the least to the most specific pattern.
#[derive(Serialize)]
pub(crate) struct Runbooks(Vec<(String, String)>);

impl Runbooks {
    pub fn load(config: &config::Runbooks) -> Result<Self> {
        let mut runbooks = Vec::new();
        for (pattern, runbook) in config {
            let text = match runbook {
                Runbook::Text(text) => text.clone(),
                Runbook::File { file } => fs::File::open(file)
                    .and_then(|file| io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file)))
                    .with_context(|| format!("runbooks.{pattern}: cannot read {}", file.display()))?,
            };
            ensure!(text.len() <= MAX_RUNBOOK_BYTES, "runbooks.{pattern}: the text exceeds 16 KiB; shorten it");
            runbooks.push((pattern.clone(), understudy_redact::redact_text(text.trim()).into_owned()));
        }
        runbooks.sort_by_key(|(pattern, _)| compute_specificity(pattern));
        Ok(Self(runbooks))
    }

    /// Returns the text of each runbook whose pattern matches `alertname`.
    pub fn find_matching(&self, alertname: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(pattern, _)| matches_wildcard(pattern, alertname)).map(|(_, text)| text.as_str())
    }
}
