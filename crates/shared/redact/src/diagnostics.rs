//! Distinguishes error messages and references from secrets when they follow a secret's name. Agents need them for a
//! diagnosis, so they must not be masked.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::names::{contains_word, is_password_name};

/// Words that describe a status and are not plausible secrets.
const STATUS_WORDS: &str = "<empty> <nil> <none> <not <set <unset> absent denied disabled empty enabled eof error \
    expired failed false forbidden invalid mismatch missing nil none null ok rejected required revoked timeout true \
    unauthenticated unauthorized unavailable undefined unknown unset valid yes no";

/// Other words that commonly occur in error messages.
const ERROR_WORDS: &str = "access authentication authorization bad be can't cannot certificate connection context could \
    couldn't deadline dial does exceeded failure get http illegal incorrect insufficient internal is malformed must not \
    oauth2 open permission post rate rbac read refused request rpc secrets server signature status timed tls token too \
    unable unexpected unreachable unsupported verification was x509";

/// Schemes that precede the credentials in an `Authorization` header.
const AUTHORIZATION_SCHEMES: &str = "basic bearer digest negotiate token";

/// Returns whether `value` is a status word such as `expired` or a variable reference such as `${DB_PASSWORD}`.
pub(crate) fn is_status_or_reference(value: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || b"_0123456789".contains(&byte));
    let variable = value.strip_circumfix("${", "}").or(value.strip_circumfix("$(", ")"));
    variable.is_some_and(is_variable) || contains_word(STATUS_WORDS, value.trim_end_matches([':', ',', ';', '.']))
}

pub(crate) fn is_error_word(word: &str) -> bool {
    let word = word.trim_end_matches([':', ',', ';', '.']);
    contains_word(ERROR_WORDS, word) || contains_word(STATUS_WORDS, word)
}

/// Returns whether `following_text`, the text after `name: `, is the cause of an error, as in `cannot refresh token:
/// connection refused`.
pub(crate) fn is_error_text(name: &str, following_text: &str, at_line_start: bool) -> bool {
    let line = following_text[..following_text.floor_char_boundary(200)].lines().next().unwrap_or_default();
    let words: Vec<_> = line.split_whitespace().take(6).collect();
    let [first_word, second_word, ..] = words[..] else { return false };
    if name.to_ascii_lowercase().ends_with("authorization") && contains_word(AUTHORIZATION_SCHEMES, first_word) {
        return is_error_word(second_word) || second_word.starts_with("error=") || second_word.starts_with("realm=");
    }
    if is_password_name(name) {
        // At the start of a line, the text may be a passphrase in a config file, so require two error words.
        return is_error_word(first_word) && (!at_line_start || is_error_word(second_word));
    }
    let is_http_status = first_word.parse::<u16>().is_ok_and(|status| (400..600).contains(&status));
    let is_sentence =
        is_prose_word(first_word) && is_prose_word(second_word) && words.iter().any(|word| is_error_word(word));
    is_error_word(first_word) || is_http_status || is_sentence
}

/// Returns whether `name` is the last word in the description of a failed operation and `following_text` is its cause,
/// as in `failed to load secret: file does not exist` or `failed for volume "db-secret" : configmap "db" not found`.
pub(crate) fn is_wrapped_error(preceding_text: &str, name: &str, assignment: &str, following_text: &str) -> bool {
    static FAILED_OPERATION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i-u)\b(?:(?:failed to|unable to|cannot|could not) [a-z]+|error [a-z]+ing) (?:an? |the )?$";
        Regex::new(pattern).expect("the regex is valid")
    });
    static QUOTED_OBJECT_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)[a-z] \\?"[\w./-]*$"#).expect("the regex is valid"));
    let preceding_text = &preceding_text.as_bytes()[preceding_text.len().saturating_sub(80)..];
    let line = following_text[..following_text.floor_char_boundary(64)].lines().next().unwrap_or_default();
    let is_sentence = line
        .split_once(' ')
        .is_some_and(|(first_word, remaining_words)| is_prose_word(first_word) && !remaining_words.trim().is_empty());
    let is_operation =
        || !name.to_ascii_lowercase().contains("pass") && FAILED_OPERATION_PATTERN.is_match(preceding_text);
    is_sentence && (assignment.contains('"') && QUOTED_OBJECT_PATTERN.is_match(preceding_text) || is_operation())
}

/// Returns whether `value` is the name of a constant, such as `DATABASE_URL` or `SIGKILL`, and `name` is one that does
/// not always identify a secret.
pub(crate) fn is_constant_name(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_ambiguous = ["_key", "sig", "auth"].iter().any(|suffix| name.ends_with(suffix));
    let is_uppercase = value.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_constant = is_uppercase && (value.contains('_') || value.starts_with("SIG")) && value.len() <= 40;
    let is_signal_number = name == "sig" && value.parse::<u8>().is_ok();
    is_ambiguous && !is_password_name(&name) && (is_constant || is_signal_number)
}

/// Returns whether `text` is a word of at most 14 letters that is lowercase after its first letter.
pub(crate) fn is_prose_word(text: &str) -> bool {
    let word = text.trim_end_matches([':', ',', ';', '.']).as_bytes();
    (1..=14).contains(&word.len())
        && word[0].is_ascii_alphabetic()
        && word[1..].iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'\'')
}

/// Returns whether `text` resembles a field or column name: short words separated by punctuation or spaces.
pub(crate) fn is_identifier(text: &str) -> bool {
    let is_uppercase = |part: &str| part.len() <= 14 && part.bytes().all(|byte| byte.is_ascii_uppercase());
    text.split([' ', '_', '-', '.']).all(|part| is_prose_word(part) || is_uppercase(part))
}
