//! Tests of append-only logs, atomic replacement and directory locks.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::tempdir;
use understudy_storage::{
    AppendOnlyLog, DirectoryLock, Error, read_line_at, read_lines, read_valid_lines, replace_file,
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct TestRecord {
    text: String,
}

fn build_record(text: &str) -> TestRecord {
    TestRecord { text: text.into() }
}

fn read_texts(path: &Path, offset: u64) -> Vec<String> {
    let mut texts = Vec::new();
    read_valid_lines(path, offset, |_, record: TestRecord| texts.push(record.text)).unwrap();
    texts
}

#[test]
fn truncated_log_keeps_complete_lines_and_accepts_appends() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("log");
    // The last value is longer than the 8192-byte block that `Log::open` searches for a newline.
    let values = ["one".into(), "two\nlines".into(), "é".repeat(10_000)];
    let mut log = AppendOnlyLog::open(&path).unwrap();
    let end_offsets = values
        .each_ref()
        .map(|text: &String| log.append(&build_record(text)).map(|()| log.end_offset() as usize).unwrap());
    let full_contents = fs::read(&path).unwrap();
    for length in (0..60).chain([8192, 8193, 17_000, full_contents.len() - 1, full_contents.len()]) {
        fs::write(&path, &full_contents[..length]).unwrap();
        let expected = &values[..end_offsets.iter().filter(|&&end| end <= length).count()];
        assert_eq!(read_texts(&path, 0), expected, "a reader must ignore the partial last line");
        AppendOnlyLog::open(&path).unwrap().append(&build_record("next")).unwrap();
        assert_eq!(read_texts(&path, 0), [expected, &["next".into()]].concat(), "truncated to {length} bytes");
    }
}

#[test]
fn lines_can_be_read_by_offset() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("log");
    assert!(read_texts(&path, 0).is_empty());
    let mut log = AppendOnlyLog::open(&path).unwrap();
    log.append(&build_record("one")).unwrap();
    let second_offset = log.end_offset();
    log.append(&build_record("two")).unwrap();
    assert_eq!(read_texts(&path, second_offset), ["two"]);
    assert_eq!(read_line_at::<TestRecord>(&path, 0).unwrap(), build_record("one"));
    assert_eq!(read_valid_lines(&path, 0, |_, _: TestRecord| ()).unwrap(), log.end_offset());
}

#[test]
fn read_reports_corrupt_line_and_rejects_newer_version() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("log");
    fs::write(&path, "{\"text\":\"one\",\"v\":1}\n\0\0\0\n{\"text\":\"two\",\"v\":1}\n").unwrap();
    assert_eq!(read_texts(&path, 0), ["one", "two"]);
    let strict_result = read_lines::<TestRecord>(&path, 0, |line| line.value.map(drop));
    assert!(matches!(strict_result, Err(Error::Corrupt { line: 2, .. })));

    fs::write(&path, "{\"words\":[],\"v\":2}\n").unwrap();
    assert!(matches!(
        read_valid_lines(&path, 0, |_, _: TestRecord| ()),
        Err(Error::UnsupportedVersion { version: 2, .. })
    ));
}

#[test]
fn failed_replacement_preserves_old_file() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("report");
    replace_file(&path, |file| file.write_all(b"old")).unwrap();
    let write_partially =
        |file: &mut BufWriter<File>| file.write_all(b"ne").and(Err(io::ErrorKind::StorageFull.into()));
    assert!(replace_file(&path, write_partially).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"old");
    replace_file(&path, |file| file.write_all(b"new")).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn directory_lock_is_exclusive() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("new/data");
    let first_lock = DirectoryLock::acquire(&path).unwrap();
    assert!(matches!(DirectoryLock::acquire(&path), Err(Error::Locked(_))));
    drop(first_lock);
    DirectoryLock::acquire(&path).unwrap();
}
