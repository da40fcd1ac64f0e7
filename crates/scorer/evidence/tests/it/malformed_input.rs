//! Tests malformed, oversized and unsupported input files.

use std::error::Error as _;

use serde_json::json;
use understudy_evidence::Error;

use crate::support::*;

fn read_expecting_error(bytes: impl AsRef<[u8]>) -> Error {
    try_read_files(&[bytes]).unwrap_err()
}

#[test]
fn unsupported_format_error_names_file() {
    let pods = json!({"kind": "List", "items": [{"kind": "Pod", "metadata": {"name": "web"}}]}).to_string();
    for text in
        ["Dear diary", "apiVersion: v1\nkind: Event\n", r#"{"reason":"ScalingReplicaSet","message":"x"}"#, &pods]
    {
        let error = read_expecting_error(text);
        assert!(
            matches!(error, Error::UnsupportedFormat { .. }) && error.to_string().contains("0.log"),
            "{text}: {error}"
        );
    }
}

#[test]
fn malformed_lines_are_counted() {
    let mut sample: Vec<String> = get_sample_lines().into_iter().map(Into::into).collect();
    let expected = format_counted_actions(&read_files(&[join_lines(&sample)]));
    let get_request = sample.iter().find(|line| line.contains(r#""verb":"get""#)).unwrap().clone();
    let restart_index = sample.iter().rposition(|line| line.contains("kubectl-rollout\",\"verb")).unwrap();
    sample[restart_index].insert_str(0, &get_request[..500]);
    sample.insert(900, "\0\0\0 not JSON".into());
    sample.push(get_request[..500].into());

    let evidence = read_files(&[sample.join("\n")]);
    let (unclear_actions, actions): (Vec<_>, Vec<_>) =
        format_counted_actions(&evidence).into_iter().partition(|action| !expected.contains(action));
    assert_eq!((actions, unclear_actions.len()), (expected, 1));
    assert_eq!(
        (evidence.file_reports[0].malformed_count, evidence.file_reports[0].first_malformed_line),
        (3, Some(901))
    );
}

#[test]
fn truncated_gzip_file_covers_only_decoded_entries() {
    let bytes = std::fs::read(get_testdata_path("cluster/audit-metadata-level.jsonl.gz")).unwrap();
    let evidence = read_files(&[&bytes[..bytes.len() / 4]]);
    assert!(evidence.file_reports[0].to_string().contains("truncated"));
    assert!(evidence.findings.coverage[0].to.to_rfc3339().starts_with("2027-01-02T13:05"));
}

#[test]
fn oversized_record_is_rejected() {
    let oversized_log = [get_sample_lines()[0], "\n", &"x".repeat(33 << 20)].concat();
    for bytes in [zstd::encode_all(oversized_log.as_bytes(), 1).unwrap(), oversized_log.into()] {
        assert!(read_expecting_error(bytes).source().unwrap().to_string().contains("32 MiB"));
    }
}

#[test]
fn deeply_nested_json_does_not_overflow_stack() {
    let build_nested_json = |open: &str, close: &str| open.repeat(20_000) + "1" + &close.repeat(20_000);
    let patch = get_sample_lines()
        .into_iter()
        .find(|line| line.contains(r#""requestObject":{"spec":{"replicas":3}}"#))
        .unwrap();
    let pointer_patch = json!([{"op": "add", "path": "/spec".repeat(20_000), "value": 1}]).to_string();
    for nested in [
        build_nested_json("[", "]"),
        build_nested_json(r#"{"items":["#, "]}"),
        build_nested_json(r#"{"spec":"#, "}"),
        build_nested_json(r#"{"log":"#, "}"),
        pointer_patch,
    ] {
        let entry = patch.replacen(r#"{"spec":{"replicas":3}}"#, &nested, 1);
        assert_eq!(read_files(&[join_lines([&entry, &nested])]).file_reports[0].entry_count, 1);
    }
}

/// Set the `FUZZ_ROUNDS` environment variable to run more than the default 40 rounds.
#[test]
fn mutated_evidence_never_panics() {
    const TOKENS: [&str; 16] = [
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        "\n",
        "null",
        "é",
        "-1",
        "0",
        "4294967295",
        "18446744073709551615",
        "/",
        "-",
        "9999-12-31T23:59:59Z",
    ];
    let is_selected =
        |text: &str| ["returns", "zookeeper", "node-6", "wishlist"].iter().any(|name| text.contains(name));
    let read_list_items = |name| parse_json_values(&read_testdata(name))[0]["items"].as_array().unwrap().clone();
    let objects =
        [read_list_items("cluster/events-core.json.gz"), read_list_items("cluster/replicasets.json.gz")].concat();
    let mut corpus: Vec<String> = objects.iter().map(ToString::to_string).collect();
    corpus.extend(get_recorded_log().lines().filter(|line| line.contains("responseObject")).map(Into::into));
    corpus.retain(|record| is_selected(record));

    for seed in 0..std::env::var("FUZZ_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut file = Vec::from(if rng.bool() { "" } else { "[" });
        for record in rng.choose_multiple(&corpus, 60) {
            let mut record = record.clone().into_bytes();
            for _ in 0..rng.usize(..4) {
                let start = rng.usize(..record.len());
                // Replacing a complete word or number is more likely to leave valid JSON, which exercises more code.
                let word_length = record[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
                let first_token_index = if rng.bool() { 0 } else { 8 };
                let token = TOKENS[rng.usize(first_token_index..TOKENS.len())];
                record.splice(start..start + word_length, token.bytes());
            }
            file.extend(record.into_iter().chain(*b"\n"));
        }
        let result = try_read_files(&[file]);
        assert!(matches!(result, Ok(_) | Err(Error::UnsupportedFormat { .. })), "seed {seed}");
    }
}
