//! A tool that sends a request to one configured HTTP endpoint. A shadow run sends nothing, because the gate cannot
//! verify that a server honors a `dry_run` flag.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::{Map, Value, json};
use understudy_common::http::read_body;
use understudy_config::gate::HttpToolConfig;
use understudy_gate_engine::{ResultState, Tool, ToolCall, ToolError, ToolSpec, WriteOutcome, WritePlan, WriteRecord};
use understudy_redact::MASK;

use crate::arguments::{format_as_text, is_argument_declared};
use crate::outbound::{self, MAX_RESPONSE_BYTES, redact_and_truncate};

const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";
const PATH_SEGMENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct HttpTool {
    spec: ToolSpec,
    method: Method,
    url: Url,
    /// The configured headers. Values from `secret_headers` are marked sensitive.
    headers: HeaderMap,
    client: Client,
}

struct RequestParts {
    url: Url,
    body: Option<Value>,
}

impl HttpTool {
    pub fn new(spec: ToolSpec, config: &HttpToolConfig) -> Result<Self> {
        let mut headers = HeaderMap::new();
        let public_headers = config.headers.iter().map(|(name, value)| (name, Ok(value.clone()), false));
        let secret_headers =
            config.secret_headers.iter().map(|(name, secret_source)| (name, secret_source.read(), true));
        for (name, value, is_secret) in public_headers.chain(secret_headers) {
            let mut value = HeaderValue::try_from(value?)
                .with_context(|| format!("the value of header {name} must be one line"))?;
            value.set_sensitive(is_secret);
            headers.insert(HeaderName::try_from(name).with_context(|| format!("invalid header name `{name}`"))?, value);
        }
        for segment in config.url.path().split('/').filter(|segment| segment.contains("%7B")) {
            let is_argument = parse_placeholder(segment).is_some_and(|name| is_argument_declared(&spec, name));
            ensure!(is_argument, "each {{name}} in http.url must be a whole segment of the path, and an argument");
        }
        let method = config.method.to_uppercase().parse().context("http.method is not a valid HTTP method")?;
        Ok(Self { spec, method, url: config.url.clone(), headers, client: outbound::build_http_client()? })
    }

    /// Substitutes arguments into the URL path. The remaining arguments become query parameters for GET and DELETE, and
    /// a JSON body for other methods.
    fn build_request_parts(&self, call: &ToolCall) -> Result<RequestParts, ToolError> {
        let mut remaining_arguments = call.arguments.as_object().cloned().unwrap_or_default();
        let mut path = String::new();
        for segment in self.url.path().split('/').skip(1) {
            path.push('/');
            let Some(name) = parse_placeholder(segment) else {
                path += segment;
                continue;
            };
            remaining_arguments.remove(name);
            let value = &call.arguments[name];
            let text = format_as_text(value);
            // Encoding these values is not sufficient, because many servers decode a path before routing it.
            if value.is_null() || matches!(text.as_str(), "" | "." | "..") || text.contains(['/', '\\']) {
                return Err(ToolError::Invalid(format!("`{name}` must be a single path segment")));
            }
            path.extend(utf8_percent_encode(&text, PATH_SEGMENT_ENCODE_SET));
        }
        let mut url = self.url.clone();
        url.set_path(&path);
        if ![Method::GET, Method::DELETE].contains(&self.method) {
            return Ok(RequestParts { url, body: Some(remaining_arguments.into()) });
        }
        for (name, value) in &remaining_arguments {
            url.query_pairs_mut().append_pair(name, &format_as_text(value));
        }
        Ok(RequestParts { url, body: None })
    }

    async fn send_request(
        &self,
        RequestParts { url, body }: RequestParts,
        call: &ToolCall,
    ) -> reqwest::Result<(StatusCode, String)> {
        let request = self.client.request(self.method.clone(), url).headers(self.headers.clone());
        let request =
            body.iter().fold(request.header(IDEMPOTENCY_KEY_HEADER, &call.key), |request, body| request.json(body));
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut bytes = Vec::new();
        // The status code determines the outcome, so errors while reading the body are ignored.
        let _ = read_body(&mut response, &mut bytes, MAX_RESPONSE_BYTES).await;
        let secrets = self.headers.values().filter(|value| value.is_sensitive());
        let secrets = secrets.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let text = secrets.fold(String::from_utf8_lossy_owned(bytes), |text, secret| text.replace(secret, MASK));
        Ok((response.status(), text))
    }
}

/// Returns `name` if `segment` is the percent-encoded form of `{name}`.
fn parse_placeholder(segment: &str) -> Option<&str> {
    segment.strip_circumfix("%7B", "%7D")
}

#[async_trait]
impl Tool for HttpTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        let result = self.send_request(self.build_request_parts(call)?, call).await;
        let (status, text) =
            result.map_err(|error| ToolError::Unavailable(format!("{:#}", anyhow::Error::new(error))))?;
        Ok(json!({"status": status.as_u16(), "body": serde_json::from_str(&text).unwrap_or(Value::String(text))}))
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let RequestParts { url, body } = self.build_request_parts(call)?;
        let format_header_value =
            |value: &HeaderValue| json!(value.to_str().ok().filter(|_| !value.is_sensitive()).unwrap_or(MASK));
        let headers: Map<_, _> =
            self.headers.iter().map(|(name, value)| (name.to_string(), format_header_value(value))).collect();
        let preview = json!({"method": self.method.as_str(), "url": url.as_str(), "headers": headers, "body": body});
        Ok(outbound::build_message_plan(self.method.as_str(), "http", vec![url.path().into()], preview, call))
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        let (Ok(request_parts), true) =
            (self.build_request_parts(call), outbound::is_plan_unchanged(self, call, approved_plan).await)
        else {
            return WriteOutcome::new_stale();
        };
        match self.send_request(request_parts, call).await {
            Ok((status, text)) => {
                let detail = format!("the server returned {status}: {}", redact_and_truncate(&text));
                match status.as_u16() {
                    200..300 => WriteOutcome::new_applied(detail),
                    // With an idempotency key, a conflict can mean that the first request is still in progress.
                    408 | 409 => WriteOutcome::new_unknown(detail),
                    400..500 => WriteOutcome::new_failed(detail),
                    _ => WriteOutcome::new_unknown(detail),
                }
            }
            Err(error) if error.is_connect() => WriteOutcome::new_failed(format!("{:#}", anyhow::Error::new(error))),
            Err(error) => WriteOutcome::new_unknown(format!("{:#}", anyhow::Error::new(error))),
        }
    }

    async fn check_result(
        &self,
        applied_write: &WriteRecord,
        later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        let mut overwrites = outbound::find_overwrites(applied_write, later_writes);
        Ok(match self.method.is_idempotent() {
            true => ResultState::from_presence(overwrites.next().is_none()),
            false if overwrites.any(|write| write.context == applied_write.context) => ResultState::Uncertain,
            false => ResultState::Present,
        })
    }
}
