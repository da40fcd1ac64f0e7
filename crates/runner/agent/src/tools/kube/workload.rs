//! The `workload` and `hpa` tools, which summarize a workload and its autoscalers.

use anyhow::Result;
use serde_json::Value;
use understudy_core::kubernetes::Kind;
use understudy_core::kubernetes::references::{get_pod_spec, list_config_map_names};
use understudy_kube_read::{ClusterObject, ClusterReader, iter_items, list_autoscalers};

use super::format::{format_conditions, format_last_change, format_time_ago, format_value, parse_count};
use crate::tools::call::ToolCall;

const MAX_FETCHED_CONFIG_MAPS: usize = 5;

pub(super) async fn describe_workload(reader: &ClusterReader, workload: ClusterObject) -> String {
    let created = format_time_ago(workload.get_creation_time());
    let mut lines = vec![format!("{} {}, created {created}", workload.get_kind_name(), workload.get_name())];
    let namespace = workload.get_namespace().map(String::from);
    let mut workload = workload.into_json();
    understudy_redact::redact_object(&mut workload);
    let (spec, status) = (&workload["spec"], &workload["status"]);
    let counts = [
        [&spec["replicas"], &status["readyReplicas"], &status["updatedReplicas"]],
        [&status["desiredNumberScheduled"], &status["numberReady"], &status["updatedNumberScheduled"]],
    ];
    if let Some([desired, ready, updated]) =
        counts.into_iter().find(|counts| counts[0].is_u64()).map(|values| values.map(parse_count))
    {
        lines.push(format!("replicas: {desired} wanted, {ready} ready, {updated} up to date"));
    }
    let enabled_settings =
        ["paused", "suspend", "schedule"].into_iter().filter(|&key| !spec[key].is_null() && spec[key] != false);
    lines.extend(enabled_settings.map(|key| format!("{key}: {}", format_value(&spec[key]))));
    lines.extend(format_conditions(&workload));
    let pod = get_pod_spec(&workload);
    lines.extend(
        iter_items(&pod["initContainers"]).map(|init_container| format!("init {}", format_container(init_container))),
    );
    lines.extend(iter_items(&pod["containers"]).map(format_container));
    // Editing a ConfigMap creates no revision or event, so its modification time is the only evidence of a change.

    for (index, name) in list_config_map_names(&workload).into_iter().enumerate() {
        let should_fetch = index < MAX_FETCHED_CONFIG_MAPS;
        let lookup =
            if should_fetch { reader.get_object(Kind::ConfigMap, namespace.as_deref(), name).await.ok() } else { None };
        lines.push(match lookup {
            Some(Some(config_map)) => format!("ConfigMap {name}, last changed {}", format_last_change(&config_map)),
            Some(None) => format!("ConfigMap {name}, which does not exist"),
            None => format!("ConfigMap {name}"),
        });
    }
    lines.extend(pod.get("nodeSelector").map(|selector| format!("nodeSelector: {selector}")));
    lines.join("\n")
}

fn format_container(container: &Value) -> String {
    let mut parts =
        vec![format!("container {}, image {}", format_value(&container["name"]), format_value(&container["image"]))];
    for section in ["requests", "limits"] {
        let quantities = container["resources"][section].as_object().into_iter().flatten();
        parts.extend(quantities.map(|(name, quantity)| format!("{section}.{name}={}", format_value(quantity))));
    }
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"];
    parts.extend(probes.into_iter().filter(|&probe| container[probe].is_object()).map(String::from));
    let variables: Vec<_> = iter_items(&container["env"]).map(|variable| format_value(&variable["name"])).collect();
    parts.extend((!variables.is_empty()).then(|| format!("env {}", variables.join(" "))));
    parts.join(", ")
}

pub(super) async fn describe_autoscalers(reader: &ClusterReader, call: &ToolCall) -> Result<String> {
    let mut lines = Vec::new();
    for hpa in
        list_autoscalers(reader, call.require_string_argument("namespace")?, call.require_string_argument("name")?)
            .await?
    {
        let (spec, status) = (&hpa["spec"], &hpa["status"]);
        let [min, max] = ["minReplicas", "maxReplicas"].map(|key| parse_count(&spec[key]));
        let [current, desired] = ["currentReplicas", "desiredReplicas"].map(|key| parse_count(&status[key]));
        let (name, scale_target) = (hpa.get_name(), format_value(&spec["scaleTargetRef"]["name"]));
        lines.push(format!("HPA {name} scales {scale_target}, min {min}, max {max}, now {current}, wants {desired}"));
        let metrics = iter_items(&spec["metrics"]).chain(iter_items(&status["currentMetrics"]));
        lines.extend(
            metrics
                .flat_map(Value::as_object)
                .flat_map(|metric| metric.values())
                .filter(|part| part.is_object())
                .map(format_value),
        );
        lines.extend(format_conditions(&hpa));
    }
    Ok(if lines.is_empty() { "No HPA scales it.".into() } else { lines.join("\n") })
}
