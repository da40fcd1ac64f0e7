//! Sends mutating requests to the Kubernetes API server. No other module sends them.

use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use serde_json::Value;
use understudy_gate_engine::{ToolCall, ToolError, WriteOutcome};

/// The field manager and user agent by which the scorer identifies the gate's writes.
pub const FIELD_MANAGER: &str = "understudy-gate";

#[derive(Clone)]
pub struct ApiWriter {
    client: kube::Client,
    timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct WriteRequest {
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
    pub body: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The server returned a 4xx status, so nothing was written.
    #[error("the API server returned {0}: {1}")]
    Rejected(u16, String),
    #[error("{0}")]
    Indeterminate(String),
}

/// The result of a server-side dry run.
pub enum DryRunResult {
    Accepted(Value),
    /// The server returned 403. A dry run requires write permission, which a class in shadow should not have.
    Forbidden(String),
}

impl DryRunResult {
    pub fn into_forbidden_reason(self) -> Option<String> {
        if let Self::Forbidden(reason) = self { Some(reason) } else { None }
    }
}

impl ApiWriter {
    pub fn new(client: kube::Client, timeout: Duration) -> Self {
        Self { client, timeout }
    }

    pub async fn send_dry_run(
        &self,
        write_request: &WriteRequest,
        call: &ToolCall,
    ) -> Result<DryRunResult, WriteError> {
        let mut write_request = write_request.clone();
        // If a delete request has options in its body, the server ignores those in the query string.
        match write_request.method {
            Method::DELETE => write_request.body["dryRun"] = ["All"].into(),
            Method::POST => write_request.body["deleteOptions"]["dryRun"] = ["All"].into(),
            _ => {}
        }
        match self.send_request(&write_request, "&dryRun=All", call).await {
            Err(error @ WriteError::Rejected(403, _)) => Ok(DryRunResult::Forbidden(error.to_string())),
            result => result.map(DryRunResult::Accepted),
        }
    }

    pub async fn send_write(&self, write_request: &WriteRequest, call: &ToolCall) -> Result<(), WriteError> {
        self.send_request(write_request, "", call).await.map(drop)
    }

    /// Sends `write_request`. The user agent contains `call.key`, which links each audit log entry to the ledger.
    async fn send_request(
        &self,
        write_request: &WriteRequest,
        extra_query: &str,
        call: &ToolCall,
    ) -> Result<Value, WriteError> {
        let build_indeterminate_error = |error: &dyn std::fmt::Display| {
            WriteError::Indeterminate(format!("no response from the API server: {error}"))
        };
        let query = format!(
            "fieldManager={FIELD_MANAGER}&fieldValidation=Strict&timeout={}ms{extra_query}",
            self.timeout.as_millis()
        );
        let request = (Request::builder().method(&write_request.method).uri(format!("{}?{query}", write_request.path)))
            .header(CONTENT_TYPE, write_request.content_type)
            .header(USER_AGENT, format!("{FIELD_MANAGER}/{} ({})", env!("CARGO_PKG_VERSION"), call.key))
            .body(write_request.body.to_string().into_bytes().into());
        let response = self
            .client
            .send(request.map_err(|source| build_indeterminate_error(&source))?)
            .await
            .map_err(|source| build_indeterminate_error(&source))?;
        let status = response.status();
        let body = response.into_body().collect_bytes().await.map_err(|source| build_indeterminate_error(&source))?;
        let response_body: Value = serde_json::from_slice(&body).unwrap_or_default();
        // A validation error quotes the submitted object, including environment variables, so remove that part.
        let message = response_body["message"].as_str().unwrap_or_default();
        let message: String = match message.split_once("Invalid value: \"{").zip(message.rsplit_once("}\": ")) {
            Some(((start, _), (_, end))) => format!("{start}{end}"),
            None => message.chars().take(500).collect(),
        };
        match status.as_u16() {
            200..300 if response_body.is_object() => Ok(response_body),
            status @ 400..500 => Err(WriteError::Rejected(status, message)),
            status => Err(WriteError::Indeterminate(format!("the API server returned {status}: {message}"))),
        }
    }
}

/// Converts the error of a dry run.
impl From<WriteError> for ToolError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Rejected(401 | 409 | 429, _) | WriteError::Indeterminate(_) => {
                Self::Unavailable(error.to_string())
            }
            WriteError::Rejected(..) => Self::from_failed_check("dry_run", error.to_string()),
        }
    }
}

/// Converts the error of a live write.
impl From<WriteError> for WriteOutcome {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Rejected(..) => Self::new_failed(error.to_string()),
            WriteError::Indeterminate(detail) => Self::new_unknown(detail),
        }
    }
}
