//! Reads and writes repository files, test inputs and the output files of the workspace binaries.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use serde_json::{Value, json};

/// A CSV row that maps each column name to its value.
pub type CsvRow = BTreeMap<String, String>;

/// Returns the absolute form of `path`, which is relative to the repository root, such as `testdata/cluster`.
pub fn resolve_project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("this crate should be in crates/dev/").join(path)
}

/// Converts `path` for use in a list of `&str` arguments. Panics if it is not UTF-8.
pub fn path_to_str(path: &Path) -> &str {
    path.to_str().expect("the path should be valid UTF-8")
}

/// Reads the file at `path` as UTF-8, and decompresses it if its extension is `.gz`.
#[track_caller]
pub fn read_text(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    let text = File::open(path).and_then(|file| match path.extension() {
        Some(extension) if extension == "gz" => io::read_to_string(MultiGzDecoder::new(file)),
        _ => io::read_to_string(file),
    });
    text.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// Writes `content` to `path` and returns `path`. The file is replaced atomically, because another process may be
/// reading it.
pub fn write_file(path: impl Into<PathBuf>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path.into();
    let temporary_path = path.with_added_extension("draft");
    (fs::write(&temporary_path, content).and_then(|()| fs::rename(&temporary_path, &path)))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    path
}

/// Writes a kubeconfig without credentials for the mock API server at `server_url` to `directory`, and returns its
/// path.
pub fn write_anonymous_kubeconfig(server_url: &str, directory: &Path) -> PathBuf {
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": server_url}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    write_file(directory.join("kubeconfig"), kubeconfig.to_string())
}

/// Parses the complete lines of a JSON Lines file that may still be growing. A missing file yields no lines.
pub fn read_json_lines(path: impl AsRef<Path>) -> Vec<Value> {
    let bytes = fs::read(&path).unwrap_or_default();
    let complete_lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    complete_lines
        .map(|line| serde_json::from_slice(line).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display())))
        .collect()
}

#[track_caller]
pub fn read_csv(path: impl AsRef<Path>) -> Vec<CsvRow> {
    let text = read_text(path);
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(|row| row.expect("failed to parse a CSV row")).collect()
}
