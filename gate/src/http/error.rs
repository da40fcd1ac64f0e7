//! Converts the engine's errors to HTTP responses and JSON reports.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};
use serde_json::{Value, json};
use understudy_gate_engine::Error;

#[derive(Debug)]
pub struct ApiError(Error);

pub type ApiResult = Result<HttpResponse, ApiError>;

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        match self.0 {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::LimitExceeded(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Blocked(_) | Error::LateDecision(_) => StatusCode::CONFLICT,
            Error::Unavailable(_) | Error::Ledger(_) | Error::Storage(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        HttpResponse::build(self.status_code()).json(json!({"error": self.to_string()}))
    }
}

/// Builds the result of a failed command for the write `key`. For [`Error::LateDecision`], it includes the write's
/// report.
pub fn build_error_report(key: &str, error: &Error) -> Value {
    let mut report =
        if let Error::LateDecision(write) = error { write.build_report() } else { json!({"idempotency_key": key}) };
    report["error"] = error.to_string().into();
    report
}
