//! Derives a path's environment, namespace and workload from the `[gitops]` configuration and from directory names.

use std::collections::HashSet;

use regex::Regex;
use understudy_config::gitops::{GitopsConfig, PathMapping};

/// Words that identify a non-production environment.
const NON_PRODUCTION_WORDS: [&str; 19] = [
    "demo",
    "dev",
    "develop",
    "development",
    "e2e",
    "examples",
    "local",
    "nonprod",
    "preprod",
    "preview",
    "qa",
    "sandbox",
    "stage",
    "staging",
    "stg",
    "test",
    "testing",
    "tests",
    "uat",
];

/// Names of directories whose subdirectories are environments.
const ENVIRONMENT_DIRECTORIES: [&str; 7] = ["clusters", "env", "environments", "envs", "overlays", "regions", "stages"];

/// The compiled `include`, `exclude` and `map` patterns of the `[gitops]` configuration.
pub(crate) struct PathScope {
    include: Vec<Regex>,
    exclude: Vec<Regex>,
    mappings: Vec<(Regex, PathMapping)>,
    /// The words in the `include` and `map` paths. An environment named there is treated as the scored one.
    configured_words: HashSet<String>,
}

impl PathScope {
    pub fn new(config: &GitopsConfig) -> Self {
        let compile_globs = |paths: &[String]| paths.iter().map(|path| compile_glob(path)).collect();
        let configured_paths = config.include.iter().chain(config.map.iter().map(|mapping| &mapping.path));
        Self {
            include: compile_globs(&config.include),
            exclude: compile_globs(&config.exclude),
            mappings: config.map.iter().map(|mapping| (compile_glob(&mapping.path), mapping.clone())).collect(),
            configured_words: configured_paths.flat_map(|path| split_words(path)).collect(),
        }
    }

    /// Returns whether `source_paths` pass the `include` and `exclude` patterns. They list every path that included an
    /// object, so a shared base is in scope for the overlays that use it.
    pub fn is_included(&self, source_paths: &[impl AsRef<str>]) -> bool {
        (self.include.is_empty() || matches_any_path(&self.include, source_paths)) && !self.is_excluded(source_paths)
    }

    pub fn is_excluded(&self, source_paths: &[impl AsRef<str>]) -> bool {
        matches_any_path(&self.exclude, source_paths)
    }

    pub fn find_namespace(&self, source_paths: &[impl AsRef<str>]) -> Option<String> {
        self.mappings
            .iter()
            .find_map(|(pattern, mapping)| resolve_mapping(pattern, source_paths, "namespace", &mapping.namespace))
    }

    pub fn find_workload(&self, source_paths: &[impl AsRef<str>], values_key: Option<&str>) -> Option<String> {
        (self.mappings.iter().filter(|(_, mapping)| mapping.values_key.as_deref() == values_key))
            .find_map(|(pattern, mapping)| resolve_mapping(pattern, source_paths, "workload", &mapping.workload))
    }

    /// Returns a non-production word such as `staging` that occurs in `source_paths` but not in the configuration or in
    /// `names` (the object's namespace and name). Returns `None` if the namespace itself is non-production.
    pub fn find_non_production_environment(
        &self,
        source_paths: &[impl AsRef<str>],
        names: [&str; 2],
    ) -> Option<String> {
        let is_non_production = |word: &String| {
            NON_PRODUCTION_WORDS.contains(&word.trim_end_matches(|character: char| character.is_ascii_digit()))
        };
        let [namespace, _] = names;
        if split_words(namespace).any(|word| is_non_production(&word)) {
            return None;
        }
        let mut candidates = source_paths.iter().flat_map(|path| split_words(path.as_ref())).filter(is_non_production);
        candidates.find(|word| self.is_unrecognized_word(word, names))
    }

    /// Returns whether `path` is specific to an environment that may not be the scored one. Used when the other
    /// environments' files are unavailable.
    pub fn may_be_other_environment(&self, path: &str, names: [&str; 2]) -> bool {
        let segments: Vec<&str> = path.split('/').collect();
        let directories = segments
            .array_windows()
            .filter(|[directory, _]| ENVIRONMENT_DIRECTORIES.contains(directory))
            .map(|&[_, name]| name);
        let values_suffix = segments.last().and_then(|name| name.strip_prefix("values"));
        let mut environment_words =
            directories.chain(values_suffix).flat_map(split_words).filter(|word| word != "yaml" && word != "yml");
        environment_words.any(|word| self.is_unrecognized_word(&word, names))
            || self.find_non_production_environment(&[path], names).is_some()
    }

    fn is_unrecognized_word(&self, word: &str, names: [&str; 2]) -> bool {
        !self.configured_words.contains(word)
            && !names.into_iter().flat_map(split_words).any(|name_word| name_word == word)
    }
}

fn split_words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
}

fn matches_any_path(patterns: &[Regex], source_paths: &[impl AsRef<str>]) -> bool {
    patterns.iter().any(|pattern| source_paths.iter().any(|path| pattern.is_match(path.as_ref())))
}

/// If `pattern` matches one of `source_paths`, returns `configured_value` or else the capture group `group_name`.
fn resolve_mapping(
    pattern: &Regex,
    source_paths: &[impl AsRef<str>],
    group_name: &str,
    configured_value: &Option<String>,
) -> Option<String> {
    let captures = source_paths.iter().find_map(|path| pattern.captures(path.as_ref()))?;
    configured_value.clone().or_else(|| Some(captures.name(group_name)?.as_str().into()))
}

/// Compiles the glob `path` to a regular expression that matches a file, or a directory and everything below it.
fn compile_glob(path: &str) -> Regex {
    let segments = path.split('/').filter(|segment| !matches!(*segment, "" | "."));
    let pattern: String = segments
        .map(|segment| match segment {
            "**" => "(?:[^/]+(?:/|$))*".into(),
            _ => format!("{}(?:/|$)", regex::escape(segment).replace(r"\*", "[^/]*")),
        })
        .collect();
    let add_capture_group =
        |pattern: String, name| pattern.replacen(&format!(r"\{{{name}\}}"), &format!("(?<{name}>[^/]+)"), 1);
    Regex::new(&format!("^{}", ["namespace", "workload"].into_iter().fold(pattern, add_capture_group)))
        .expect("the regex is valid because all literal characters are escaped")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glob_matches_complete_segments_from_root() {
        for (pattern, path, expected) in [
            ("overlays/prod", "overlays/prod/patch.yaml", true),
            ("./overlays/prod/", "overlays/prod", true),
            ("overlays/prod", "overlays/prod-us/patch.yaml", false),
            ("overlays/prod", "apps/overlays/prod", false),
            ("**/overlays/prod", "apps/web/overlays/prod/patch.yaml", true),
            ("**/overlays/prod", "overlays/prod", true),
            ("apps/*/values-prod.yaml", "apps/web/values-prod.yaml", true),
            ("apps/*/values-prod.yaml", "apps/web/values-prodxyaml", false),
            ("apps/**", "apps", true),
            (".", "anything.yaml", true),
        ] {
            assert_eq!(compile_glob(pattern).is_match(path), expected, "{pattern} on {path}");
        }
    }
}
