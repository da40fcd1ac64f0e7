//! The 64-bit digest that identifies templates, masked values, facts and UIDs.

use sha1::{Digest, Sha1};

/// Returns the first 64 bits of the SHA-1 hash of `bytes`. Digests are stored, so the result must never change.
pub fn compute_digest(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(*Sha1::digest(bytes).first_chunk().expect("a SHA-1 digest has 20 bytes"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn digest_is_big_endian_prefix_of_sha1() {
        assert_eq!(super::compute_digest("abc"), 0xa999_3e36_4706_816a);
    }
}
