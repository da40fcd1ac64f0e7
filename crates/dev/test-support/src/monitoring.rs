//! Runs real Alertmanager, Pushgateway and Prometheus servers.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use chrono::{SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{ChildProcess, Time, create_tool_command, http, reserve_address, wait_for_value, write_file};

/// Starts `command` on a free port and returns the process and its base URL. All three servers have the same listen
/// flag and readiness path.
fn start_server(mut command: Command) -> (ChildProcess, String) {
    let address = reserve_address();
    command.arg(format!("--web.listen-address={address}"));
    (ChildProcess::start_server(command, &format!("http://{address}/-/ready")), format!("http://{address}"))
}

#[derive(Debug)]
pub struct Alertmanager {
    pub url: String,
    pub process: ChildProcess,
    _directory: TempDir,
}

/// An alert that fires until it is passed to [`Alertmanager::resolve_alert`].
#[derive(Debug, Clone)]
pub struct FiringAlert {
    pub labels: Value,
    pub starts_at: Time,
}

impl Alertmanager {
    pub fn start(config: &str) -> Self {
        let directory = tempdir().expect("failed to create a temporary directory");
        let mut command = create_tool_command("prometheus-alertmanager");
        command.arg("--config.file").arg(write_file(directory.path().join("alertmanager.yml"), config));
        command.arg("--storage.path").arg(directory.path()).arg("--cluster.listen-address=");
        let (process, url) = start_server(command);
        Self { url, process, _directory: directory }
    }

    /// Starts an Alertmanager that sends every alert to the webhook at `url` within a second, grouped by namespace as
    /// in kube-prometheus.
    pub fn start_with_webhook_url(url: &str) -> Self {
        Self::start_with_webhook_config(json!({"url": url}))
    }

    /// Like [`Self::start_with_webhook_url`], but `webhook_config` is a complete entry of `webhook_configs`.
    pub fn start_with_webhook_config(webhook_config: Value) -> Self {
        let route =
            json!({"receiver": "shadow", "group_by": ["namespace"], "group_wait": "0s", "group_interval": "1s"});
        let receiver = json!({"name": "shadow", "webhook_configs": [webhook_config]});
        Self::start(&json!({"route": route, "receivers": [receiver]}).to_string())
    }

    /// Fires an alert with `labels` that starts at the current time, as Prometheus would.
    pub fn fire_alert(&self, labels: Value) -> FiringAlert {
        let alert = FiringAlert { labels, starts_at: Utc::now().trunc_subsecs(3) };
        self.post_alert(&alert, alert.starts_at + TimeDelta::hours(1));
        alert
    }

    /// Resolves `alert` at the current time. Alertmanager sends the notification at the next group interval.
    pub fn resolve_alert(&self, alert: &FiringAlert) {
        self.post_alert(alert, Utc::now());
    }

    fn post_alert(&self, alert: &FiringAlert, ends_at: Time) {
        let alerts = json!([{"labels": alert.labels, "startsAt": alert.starts_at, "endsAt": ends_at}]);
        http::post_json(&format!("{}/api/v2/alerts", self.url), &alerts.to_string()).expect_success();
    }
}

#[derive(Debug)]
pub struct Pushgateway {
    pub url: String,
    pub process: ChildProcess,
}

impl Pushgateway {
    pub fn start() -> Self {
        let mut command = create_tool_command("prometheus-pushgateway");
        // Debian's build persists pushed metrics in a system directory unless this flag is empty.
        command.arg("--persistence.file=");
        let (process, url) = start_server(command);
        Self { url, process }
    }
}

#[derive(Debug)]
pub struct Prometheus {
    pub url: String,
    pub process: ChildProcess,
    _directory: TempDir,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MetricSample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Prometheus {
    /// Starts Prometheus with the YAML `config`. `blocks_directory` is existing TSDB storage, such as the output of
    /// `promtool tsdb create-blocks-from`; with `None`, the storage starts empty.
    pub fn start(config: &str, blocks_directory: Option<&Path>) -> Self {
        let directory = tempdir().expect("failed to create a temporary directory");
        let mut command = create_tool_command("prometheus");
        command.arg("--config.file").arg(write_file(directory.path().join("prometheus.yml"), config));
        command
            .arg("--storage.tsdb.path")
            .arg(blocks_directory.unwrap_or(directory.path()))
            .arg("--storage.tsdb.retention.time=9y");
        let (process, url) = start_server(command);
        Self { url, process, _directory: directory }
    }

    /// Starts a Prometheus that scrapes `/metrics` from each of `urls` every second, with `honor_labels` set.
    pub fn start_with_targets(urls: &[&str]) -> Self {
        let targets: Vec<_> = urls.iter().map(|url| url.trim_start_matches("http://")).collect();
        let job = json!({"job_name": "lab", "honor_labels": true, "static_configs": [{"targets": targets}]});
        Self::start(&json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string(), None)
    }

    /// Evaluates `promql` at `time` and returns the instant vector.
    #[track_caller]
    pub fn query_samples(&self, promql: &str, time: Time) -> Vec<MetricSample> {
        let (query, time) = (http::encode_query_value(promql), http::encode_query_value(&time.to_rfc3339()));
        let response = http::send_get(&format!("{}/api/v1/query?query={query}&time={time}", self.url)).into_json();
        let parse_sample = |series: &Value| MetricSample {
            labels: serde_json::from_value(series["metric"].clone())
                .expect("the query result should be an instant vector"),
            value: series["value"][1]
                .as_str()
                .and_then(|text| text.parse().ok())
                .expect("the sample value should be a number"),
        };
        response["data"]["result"].as_array().into_iter().flatten().map(parse_sample).collect()
    }

    /// Polls `promql` at the current time until the instant vector is not empty, and returns it.
    #[track_caller]
    pub fn wait_for_samples(&self, promql: &str) -> Vec<MetricSample> {
        wait_for_value(promql, || Some(self.query_samples(promql, Utc::now())).filter(|samples| !samples.is_empty()))
    }
}
