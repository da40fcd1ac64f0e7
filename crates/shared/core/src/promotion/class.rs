//! Classes, promotion levels, `[[promote]]` config entries and approvals.

use std::fmt;

use chrono::NaiveDate;
use serde::{Deserialize, Deserializer, Serialize, de};
use strum::{Display, IntoStaticStr};

use crate::action::ActionKind;
use crate::scoring::VerdictRow;
use crate::{Name, Time};

/// The unit of promotion. Samples, levels and demotions of one class have no effect on any other class.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Class {
    pub agent: Name,
    pub agent_version: Name,
    pub cluster: Name,
    pub action_kind: ActionKind,
    /// The namespace of the incident, not of the proposal. It is empty for an incident on a node.
    pub namespace: Name,
}

impl Class {
    /// Returns the class that `row` would belong to if the agent had proposed `kind`.
    pub fn from_row(row: &VerdictRow, kind: ActionKind) -> Self {
        Self {
            agent: row.agent.clone(),
            agent_version: row.agent_version.clone(),
            cluster: row.cluster.clone(),
            action_kind: kind,
            namespace: row.get_namespace().into(),
        }
    }

    /// Formats the namespace and cluster for display.
    pub fn format_scope(&self) -> String {
        let namespace = if self.namespace.is_empty() { "nodes" } else { &self.namespace };
        if self.cluster.is_empty() { namespace.into() } else { format!("{namespace} ({})", self.cluster) }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {} by {}@{}", self.action_kind, self.format_scope(), self.agent, self.agent_version)
    }
}

/// The permission level of a class. Variants are ordered from the lowest to the highest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PromotionLevel {
    /// No write is executed.
    Shadow,
    /// Each write requires human approval.
    Promoted,
    /// Soft writes are executed without approval.
    Autonomous,
}

/// A `[[promote]]` entry in the config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    pub agent: Name,
    pub version: Name,
    #[serde(default)]
    pub cluster: Name,
    pub action: ActionKind,
    #[serde(default)]
    pub namespace: Name,
    pub level: PromotionLevel,
    #[serde(deserialize_with = "deserialize_toml_date")]
    pub date: NaiveDate,
}

/// Deserializes a quoted or unquoted TOML date. The TOML deserializer represents an unquoted date as a map with one
/// string value.
fn deserialize_toml_date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NaiveDate, D::Error> {
    let date = serde_json::Value::deserialize(deserializer)?;
    let text = date.as_object().and_then(|table| table.values().next()).unwrap_or(&date).as_str();
    text.and_then(|text| text.parse().ok())
        .ok_or_else(|| de::Error::custom("`date` must have the format YYYY-MM-DD, such as 2027-01-31"))
}

impl Promotion {
    pub fn new(class: &Class, level: PromotionLevel, date: NaiveDate) -> Self {
        let Class { agent, agent_version: version, cluster, action_kind: action, namespace } = class.clone();
        Self { agent, version, cluster, action, namespace, level, date }
    }

    pub fn to_class(&self) -> Class {
        let Self { agent, version: agent_version, cluster, action: action_kind, namespace, .. } = self.clone();
        Class { agent, agent_version, cluster, action_kind, namespace }
    }

    /// Returns whether a demotion at `demoted_at` invalidates this entry. An entry has a date but no time, so a
    /// demotion on the same day invalidates it too.
    pub fn is_invalidated_by(&self, demoted_at: Time) -> bool {
        self.date <= demoted_at.date_naive()
    }
}

/// Formats the entry as TOML that can be appended to the config file.
impl fmt::Display for Promotion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { agent, version, cluster, action, namespace, level, date } = self;
        let (level, date) = (level.into(), date.to_string());
        let fields = [("agent", agent.as_str()), ("version", version), ("cluster", cluster)].into_iter();
        let fields =
            fields.chain([("action", action.as_str()), ("namespace", namespace), ("level", level), ("date", &date)]);
        write!(f, "[[promote]]")?;
        // JSON string syntax is valid TOML string syntax.
        fields
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(key, value)| write!(f, "\n{key} = {}", serde_json::json!(value)))
    }
}

/// A user's approval or rejection, at the gate, of a proposal in a promoted class.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// The idempotency key of the write.
    pub key: String,
    pub at: Time,
    #[serde(flatten)]
    pub class: Class,
    pub incident_id: Name,
    pub alertname: Name,
    pub approved: bool,
}
