//! Builds every HTTP client, and reads responses within a size limit.
//!
//! Clients do not follow redirects, because a redirect would send the request body, and any key in a custom header, to
//! a URL that nobody configured.

use std::io::Read;
use std::time::Duration;

use reqwest::header::{HeaderMap, LOCATION};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, blocking, redirect};
use understudy_core::escape::escape_line;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const USER_AGENT: &str = "understudy";
const MAX_REDIRECTS: usize = 10;
const MAX_EXCERPT_BYTES: u64 = 300;

#[derive(Debug, thiserror::Error)]
#[error("cannot build an HTTP client; check that CA certificates are installed")]
pub struct ClientBuildError(#[from] reqwest::Error);

/// A redirect that the client did not follow.
#[derive(Debug, thiserror::Error)]
#[error("the server returned HTTP {status}, a redirect to {destination}, which is not followed; use the final URL")]
pub struct RedirectError {
    status: StatusCode,
    /// Only the origin is reported, because the path and the query may contain a secret.
    destination: String,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the response body exceeds {max_bytes} bytes")]
    TooLarge { max_bytes: usize },
    #[error(transparent)]
    Transport(reqwest::Error),
}

/// Builds a client with a connect timeout and a user agent that follows no redirects. `configure` adds the caller's
/// settings, such as a request timeout, of which there is none by default.
pub fn build_client(configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client, ClientBuildError> {
    Ok(configure(create_client_builder()).build()?)
}

/// Like [`build_client`], but the client is blocking and must not be used in an async runtime.
pub fn build_blocking_client(
    configure: impl FnOnce(blocking::ClientBuilder) -> blocking::ClientBuilder,
) -> Result<blocking::Client, ClientBuildError> {
    Ok(configure(create_client_builder().into()).build()?)
}

fn create_client_builder() -> ClientBuilder {
    Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT).user_agent(USER_AGENT)
}

/// Builds a policy that follows a redirect only if it keeps the scheme, host and port of the original request.
pub fn build_same_origin_policy() -> redirect::Policy {
    redirect::Policy::custom(|attempt| {
        let is_same_origin = attempt.previous().first().is_some_and(|url| url.origin() == attempt.url().origin());
        if is_same_origin && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
    })
}

/// Returns an error if `status` is a redirect. reqwest's `error_for_status` treats a redirect as a success, so call
/// this function first.
pub fn reject_redirect(status: StatusCode, headers: &HeaderMap) -> Result<(), RedirectError> {
    if !status.is_redirection() {
        return Ok(());
    }
    let destination = parse_absolute_location(headers)
        .map_or_else(|| "another path".into(), |url| url.origin().ascii_serialization());
    Err(RedirectError { status, destination })
}

/// Returns the `Location` header if it is an absolute URL.
pub fn parse_absolute_location(headers: &HeaderMap) -> Option<Url> {
    headers.get(LOCATION)?.to_str().ok()?.parse().ok()
}

/// Appends the body of `response` to `body`, up to a total of `max_bytes`. After an error, `body` holds the bytes that
/// were read until then.
pub async fn read_body(response: &mut Response, body: &mut Vec<u8>, max_bytes: usize) -> Result<(), BodyError> {
    while let Some(chunk) = response.chunk().await.map_err(|error| BodyError::Transport(error.without_url()))? {
        let remaining_bytes = max_bytes.saturating_sub(body.len());
        body.extend_from_slice(&chunk[..chunk.len().min(remaining_bytes)]);
        if chunk.len() > remaining_bytes {
            return Err(BodyError::TooLarge { max_bytes });
        }
    }
    Ok(())
}

/// Returns the start of the body of `response` as one escaped line, for use in an error message.
pub fn read_excerpt(response: blocking::Response) -> String {
    let mut excerpt = Vec::new();
    // The caller is already reporting the status code, so a read error only shortens the excerpt.
    let _ = response.take(MAX_EXCERPT_BYTES).read_to_end(&mut excerpt);
    escape_line(String::from_utf8_lossy(&excerpt).trim()).into_owned()
}

#[cfg(test)]
mod tests {
    use wiremock::matchers::path;
    use wiremock::{Mock, MockServer, ResponseTemplate};

    use super::*;

    /// Starts a server whose `/new` returns ten bytes, and whose `/old` redirects to `location`.
    async fn start_server(location: &str) -> MockServer {
        let server = MockServer::start().await;
        let redirect = ResponseTemplate::new(307).insert_header("location", location);
        Mock::given(path("/old")).respond_with(redirect).mount(&server).await;
        let success = ResponseTemplate::new(200).set_body_string("0123456789");
        Mock::given(path("/new")).respond_with(success).mount(&server).await;
        server
    }

    async fn send_get(client: &Client, server: &MockServer, path: &str) -> Response {
        client.get(format!("{}{path}", server.uri())).send().await.unwrap()
    }

    #[tokio::test]
    async fn default_client_follows_no_redirect() {
        let server = start_server("/new").await;
        let response = send_get(&build_client(|builder| builder).unwrap(), &server, "/old").await;
        assert!(reject_redirect(response.status(), response.headers()).is_err());
        assert_eq!(server.received_requests().await.unwrap().len(), 1);
    }

    #[tokio::test]
    async fn same_origin_policy_stops_at_other_origin_and_error_omits_path() {
        let client = build_client(|builder| builder.redirect(build_same_origin_policy())).unwrap();
        let destination = start_server("/new").await;
        let server = start_server(&format!("{}/new?key=hunter2", destination.uri())).await;
        let response = send_get(&client, &server, "/old").await;
        let message = reject_redirect(response.status(), response.headers()).unwrap_err().to_string();
        assert!(message.contains(&destination.uri()) && !message.contains("hunter2"), "{message}");
        assert!(destination.received_requests().await.unwrap().is_empty());
        assert_eq!(send_get(&client, &destination, "/old").await.status(), StatusCode::OK);
    }

    #[tokio::test]
    async fn read_body_keeps_prefix_when_limit_is_exceeded() {
        let (server, client) = (start_server("/new").await, build_client(|builder| builder).unwrap());
        for (max_bytes, expected_body, is_complete) in [(10, "0123456789", true), (9, "012345678", false)] {
            let mut body = Vec::new();
            let result = read_body(&mut send_get(&client, &server, "/new").await, &mut body, max_bytes).await;
            assert_eq!((body.as_slice(), result.is_ok()), (expected_body.as_bytes(), is_complete));
        }
    }
}
