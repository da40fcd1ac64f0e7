//! Reads and writes `cluster.json`, which stores the current and former names of the runner's cluster.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use understudy_core::Time;

use crate::watch_log::read_watched_cluster_name;
use crate::{DataDirectory, Error, encode_line, read_lines, replace_file};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterNames {
    /// The current name, or an empty string if the runner has no cluster name configured.
    pub current: String,
    /// Maps each former name to the time until which it was in use.
    pub former: BTreeMap<String, Time>,
}

impl ClusterNames {
    /// Reads `cluster.json`, and falls back to the cluster name in the watch log. Returns `None` if neither exists.
    pub fn read(directory: &DataDirectory) -> Result<Option<Self>, Error> {
        let mut names = None;
        read_lines(&get_cluster_names_path(directory), 0, |line| line.value.map(|value| names = Some(value)))?;
        match names {
            Some(names) => Ok(Some(names)),
            None => Ok(read_watched_cluster_name(directory)?.map(|current| Self { current, former: BTreeMap::new() })),
        }
    }

    /// Records that the runner's cluster is called `name` from `now` on, and returns the previous name if it differs.
    /// The caller must hold the directory's lock.
    pub fn record_current_name(directory: &DataDirectory, name: &str, now: Time) -> Result<Option<String>, Error> {
        let stored = Self::read(directory)?;
        let previous = stored.as_ref().map(|names| names.current.clone()).filter(|current| current != name);
        if previous.is_some() || stored.is_none() && !name.is_empty() {
            let mut former = stored.unwrap_or_default().former;
            former.extend(previous.clone().map(|previous| (previous, now)));
            former.remove(name);
            let mut line = Vec::new();
            encode_line(&Self { current: name.into(), former }, &mut line);
            replace_file(&get_cluster_names_path(directory), |file| file.write_all(&line))?;
        }
        Ok(previous)
    }
}

fn get_cluster_names_path(directory: &DataDirectory) -> PathBuf {
    directory.as_path().join("cluster.json")
}
