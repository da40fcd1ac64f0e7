//! Splits and joins repository paths, which are relative to the root and always use `/`.

/// Splits `path` into its directory and file name.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Iterates over `path` and each of its parent directories, ending with the repository root (the empty path).
pub(super) fn iter_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split_path(path).0))
}

/// Joins `relative_path` to `directory` and resolves `.` and `..` segments.
pub(super) fn join_path(directory: &str, relative_path: &str) -> String {
    let mut segments = Vec::new();
    for segment in directory.split('/').chain(relative_path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}
