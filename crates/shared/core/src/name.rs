//! The string type for names and ids.

/// A string stored inline up to 24 bytes, which covers nearly all names and ids. A long history holds millions of
/// these, so avoiding a heap allocation for each one matters.
pub type Name = compact_str::CompactString;
