//! Masks the credentials that the runner passes to a server or a subprocess. A response may echo them, and they may not
//! match any secret pattern.

use std::env;

use understudy_config::SecretSource;
use understudy_redact::{MASK, is_secret_name};

/// A shorter key may be a placeholder such as `none` or `ollama`, which can legitimately appear in a response.
const MIN_MASKED_KEY_BYTES: usize = 12;

/// Replaces exact occurrences of known credentials with [`MASK`].
pub(crate) struct CredentialMasker(Vec<String>);

impl CredentialMasker {
    /// Creates a masker for `key` and for the values of the variables in `pass_env` that have secret names.
    pub fn new(key: Option<&SecretSource>, pass_env: &[String]) -> Self {
        let env_secrets = pass_env.iter().filter(|name| is_secret_name(name)).filter_map(|name| env::var(name).ok());
        Self(key.and_then(|key| key.read().ok()).into_iter().chain(env_secrets).collect())
    }

    /// Masks every non-empty credential in the error message `text`.
    pub fn mask_error(&self, text: &str) -> String {
        self.mask_credentials(text, 1)
    }

    /// Masks the credentials in `text` that are at least [`MIN_MASKED_KEY_BYTES`] long.
    pub fn mask_response(&self, text: &str) -> String {
        self.mask_credentials(text, MIN_MASKED_KEY_BYTES)
    }

    fn mask_credentials(&self, text: &str, min_key_bytes: usize) -> String {
        self.0.iter().filter(|key| key.len() >= min_key_bytes).fold(text.into(), |text, key| text.replace(key, MASK))
    }
}
