//! Detects the clusters that a cloud export names, because facts and coverage are valid for one cluster only.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::error::Error;
use crate::json::RawFields;

/// The keys of an Azure resource id, in Log Analytics tables, storage accounts and Event Hubs.
const AZURE_KEYS: [&str; 3] = ["_ResourceId", "ResourceId", "resourceId"];
const LOG_GROUP_KEY: &str = "logGroup";
const EKS_LOG_GROUP_PREFIX: &str = "/aws/eks/";
/// The maximum number of names that are collected, which bounds the length of the error message.
const MAX_CLUSTER_COUNT: usize = 20;

/// Find the ends of `AZURE_KEYS` and `LOG_GROUP_KEY`. An escaped quote, as in a wrapped entry, does not match.
static KEY_FINDERS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["esourceId\"", "logGroup\""].map(Finder::new));

/// The distinct clusters of the records that were read.
#[derive(Default)]
pub struct ClusterSet {
    names: BTreeSet<String>,
    /// The text from the key to the end of the value that `add_unparsed_record` last found, per finder.
    last_matches: [Vec<u8>; 2],
    /// The JSON text of the last GKE `resource`.
    last_resource: String,
}

impl ClusterSet {
    /// Adds the cluster that the wrapper, AKS row or GKE entry `fields` names, if any.
    pub fn add_fields(&mut self, fields: &RawFields) {
        // Azure ids are case-insensitive, and their case differs between destinations.
        let resource_id = AZURE_KEYS.iter().map(|key| fields.get_string(key)).find(|id| !id.is_empty());
        if let Some(id) = resource_id.map(|id| id.to_ascii_lowercase()).filter(|id| id.contains("clusters/")) {
            self.add_name(&id);
        }
        let log_group = fields.get_string(LOG_GROUP_KEY);
        if log_group.starts_with(EKS_LOG_GROUP_PREFIX) {
            self.add_name(&log_group);
        }
        if let Some(resource) = fields.get_raw("resource").filter(|resource| *resource != self.last_resource) {
            resource.clone_into(&mut self.last_resource);
            let labels = RawFields::parse(resource).get_object("labels");
            if labels.contains_key("cluster_name") {
                let segments = ["project_id", "location", "cluster_name"].map(|key| labels.get_string(key));
                self.add_name(segments.join("/").trim_start_matches('/'));
            }
        }
    }

    /// Adds the cluster of a wrapper that the prefilter skipped. `record` is parsed only if its cluster field differs
    /// from that of the previous record.
    pub fn add_unparsed_record(&mut self, record: &[u8]) {
        let mut has_changed = false;
        for (finder, last_match) in KEY_FINDERS.iter().zip(&mut self.last_matches) {
            let Some(field) = finder.find(record).map(|offset| &record[offset..]) else { continue };
            if last_match.is_empty() || !field.starts_with(last_match) {
                // The third quote closes the value.
                let length = memchr::memchr_iter(b'"', field).nth(2).map_or(field.len(), |offset| offset + 1);
                (*last_match, has_changed) = (field[..length].into(), true);
            }
        }
        if has_changed {
            self.add_fields(&RawFields::parse(&String::from_utf8_lossy(record)));
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.names.iter().for_each(|name| self.add_name(name));
    }

    fn add_name(&mut self, name: &str) {
        if !self.names.contains(name) {
            self.names.insert(name.into());
            if self.names.len() > MAX_CLUSTER_COUNT {
                self.names.pop_last();
            }
        }
    }

    /// Fails if there are several clusters. `path` is the file that was read last.
    pub fn ensure_single_cluster(&self, path: &Path) -> Result<(), Error> {
        match self.names.len() {
            0 | 1 => Ok(()),
            _ => Err(Error::MultipleClusters { path: path.into(), clusters: self.names.iter().cloned().collect() }),
        }
    }
}
