//! Random keys and content digests.

use serde::Serialize;
use sha1::{Digest, Sha1};

/// Generates a cryptographically random key of 32 hexadecimal digits.
pub fn generate_random_key() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system random number generator is available");
    hex::encode(bytes)
}

/// Returns the hex-encoded SHA-1 digest of the JSON serialization of `value`.
pub fn compute_digest(value: &impl Serialize) -> String {
    hex::encode(Sha1::digest(serde_json::to_vec(value).expect("the value is serializable as JSON")))
}
