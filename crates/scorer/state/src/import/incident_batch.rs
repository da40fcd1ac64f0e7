//! Converts shadow records to incidents, and prepares batches of incidents for the fact store.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use indexmap::map::Entry;
use rayon::prelude::*;
use understudy_core::record::ShadowRecord;
use understudy_core::scoring::IncidentRecords;

use crate::database::incidents::EncodedIncident;
use crate::metadata::RuleSettings;

/// Limits the size of one record, because parsed JSON can use over 16 times the memory of its text.
const MAX_RECORD_BYTES: usize = 4 << 20;

pub fn check_record_size(byte_count: usize) -> Result<()> {
    let hint = "shorten its `reason`, `error`, `data` or `patch`";
    ensure!(byte_count <= MAX_RECORD_BYTES, "it has {byte_count} bytes, over the limit of 4 MiB for a record; {hint}");
    Ok(())
}

/// Redacts `record`, which any program may have written, and converts it to [`IncidentRecords`].
pub fn build_incident_records(mut record: ShadowRecord) -> IncidentRecords {
    understudy_redact::redact_record(&mut record);
    record.into()
}

/// Returns `cluster`, or `default_cluster` (the name in `CLUSTER=PATH`) if `cluster` is empty.
pub fn get_cluster_or_default<'a>(cluster: &'a str, default_cluster: &'a str) -> &'a str {
    if cluster.is_empty() { default_cluster } else { cluster }
}

/// Merges the `entries` that are about the same incident, in their order. Entries that name no cluster get
/// `default_cluster`.
pub fn merge_entries(
    entries: impl IntoIterator<Item = IncidentRecords>,
    default_cluster: &str,
) -> Vec<IncidentRecords> {
    let mut incidents = IndexMap::<_, IncidentRecords, foldhash::fast::RandomState>::default();
    for mut entry in entries {
        entry.incident.cluster = get_cluster_or_default(&entry.incident.cluster, default_cluster).into();
        match incidents.entry((entry.incident.cluster.clone(), entry.incident.id.clone())) {
            Entry::Occupied(merged) => merged.into_mut().merge(entry),
            Entry::Vacant(slot) => _ = slot.insert(entry),
        }
    }
    incidents.into_values().collect()
}

pub fn encode_incidents(incidents: Vec<IncidentRecords>, settings: &RuleSettings) -> Vec<EncodedIncident> {
    incidents.into_par_iter().map(|incident| EncodedIncident::new(incident, settings)).collect()
}
