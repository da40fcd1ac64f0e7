//! HTTP requests to models, external agents and Prometheus, with authentication, retries and a response size limit.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use understudy_common::http::{BodyError, ClientBuildError, build_client, read_body};
use understudy_common::retry::{RetryPolicy, parse_retry_after};
use understudy_config::SecretSource;
use url::Url;

use crate::credentials::CredentialMasker;

pub(crate) const MAX_RESPONSE_BYTES: usize = 8 << 20;
const MAX_RETRIES: usize = 4;
const RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(200), Duration::from_mins(1)).with_jitter();

/// Returns the shared HTTP client. It is built on first use, because loading the system certificates would slow down
/// every start.
pub(crate) fn get_client() -> Result<Client> {
    static CLIENT: OnceLock<Result<Client, ClientBuildError>> = OnceLock::new();
    Ok(CLIENT.get_or_init(|| build_client(|builder| builder)).as_ref()?.clone())
}

/// A base URL and its credentials.
#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    url: Url,
    key: Option<SecretSource>,
    key_header: Option<HeaderName>,
    is_non_idempotent: bool,
}

/// A response with a non-success HTTP status.
#[derive(Debug, thiserror::Error)]
#[error("{status}: {message}")]
pub(crate) struct HttpStatusError {
    pub status: StatusCode,
    pub message: String,
}

/// A failed request, with the information needed to decide on a retry and to account for usage.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub(crate) struct RequestError {
    pub cause: anyhow::Error,
    /// `Some` for a transient failure. The value is the delay that the server requested, or zero if it requested none.
    pub retry_after: Option<Duration>,
    /// Whether the server did not process the request, so that it incurred no cost.
    pub is_unprocessed: bool,
}

/// Returns the [`HttpStatusError`] that caused `error`, if there is one.
pub(crate) fn find_status_error(error: &anyhow::Error) -> Option<&HttpStatusError> {
    error.downcast_ref::<RequestError>()?.cause.downcast_ref()
}

impl Endpoint {
    pub fn new(url: Url, key: Option<SecretSource>, key_header: Option<&str>) -> Result<Self> {
        let key_header = key_header.map(str::parse).transpose().context("api_key_header")?;
        let endpoint = Self { url, key, key_header, is_non_idempotent: false };
        endpoint.build_auth_headers().context("api_key")?;
        Ok(endpoint)
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Restricts retries to requests that the server did not start to process, because any other failure may occur
    /// after a complete investigation.
    pub fn into_non_idempotent(self) -> Self {
        Self { is_non_idempotent: true, ..self }
    }

    /// Appends `path` to the base URL, unless the URL already ends with it. The query string is preserved.
    pub fn build_url(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/').trim_end_matches(path)));
        url
    }

    fn build_auth_headers(&self) -> Result<HeaderMap> {
        // Read the key on every request so that it can be rotated.
        let Some(key) = self.key.as_ref().map(SecretSource::read).transpose()? else { return Ok(HeaderMap::new()) };
        let (name, value) =
            self.key_header.clone().map_or((AUTHORIZATION, format!("Bearer {key}")), |name| (name, key));
        let mut value = HeaderValue::try_from(value).context("the key must be one line of text")?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(name, value)]))
    }

    /// Sends `request` and returns the body of a successful response. Transient failures are retried up to
    /// [`MAX_RETRIES`] times, unless the delay would end after `deadline`.
    pub async fn send_request(&self, mut request: Request, deadline: Instant) -> Result<String> {
        request.headers_mut().extend(self.build_auth_headers()?);
        let get_retry_after = |error: &anyhow::Error| error.downcast_ref::<RequestError>()?.retry_after;
        RETRY_POLICY.retry_async(MAX_RETRIES, deadline, || self.send_single_request(&request), get_retry_after).await
    }

    pub async fn fetch_json(&self, request: Request, deadline: Instant) -> Result<Value> {
        let body = self.send_request(request, deadline).await?;
        serde_json::from_str(&body).with_context(|| format!("the answer is not JSON: {:?}", format_excerpt(&body)))
    }

    async fn send_single_request(&self, request: &Request) -> Result<String> {
        let request = request.try_clone().context("a request's body is always in memory")?;
        let response = get_client()?.execute(request).await.map_err(|cause| self.classify_transport_error(cause))?;
        let (status, retry_after) = (response.status(), parse_retry_after(response.headers()));
        let (body, masker) = (self.read_body(response).await?, CredentialMasker::new(self.key.as_ref(), &[]));
        // Some gateways report an upstream failure in the body of a response with status 200.
        let status = if status.is_success() { find_status_in_body(&body).unwrap_or(status) } else { status };
        if status.is_success() {
            return Ok(masker.mask_response(&body));
        }
        let text = masker.mask_error(&body);
        let error_body: Value = serde_json::from_str(&text).unwrap_or_default();
        let is_unprocessed =
            !self.is_non_idempotent || status.is_client_error() || status == StatusCode::SERVICE_UNAVAILABLE;
        let is_retryable = match status.as_u16() {
            429 | 503 => !text.contains("insufficient_quota"),
            408 | 409 | 500.. => !self.is_non_idempotent,
            _ => false,
        };
        let retry_after =
            is_retryable.then(|| retry_after.or_else(|| find_retry_delay(&error_body)).unwrap_or_default());
        let cause =
            HttpStatusError { status, message: format_excerpt(&find_error_message(&error_body).unwrap_or(text)) }
                .into();
        Err(RequestError { cause, retry_after, is_unprocessed }.into())
    }

    fn classify_transport_error(&self, error: reqwest::Error) -> RequestError {
        let is_unprocessed = error.is_connect();
        let retry_after = (is_unprocessed || !self.is_non_idempotent).then_some(Duration::ZERO);
        RequestError { cause: error.without_url().into(), retry_after, is_unprocessed }
    }

    async fn read_body(&self, mut response: Response) -> Result<String> {
        let mut body = Vec::new();
        match read_body(&mut response, &mut body, MAX_RESPONSE_BYTES).await {
            Ok(()) => Ok(String::from_utf8_lossy_owned(body)),
            Err(BodyError::TooLarge { .. }) => Err(anyhow!("the answer is larger than 8 MiB")),
            Err(BodyError::Transport(error)) => Err(self.classify_transport_error(error).into()),
        }
    }
}

/// Extracts an HTTP error status from a body such as `{"error": {"code": 502}}`.
fn find_status_in_body(body: &str) -> Option<StatusCode> {
    #[derive(Deserialize)]
    struct ErrorBody {
        error: Value,
    }
    let code = serde_json::from_str::<ErrorBody>(body).ok()?.error["code"]
        .as_u64()
        .filter(|code| (400..600).contains(code))?;
    StatusCode::from_u16(code as u16).ok()
}

/// Extracts a duration such as `"34.5s"` from `error.details[].retryDelay`, which Gemini sends instead of a
/// `Retry-After` header.
fn find_retry_delay(body: &Value) -> Option<Duration> {
    let details = body.get(0).unwrap_or(body)["error"]["details"].as_array()?;
    let delay = details.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}

/// Returns the error message in `body`, trying the fields that different servers use. Gemini wraps the body in an
/// array.
pub(crate) fn find_error_message(body: &Value) -> Option<String> {
    let body = body.get(0).unwrap_or(body);
    let candidates = [&body["error"]["message"], &body["error"], &body["message"], &body["detail"], &body["msg"]];
    candidates.into_iter().find_map(Value::as_str).map(Into::into)
}

/// Shortens third-party `text` to 300 characters for use in an error message. It is redacted first, because a truncated
/// secret no longer matches its pattern.
pub(crate) fn format_excerpt(text: &str) -> String {
    let prefix = &text[..text.floor_char_boundary(8 << 10)];
    understudy_redact::redact_text(prefix).split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect()
}
