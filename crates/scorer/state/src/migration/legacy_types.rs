//! The contents of format versions 1 and 2. The serialized names are the stored keys, and must not be changed.

use std::collections::BTreeMap;

use serde::Deserialize;
use understudy_core::Time;
use understudy_core::evidence::{Findings, ObservedAction};
use understudy_core::incident::Incident;
use understudy_core::ledger::ToolWriteCounts;
use understudy_core::promotion::{Approval, ThresholdChange};
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::VerdictCounter;
use understudy_evidence::TrackedObject;

use crate::annotations::Annotations;
use crate::metadata::{DirectoryCursors, RuleSettings};

/// An old state. Its partitions are decoded one at a time, because a long history needs much memory.
pub struct LegacyState {
    pub header: LegacyHeader,
    pub partitions: Box<dyn Iterator<Item = anyhow::Result<BTreeMap<String, LegacyPartition>>>>,
}

#[derive(Deserialize)]
pub struct LegacyHeader {
    pub now: Time,
    pub settings: RuleSettings,
    pub clusters: BTreeMap<String, LegacyCluster>,
    pub approvals: Vec<Approval>,
    pub threshold_changes: Vec<ThresholdChange>,
    pub counter: VerdictCounter,
    pub remarks: Annotations,
    pub tools: Vec<(String, ToolWriteCounts)>,
    pub cursors: BTreeMap<String, DirectoryCursors>,
}

#[derive(Deserialize)]
pub struct LegacyCluster {
    /// In version 2, the actions are in the partitions.
    pub findings: Findings,
    pub memory: LegacyObjectStates,
    /// The time of the latest `--assume-complete`.
    #[serde(rename = "vouched_at")]
    pub assumed_complete_at: Option<Time>,
}

#[derive(Deserialize)]
pub struct LegacyObjectStates {
    /// The last state of each object, by namespace and then by `KIND/NAME`.
    pub namespaces: BTreeMap<String, BTreeMap<String, TrackedObject>>,
}

/// Some of one cluster's incidents and actions.
#[derive(Default, Deserialize)]
pub struct LegacyPartition {
    pub cases: Vec<LegacyIncident>,
    pub actions: Vec<ObservedAction>,
}

#[derive(Deserialize)]
pub struct LegacyIncident {
    pub incident: Incident,
    pub records: Vec<ShadowRecord>,
    pub journaled: bool,
    /// Whether `--assume-complete` applied to the incident.
    #[serde(rename = "vouched")]
    pub assumed_complete: bool,
    /// The indexes in `records` of those that are included in the counter.
    pub counted: Vec<usize>,
}
