//! Helpers that build repositories and format the resulting actions.

use understudy_config::gitops::GitopsConfig;
use understudy_core::Time;
use understudy_core::evidence::{EvidenceLocation, ObservedAction};
use understudy_gitops::{Merge, Repository, RepositoryFile};

/// `(path, contents)` pairs. Empty contents delete the file.
pub type FileContents<'a> = &'a [(&'a str, &'a str)];

pub const NO_ACTIONS: [&str; 0] = [];

pub fn parse_config(text: &str) -> GitopsConfig {
    toml::from_str(text).unwrap()
}

pub fn parse_time(time_of_day: &str) -> Time {
    format!("2027-01-02T{time_of_day}:00Z").parse().unwrap()
}

/// Returns the manifest of the Deployment `shop/checkout`, which reads environment variables from the ConfigMap
/// `settings`.
pub fn build_deployment(replicas: u32, tag: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
spec:
  replicas: {replicas}
  template:
    spec:
      containers:
        - name: app
          image: registry:5000/checkout:{tag}
          envFrom: [{{configMapRef: {{name: settings}}}}]
          resources: {{limits: {{memory: 512Mi}}}}
"
    )
}

/// Formats each effective action like `scale shop/checkout (3 replicas)`. A namespace-wide target is `shop/`, and a
/// cluster-wide target is `anywhere`.
pub fn format_actions(actions: &[ObservedAction]) -> Vec<String> {
    let format_action = |observed: &ObservedAction| {
        let suffixes = [(observed.inferred, " inferred"), (observed.skips_previous_template, " further back")];
        let suffixes: String = suffixes.into_iter().filter_map(|(is_set, suffix)| is_set.then_some(suffix)).collect();
        observed.action.to_string().replace("node ", "anywhere") + &suffixes
    };
    actions.iter().filter(|observed| observed.is_effective_human_action()).map(format_action).collect()
}

pub struct BranchFixture(pub Repository);

impl BranchFixture {
    pub fn new(config_toml: &str, files: FileContents) -> Self {
        let mut repository = Repository::new(&parse_config(config_toml), "main");
        repository.apply_baseline(parse_files(files));
        Self(repository)
    }

    pub fn merge_files(&mut self, files: FileContents) -> Vec<String> {
        format_actions(&self.apply_merge(false, files))
    }

    pub fn revert_files(&mut self, files: FileContents) -> Vec<String> {
        format_actions(&self.apply_merge(true, files))
    }

    pub fn apply_merge(&mut self, is_revert: bool, files: FileContents) -> Vec<ObservedAction> {
        let (id, author, origin) = ("abc".into(), "alice".into(), EvidenceLocation::default());
        let (merged_at, opened_at) = (parse_time("02:19"), Some(parse_time("02:15")));
        self.0.apply_merge(
            &Merge { id, merged_at, opened_at, author, is_revert, is_inferred: false, origin },
            parse_files(files),
        )
    }
}

fn parse_files(files: FileContents) -> Vec<(String, Option<RepositoryFile>)> {
    let parse_file = |path, text: &str| {
        if RepositoryFile::is_parsable_path(path) {
            RepositoryFile::parse(text.as_bytes())
        } else {
            RepositoryFile::from_version(text)
        }
    };
    files.iter().map(|&(path, text)| (path.into(), (!text.is_empty()).then(|| parse_file(path, text)))).collect()
}
