//! Sets `RULES_DIGEST` to a hash of the source code that derived rows depend on. A scorer whose digest differs from the
//! stored one redacts the stored records again, and rebuilds every derived row.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fs, io};

use walkdir::WalkDir;

const SOURCE_DIRECTORIES: [&str; 4] = ["src", "../evidence/src", "../../shared/core/src", "../../shared/redact/src"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for directory in SOURCE_DIRECTORIES {
        println!("cargo::rerun-if-changed={directory}");
        for entry in WalkDir::new(directory).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                fs::read(entry.path())?.hash(&mut hasher);
            }
        }
    }
    println!("cargo::rustc-env=RULES_DIGEST={:016x}", hasher.finish());
    Ok(())
}
