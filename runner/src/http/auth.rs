//! Checks the token of a request.

use actix_web::dev::Payload;
use actix_web::error::InternalError;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use understudy_common::token::AuthToken;
use understudy_server_auth::{build_unauthorized_response, verify_request};

pub struct Authenticator(Option<AuthToken>);

impl Authenticator {
    /// If `token` is `None`, every request is authorized.
    pub fn new(token: Option<AuthToken>) -> Self {
        Self(token)
    }

    pub(super) fn is_authorized(&self, request: &HttpRequest) -> bool {
        self.0.as_ref().is_none_or(|token| verify_request(token, request))
    }
}

/// An extractor that rejects a request without a valid token. A handler requires authentication by taking it as a
/// parameter.
pub(super) struct AuthGuard;

impl FromRequest for AuthGuard {
    type Error = actix_web::Error;
    type Future = std::future::Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let is_authorized =
            request.app_data::<Data<Authenticator>>().is_some_and(|authenticator| authenticator.is_authorized(request));
        let build_auth_error =
            || InternalError::from_response("missing or invalid token", build_unauthorized_response()).into();
        std::future::ready(is_authorized.then_some(Self).ok_or_else(build_auth_error))
    }
}
