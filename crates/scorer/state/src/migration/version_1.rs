//! Reads format version 1: zstd-compressed JSON Lines with an incident count, the header, and one incident per line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use understudy_core::actor::ActorRules;

use super::legacy_types::{LegacyHeader, LegacyIncident, LegacyPartition, LegacyState};
use crate::annotations::Annotations;

pub fn read_state(path: &Path) -> Result<LegacyState> {
    let hint = "if it is damaged, restore it from a backup, or remove it and score all exports again";
    parse_file(path).with_context(|| format!("cannot read the scorer's state {} ({hint})", path.display()))
}

fn parse_file(path: &Path) -> Result<LegacyState> {
    let text = BufReader::new(zstd::Decoder::new(File::open(path)?)?);
    let mut lines = serde_json::Deserializer::from_reader(text).into_iter::<Value>();
    let mut read_line = || anyhow::Ok(lines.next().context("the file is truncated")??);
    let (counts, mut header) = (read_line()?, read_line()?);
    ensure!(header["settings"].is_object(), "the second line has no settings");
    header["settings"]["actors"] = json!(ActorRules::default());
    header["remarks"] = json!(Annotations::default());

    // The counter listed the ids of the incidents that each of its series included.
    let (mut totals, mut counted_records) = (json!({}), foldhash::HashSet::default());
    for (cluster, agents) in iter_object_entries(&header["counter"]) {
        for (agent, series) in iter_object_entries(agents) {
            totals[cluster][agent] = series["totals"].clone();
            let ids = series["incidents"].as_array().into_iter().flatten().filter_map(Value::as_str);
            counted_records.extend(ids.map(|id| [cluster, agent, id].map(String::from)));
        }
    }
    header["counter"] = totals;

    let mut partitions = BTreeMap::<String, LegacyPartition>::new();
    for _ in 0..counts["cases"].as_u64().context("the first line has no incident count")? {
        let mut fields = read_line()?;
        ensure!(fields["incident"].is_object(), "a line is not an incident");
        fields["incident"]["alertname"] = fields["incident"]["labels"]["alertname"].as_str().unwrap_or_default().into();
        fields["counted"] = json!([]);
        let mut legacy = LegacyIncident::deserialize(fields)?;
        let (cluster, id) = (&legacy.incident.cluster, &legacy.incident.id);
        let is_counted = |&index: &usize| {
            counted_records.contains(&[cluster, &legacy.records[index].agent, id].map(|name| name.to_string()))
        };
        legacy.counted = (0..legacy.records.len()).filter(is_counted).collect();
        partitions.entry(cluster.to_string()).or_default().cases.push(legacy);
    }
    Ok(LegacyState {
        header: LegacyHeader::deserialize(header)?,
        partitions: Box::new(std::iter::once(Ok(partitions))),
    })
}

fn iter_object_entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}
