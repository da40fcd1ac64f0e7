//! Redacts an alert's labels while keeping distinct alerts distinct.
//!
//! Labels identify an alert, so an alert with redacted labels gets an additional label that holds a digest of the
//! original values. The digest is keyed to prevent brute-force recovery of a short secret.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use sha1::{Digest, Sha1};
use understudy_core::alert::Labels;
use understudy_storage::{DataDirectory, Error, replace_file};

const DIGEST_LABEL: &str = "redacted_digest";

/// The secret key of the `redacted_digest` label.
#[derive(Clone, Default)]
pub struct LabelKey(Vec<u8>);

impl LabelKey {
    /// Reads `label.key`, creating it on first use. The caller must hold the lock of `directory`.
    pub fn open(directory: &DataDirectory) -> Result<Self, Error> {
        let path = directory.as_path().join("label.key");
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut key = vec![0; 32];
                getrandom::fill(&mut key).expect("the OS random number generator should be available");
                replace_file(&path, |file| {
                    file.get_ref().set_permissions(Permissions::from_mode(0o640))?;
                    file.write_all(&key)
                })?;
                Ok(Self(key))
            }
            result => result.map(Self).map_err(Error::wrap_io("read", &path)),
        }
    }

    /// Redacts secrets in `labels`, and adds the `redacted_digest` label if any value was redacted.
    pub fn redact_labels(&self, labels: &mut Labels) {
        let mut hasher: Option<Sha1> = None;
        understudy_redact::redact_labels_with_callback(labels, |name, original| {
            let hasher = hasher.get_or_insert_with(|| Sha1::new_with_prefix(&self.0));
            [name.as_bytes(), &[0xff], original.as_bytes(), &[0xff]].iter().for_each(|part| hasher.update(part));
        });
        labels.extend(hasher.map(|hasher| (DIGEST_LABEL.into(), hex::encode(&hasher.finalize()[..8]).into())));
    }
}
