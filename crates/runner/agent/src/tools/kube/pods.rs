//! The `pods` and `logs` tools.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use serde_json::Value;
use understudy_core::kubernetes::Kind;
use understudy_kube_read::{ClusterObject, ClusterReader, ListPage, get_workload, iter_items, list_pods};

use super::format::{format_pagination_note, format_relative_time, format_time_ago, format_value, parse_count};
use crate::tools::call::ToolCall;
use crate::tools::output::deduplicate_log_lines;

const MAX_LOG_LINES: usize = 500;
const MAX_LISTED_HEALTHY_PODS: usize = 5;

pub(super) fn format_pod_list(mut page: ListPage) -> String {
    page.items.sort_by_cached_key(compute_health_rank);
    let unready_count = page.items.iter().filter(|pod| !is_healthy(pod)).count();
    let mut lines = vec![format!("{} pods, {unready_count} not ready", page.items.len())];
    lines.extend(format_pagination_note(&page));
    let listed_count = page.items.len().min(unready_count + MAX_LISTED_HEALTHY_PODS);
    lines.extend(page.items[..listed_count].iter().map(format_pod));
    lines.extend(
        (listed_count < page.items.len()).then(|| format!("[{} ready pods left out]", page.items.len() - listed_count)),
    );
    lines.join("\n")
}

pub(super) fn format_pod(pod: &ClusterObject) -> String {
    let phase = if pod.is_terminating() { "Terminating".into() } else { format_value(&pod["status"]["phase"]) };
    let readiness = if is_healthy(pod) { "" } else { ", not ready" };
    let (namespace, created) = (pod.get_namespace().unwrap_or_default(), format_time_ago(pod.get_creation_time()));
    let mut line = format!("{namespace}/{} {phase}{readiness}, created {created}", pod.get_name());
    line.extend(pod["spec"]["nodeName"].as_str().map(|node| format!(" on {node}")));
    let scheduling_failures = iter_items(&pod["status"]["conditions"])
        .filter(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    line.extend(
        scheduling_failures
            .chain([&pod["status"]])
            .filter(|condition| condition["reason"].is_string())
            .map(|condition| format!("; {}", format_state_reason(condition))),
    );
    for status in iter_container_statuses(pod) {
        let (state, last_termination) = (&status["state"], &status["lastState"]["terminated"]);
        let failure_state =
            state.get("waiting").or(state.get("terminated").filter(|terminated| terminated["exitCode"] != 0));
        let mut parts: Vec<_> = failure_state.map(format_state_reason).into_iter().collect();
        parts.extend(
            Some(parse_count(&status["restartCount"]))
                .filter(|&restart_count| restart_count > 0)
                .map(|restart_count| format!("{restart_count} restarts")),
        );
        parts.extend(last_termination.is_object().then(|| {
            format!(
                "last ended {} with {}",
                format_relative_time(&last_termination["finishedAt"]),
                format_state_reason(last_termination)
            )
        }));
        if !parts.is_empty() {
            line += &format!("; container {} {}", format_value(&status["name"]), parts.join(", "));
        }
    }
    line
}

fn format_state_reason(state: &Value) -> String {
    let exit_code = state.get("exitCode").map(|code| format!(" exit {code}"));
    // Omit the `CrashLoopBackOff` message, which only repeats the pod's name.
    let message =
        state["message"].as_str().filter(|_| state["reason"] != "CrashLoopBackOff").map(|text| format!(" ({text})"));
    [Some(format_value(&state["reason"])), exit_code, message].into_iter().flatten().collect()
}

fn iter_container_statuses(pod: &ClusterObject) -> impl Iterator<Item = &Value> {
    iter_items(&pod["status"]["initContainerStatuses"]).chain(iter_items(&pod["status"]["containerStatuses"]))
}

fn is_healthy(pod: &ClusterObject) -> bool {
    let is_ready = iter_items(&pod["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    is_ready || pod["status"]["phase"] == "Succeeded"
}

/// Returns a sort key that orders the least healthy pod first.
fn compute_health_rank(pod: &ClusterObject) -> (bool, Reverse<u64>) {
    (
        is_healthy(pod),
        Reverse(
            iter_container_statuses(pod)
                .map(|status| parse_count(&status["restartCount"]))
                .fold(0, u64::saturating_add),
        ),
    )
}

pub(super) async fn fetch_logs(reader: &ClusterReader, call: &ToolCall) -> Result<String> {
    let Some(pod) = select_pod(reader, call).await? else { return Ok("There is no such pod.".into()) };
    let unhealthy_container = iter_container_statuses(&pod).min_by_key(|container_status| {
        (container_status["ready"] == true, Reverse(parse_count(&container_status["restartCount"])))
    });
    let unhealthy_container =
        unhealthy_container.filter(|status| status["ready"] != true || parse_count(&status["restartCount"]) > 0);
    let default_container = pod.get_annotation("kubectl.kubernetes.io/default-container");
    let container = call
        .get_string_argument("container")
        .or(unhealthy_container.map_or(default_container, |status| status["name"].as_str()))
        .or(pod["spec"]["containers"][0]["name"].as_str())
        .unwrap_or_default();
    // A container that is waiting to restart has logs only from its previous run.
    let has_crashed = |container_status: &Value| {
        container_status["name"] == container
            && container_status["state"]["waiting"].is_object()
            && parse_count(&container_status["restartCount"]) > 0
    };
    let previous = call.parse_argument("previous").unwrap_or_else(|| iter_container_statuses(&pod).any(has_crashed));
    let log = reader
        .get_logs(call.require_string_argument("namespace")?, pod.get_name(), container, previous, MAX_LOG_LINES)
        .await?;
    let (line_count, previous_marker) = (log.lines().count(), if previous { ", previous run" } else { "" });
    let range_description = match line_count {
        _ if log.len() >= ClusterReader::MAX_LOG_BYTES => "too large to show its newest lines, so an earlier ",
        MAX_LOG_LINES.. => "the last ",
        _ => "",
    };
    // Redact first: deduplication reorders lines, which would split a multiline secret.
    let deduplicated = deduplicate_log_lines(&understudy_redact::redact_text(&log));
    Ok(format!(
        "Pod {}, container {container}{previous_marker}, {range_description}{line_count} lines\n{deduplicated}",
        pod.get_name()
    ))
}

/// Returns the pod named by the `pod` argument, or else the least healthy pod of the workload named by `name`.
async fn select_pod(reader: &ClusterReader, call: &ToolCall) -> Result<Option<ClusterObject>> {
    if let Some(name) = call.get_string_argument("pod") {
        let pod = reader.get_object(Kind::Pod, Some(call.require_string_argument("namespace")?), name).await?;
        if pod.is_some() || call.get_string_argument("name").is_none() {
            return Ok(pod);
        }
    }
    let target = call.parse_workload_arguments().context("name a pod or a workload")?;
    let Some(workload) = get_workload(reader, &target).await? else { return Ok(None) };
    Ok(list_pods(reader, &workload).await?.items.into_iter().min_by_key(compute_health_rank))
}
