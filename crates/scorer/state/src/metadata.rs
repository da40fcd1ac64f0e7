//! The small part of the state that every run reads and writes as a whole.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use understudy_config::Config;
use understudy_core::actor::ActorRules;
use understudy_core::cluster_name::{describe_mismatch, describe_rename};
use understudy_core::danger::DangerRules;
use understudy_core::incident::IncidentRules;
use understudy_core::ledger::ToolWriteCounts;
use understudy_core::promotion::{Promotion, PromotionRules, ThresholdChange};
use understudy_core::scoring::{ScoringRules, VerdictCounter, VerdictReason, VerdictSummary};
use understudy_core::{Time, VerdictRules};

use crate::annotations::Annotations;

/// The maximum number of warnings about cluster names in a report.
const MAX_CLUSTER_NOTICES: usize = 5;

/// No field has a serde default, so a renamed field is an error and never loads as empty.
#[derive(Default, Serialize, Deserialize)]
pub struct StateMetadata {
    /// The time of the latest run. With `settings`, it lets `review` and `explain` reproduce that run's verdicts.
    pub now: Time,
    pub settings: RuleSettings,
    /// The `RULES_DIGEST` of the build that wrote the derived tables.
    pub rules_digest: String,
    /// The annotations that the stored verdicts include.
    pub annotations: Annotations,
    /// The time of each cluster's latest `--assume-complete`.
    pub assumed_complete_until: BTreeMap<String, Time>,
    /// The clusters that have incidents, under their stored names.
    pub incident_clusters: BTreeSet<String>,
    /// The write counts of each gate's tools, from the latest ledger exports.
    pub tools: Vec<(String, ToolWriteCounts)>,
    pub threshold_changes: Vec<ThresholdChange>,
    pub counter: VerdictCounter,
    /// The read positions of each data directory, keyed by `CLUSTER=ABSOLUTE_PATH`.
    pub cursors: BTreeMap<String, DirectoryCursors>,
}

/// The config sections that the scorer's results depend on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleSettings {
    pub actors: ActorRules,
    pub incidents: IncidentRules,
    pub scoring: ScoringRules,
    pub danger: DangerRules,
    pub promotion: PromotionRules,
    pub promote: Vec<Promotion>,
}

impl RuleSettings {
    pub fn from_config(config: &Config) -> Self {
        let Config { actors, incidents, scoring, danger, promotion, promote, .. } = config.clone();
        Self { actors, incidents, scoring, danger, promotion, promote }
    }

    pub fn get_verdict_rules(&self) -> VerdictRules<'_> {
        VerdictRules { incidents: &self.incidents, scoring: &self.scoring, danger: &self.danger }
    }

    /// Returns whether `self` and `other` produce the same actions and verdicts.
    pub fn has_same_verdicts(&self, other: &Self) -> bool {
        self.get_verdict_rules() == other.get_verdict_rules() && self.actors == other.actors
    }

    /// Returns the canonical names of `clusters`.
    pub fn resolve_clusters<'a>(&self, clusters: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
        clusters.into_iter().map(|name| self.incidents.resolve_cluster(name).into()).collect()
    }
}

/// The read positions and cluster names of one data directory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DirectoryCursors {
    pub journal: FileCursor,
    pub shadow: FileCursor,
    /// The date of the earliest daily watch log file that may contain unread entries.
    pub watched_from: Option<NaiveDate>,
    /// The clusters that have incidents in the directory.
    pub clusters: BTreeSet<String>,
    /// The name of the runner's cluster, if the directory records one.
    #[serde(default)]
    pub runner_cluster: Option<String>,
    /// Maps each former name of the runner's cluster to the time until which it was in use.
    #[serde(default)]
    pub former_clusters: BTreeMap<String, Time>,
}

/// The read position in one append-only file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileCursor {
    pub offset: u64,
    #[serde(rename = "lines")]
    pub line_count: u64,
    /// Up to 2048 bytes that precede `offset`. If the file no longer contains them there, it was replaced and is read
    /// from the start.
    #[serde(rename = "landmark")]
    pub tail: String,
}

impl StateMetadata {
    /// Describes each former name of a runner's cluster that has no alias, and each other cluster in a runner's data
    /// that has rows without coverage or without a run.
    pub fn list_cluster_notices(&self, rows: &[VerdictSummary]) -> Vec<String> {
        let (rules, mut notices) = (&self.settings.incidents, BTreeSet::new());
        for cursors in self.cursors.values() {
            let Some(own) = cursors.runner_cluster.as_deref().map(|name| rules.resolve_cluster(name)) else { continue };
            let mut others = self.settings.resolve_clusters(&cursors.clusters);
            others.retain(|name| name != own);
            if own.is_empty() && others.len() == 1 && cursors.former_clusters.is_empty() {
                continue;
            }
            for name in others.iter().take(4 * MAX_CLUSTER_NOTICES) {
                let is_unscored = |row: &VerdictSummary| {
                    row.cluster == name && matches!(row.why, VerdictReason::NoCoverage | VerdictReason::RunFailed)
                };
                if cursors.former_clusters.contains_key(name) {
                    notices.insert(describe_rename(name, own));
                } else if rows.iter().any(is_unscored) {
                    notices.insert(describe_mismatch(name, own));
                }
            }
        }
        notices.into_iter().take(MAX_CLUSTER_NOTICES).collect()
    }
}
