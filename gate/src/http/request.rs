//! Extracts the identity and the call context from a request's headers.

use actix_web::dev::Payload;
use actix_web::error::InternalError;
use actix_web::http::Method;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use understudy_gate_engine::{CallContext, Error};
use understudy_server_auth::build_unauthorized_response;

use super::error::ApiError;
use crate::access::{Authenticator, Identity};

/// The header in which the calling application sends the URL-encoded context, such as
/// `customer_id=7329&incident_id=3fa85f0c91d2`.
pub const CONTEXT_HEADER: &str = "Understudy-Context";

impl FromRequest for Identity {
    type Error = actix_web::Error;
    type Future = std::future::Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        // A browser attaches cached credentials to cross-site requests too.
        let is_cross_site = request.headers().get("Sec-Fetch-Site").is_some_and(|site| site != "same-origin");
        if is_cross_site && request.method() != Method::GET {
            return std::future::ready(Err(ApiError::from(Error::Forbidden(
                "cross-site requests are forbidden".into(),
            ))
            .into()));
        }
        let identity = request
            .app_data::<Data<Authenticator>>()
            .and_then(|authenticator| authenticator.authenticate_request(request));
        std::future::ready(
            identity.ok_or_else(|| InternalError::from_response("no token", build_unauthorized_response()).into()),
        )
    }
}

pub fn parse_context_header(request: &HttpRequest) -> Result<CallContext, Error> {
    let mut context = CallContext::new();
    for (key, value) in
        request.headers().get_all(CONTEXT_HEADER).flat_map(|header| url::form_urlencoded::parse(header.as_bytes()))
    {
        // A duplicate key may have been injected through a value that the application did not URL-encode.
        if context.insert(key.to_string(), value.into()).is_some() {
            return Err(Error::Invalid(format!("{CONTEXT_HEADER} contains the key `{key}` more than once")));
        }
    }
    Ok(context)
}
