//! Validates the names of Kubernetes objects.

const MAX_NAME_BYTES: usize = 253;

/// Returns whether `name` has the characters of a DNS subdomain, as every workload, pod, node and namespace does.
///
/// This decides which labels identify an alert's target, so a stricter rule would change incident ids.
pub fn is_object_name(name: &str) -> bool {
    is_path_segment(name) && !name.bytes().any(|byte| matches!(byte, b'A'..=b'Z' | b'_' | b':'))
}

/// Returns whether `name` is safe as one segment of a request path. This also accepts the names of the kinds that need
/// not be DNS subdomains, such as the ClusterRole `system:node`.
pub fn is_path_segment(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn object_names_are_stricter_than_path_segments() {
        for (name, expected) in [
            ("web", (true, true)),
            ("ip-10-0-0-7.ec2.internal", (true, true)),
            (&"a".repeat(253), (true, true)),
            ("Web", (false, true)),
            ("web-", (true, true)),
            ("web_db", (false, true)),
            ("system:node", (false, true)),
            (&"a".repeat(254), (false, false)),
            ("", (false, false)),
            ("..", (false, false)),
            ("-web", (false, false)),
            ("web/log", (false, false)),
            ("web?watch", (false, false)),
            ("wéb", (false, false)),
        ] {
            assert_eq!((is_object_name(name), is_path_segment(name)), expected, "{name}");
        }
    }
}
