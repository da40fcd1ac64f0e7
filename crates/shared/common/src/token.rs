//! Loads and verifies the shared token with which clients authenticate to a server.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use understudy_config::SecretSource;

/// A non-empty token. Its `Debug` output is redacted.
#[derive(Debug, Clone)]
pub struct AuthToken(SecretString);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(
        "{address} can be reached from other machines, so clients must send a bearer token: set one in {variable}, \
         or in a file named by {variable}_FILE, or else listen on 127.0.0.1"
    )]
    Required { address: SocketAddr, variable: String },
}

impl AuthToken {
    pub fn read(source: &SecretSource) -> Result<Self, Error> {
        Ok(Self(source.read()?.into()))
    }

    /// Reads the token from the source that [`SecretSource::find`] selects. Returns `None` if no source is set.
    pub fn load(variable: &str, file: Option<&Path>) -> Result<Option<Self>, Error> {
        SecretSource::find(variable, file).as_ref().map(Self::read).transpose()
    }

    /// Like [`Self::load`], but a missing token is an error unless the listen `address` is a loopback address.
    pub fn load_for_server(address: SocketAddr, variable: &str, file: Option<&Path>) -> Result<Option<Self>, Error> {
        match Self::load(variable, file)? {
            None if !address.ip().to_canonical().is_loopback() => {
                Err(Error::Required { address, variable: variable.into() })
            }
            token => Ok(token),
        }
    }

    /// Returns the token's value, so that a client can send it to a server.
    pub fn expose_secret(&self) -> &str {
        self.0.expose_secret()
    }

    /// Returns whether `header` carries this token, either as a bearer token or as the basic authentication password,
    /// which is the only scheme that a browser prompts for. The comparison takes constant time.
    pub fn verify_authorization_header(&self, header: &str) -> bool {
        extract_credential(header).is_some_and(|credential| credential.ct_eq(self.expose_secret().as_bytes()).into())
    }
}

/// Returns the bearer token or the basic authentication password in the `Authorization` header value `header`.
fn extract_credential(header: &str) -> Option<Vec<u8>> {
    let (scheme, credentials) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let user_and_password = BASE64_STANDARD.decode(credentials.trim()).ok()?;
        user_and_password.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
    } else {
        scheme.eq_ignore_ascii_case("bearer").then(|| credentials.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authorization_header_must_carry_exact_token() {
        let token = AuthToken("s3:cret".into());
        let encode_basic_auth =
            |user_and_password: &str| format!("Basic {}", BASE64_STANDARD.encode(user_and_password));
        for (header, expected) in [
            ("Bearer s3:cret".into(), true),
            ("bearer  s3:cret".into(), true),
            (encode_basic_auth("anyone:s3:cret"), true),
            (encode_basic_auth("s3:cret"), false),
            ("Bearer s3:cre".into(), false),
            ("Bearer s3:cret2".into(), false),
            ("Bearer ".into(), false),
            ("s3:cret".into(), false),
            (String::new(), false),
        ] {
            assert_eq!(token.verify_authorization_header(&header), expected, "{header}");
        }
    }

    #[test]
    fn token_is_optional_only_on_loopback() {
        for (address, expected) in [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)] {
            assert_eq!(AuthToken::load_for_server(address.parse().unwrap(), "NO_SUCH_TOKEN", None).is_ok(), expected);
        }
    }
}
