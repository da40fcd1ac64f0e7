//! A blocking HTTP client, without TLS, for the servers that tests start.

use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

impl HttpResponse {
    /// Returns the body. Panics unless the status is 2xx.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.body);
        self.body
    }

    /// Parses the body as JSON. Panics unless the status is 2xx.
    #[track_caller]
    pub fn into_json(self) -> Value {
        serde_json::from_str(&self.expect_success()).expect("the response body should be JSON")
    }
}

/// Sends a request without following redirects. Returns an error only if no response arrives; every HTTP status is
/// `Ok`.
pub fn execute_request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<HttpResponse, ureq::Error> {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
    let agent = config.timeout_global(Some(Duration::from_secs(120))).build().new_agent();
    let request = Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let mut response = if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) }?;
    let body = response.body_mut().with_config().lossy_utf8(true).read_to_string()?;
    Ok(HttpResponse { status: response.status().as_u16(), body })
}

#[track_caller]
pub fn send_get(url: &str) -> HttpResponse {
    execute_request("GET", url, &[], "").unwrap_or_else(|error| panic!("GET {url}: {error}"))
}

#[track_caller]
pub fn post_json(url: &str, body: &str) -> HttpResponse {
    execute_request("POST", url, &[("Content-Type", "application/json")], body)
        .unwrap_or_else(|error| panic!("POST {url}: {error}"))
}

/// Returns whether a GET request to `url` gets status 200.
pub fn is_up(url: &str) -> bool {
    execute_request("GET", url, &[], "").is_ok_and(|response| response.status == 200)
}

/// URL-encodes `text` for use as a value in a query string.
pub fn encode_query_value(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
