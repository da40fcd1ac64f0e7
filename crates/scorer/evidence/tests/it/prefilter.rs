//! Tests that the prefilter produces the same actions as full JSON parsing.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::*;

/// Serializes `value` with shuffled keys and random `spaces` between tokens, which bypasses the prefilter.
fn serialize_shuffled(value: &Value, rng: &mut fastrand::Rng, spaces: &[&str]) -> String {
    let (open, close, mut parts): (_, _, Vec<String>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|item| serialize_shuffled(item, rng, spaces)).collect()),
        Value::Object(fields) => {
            let serialize_field = |(key, value): (&String, _)| {
                format!(
                    "{}{}:{}",
                    Value::from(&**key),
                    rng.choice(spaces).unwrap(),
                    serialize_shuffled(value, rng, spaces)
                )
            };
            ('{', '}', fields.iter().map(serialize_field).collect())
        }
        scalar => return scalar.to_string(),
    };
    if value.is_object() {
        rng.shuffle(&mut parts);
    }
    format!("{open}{}{close}", parts.join(&format!(",{}", rng.choice(spaces).unwrap())))
}

#[test]
fn whitespace_and_key_order_do_not_affect_actions() {
    let (sample, mut rng) = (get_sample_lines(), fastrand::Rng::with_seed(9));
    let expected = read_files(&[join_lines(&sample)]);
    assert!(format_counted_actions(&expected).len() > 10);
    for (shuffle_probability, spaces) in [(1.0, &[""][..]), (1.0, &["", " ", "\t "]), (0.5, &["", " "])] {
        let mut entries = sample.clone();
        rng.shuffle(&mut entries);
        let mut reserialize = |line: &str| {
            if rng.f64() < shuffle_probability {
                serialize_shuffled(&serde_json::from_str(line).unwrap(), &mut rng, spaces)
            } else {
                line.into()
            }
        };
        let evidence = read_files(&[join_lines(entries.into_iter().map(&mut reserialize))]);
        assert_eq!(strip_action_origins(&evidence), strip_action_origins(&expected));
        assert_eq!(
            (evidence.file_reports[0].entry_count, evidence.file_reports[0].malformed_count),
            (sample.len() as u64, 0)
        );
    }
}

/// The prefilter accepts any entry whose leading fields are in the API server's order, regardless of the later fields.
#[test]
fn order_of_fields_after_user_does_not_affect_actions() {
    let (sample, mut rng) = (get_sample_lines(), fastrand::Rng::with_seed(3));
    let expected = strip_action_origins(&read_files(&[join_lines(&sample)]));
    for _ in 0..4 {
        let mut reorder = |line: &&str| {
            let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
            let mut fields: Vec<_> = fields.into_iter().collect();
            fields.sort_by_key(|(_, value)| value.get().as_ptr());
            let first_movable_index = fields.iter().position(|(key, _)| *key == "user").unwrap() + 1;
            let moved_field = fields.remove(rng.usize(first_movable_index..fields.len()));
            fields.insert(rng.usize(first_movable_index..=fields.len()), moved_field);
            format!(
                "{{{}}}",
                fields.iter().map(|(key, value)| format!("{key:?}:{value}")).collect::<Vec<_>>().join(",")
            )
        };
        let evidence = read_files(&[join_lines(sample.iter().map(&mut reorder))]);
        assert_eq!((strip_action_origins(&evidence), evidence.file_reports[0].malformed_count), (expected.clone(), 0));
    }
}

#[test]
fn write_with_embedded_get_entry_is_not_filtered_out() {
    let write_entry =
        get_recorded_log().lines().find(|line| line.contains("TIMEOUT\":\"10s\"}},\"responseObject")).unwrap();
    let get_entry = get_recorded_log().lines().find(|line| line.contains(r#""verb":"get""#)).unwrap();
    let mut entry: Value = serde_json::from_str(write_entry).unwrap();
    entry["annotations"]["note"] = get_entry.into();
    // Serialization sorts the keys, so the annotation precedes the entry's own `auditID` and `verb`.
    assert_eq!(
        format_counted_actions(&read_files(&[join_lines([entry])])),
        format_counted_actions(&read_files(&[join_lines([write_entry])]))
    );
}
