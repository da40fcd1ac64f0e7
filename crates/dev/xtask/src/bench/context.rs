//! The inputs that every benchmark receives.

use std::path::Path;

use crate::cargo::BinaryDirectory;

pub struct BenchContext<'a> {
    pub binaries: &'a BinaryDirectory,
    /// An empty working directory on a real disk, so that fsync has its production cost.
    pub directory: &'a Path,
    pub percent: u64,
}

impl BenchContext<'_> {
    /// Scales `size` by `--percent`.
    pub fn scale_size(&self, size: usize) -> usize {
        size * self.percent as usize / 100
    }
}
