//! Redacts secrets in an alert's labels and annotations.

use std::borrow::Cow;

use understudy_core::alert::Labels;

use crate::mask::MASK;
use crate::names::is_secret_name;
use crate::text::redact_text;

/// Masks the values of an alert's labels or annotations that have a secret name, and redacts the other values as text.
pub fn redact_labels(labels: &mut Labels) {
    redact_labels_with_callback(labels, |_, _| {});
}

/// Like [`redact_labels`], but also calls `on_redacted` with the name and original value of each changed label.
pub fn redact_labels_with_callback(labels: &mut Labels, mut on_redacted: impl FnMut(&str, &str)) {
    for (name, value) in labels {
        // Exporters use the `secret` label for the name of a Kubernetes Secret, not for its contents.
        let redacted =
            if name != "secret" && is_secret_name(name) { Cow::Owned(MASK.into()) } else { redact_text(value) };
        if let Cow::Owned(redacted) = redacted {
            on_redacted(name, value);
            *value = redacted.into();
        }
    }
}
