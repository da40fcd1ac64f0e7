//! Numeric defaults for optional keys.

/// Returns `N`. This exists because `#[serde(default = "...")]` takes a function and not a literal.
pub(super) fn get_default_value<const N: u32>() -> u32 {
    N
}
