//! The placeholder for redacted values.

/// The text that replaces a secret.
pub const MASK: &str = understudy_core::record::REDACTED;
