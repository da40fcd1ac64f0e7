//! Redacts secrets in free text, such as logs, config files, error messages and alert annotations.

mod assignments;
mod byte_regex;
mod pairs;
mod patterns;
mod tables;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::mask::MASK;
use crate::names::SECRET_NAME_STEMS;

/// Rejects in a single pass most texts that contain no secret name. It runs on every label of every alert.
static STEM_PREFILTER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder().ascii_case_insensitive(true).build(SECRET_NAME_STEMS).expect("the stem list is small")
});

/// Replaces each secret in `text` with [`MASK`]. Returns `Cow::Borrowed` if nothing was replaced.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    let mut secrets = patterns::find_secrets(text);
    // A name and its value require a separator, which most labels do not contain.
    if text.contains([' ', '\t', '\n', '=', ':', ',', '<', '%', '|', '│']) && STEM_PREFILTER.is_match(text) {
        secrets.extend(assignments::find_secrets(text));
        secrets.extend(pairs::find_secrets(text));
        secrets.extend(tables::find_secrets(text));
    }
    let is_masked = |secret: &Range<usize>| {
        secret.len() <= MASK.len() && text.as_bytes()[secret.start..].starts_with(MASK.as_bytes())
    };
    secrets.retain(|secret| !secret.is_empty() && !is_masked(secret));
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut redacted, mut offset) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        let start = text.floor_char_boundary(secret.start);
        if start >= offset {
            redacted.extend([&text[offset..start], MASK]);
        }
        offset = offset.max(text.ceil_char_boundary(secret.end));
    }
    Cow::Owned(redacted + &text[offset..])
}

/// Applies [`redact_text`] to `value` in place.
pub fn redact_in_place<T: AsRef<str> + From<String>>(value: &mut T) {
    if let Cow::Owned(redacted) = redact_text(value.as_ref()) {
        *value = redacted.into();
    }
}
