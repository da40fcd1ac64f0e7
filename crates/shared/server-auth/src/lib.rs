//! Authenticates actix-web requests. This is separate from `understudy-common` so that the scorer, which only sends
//! tokens, does not link an HTTP server.

use actix_web::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use actix_web::{HttpRequest, HttpResponse};
use understudy_common::token::AuthToken;

/// Returns whether the `Authorization` header of `request` carries `token`.
pub fn verify_request(token: &AuthToken, request: &HttpRequest) -> bool {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    header.is_some_and(|header| token.verify_authorization_header(header))
}

/// Builds the 401 response to an unauthenticated request. Its `WWW-Authenticate` header makes a browser prompt for the
/// token.
pub fn build_unauthorized_response() -> HttpResponse {
    HttpResponse::Unauthorized().insert_header((WWW_AUTHENTICATE, r#"Basic realm="Understudy""#)).body(
        "Send the token as `Authorization: Bearer TOKEN`. In a browser, give it as the password, with any user name.\n",
    )
}
