//! Polls Alertmanager to resolve alerts that ended while silenced or inhibited, for which it sends no `resolved`
//! webhook.
//!
//! An alert is resolved only if a poll listed it and later polls do not; its end time is that of the first poll that
//! missed it. An alert from another sender, or one that disappeared while polls were failing, has no known end time and
//! is left unchanged.

use std::collections::HashMap;
use std::time::Duration;

use chrono::Utc;
use reqwest::{Client, Error, Response, Url};
use serde::Deserialize;
use tokio::time::{MissedTickBehavior, interval};
use understudy_common::command::to_usage_error;
use understudy_common::http::{build_client, reject_redirect};
use understudy_common::token::AuthToken;
use understudy_config::Config;
use understudy_core::Time;
use understudy_core::alert::{Alert, Labels};
use understudy_core::grouping::build_delivery;
use understudy_intake::{LabelKey, WriterHandle};

/// The number of consecutive polls that must miss an alert before it is resolved. A restarted Alertmanager lists no
/// alerts until Prometheus resends them, and a regular `resolved` webhook, which has the exact end time, can take a
/// `group_interval`. At the default poll interval this allows ten minutes for both.
const MIN_MISSED_POLLS: u32 = 20;

pub struct AlertReconciler {
    client: Client,
    url: Url,
    token: Option<AuthToken>,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AlertmanagerAlert {
    labels: Labels,
    starts_at: Time,
}

impl AlertReconciler {
    /// Returns `None` if `runner.alertmanager_url` is not configured.
    pub fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(mut url) = config.runner.alertmanager_url.clone() else { return Ok(None) };
        url.set_path(&format!("{}/api/v2/alerts", url.path().trim_end_matches('/')));
        let token_file = config.runner.alertmanager_token_file.as_deref();
        let token = AuthToken::load("UNDERSTUDY_ALERTMANAGER_TOKEN", token_file).map_err(to_usage_error)?;
        let client = build_client(|builder| builder.timeout(Duration::from_secs(20)))?;
        Ok(Some(Self { client, url, token, config: config.clone() }))
    }

    pub async fn run(self, writer: WriterHandle, label_key: LabelKey) {
        let (mut tracker, mut last_poll_succeeded) = (AlertTracker::default(), None);
        let mut poll_interval = interval(self.config.runner.alertmanager_poll);
        poll_interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            poll_interval.tick().await;
            let poll_result = self.list_alerts(&label_key).await;
            match &poll_result {
                _ if last_poll_succeeded == Some(poll_result.is_ok()) => {}
                Ok(alerts) => tracing::info!(alerts = alerts.len(), "listed Alertmanager's alerts"),
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot list the alerts at runner.alertmanager_url")
                }
            }
            last_poll_succeeded = Some(poll_result.is_ok());
            let now = Utc::now();
            tracker.record_poll(poll_result.ok(), now);
            let (cluster, rules) = (&self.config.runner.cluster, &self.config.incidents);
            let resolutions: Vec<_> =
                tracker.iter_ended_alerts().map(|alert| build_delivery(alert, now, cluster, rules)).collect();
            if !resolutions.is_empty() && writer.store_inferred_resolutions(resolutions).await.is_ok() {
                tracker.remove_ended_alerts();
            }
        }
    }

    /// Lists Alertmanager's active alerts, including silenced and inhibited ones.
    async fn list_alerts(&self, label_key: &LabelKey) -> anyhow::Result<Vec<Alert>> {
        let mut request = self.client.get(self.url.clone());
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose_secret());
        }
        // Omit the URL from errors, because it may contain a password.
        let response = request.send().await.and_then(Response::error_for_status).map_err(Error::without_url)?;
        reject_redirect(response.status(), response.headers())?;
        let active_alerts: Vec<AlertmanagerAlert> = response.json().await.map_err(Error::without_url)?;
        let alerts = active_alerts.into_iter().map(|AlertmanagerAlert { mut labels, starts_at }| {
            // Redact as the webhook parser does, so that the fingerprints match.
            label_key.redact_labels(&mut labels);
            Alert { labels, annotations: Labels::new(), starts_at, ends_at: None }
        });
        Ok(alerts.collect())
    }
}

/// Tracks which alerts have disappeared from Alertmanager.
#[derive(Default)]
struct AlertTracker {
    /// Each alert and the number of consecutive polls that missed it, keyed by fingerprint. The first miss sets
    /// `ends_at`.
    alerts: HashMap<u64, (Alert, u32)>,
    failed_poll_count: u32,
}

impl AlertTracker {
    /// Applies the result of one poll. `active_alerts` is `None` if the poll failed.
    fn record_poll(&mut self, active_alerts: Option<Vec<Alert>>, now: Time) {
        let Some(active_alerts) = active_alerts else {
            self.failed_poll_count = self.failed_poll_count.saturating_add(1);
            return;
        };
        if std::mem::take(&mut self.failed_poll_count) > 2 {
            self.alerts.retain(|_, (alert, _)| alert.ends_at.is_some());
        }
        for (alert, missed_poll_count) in self.alerts.values_mut() {
            alert.ends_at.get_or_insert(now.max(alert.starts_at));
            *missed_poll_count += 1;
        }
        self.alerts.extend(active_alerts.into_iter().map(|alert| (alert.compute_fingerprint(), (alert, 0))));
    }

    fn iter_ended_alerts(&self) -> impl Iterator<Item = Alert> {
        self.alerts
            .values()
            .filter(|(_, missed_poll_count)| *missed_poll_count >= MIN_MISSED_POLLS)
            .map(|(alert, _)| alert.clone())
    }

    fn remove_ended_alerts(&mut self) {
        self.alerts.retain(|_, (_, missed_poll_count)| *missed_poll_count < MIN_MISSED_POLLS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates one poll per character of `polls`, one second apart: `f` is firing, `-` is absent and `?` is a failed
    /// poll. Returns the alert's end time in seconds, or `None` if it is not resolved.
    fn simulate_polls(polls: &str) -> Option<i64> {
        let second = |second| Time::from_timestamp_secs(second).unwrap();
        let alert = Alert { labels: Labels::new(), annotations: Labels::new(), starts_at: second(0), ends_at: None };
        let mut tracker = AlertTracker::default();
        for (now, poll) in (0..).zip(polls.chars()) {
            let active_alerts = (poll != '?').then(|| Vec::from_iter((poll == 'f').then(|| alert.clone())));
            tracker.record_poll(active_alerts, second(now));
        }
        tracker.iter_ended_alerts().next().map(|alert| alert.ends_at.unwrap().timestamp())
    }

    #[test]
    fn alert_absent_for_min_missed_polls_ends_at_first_missed_poll() {
        let repeat_absent = |polls| "-".repeat(polls);
        assert_eq!(simulate_polls(&format!("ff{}", repeat_absent(19))), None);
        assert_eq!(simulate_polls(&format!("ff{}", repeat_absent(20))), Some(2));
        assert_eq!(simulate_polls(&format!("f?{}", repeat_absent(20))), Some(2));
        assert_eq!(
            simulate_polls(&format!("f{}f{}", repeat_absent(10), repeat_absent(19))),
            None,
            "Alertmanager restarted"
        );
        assert_eq!(
            simulate_polls(&format!("f???{}", repeat_absent(40))),
            None,
            "the alert disappeared while polls failed"
        );
    }
}
