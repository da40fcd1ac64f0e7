//! Redacts secrets in text and objects before they are sent to a model or written to disk.
//!
//! A secret is detected by its field path (an env value, a Secret's data), by its name (`password=`) or by its format
//! (a JWT). Every redaction function is idempotent.

mod diagnostics;
mod labels;
mod mask;
mod names;
mod object;
mod records;
#[cfg(test)]
mod tests;
mod text;

pub use labels::{redact_labels, redact_labels_with_callback};
pub use mask::MASK;
pub use names::is_secret_name;
pub use object::{redact_document, redact_json, redact_object};
pub use records::{redact_action, redact_note, redact_record, redact_review};
pub use text::{redact_in_place, redact_text};
