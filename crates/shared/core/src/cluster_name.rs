//! Messages about cluster name mismatches, shared by the log, `runner check` and the reports.

/// Returns the warning for alerts labelled with `alert_cluster` that were received by a runner in `runner_cluster`.
/// `runner_cluster` is empty if the runner has no cluster name.
pub fn describe_mismatch(alert_cluster: &str, runner_cluster: &str) -> String {
    let (problem, hint) = match runner_cluster {
        "" => (
            "alerts name several clusters and the runner has no --cluster".into(),
            "start the runner with --cluster, and list that cluster's other names under incidents.cluster_aliases"
                .into(),
        ),
        _ => (
            format!("the runner's cluster is `{runner_cluster}`"),
            format!("if it is the same cluster, add {} under [incidents]", format_alias(alert_cluster, runner_cluster)),
        ),
    };
    format!(
        "Alerts name the cluster `{alert_cluster}`, but {problem}: {hint}; if their label means something else, such as a \
         database, set incidents.cluster_label; if it is another cluster, send them to a runner there"
    )
}

/// Returns the warning for a runner whose cluster name changed from `previous_name` to `current_name`.
pub fn describe_rename(previous_name: &str, current_name: &str) -> String {
    let quote_name = |name: &str| if name.is_empty() { "unnamed".into() } else { format!("`{name}`") };
    format!(
        "The runner's cluster was {} and is now {}. Earlier incidents keep their verdicts under the old name; if it is \
         the same cluster, add {} under [incidents] to count them together",
        quote_name(previous_name),
        quote_name(current_name),
        format_alias(previous_name, current_name)
    )
}

/// Formats a `cluster_aliases` entry as a TOML dotted key, so that several entries can be added to one table. JSON
/// string syntax is valid TOML string syntax.
fn format_alias(alias: &str, canonical_name: &str) -> String {
    format!("cluster_aliases.{} = {}", serde_json::json!(alias), serde_json::json!(canonical_name))
}
