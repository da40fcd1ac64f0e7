//! An alert and its labels, as reported by one webhook delivery.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, Time, time};

pub type Labels = BTreeMap<Name, Name>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    #[serde(with = "time")]
    pub starts_at: Time,
    /// The end time, or `None` while the alert is firing.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::option")]
    pub ends_at: Option<Time>,
}

impl Alert {
    /// Returns the `alertname` label, or an empty string if it is absent.
    pub fn get_name(&self) -> &str {
        get_alertname(&self.labels)
    }

    /// Computes Alertmanager's FNV-1a fingerprint of the label set. The fingerprint in the webhook is not used, because
    /// some senders omit it or send an arbitrary value.
    pub fn compute_fingerprint(&self) -> u64 {
        let hash_byte = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let hash_text = |hash, text: &Name| hash_byte(text.bytes().fold(hash, hash_byte), 0xff);
        self.labels.iter().fold(0xcbf2_9ce4_8422_2325, |hash, (name, value)| hash_text(hash_text(hash, name), value))
    }
}

/// Returns the `alertname` label, or an empty string if it is absent.
pub fn get_alertname(labels: &Labels) -> &str {
    labels.get("alertname").map_or_default(Name::as_str)
}
