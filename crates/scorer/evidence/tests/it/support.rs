//! Helpers that load recorded test data and read it as evidence.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;
use understudy_config::Config;
use understudy_core::evidence::ObservedAction;
use understudy_evidence::{Error, Fact, ParsedEvidence};

pub fn get_testdata_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../testdata").join(name)
}

/// Reads the file `name` in `testdata`, decompressing it if the name ends in `.gz`.
pub fn read_testdata(name: &str) -> String {
    let (bytes, mut text) = (fs::read(get_testdata_path(name)).unwrap(), String::new());
    if name.ends_with(".gz") {
        flate2::read::MultiGzDecoder::new(&*bytes).read_to_string(&mut text).unwrap();
        return text;
    }
    String::from_utf8(bytes).unwrap()
}

pub fn parse_json_values(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect()
}

/// Writes each element of `files` to `INDEX.log` in a temporary directory and reads that directory as evidence.
pub fn try_read_files(files: &[impl AsRef<[u8]>]) -> Result<ParsedEvidence, Error> {
    let directory = tempfile::tempdir().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        fs::write(directory.path().join(format!("{index}.log")), bytes).unwrap();
    }
    understudy_evidence::read_evidence(&[directory.path().into()], &Config::default(), &|_| ())
}

pub fn read_files(files: &[impl AsRef<[u8]>]) -> ParsedEvidence {
    try_read_files(files).unwrap()
}

/// Formats each action that counts for scoring, such as `scale shop/web (3 replicas)`.
pub fn format_counted_actions(evidence: &ParsedEvidence) -> Vec<String> {
    evidence
        .findings
        .actions
        .iter()
        .filter(|action| action.is_effective_human_action())
        .map(|observed| observed.action.to_string())
        .collect()
}

/// Returns the actions with `origin` reset to its default, so that comparisons ignore file names and line numbers.
pub fn strip_action_origins(evidence: &ParsedEvidence) -> Vec<ObservedAction> {
    evidence
        .findings
        .actions
        .iter()
        .map(|observed| ObservedAction { origin: Default::default(), ..observed.clone() })
        .collect()
}

/// Returns the parsed entries of the audit log in `testdata/cluster`.
pub fn get_recorded_entries() -> &'static [Value] {
    static ENTRIES: LazyLock<Vec<Value>> = LazyLock::new(|| parse_json_values(get_recorded_log()));
    &ENTRIES
}

pub fn get_recorded_log() -> &'static str {
    static LOG: LazyLock<String> = LazyLock::new(|| read_testdata("cluster/audit.jsonl.gz"));
    &LOG
}

/// Returns the unmodified audit log lines of the `media` namespace, a sample that is small enough to read quickly.
pub fn get_sample_lines() -> Vec<&'static str> {
    get_recorded_log().lines().filter(|line| line.contains("/namespaces/media/")).collect()
}

pub fn join_lines<T: ToString>(records: impl IntoIterator<Item = T>) -> String {
    records.into_iter().map(|record| record.to_string() + "\n").collect()
}

/// Returns `entry` without the top-level `keys`, to simulate a lower audit level.
pub fn remove_fields(entry: &Value, keys: &[&str]) -> Value {
    let mut entry = entry.clone();
    entry.as_object_mut().unwrap().retain(|key, _| !keys.contains(&key.as_str()));
    entry
}

/// Returns the RFC 3339 timestamp `second` seconds after 2027-03-01T09:00:00Z, the start of the synthetic logs.
pub fn format_timestamp(second: u32) -> String {
    format!("2027-03-01T09:{:02}:{:02}Z", second / 60, second % 60)
}

/// Returns the facts of the file `name` in `testdata`.
pub fn read_testdata_facts(name: &str) -> Vec<Fact> {
    let mut all_facts = Vec::new();
    let collect_facts = |facts| {
        all_facts.extend(facts);
        Ok::<_, Error>(())
    };
    understudy_evidence::read_facts(&[get_testdata_path(name)], &Config::default(), &|_| (), collect_facts).unwrap();
    all_facts
}
