//! Finds the incident that a user names on the command line.

use anyhow::{Result, bail};

use crate::database::incidents;
use crate::database::span::Span;
use crate::store::FactStore;

/// Identifies a stored incident.
#[derive(Debug, Clone, PartialEq)]
pub struct IncidentKey {
    cluster: String,
    id: String,
    row: (Span, i64),
}

impl IncidentKey {
    /// Returns the cluster name under which the incident is stored.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the incident's span and row id.
    pub(crate) fn row(&self) -> (Span, i64) {
        self.row
    }
}

/// Returns the one incident whose id is, or else begins with, `prefix`, in `cluster` if that is given.
pub fn find_incident(store: &FactStore, prefix: &str, cluster: Option<&str>) -> Result<IncidentKey> {
    let rules = &store.settings().incidents;
    let mut matches = incidents::list_by_id_range(store.get_connection(), prefix, &format!("{prefix}{}", char::MAX))?;
    matches.retain(|(_, name, _)| {
        cluster.is_none_or(|cluster| rules.resolve_cluster(cluster) == rules.resolve_cluster(name))
    });
    if matches.iter().any(|(.., id)| id == prefix) {
        matches.retain(|(.., id)| id == prefix);
    }
    // An incident that was read under several names of one cluster is scored under the first of them.
    matches.sort_by_cached_key(|(_, name, id)| {
        let canonical_name = rules.resolve_cluster(name);
        (
            id.clone(),
            canonical_name.to_owned(),
            rules.list_cluster_names(canonical_name).position(|other| other == name),
        )
    });
    matches
        .dedup_by(|left, right| left.2 == right.2 && rules.resolve_cluster(&left.1) == rules.resolve_cluster(&right.1));
    match &matches[..] {
        [] => bail!("there is no incident `{prefix}`; the ids are in the first column of verdicts.csv"),
        [(header, cluster, id)] => {
            Ok(IncidentKey { cluster: cluster.clone(), id: id.clone(), row: (header.span, header.id) })
        }
        [first, others @ ..] if others.iter().all(|other| other.2 == first.2) => {
            bail!("several clusters have an incident `{prefix}`; add --cluster")
        }
        several => bail!("{} incidents begin with `{prefix}`; give more of the id", several.len()),
    }
}
