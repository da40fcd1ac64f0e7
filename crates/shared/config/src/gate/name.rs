//! Validates the names of callers and tools.

/// Returns whether `name` is safe to use in a URL path, an HTTP header and a model's tool list.
pub(super) fn is_valid_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
