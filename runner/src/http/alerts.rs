//! Handles `POST /shadow/alert`. Alertmanager retries after a 5xx response but not after a 4xx, so every transient
//! failure returns 503.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::ContentLength;
use actix_web::web::{self, Data, Payload};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use chrono::Utc;
use futures::StreamExt;
use serde::Serialize;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use understudy_common::logs::LogRateLimiter;
use understudy_config::Config;
use understudy_core::grouping::build_delivery;
use understudy_core::incident::AlertDelivery;
use understudy_intake::webhook::{self, ParsedWebhook, RejectedAlert};
use understudy_intake::{LabelKey, WriterHandle};
use understudy_server_auth::build_unauthorized_response;

use super::auth::Authenticator;
use crate::metrics::Metrics;

/// A larger body is parsed on the blocking thread pool, so that it does not stall the worker's other connections.
const MAX_INLINE_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_mins(1);

pub struct WebhookState {
    config: Config,
    writer: WriterHandle,
    label_key: LabelKey,
    metrics: Arc<Metrics>,
    /// Has one permit per byte of buffered request bodies, so that concurrent large requests cannot exhaust memory.
    body_byte_permits: Semaphore,
    warning_throttle: LogRateLimiter,
}

impl WebhookState {
    pub fn new(config: Config, writer: WriterHandle, label_key: LabelKey, metrics: Arc<Metrics>) -> Self {
        let body_byte_permits = Semaphore::new(2 * (config.runner.max_body_mib << 20));
        Self { config, writer, label_key, metrics, body_byte_permits, warning_throttle: LogRateLimiter::default() }
    }
}

struct WebhookError(StatusCode, String);

#[derive(Serialize)]
struct WebhookResponse {
    stored: usize,
    ignored: usize,
    rejected: Vec<RejectedAlert>,
}

pub async fn handle_webhook(
    request: HttpRequest,
    payload: Payload,
    authenticator: Data<Authenticator>,
    state: Data<WebhookState>,
) -> HttpResponse {
    let timer = state.metrics.webhook_seconds.start_timer();
    let response = if authenticator.is_authorized(&request) {
        match store_webhook(&request, payload, &state).await {
            Ok(response_body) => HttpResponse::Ok().json(response_body),
            Err(WebhookError(status, error)) => {
                if state.warning_throttle.try_acquire() {
                    tracing::warn!(status = status.as_u16(), error, "rejected a webhook");
                }
                HttpResponse::build(status).json(json!({ "error": error }))
            }
        }
    } else {
        build_unauthorized_response()
    };
    state.metrics.webhooks.with_label_values(&[response.status().as_str()]).inc();
    timer.observe_duration();
    response
}

async fn store_webhook(
    request: &HttpRequest,
    payload: Payload,
    state: &Data<WebhookState>,
) -> Result<WebhookResponse, WebhookError> {
    check_body_size(request.get_header().map_or(0, |ContentLength(length)| length), state)?;
    let build_timeout_error = |_| {
        WebhookError(StatusCode::REQUEST_TIMEOUT, "timed out after 60 seconds while reading the request body".into())
    };
    let (body, _permits) = timeout(BODY_TIMEOUT, read_body(payload, state)).await.map_err(build_timeout_error)??;
    let (deliveries, response_body) = if body.len() > MAX_INLINE_BODY_BYTES {
        let state = state.clone();
        web::block(move || parse_deliveries(&body, &state)).await.map_err(build_unavailable_error)??
    } else {
        parse_deliveries(&body, state)?
    };
    if !deliveries.is_empty() {
        state.writer.store_deliveries(deliveries).await.map_err(build_unavailable_error)?;
    }
    increment_alert_counter(state, "stored", response_body.stored);
    Ok(response_body)
}

/// Reads the request body, and returns it with one permit from `body_byte_permits` per byte.
async fn read_body(mut payload: Payload, state: &WebhookState) -> Result<(Vec<u8>, SemaphorePermit<'_>), WebhookError> {
    let acquire_permits = |byte_count: usize| {
        let permit = u32::try_from(byte_count)
            .ok()
            .and_then(|byte_count| state.body_byte_permits.try_acquire_many(byte_count).ok());
        permit
            .ok_or_else(|| build_unavailable_error("too many large request bodies are in progress; retry the request"))
    };
    let (mut body, mut permits) = (Vec::new(), acquire_permits(0)?);
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(|error| build_bad_request_error(format!("cannot read the request body: {error}")))?;
        check_body_size(body.len() + chunk.len(), state)?;
        permits.merge(acquire_permits(chunk.len())?);
        body.extend_from_slice(&chunk);
    }
    Ok((body, permits))
}

fn check_body_size(byte_count: usize, state: &WebhookState) -> Result<(), WebhookError> {
    let max_mib = state.config.runner.max_body_mib;
    if byte_count <= max_mib << 20 {
        return Ok(());
    }
    let hint = "add labels to the route's group_by, or raise runner.max_body_mib";
    Err(WebhookError(StatusCode::PAYLOAD_TOO_LARGE, format!("the request body exceeds {max_mib} MiB; {hint}")))
}

fn parse_deliveries(body: &[u8], state: &WebhookState) -> Result<(Vec<AlertDelivery>, WebhookResponse), WebhookError> {
    let now = Utc::now();
    let ParsedWebhook { mut alerts, ignored_count, mut rejected, truncated_count: truncated } =
        webhook::parse_webhook(body, now, &state.label_key).map_err(build_bad_request_error)?;
    increment_alert_counter(state, "ignored", ignored_count);
    increment_alert_counter(state, "rejected", rejected.len());
    increment_alert_counter(state, "truncated", truncated as usize);
    if truncated > 0 && state.warning_throttle.try_acquire() {
        tracing::warn!(truncated, "the sender truncated a webhook's alerts; set its max_alerts to 0");
    }
    if let Some(RejectedAlert { index, error }) = rejected.first() {
        if alerts.is_empty() && ignored_count == 0 {
            return Err(build_bad_request_error(format!("the body has no valid alert; alerts[{index}]: {error}")));
        }
        if state.warning_throttle.try_acquire() {
            tracing::warn!(count = rejected.len(), first = index, error, "rejected invalid alerts in a webhook");
        }
    }
    rejected.truncate(100);
    // The order of `alerts` is arbitrary. Sort them so that the earliest firing alert opens its incident.
    alerts.sort_by_key(|alert| (alert.ends_at.is_some(), alert.starts_at));
    let response_body = WebhookResponse { stored: alerts.len(), ignored: ignored_count, rejected };
    let (cluster, rules) = (&state.config.runner.cluster, &state.config.incidents);
    Ok((alerts.into_iter().map(|alert| build_delivery(alert, now, cluster, rules)).collect(), response_body))
}

fn increment_alert_counter(state: &WebhookState, result: &str, alert_count: usize) {
    if alert_count > 0 {
        state.metrics.alerts.with_label_values(&[result]).inc_by(alert_count as u64);
    }
}

fn build_bad_request_error(error: impl ToString) -> WebhookError {
    WebhookError(StatusCode::BAD_REQUEST, error.to_string())
}

fn build_unavailable_error(error: impl ToString) -> WebhookError {
    WebhookError(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}
