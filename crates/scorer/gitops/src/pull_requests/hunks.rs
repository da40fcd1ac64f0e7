//! Classifies a change from its unified diff, for when the full files are unavailable.

use std::collections::BTreeSet;

use understudy_core::kubernetes::Kind;

use crate::effects::is_outside_pod_template;

/// The kind of change that a diff shows.
#[derive(Debug, PartialEq)]
pub(super) enum DiffClassification<'a> {
    /// Only comments and blank lines differ.
    NoChange,
    Replicas {
        from: u32,
        to: u32,
    },
    /// An image change. `is_full_reference` is `false` if `from` and `to` are only tags.
    Image {
        from: &'a str,
        to: &'a str,
        is_full_reference: bool,
    },
    Resources,
    /// A change outside the pod template.
    OutsidePodTemplate,
    Unknown,
}

/// The removed and added `(key, value)` pairs of a diff, and its context lines.
pub(super) struct DiffHunks<'a> {
    removed: Vec<(&'a str, &'a str)>,
    added: Vec<(&'a str, &'a str)>,
    /// The unchanged lines, with their indentation.
    context: Vec<&'a str>,
    hunk_count: usize,
}

impl<'a> DiffHunks<'a> {
    /// Parses `patch`. Returns `None` if it contains no hunk with an added or removed line.
    pub fn parse(patch: &'a str) -> Option<Self> {
        let mut hunks = Self { removed: Vec::new(), added: Vec::new(), context: Vec::new(), hunk_count: 0 };
        let mut has_changes = false;
        for line in patch.lines().skip_while(|line| !line.starts_with("@@")) {
            let Some((marker, line)) = line.split_at_checked(1) else { continue };
            has_changes |= matches!(marker, "-" | "+");
            match marker {
                "-" => hunks.removed.extend(parse_field(line)),
                "+" => hunks.added.extend(parse_field(line)),
                "@" => hunks.hunk_count += 1,
                _ => hunks.context.push(line),
            }
        }
        has_changes.then_some(hunks)
    }

    pub fn classify_change(&self) -> DiffClassification<'a> {
        let keys: BTreeSet<&str> = self.removed.iter().chain(&self.added).map(|(key, _)| key.trim()).collect();
        let is_config = self.context.iter().filter_map(|line| parse_field(line)).any(|field| {
            matches!(field, ("data" | "stringData", "") | (_, "|" | "|-"))
                || (field.0 == "kind" && Kind::from_name(field.1).is_some_and(Kind::is_config))
        });
        let iter_fields =
            || self.context.iter().filter_map(|line| parse_field(line)).chain(self.removed.iter().copied());
        let is_other_kind = iter_fields().any(|(key, kind)| key == "kind" && is_outside_pod_template(kind));
        let is_outside_template = is_other_kind || keys.iter().all(|key| is_outside_pod_template(key));
        let fallback =
            if is_outside_template { DiffClassification::OutsidePodTemplate } else { DiffClassification::Unknown };
        match (&self.removed[..], &self.added[..]) {
            (removed, added) if removed == added && !is_config => DiffClassification::NoChange,
            _ if is_config => DiffClassification::OutsidePodTemplate,
            (&[(old_key, from)], &[(key, to)]) if old_key == key && !is_resource_key(key.trim()) => {
                // Match on indentation too: at a deeper level, the same key may belong to an unrelated object.
                match (key.trim(), key.len() - key.trim().len(), from.parse(), to.parse()) {
                    ("replicaCount", 0, Ok(from), Ok(to)) => DiffClassification::Replicas { from, to },
                    ("replicas" | "count", ..=4, Ok(from), Ok(to)) => DiffClassification::Replicas { from, to },
                    ("image" | "- image", ..) => DiffClassification::Image { from, to, is_full_reference: true },
                    ("newTag", ..) | ("tag", ..=2, ..) => {
                        DiffClassification::Image { from, to, is_full_reference: false }
                    }
                    _ => fallback,
                }
            }
            _ if keys.iter().all(|key| is_resource_key(key)) => DiffClassification::Resources,
            _ => fallback,
        }
    }

    /// Returns `metadata[key]` if the diff has a single hunk that shows this field for a single object.
    pub fn find_metadata_field(&self, key: &str) -> Option<&'a str> {
        let is_single_object = self.hunk_count == 1 && !self.context.iter().any(|line| line.starts_with("---"));
        let spec_index =
            self.context.iter().position(|line| line.trim_end() == "spec:").filter(|_| is_single_object)?;
        let metadata = self.context[..spec_index].iter().rev().take_while(|line| line.starts_with(' '));
        metadata
            .filter_map(|line| parse_field(line))
            .find(|(name, _)| name.strip_prefix("  ") == Some(key))
            .map(|(_, value)| value)
    }
}

fn is_resource_key(key: &str) -> bool {
    matches!(key, "cpu" | "memory")
}

/// Returns the key of `line`, including indentation, and its value without quotes or a trailing comment.
fn parse_field(line: &str) -> Option<(&str, &str)> {
    let line = line.split(" #").next()?.trim_end();
    if line.trim_start().is_empty() || line.starts_with('#') {
        return None;
    }
    let (key, value) = line.split_once(':').unwrap_or((line, ""));
    Some((key, value.trim().trim_matches(['"', '\''])))
}
