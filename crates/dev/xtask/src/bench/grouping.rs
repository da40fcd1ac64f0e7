//! Measures how intake time scales with the number of alerts when all of them have the same target.

use std::time::Instant;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use super::context::BenchContext;
use super::measurement::{format_thousands, measure_medians};
use super::result_row::ResultRow;
use super::runner::start_runner;

/// The property in which the alerts of one webhook differ.
#[derive(Clone, Copy)]
enum WebhookShape {
    AlertNames,
    Pods,
    PastIncidents,
}

pub fn measure_scaling(context: &BenchContext) -> Result<Vec<ResultRow>> {
    let large_count = context.scale_size(20_000);
    let shapes = [
        (WebhookShape::AlertNames, "alert names"),
        (WebhookShape::Pods, "pods"),
        (WebhookShape::PastIncidents, "past incidents"),
    ];
    let measure_shape = |(shape, label)| {
        let bodies = [large_count / 10, large_count].map(|count| build_webhook(shape, count));
        let run_round = || Ok([time_webhook(context, &bodies[0])?, time_webhook(context, &bodies[1])?]);
        let [small_seconds, large_seconds] = measure_medians(|&seconds: &f64| seconds, run_round)?;
        Ok(ResultRow {
            label: format!("One webhook with {} {label} on one target", format_thousands(large_count)),
            measured: format!("{large_seconds:.3} s: {:.1} times as long", large_seconds / small_seconds),
            baseline: format!("A tenth of them: {small_seconds:.3} s"),
            target: "At most 12 times".into(),
            is_target_met: large_seconds <= 12.0 * small_seconds,
        })
    };
    shapes.into_iter().map(measure_shape).collect()
}

fn time_webhook(context: &BenchContext, body: &str) -> Result<f64> {
    let directory = tempfile::tempdir_in(context.directory)?;
    let runner = start_runner(context, directory.path());
    let started_at = Instant::now();
    runner.post_webhook(body).expect_success();
    Ok(started_at.elapsed().as_secs_f64())
}

fn build_webhook(shape: WebhookShape, alert_count: usize) -> String {
    let now = Utc::now();
    let build_alert = |index: usize| {
        let mut alert =
            json!({"labels": {"alertname": "Down", "namespace": "shop", "deployment": "web"}, "startsAt": now});
        match shape {
            WebhookShape::AlertNames => alert["labels"]["alertname"] = format!("Alert{index}").into(),
            WebhookShape::Pods => alert["labels"]["pod"] = format!("web-{index}").into(),
            WebhookShape::PastIncidents => {
                let starts_at = now - TimeDelta::hours(index as i64 + 1);
                (alert["startsAt"], alert["endsAt"]) = (json!(starts_at), json!(starts_at + TimeDelta::minutes(5)));
            }
        }
        alert
    };
    json!({"alerts": (0..alert_count).map(build_alert).collect::<Vec<Value>>()}).to_string()
}
