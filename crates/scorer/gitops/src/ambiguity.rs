//! Tracks why changes were classified as unclear, in the cases that configuration or more input would resolve.

use std::collections::BTreeMap;

/// The reason why a change could not be classified.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AmbiguityReason {
    UnknownEnvironment,
    PinnedRevision,
    UnknownNamespace,
    UnknownWorkload,
    MissingContents,
}

impl AmbiguityReason {
    /// Returns the cause and remedy, phrased to follow a path in a warning.
    fn get_hint(self) -> &'static str {
        match self {
            Self::UnknownEnvironment => {
                "may belong to another environment; list this cluster's paths in gitops.include"
            }
            Self::PinnedRevision => {
                "may not be deployed, because its Application tracks another revision; set gitops.branch"
            }
            Self::UnknownNamespace => "does not specify a namespace; add it to [[gitops.map]]",
            Self::UnknownWorkload => "does not identify a workload; add it to [[gitops.map]]",
            Self::MissingContents => "is listed without its contents; add the clone, or use `scorer export prs`",
        }
    }
}

/// The most recent example path and the occurrence count of each [`AmbiguityReason`].
#[derive(Debug, Default)]
pub(crate) struct AmbiguityCounts(BTreeMap<AmbiguityReason, (String, u64)>);

impl AmbiguityCounts {
    pub fn record_ambiguity(&mut self, reason: AmbiguityReason, path: &str) {
        let (example_path, count) = self.0.entry(reason).or_default();
        path.clone_into(example_path);
        *count += 1;
    }

    /// Returns one warning for each recorded reason.
    pub fn format_warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, (example_path, count))| {
            let subject = if *count == 1 { "1 change is".into() } else { format!("{count} changes are") };
            format!("{subject} unclear: {} {}", example_path.escape_debug(), reason.get_hint())
        })
    }
}
