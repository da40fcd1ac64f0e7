//! The configurable promotion thresholds, and the record of changes to them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Time;

/// The `[promotion]` config section. The thresholds should be set before any data is collected.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PromotionRules {
    pub min_samples: u32,
    pub min_days: u32,
    pub min_agreement: f64,
    /// The minimum agreement rate when unscored proposals are counted as failures.
    pub min_strict_agreement: f64,
    /// The maximum fraction of the agent version's runs on a class's alerts that may fail.
    pub max_failure_rate: f64,
    pub min_lower_bound: f64,
    pub confidence: f64,
    /// Incidents of a class that start within this duration of the first incident in a group form one sample.
    #[serde(with = "humantime_serde")]
    pub sample_window: Duration,
    /// A promoted class is demoted unless it can reach `min_approvals` in the latest `approval_window` decisions.
    pub min_approvals: usize,
    pub approval_window: usize,
}

impl Default for PromotionRules {
    fn default() -> Self {
        Self {
            min_samples: 20,
            min_days: 10,
            min_agreement: 0.9,
            min_strict_agreement: 0.8,
            max_failure_rate: 0.2,
            min_lower_bound: 0.8,
            confidence: 0.95,
            sample_window: Duration::from_mins(30),
            min_approvals: 15,
            approval_window: 20,
        }
    }
}

impl PromotionRules {
    /// Returns an error that names the config key if a threshold is out of range.
    pub fn validate(&self) -> Result<(), String> {
        let ratios = [
            ("min_agreement", self.min_agreement),
            ("min_strict_agreement", self.min_strict_agreement),
            ("max_failure_rate", self.max_failure_rate),
            ("min_lower_bound", self.min_lower_bound),
            ("confidence", self.confidence),
        ];
        if let Some((key, value)) = ratios.into_iter().find(|(_, value)| !(0.0..=1.0).contains(value)) {
            return Err(format!("promotion.{key} is {value}; it must be a fraction from 0 to 1, such as 0.9"));
        }
        if self.min_samples == 0 {
            return Err("promotion.min_samples is 0; it must be at least 1".into());
        }
        if self.min_approvals > self.approval_window {
            return Err(format!(
                "promotion.min_approvals is {}; it must not exceed promotion.approval_window ({})",
                self.min_approvals, self.approval_window
            ));
        }
        Ok(())
    }
}

/// A change to the thresholds after data was collected. Such a change is allowed, but every later report lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ThresholdChange {
    pub at: Time,
    /// One description per changed key, such as `promotion.min_samples from 20 to 10`.
    pub changes: Vec<String>,
}

impl ThresholdChange {
    /// Returns the differences between `old` and `new`, which must serialize to maps from section name to config
    /// section. Returns `None` if no key changed.
    pub fn from_configs(old: &impl Serialize, new: &impl Serialize, at: Time) -> Option<Self> {
        let (old, new) = (json!(old), json!(new));
        let mut changes = Vec::new();
        for (section, keys) in new.as_object().into_iter().flatten() {
            for (key, value) in
                keys.as_object().into_iter().flatten().filter(|&(key, value)| old[section][key] != *value)
            {
                changes.push(format!("{section}.{key} from {} to {value}", old[section][key]));
            }
        }
        (!changes.is_empty()).then_some(Self { at, changes })
    }
}

impl fmt::Display for ThresholdChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "Thresholds were changed on {}, after data existed: {}",
            self.at.date_naive(),
            self.changes.join("; ")
        )
    }
}
