//! Maps a team's own labels to a target.

use serde::{Deserialize, Serialize};

use super::view::LabelView;
use super::workload::{Workload, is_reporter_workload, parse_kind};
use crate::kubernetes::names::is_object_name;
use crate::target::TargetSource;

/// An entry of `[[incidents.target_labels]]`. It matches an alert that provides both a workload name and a namespace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetLabels {
    /// The name of the label that holds the workload's name.
    pub workload_label: String,
    /// The name of the label that holds the namespace. The built-in namespace labels are the default.
    pub namespace_label: Option<String>,
    /// A constant namespace, as an alternative to `namespace_label`.
    pub namespace: Option<String>,
    /// The workload's kind, such as `Deployment`.
    pub kind: Option<String>,
}

impl TargetLabels {
    /// Returns an error if the entry is ambiguous or can never match.
    pub fn validate(&self) -> Result<(), String> {
        let problem = if self.workload_label.is_empty() || self.namespace_label.as_deref() == Some("") {
            "`workload_label` and `namespace_label` must not be empty".to_owned()
        } else if self.namespace.is_some() && self.namespace_label.is_some() {
            "set either `namespace` or `namespace_label`, not both".to_owned()
        } else if let Some(namespace) = self.namespace.as_deref().filter(|namespace| !is_object_name(namespace)) {
            format!("`{namespace}` is not a valid `namespace`")
        } else if let Some(kind) = self.kind.as_deref().filter(|kind| parse_kind(kind).is_none()) {
            format!("`{kind}` is not a supported `kind`; use a workload kind such as Deployment or StatefulSet")
        } else {
            return Ok(());
        };
        Err(format!("incidents.target_labels: {problem}"))
    }

    pub(super) fn find_workload<'a>(&'a self, view: &LabelView<'a>) -> Option<Workload<'a>> {
        let name = view.find_name(&[&self.workload_label]).filter(|name| !is_reporter_workload(view, name))?;
        let namespace = match (&self.namespace, &self.namespace_label) {
            (Some(namespace), _) => namespace,
            (None, Some(label)) => view.find_name(&[label])?,
            (None, None) => view.find_namespace()?,
        };
        // With `AppLabel`, the cluster lookup would replace a missing workload with the owner of the alert's `pod`.
        let kind = self.kind.as_deref().and_then(parse_kind);
        Some(Workload { namespace, name, kind, found_by: TargetSource::Label })
    }
}
