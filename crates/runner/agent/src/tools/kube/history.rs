//! The `rollout_history` tool, which lists a workload's revisions, newest first, with the changes in each.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use understudy_core::kubernetes::display_path::collect_leaf_values;
use understudy_core::kubernetes::revision::get_revision_template;
use understudy_kube_read::{ClusterObject, ClusterReader, iter_items, list_revisions};

use super::format::{format_time_ago, format_value, parse_count};

const MAX_REVISIONS: usize = 6;
const MAX_CHANGES: usize = 8;

pub(super) async fn describe_revisions(reader: &ClusterReader, workload: &ClusterObject) -> Result<String> {
    let revisions = list_revisions(reader, workload).await?;
    let mut lines = Vec::new();
    for (index, revision) in revisions.iter().enumerate().take(MAX_REVISIONS) {
        let current_marker = if index == 0 { " (current)" } else { "" };
        let mut line = format!(
            "revision {}{current_marker}, created {}",
            revision.find_revision_number().unwrap_or_default(),
            format_time_ago(revision.get_creation_time())
        );
        if let Some(desired_replicas) =
            revision["spec"]["replicas"].as_u64().filter(|&desired_replicas| desired_replicas > 0)
        {
            line += &format!(", {} of {desired_replicas} ready", parse_count(&revision["status"]["readyReplicas"]));
        }
        let images = iter_items(&get_revision_template(revision)["spec"]["containers"])
            .map(|container| format_value(&container["image"]));
        lines.push(format!("{line}, image {}", images.collect::<Vec<_>>().join(" ")));
        lines.extend(revisions.get(index + 1).into_iter().flat_map(|previous_revision| {
            diff_templates(get_revision_template(previous_revision), get_revision_template(revision))
        }));
    }
    lines.extend(
        (revisions.len() > MAX_REVISIONS).then(|| format!("[{} older left out]", revisions.len() - MAX_REVISIONS)),
    );
    Ok(if lines.is_empty() { "No revisions.".into() } else { lines.join("\n") })
}

/// Returns one line per changed field. It compares the unmasked values and prints the masked ones, so that a change to
/// an env value is reported without revealing the value.
fn diff_templates(old: &Value, new: &Value) -> Vec<String> {
    let [(old, old_masked), (new, new_masked)] = [old, new].map(|template| {
        let mut masked = template.clone();
        understudy_redact::redact_object(&mut masked);
        (collect_leaf_values(template), collect_leaf_values(&masked))
    });
    let paths: BTreeSet<_> = old_masked.keys().chain(new_masked.keys()).collect();
    let changed_paths: Vec<_> =
        paths.into_iter().filter(|&path| old.get(path) != new.get(path) && !path.ends_with("template-hash")).collect();
    let format_change = |path: &&String| {
        let [before, after] = [&old_masked, &new_masked]
            .map(|masked_fields| masked_fields.get(*path).map_or("unset".into(), format_value));
        format!("  changed {} from {before} to {after}", path.trim_start_matches("spec."))
    };
    let truncation_note = (changed_paths.len() > MAX_CHANGES)
        .then(|| format!("  [{} changes left out]", changed_paths.len() - MAX_CHANGES));
    changed_paths.iter().take(MAX_CHANGES).map(format_change).chain(truncation_note).collect()
}
