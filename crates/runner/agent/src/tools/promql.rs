//! The `promql` tool, which queries Prometheus and summarizes each series in one line.

use std::time::Duration;

use anyhow::{Result, bail};
use chrono::Utc;
use serde_json::Value;
use tokio::time::Instant;
use understudy_kube_read::iter_items;

use super::call::ToolCall;
use super::definition::ToolDefinition;
use crate::http::{self, Endpoint, find_error_message};

pub(super) const TOOL_NAME: &str = "promql";
const MAX_SERIES: usize = 30;
const RANGE_STEP_COUNT: i64 = 12;
const MAX_RANGE_MINUTES: i64 = 7 * 24 * 60;

pub(super) fn build_tool_definition() -> ToolDefinition {
    let parameters = [("query!", "string", ""), ("minutes", "integer", "How far back; omit for the present value")];
    ToolDefinition::new(TOOL_NAME, "Query Prometheus.", &parameters)
}

pub(super) async fn run_query(prometheus: &Endpoint, call: &ToolCall, timeout: Duration) -> Result<String> {
    let minutes = call
        .parse_argument::<i64>("minutes")
        .filter(|&minutes| minutes > 0)
        .map(|minutes| minutes.min(MAX_RANGE_MINUTES));
    let url = prometheus.build_url(if minutes.is_some() { "/api/v1/query_range" } else { "/api/v1/query" });
    // Pass the timeout to the server so that it cancels a query that the client has abandoned.
    let mut request = http::get_client()?
        .get(url)
        .query(&[("query", call.require_string_argument("query")?), ("timeout", &timeout.as_secs_f64().to_string())]);
    let mut lines = Vec::new();
    if let Some(minutes) = minutes {
        let (now, step) = (Utc::now().timestamp(), minutes * 60 / RANGE_STEP_COUNT);
        request = request.query(&[("start", now - minutes * 60), ("end", now), ("step", step)]);
        lines.push(format!("The last {minutes}m, oldest first, {step}s apart"));
    }
    let response = prometheus.fetch_json(request.build()?, Instant::now() + timeout).await?;
    let result = &response["data"]["result"];
    match response["data"]["resultType"].as_str() {
        Some("scalar" | "string") => return Ok(format_sample(result)),
        Some("vector" | "matrix") => lines.extend(iter_items(result).take(MAX_SERIES).map(format_series)),
        _ => bail!("{}", find_error_message(&response).unwrap_or_else(|| "the answer is not from Prometheus".into())),
    }
    match iter_items(result).count() {
        0 => return Ok("No series match.".into()),
        count if count > MAX_SERIES => lines.insert(0, format!("[{} series left out]", count - MAX_SERIES)),
        _ => {}
    }
    Ok(lines.join("\n"))
}

fn format_series(series: &Value) -> String {
    let labels = series["metric"].as_object().into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
    let points: Vec<_> = iter_items(&series["values"]).chain(series.get("value")).collect();
    // Downsample, because a range selector returns every sample.
    let stride = points.len().div_ceil(RANGE_STEP_COUNT as usize + 1).max(1);
    let samples: Vec<_> = points.iter().rev().step_by(stride).rev().map(|point| format_sample(point)).collect();
    format!("{{{}}} {}", labels.collect::<Vec<_>>().join(", "), samples.join(" "))
}

/// Formats the value of `point`. Magnitudes below 1000 are rounded to four significant digits, which is sufficient for
/// a diagnosis. Larger values, such as timestamps, are unchanged.
fn format_sample(point: &Value) -> String {
    let text = point[1].as_str().unwrap_or_default();
    let small_value = text.parse::<f64>().ok().filter(|value| value.is_finite() && value.abs() < 1000.0);
    small_value
        .and_then(|value| format!("{value:.3e}").parse::<f64>().ok())
        .map_or(text.into(), |value| value.to_string())
}
