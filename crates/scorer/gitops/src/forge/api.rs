//! An HTTP client for one repository's API, with pagination and retries that respect rate limits.
//!
//! Redirects are followed within the API's origin, which GitHub uses for a renamed repository. Only an archive download
//! may leave that origin, and it does so without the token.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use chrono::Utc;
use reqwest::blocking::{Client, Response};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url};
use serde_json::Value;
use understudy_common::http;
use understudy_common::retry::{RetryPolicy, parse_retry_after};
use understudy_core::escape::escape_line;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(250), Duration::from_secs(2));
const MAX_RETRIES: usize = 4;
/// The maximum delay before a retry. Rate limits reset every hour.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(65);
const MAX_PAGES: u32 = 2000;
const MAX_RESPONSE_BYTES: u64 = 256 << 20;

pub struct ApiClient {
    http: Client,
    base_url: Url,
    auth_headers: HeaderMap,
    /// The name of the environment variable for the token, used in error messages.
    token_variable: &'static str,
    on_warning: fn(String),
}

/// The failure of one attempt.
struct AttemptError {
    cause: anyhow::Error,
    /// `Some` for a transient failure. The value is the delay that the server requested, or zero if it requested none.
    retry_after: Option<Duration>,
}

impl From<reqwest::Error> for AttemptError {
    fn from(error: reqwest::Error) -> Self {
        Self { cause: error.without_url().into(), retry_after: Some(Duration::ZERO) }
    }
}

impl ApiClient {
    /// Creates a client that sends `token` as a bearer token to the origin of `base_url`.
    pub fn new(
        base_url: Url,
        token: Option<&str>,
        token_variable: &'static str,
        on_warning: fn(String),
    ) -> Result<Self> {
        let mut auth_headers = HeaderMap::new();
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| anyhow!("the token in {token_variable} is not a valid HTTP header value"))?;
            value.set_sensitive(true);
            auth_headers.insert(AUTHORIZATION, value);
        }
        let http = http::build_blocking_client(|builder| {
            builder.timeout(REQUEST_TIMEOUT).redirect(http::build_same_origin_policy())
        })?;
        Ok(Self { http, base_url, auth_headers, token_variable, on_warning })
    }

    pub fn get_json(&self, route: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        parse_json_body(self.send_get(route, query, "application/json")?)
    }

    /// Returns the items of all pages, stopping after the first page whose last item satisfies `is_past_cutoff`.
    pub fn get_all_pages(
        &self,
        route: &[&str],
        query: &[(&str, &str)],
        is_past_cutoff: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        for page in 1..=MAX_PAGES {
            // Request pages by number, because the URL in a `Link` header is often wrong behind a proxy.
            let page = page.to_string();
            let response =
                self.send_get(route, &[query, &[("per_page", "100"), ("page", &page)]].concat(), "application/json")?;
            let has_next = get_header(&response, "link").is_some_and(|link| link.contains("rel=\"next\""))
                || get_header(&response, "x-next-page").is_some_and(|next_page| !next_page.is_empty());
            let Value::Array(page_items) = parse_json_body(response)? else {
                bail!("the response body is not a JSON array; check --api-url")
            };
            let is_last_page = !has_next || page_items.last().is_none_or(&is_past_cutoff);
            items.extend(page_items);
            if is_last_page {
                return Ok(items);
            }
        }
        bail!("the pull request list exceeds {MAX_PAGES} pages; use a later --since")
    }

    /// Sends a GET request and returns the successful response.
    pub fn send_get(&self, route: &[&str], query: &[(&str, &str)], accept: &str) -> Result<Response> {
        self.send_with_retry(route, |url| self.send_authenticated_get(url, query, accept))
    }

    /// Like [`Self::send_get`], but also follows one redirect to another origin, because GitHub serves archives from
    /// `codeload.github.com`. That URL is presigned, so the token is omitted.
    pub fn download_archive(&self, route: &[&str], query: &[(&str, &str)]) -> Result<Response> {
        self.send_with_retry(route, |url| {
            let response = self.send_authenticated_get(url, query, "*/*")?;
            let keeps_encryption = |location: &Url| ["https", url.scheme()].contains(&location.scheme());
            match http::parse_absolute_location(response.headers()).filter(keeps_encryption) {
                Some(location) if response.status().is_redirection() => self.http.get(location).send(),
                _ => Ok(response),
            }
        })
    }

    fn send_authenticated_get(&self, url: &Url, query: &[(&str, &str)], accept: &str) -> reqwest::Result<Response> {
        self.http.get(url.clone()).query(query).headers(self.auth_headers.clone()).header(ACCEPT, accept).send()
    }

    /// Calls `send` with the URL of `route`, and retries on rate limits, 5xx statuses and transport errors.
    fn send_with_retry(&self, route: &[&str], send: impl Fn(&Url) -> reqwest::Result<Response>) -> Result<Response> {
        let mut url = self.base_url.clone();
        url.path_segments_mut().expect("the base URL has path segments").extend(route);
        let send_attempt = || {
            let response = send(&url)?;
            if response.status().is_success() { Ok(response) } else { Err(self.classify_error_response(response)) }
        };
        let warn_of_requested_delay = |error: &AttemptError, delay: Duration| {
            if error.retry_after == Some(delay) {
                (self.on_warning)(format!("{}; waiting {} s", error.cause, delay.as_secs()));
            }
        };
        let endpoint = format!("{}{}", url.origin().ascii_serialization(), url.path());
        RETRY_POLICY
            .retry_blocking(MAX_RETRIES, send_attempt, |error| error.retry_after, warn_of_requested_delay)
            .map_err(|error| error.cause.context(format!("cannot fetch {}", escape_line(&endpoint))))
    }

    fn classify_error_response(&self, response: Response) -> AttemptError {
        let (status, token_variable) = (response.status(), self.token_variable);
        if let Err(error) = http::reject_redirect(status, response.headers()) {
            return AttemptError { cause: error.into(), retry_after: None };
        }
        let retry_after = parse_retry_after(response.headers());
        let rate_limit_delay = retry_after.or_else(|| parse_quota_reset_delay(&response));
        let excerpt = http::read_excerpt(response);
        let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && (rate_limit_delay.is_some() || excerpt.contains("rate limit")));
        let (cause, retry_after) = match status.as_u16() {
            _ if is_rate_limited => match rate_limit_delay.unwrap_or(Duration::from_mins(1)) {
                delay if delay > MAX_RETRY_DELAY => {
                    (anyhow!("the rate limit resets in {} minutes; retry after that", delay.as_secs() / 60), None)
                }
                delay => (anyhow!("rate limit exceeded; a token in {token_variable} raises the limit"), Some(delay)),
            },
            401 | 403 | 404 => (
                anyhow!(
                    "HTTP {status}; check the repository name, and that {token_variable} has a token with read access"
                ),
                None,
            ),
            _ => (
                anyhow!("the server returned HTTP {status}: {excerpt}"),
                Some(retry_after.unwrap_or_default())
                    .filter(|&delay| status.is_server_error() && delay <= MAX_RETRY_DELAY),
            ),
        };
        AttemptError { cause, retry_after }
    }
}

/// Returns the time until the rate limit resets, if the headers of `response` report that the quota is exhausted.
fn parse_quota_reset_delay(response: &Response) -> Option<Duration> {
    let parse_number = |names: [&str; 2]| names.iter().find_map(|name| get_header(response, name)?.parse::<u64>().ok());
    let is_exhausted = parse_number(["x-ratelimit-remaining", "ratelimit-remaining"]) == Some(0);
    let reset_timestamp = parse_number(["x-ratelimit-reset", "ratelimit-reset"]).filter(|_| is_exhausted)?;
    Some(Duration::from_secs(reset_timestamp.saturating_sub(Utc::now().timestamp() as u64).saturating_add(1)))
}

fn get_header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse_json_body(response: Response) -> Result<Value> {
    serde_json::from_reader(io::BufReader::new(response.take(MAX_RESPONSE_BYTES)))
        .context("the response body is not valid JSON; check --api-url")
}
