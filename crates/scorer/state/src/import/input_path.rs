//! Parses the values of the `--shadow` and `--evidence` flags.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// An input path with an optional cluster name, written as `PATH` or `CLUSTER=PATH`.
#[derive(Debug, Clone, PartialEq)]
pub struct InputPath {
    pub cluster: Option<String>,
    pub path: PathBuf,
}

impl FromStr for InputPath {
    type Err = Infallible;

    /// Splits `text` at the first `=` only if `text` is not itself an existing path, because exports are often
    /// partitioned into directories such as `day=02`. The part after the `=` must exist or be `-`.
    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(
            match text
                .split_once('=')
                .filter(|(_, path)| !Path::new(text).exists() && (*path == "-" || Path::new(path).exists()))
            {
                Some((cluster, path)) => Self { cluster: Some(cluster.into()), path: path.into() },
                None => Self { cluster: None, path: text.into() },
            },
        )
    }
}
