//! Errors that abort reading evidence.

use std::io;
use std::path::PathBuf;

/// An input path that cannot be used. Malformed records are not errors; `FileReport` counts them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read evidence path {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "{} is not in a supported evidence format: expected an audit log, events, ReplicaSets or pull requests \
         as JSON, a Git clone, or resolution notes (see docs/guides/exporting-evidence.md)",
        path.display()
    )]
    UnsupportedFormat { path: PathBuf },
    #[error(
        "{} looks like resolution notes, but {problem} (docs/guides/notes.md lists the column titles)",
        path.display()
    )]
    MissingColumn { path: PathBuf, problem: String },
    #[error("evidence directory {} contains no files", path.display())]
    EmptyDirectory { path: PathBuf },
    #[error("{}: {problem}", path.display())]
    IncompleteExport { path: PathBuf, problem: &'static str },
    #[error(
        "the evidence up to and including {} is from several clusters ({}); export each cluster separately, and pass \
         each export as CLUSTER=PATH or in its own run (see docs/guides/exporting-evidence.md)",
        path.display(),
        clusters.join(", ")
    )]
    MultipleClusters { path: PathBuf, clusters: Vec<String> },
    #[error(transparent)]
    Git(#[from] understudy_gitops::Error),
}
