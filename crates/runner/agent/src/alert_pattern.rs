//! Ranks the alertname patterns that select rules and runbooks.

/// Returns a sort key that orders alertname patterns from the least to the most specific. `*` matches any text.
pub(crate) fn compute_specificity(pattern: &str) -> (bool, usize) {
    (!pattern.contains('*'), pattern.bytes().filter(|&byte| byte != b'*').count())
}
