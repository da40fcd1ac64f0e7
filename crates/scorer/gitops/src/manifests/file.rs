//! Parses a repository's files and indexes them by path.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use super::json::iter_items;
use super::path::{join_path, split_path};

const KUSTOMIZATION_FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The extensions of languages that generate manifests and that this crate cannot evaluate.
const GENERATOR_EXTENSIONS: [&str; 7] = ["cue", "gotmpl", "jsonnet", "libsonnet", "tf", "tfvars", "tpl"];

/// Changed paths with their new contents. `None` means that the file was deleted.
pub type FileChanges = Vec<(String, Option<RepositoryFile>)>;

/// A file's content hash and, if it was parsed, its YAML documents.
#[derive(Debug, Clone)]
pub struct RepositoryFile {
    digest: u64,
    /// The YAML documents, or `None` if the file was not parsed or is not valid YAML.
    documents: Option<Vec<Arc<Value>>>,
}

impl RepositoryFile {
    /// The size limit for parsing. For a larger file, only the fact that it changed is detected.
    pub const MAX_PARSED_BYTES: u64 = 16 << 20;

    /// Returns whether the file at `path` should be created with [`Self::parse`] instead of [`Self::from_version`].
    pub fn is_parsable_path(path: &str) -> bool {
        matches!(get_extension(path), "yaml" | "yml" | "json") || is_kustomization(path)
    }

    /// Parses `bytes` as YAML. Invalid or oversized input yields a file without documents.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = str::from_utf8(bytes).ok().filter(|_| bytes.len() as u64 <= Self::MAX_PARSED_BYTES);
        Self { documents: text.and_then(parse_documents), ..Self::from_version(bytes) }
    }

    /// Creates an unparsed file from `version`, which is any value that changes when the contents change.
    pub fn from_version(version: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        version.hash(&mut hasher);
        Self { digest: hasher.finish(), documents: None }
    }

    /// Returns the content hash as a hexadecimal JSON string.
    pub(super) fn format_digest(&self) -> Value {
        format!("{:x}", self.digest).into()
    }

    /// Returns a value that represents the contents and is unaffected by YAML formatting. For an unparsed file, this is
    /// the digest.
    pub(super) fn to_canonical_value(&self) -> Value {
        self.documents.as_ref().map_or_else(|| self.format_digest(), |documents| json!(documents))
    }

    pub(super) fn documents(&self) -> Option<&[Arc<Value>]> {
        self.documents.as_deref()
    }

    pub(super) fn get_first_document(&self) -> Option<&Arc<Value>> {
        self.documents.as_ref()?.first()
    }
}

/// Parses the YAML documents in `text`, skipping empty ones and flattening `List` objects. Returns `None` if `text` is
/// invalid.
pub(super) fn parse_documents(text: &str) -> Option<Vec<Arc<Value>>> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 4_000_000, max_events: 8_000_000 },
    };
    let parsed_values: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).ok()?;
    let mut documents = Vec::with_capacity(parsed_values.len());
    for document in parsed_values.into_iter().filter(|document| !document.is_null()) {
        match document["kind"] == "List" {
            true => documents.extend(iter_items(&document["items"]).cloned().map(Arc::new)),
            false => documents.push(Arc::new(document)),
        }
    }
    Some(documents)
}

pub(super) fn get_extension(path: &str) -> &str {
    split_path(path).1.rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub(super) fn is_kustomization(path: &str) -> bool {
    KUSTOMIZATION_FILE_NAMES.contains(&split_path(path).1)
}

/// Returns whether the file at `path` may define cluster objects. Hidden files are excluded because they configure CI
/// and other tools.
pub(crate) fn is_deployable(path: &str) -> bool {
    let is_hidden = |segment: &str| segment.starts_with('.') && !segment.starts_with(".argocd-source");
    (RepositoryFile::is_parsable_path(path) || GENERATOR_EXTENSIONS.contains(&get_extension(path)))
        && !path.split('/').any(is_hidden)
}

/// All files of the repository, by path.
#[derive(Debug, Default)]
pub(super) struct FileIndex(BTreeMap<String, RepositoryFile>);

impl FileIndex {
    pub fn apply_changes(&mut self, changes: FileChanges) {
        for (path, file) in changes {
            match file {
                Some(file) => self.0.insert(path, file),
                None => self.0.remove(&path),
            };
        }
    }

    pub fn get(&self, path: &str) -> Option<&RepositoryFile> {
        self.0.get(path)
    }

    pub fn find_kustomization(&self, directory: &str) -> Option<&RepositoryFile> {
        KUSTOMIZATION_FILE_NAMES.iter().find_map(|name| self.get(&join_path(directory, name)))
    }

    pub fn is_chart(&self, directory: &str) -> bool {
        self.get(&join_path(directory, "Chart.yaml")).is_some()
    }

    /// Iterates recursively over the files in `directory`.
    pub fn iter_directory(&self, directory: &str) -> impl Iterator<Item = (&String, &RepositoryFile)> + use<'_> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        self.0.range(prefix.clone()..).take_while(move |(path, _)| path.starts_with(&prefix))
    }
}
