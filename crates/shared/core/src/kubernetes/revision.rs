//! Reads the numbers and the pod template of a revision, which is a ReplicaSet or a ControllerRevision.

use std::collections::BTreeSet;

use serde_json::Value;

use super::kind::Kind;

/// The annotations that hold a ReplicaSet's current number and, separated by commas, its previous numbers.
const NUMBER_ANNOTATIONS: [&str; 4] = [
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "rollout.argoproj.io/revision",
    "rollout.argoproj.io/revision-history",
];

/// Returns the kind in which a workload of `kind` stores its revisions, or `None` if it has none.
pub fn get_revision_kind(kind: Kind) -> Option<Kind> {
    match kind {
        Kind::Deployment | Kind::Rollout => Some(Kind::ReplicaSet),
        Kind::StatefulSet | Kind::DaemonSet => Some(Kind::ControllerRevision),
        _ => None,
    }
}

/// Returns every known number of a revision. Each rollback to it assigns a new number, so the last is the current one.
///
/// `revision_field` is the `revision` field of a ControllerRevision. It takes precedence over `get_annotation`, because
/// a ControllerRevision inherits the annotations of its workload.
pub fn parse_revision_numbers<S: AsRef<str>>(
    revision_field: Option<u64>,
    get_annotation: impl Fn(&str) -> Option<S>,
) -> BTreeSet<u64> {
    let mut numbers = BTreeSet::from_iter(revision_field);
    for value in NUMBER_ANNOTATIONS.into_iter().filter(|_| revision_field.is_none()).filter_map(get_annotation) {
        numbers.extend(value.as_ref().split(',').filter_map(|number| number.parse::<u64>().ok()));
    }
    numbers
}

/// Returns the keys that lead to the pod template of a revision. Only a ControllerRevision has a `data` field.
pub fn get_template_keys(has_data: bool) -> &'static [&'static str] {
    if has_data { &["data", "spec", "template"] } else { &["spec", "template"] }
}

/// Returns the pod template of `revision`, or null if it has none.
pub fn get_revision_template(revision: &Value) -> &Value {
    get_template_keys(revision.get("data").is_some()).iter().fold(revision, |value, key| &value[key])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn revision_numbers_include_history_unless_field_is_set() {
        let annotations =
            json!({"deployment.kubernetes.io/revision": "7", "deployment.kubernetes.io/revision-history": "2,5"});
        for (revision_field, annotations, expected) in [
            (None, &annotations, vec![2, 5, 7]),
            (Some(3), &annotations, vec![3]),
            (None, &json!({"rollout.argoproj.io/revision": "4"}), vec![4]),
            (None, &json!({"deployment.kubernetes.io/revision": ""}), vec![]),
        ] {
            let numbers = parse_revision_numbers(revision_field, |key| annotations[key].as_str());
            assert_eq!(Vec::from_iter(numbers), expected, "{annotations}");
        }
    }

    #[test]
    fn template_is_read_from_both_revision_kinds() {
        let replica_set = json!({"spec": {"template": "template"}});
        assert_eq!(get_revision_template(&json!({"data": replica_set})), "template");
        assert_eq!(get_revision_template(&replica_set), "template");
    }
}
