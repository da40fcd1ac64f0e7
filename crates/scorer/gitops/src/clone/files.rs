//! Computes the file-level diff between two Git trees.

use std::collections::BTreeMap;

use gix::ObjectId;
use gix::objs::tree::EntryRef;

use super::error::GitError;
use crate::manifests::{FileChanges, RepositoryFile};

/// The maximum directory nesting depth. Git itself rejects deeper trees on some systems.
const MAX_TREE_DEPTH: usize = 256;

/// Returns the files that differ between the trees `old` and `new`. `None` is treated as the empty tree.
pub(super) fn diff_trees(
    git: &gix::Repository,
    old: Option<ObjectId>,
    new: Option<ObjectId>,
) -> Result<FileChanges, GitError> {
    let mut changes = Vec::new();
    let mut directories = vec![(String::new(), [old, new], 0)];
    while let Some((directory, trees, depth)) = directories.pop() {
        if depth > MAX_TREE_DEPTH {
            return Err(format!("directory nesting exceeds the maximum depth of {MAX_TREE_DEPTH}").into());
        }
        let [old, new] = trees.map(|id| id.map(|id| git.find_tree(id)).transpose());
        let (old, new) = (old?, new?);
        for ((name, is_directory), ids) in diff_entries(&decode_entries(&old)?, &decode_entries(&new)?) {
            let path = format!("{directory}{name}");
            if is_directory {
                directories.push((path + "/", ids, depth + 1));
            } else {
                let file = ids[1].map(|id| load_file(git, &path, id)).transpose()?;
                changes.push((path, file));
            }
        }
    }
    Ok(changes)
}

fn decode_entries<'a>(tree: &'a Option<gix::Tree>) -> Result<Vec<EntryRef<'a>>, GitError> {
    Ok(tree.as_ref().map(gix::Tree::decode).transpose()?.map_or_default(|tree| tree.entries))
}

/// Maps `(name, is_directory)` of each changed entry to its `[old, new]` object IDs. Skips symlinks and submodules.
fn diff_entries(old: &[EntryRef], new: &[EntryRef]) -> BTreeMap<(String, bool), [Option<ObjectId>; 2]> {
    // Entries are sorted and a commit rarely changes more than one, so skip the common prefix and suffix.
    let prefix_length = old.iter().zip(new).take_while(|(old_entry, new_entry)| old_entry == new_entry).count();
    let suffix_length = old[prefix_length..]
        .iter()
        .rev()
        .zip(new[prefix_length..].iter().rev())
        .take_while(|(old_entry, new_entry)| old_entry == new_entry)
        .count();
    let mut changed_entries: BTreeMap<_, [Option<ObjectId>; 2]> = BTreeMap::new();
    for (side_index, entries) in [old, new].into_iter().enumerate() {
        for entry in entries[prefix_length..entries.len() - suffix_length]
            .iter()
            .filter(|entry| entry.mode.is_tree() || entry.mode.is_blob())
        {
            changed_entries.entry((entry.filename.to_string(), entry.mode.is_tree())).or_default()[side_index] =
                Some(entry.oid.into());
        }
    }
    changed_entries.retain(|_, [old, new]| old != new);
    changed_entries
}

/// Parses the blob `id` if `path` is parsable and the blob is within the size limit; otherwise records only its ID.
fn load_file(git: &gix::Repository, path: &str, id: ObjectId) -> Result<RepositoryFile, GitError> {
    if RepositoryFile::is_parsable_path(path) && git.find_header(id)?.size() <= RepositoryFile::MAX_PARSED_BYTES {
        return Ok(RepositoryFile::parse(&git.find_blob(id)?.data));
    }
    Ok(RepositoryFile::from_version(id))
}
