//! Infers the name of a workload from the name of one of its pods.
//!
//! Pod names are ambiguous, so this is a fallback for when owner references are unavailable.

const SUFFIX_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// A template hash is a 32-bit decimal number whose digits 0 to 9 are encoded as these characters.
const HASH_ALPHABET: &str = "456789bcdf";
/// Kubernetes truncates the text before the random suffix of a generated name to this many bytes.
pub(super) const MAX_PREFIX_LENGTH: usize = 58;

/// Returns the name of the workload that would generate the name `pod`, or `pod` itself if it has no known format.
pub fn infer_workload_name(pod: &str) -> &str {
    if let Some(prefix) = find_truncated_prefix(pod) {
        // The name was truncated inside the template hash, the scheduled time or the workload name itself.
        let is_truncated_segment = |segment: &str| {
            segment.len() <= 10 && (is_in_alphabet(segment, HASH_ALPHABET) || is_truncated_timestamp(segment))
        };
        return strip_last_segment(prefix, is_truncated_segment).unwrap_or(prefix);
    }
    match strip_last_segment(pod, is_random_suffix) {
        Some(owner) => infer_deployment_name(owner).or_else(|| infer_cron_job_name(owner)).unwrap_or(owner),
        None => strip_last_segment(pod, is_number).unwrap_or(pod),
    }
}

/// Returns the name of the Deployment or Argo Rollout that would generate the name `replica_set`.
pub fn infer_deployment_name(replica_set: &str) -> Option<&str> {
    strip_last_segment(replica_set, |segment| {
        (5..=10).contains(&segment.len()) && is_in_alphabet(segment, HASH_ALPHABET)
    })
}

/// Returns the name of the CronJob that would generate the name `job`. The suffix is the scheduled Unix time in
/// minutes, or in seconds in old Kubernetes versions.
pub fn infer_cron_job_name(job: &str) -> Option<&str> {
    strip_last_segment(job, |segment| is_number(segment) && matches!(segment.len(), 8 | 10))
}

/// Returns the ordinal in the name of a StatefulSet's `pod`, or `None` if the name does not have that format.
pub fn parse_ordinal(pod: &str) -> Option<u32> {
    let (_, suffix) = pod.rsplit_once('-')?;
    suffix.parse().ok().filter(|_| is_number(suffix) && !is_random_suffix(suffix))
}

/// Returns the text before the random suffix if truncation removed the `-` between them.
fn find_truncated_prefix(pod: &str) -> Option<&str> {
    let (prefix, suffix) = pod.split_at_checked(MAX_PREFIX_LENGTH)?;
    (is_random_suffix(suffix) && !prefix.ends_with('-')).then_some(prefix)
}

/// Strips the last `-`-separated segment of `name` if it satisfies `predicate` and a non-empty prefix remains.
fn strip_last_segment(name: &str, predicate: impl Fn(&str) -> bool) -> Option<&str> {
    let (prefix, last_segment) = name.rsplit_once('-')?;
    (!prefix.is_empty() && predicate(last_segment)).then_some(prefix)
}

fn is_random_suffix(segment: &str) -> bool {
    segment.len() == SUFFIX_LENGTH && is_in_alphabet(segment, SUFFIX_ALPHABET)
}

fn is_number(segment: &str) -> bool {
    is_in_alphabet(segment, "0123456789") && (segment == "0" || !segment.starts_with('0'))
}

/// Returns whether `segment` can be a truncated scheduled time. A CronJob name has at most 52 characters, so at least
/// five digits remain.
fn is_truncated_timestamp(segment: &str) -> bool {
    segment.len() >= 5 && is_number(segment)
}

fn is_in_alphabet(segment: &str, alphabet: &str) -> bool {
    !segment.is_empty() && segment.chars().all(|character| alphabet.contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workload_name_is_inferred_for_each_controller_kind() {
        for (pod, expected) in [
            ("checkout-549fd7c4f6-w72wq", "checkout"),
            ("kube-proxy-v2-67f5689d7-sqg89", "kube-proxy-v2"),
            ("dns-cache-79kkf", "dns-cache"),
            ("redis-6-79kkf", "redis-6"),
            ("zookeeper-0", "zookeeper"),
            ("kafka-2-12", "kafka-2"),
            ("web-24567", "web"),
            ("backup-29981520-x7kqz", "backup"),
            ("backup-1798761600-x7kqz", "backup"),
            ("debug", "debug"),
            ("debug-shell", "debug-shell"),
            ("agent-007", "agent-007"),
            ("-0", "-0"),
        ] {
            assert_eq!(infer_workload_name(pod), expected, "{pod}");
        }
    }

    #[test]
    fn ordinal_excludes_random_suffix() {
        for (pod, expected) in [("db-0", Some(0)), ("kafka-2-12", Some(12)), ("web-24567", None), ("agent-007", None)] {
            assert_eq!(parse_ordinal(pod), expected, "{pod}");
        }
    }

    #[test]
    fn workload_name_is_inferred_from_truncated_pod_name() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 1..=70 {
            for _ in 0..20 {
                let name = "a".repeat(length);
                let digits = random.u32(10_000..).to_string();
                let hash: String = digits
                    .bytes()
                    .map(|digit| char::from(HASH_ALPHABET.as_bytes()[usize::from(digit - b'0')]))
                    .collect();
                let mut prefixes = vec![format!("{name}-{hash}-"), format!("{name}-")];
                prefixes.extend((length <= 52).then(|| format!("{name}-29981520-")));
                for mut prefix in prefixes {
                    prefix.truncate(58);
                    assert_eq!(infer_workload_name(&format!("{prefix}x7kqz")), &name[..length.min(58)], "{prefix}");
                }
            }
        }
    }

    /// Set `FUZZ_ROUNDS` to change the number of iterations.
    #[test]
    fn inferred_workload_name_is_prefix_of_any_input() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet = ['-', 'b', '5', '0', 'a', 'é', '語', 'x'];
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap()) {
            let pod: String = (0..random.usize(1..70)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let workload = infer_workload_name(&pod);
            assert!(!workload.is_empty() && pod.starts_with(workload), "{pod}");
        }
    }
}
