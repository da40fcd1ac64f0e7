//! Determines whether the name of a variable, field or flag identifies a secret.

/// Suffixes of secret names, without separators. `DB_PASSWORD` matches, but `secretName` and `max_tokens` do not.
const SECRET_NAME_SUFFIXES: [&str; 34] = [
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "pwd",
    "dbpass",
    "pgpass",
    "requirepass",
    "storepass",
    "keypass",
    "masterauth",
    "secret",
    "token",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "apikey",
    "apikeys",
    "accesskey",
    "accountkey",
    "secretkey",
    "secretid",
    "privatekey",
    "signingkey",
    "encryptionkey",
    "licensekey",
    "masterkey",
    "clientkey",
    "keydata",
    "keybase",
    "sessionid",
    "connectionstring",
    "dockerconfigjson",
];

/// Every secret name contains one of these substrings, ignoring case.
pub(crate) const SECRET_NAME_STEMS: [&str; 15] = [
    "pass",
    "pw",
    "secret",
    "token",
    "cred",
    "auth",
    "cookie",
    "key",
    "session",
    "connection",
    "docker",
    "jwt",
    "sig",
    "salt",
    "dsn",
];

/// Suffixes that match only as a complete word: `DB_PASS` matches, but `bypass` does not. `key` is matched in the same
/// way, unless it follows one of [`NON_SECRET_KEY_PREFIXES`].
const SECRET_SUFFIX_WORDS: [&str; 9] = ["jwt", "creds", "pass", "pw", "auth", "sig", "signature", "salt", "dsn"];

/// Trailing words that are ignored when a name is matched, as in `PASSWORD_PROD` or `token_value`.
const QUALIFIER_SUFFIXES: [&str; 12] =
    ["value", "hash", "b", "base", "prod", "production", "staging", "old", "new", "plain", "primary", "secondary"];

/// Words that identify ordinary data when they precede `key`, as in `cache_key`.
const NON_SECRET_KEY_PREFIXES: &str = "bucket cache config configmap dedup duplicate foreign group idempotency index label lock lookup \
    map message missing object partition primary property public queue redis required routing row shard sort \
    topology unexpected unique unknown";

/// Returns whether a variable, field or flag called `name` contains a secret.
pub fn is_secret_name(name: &str) -> bool {
    let is_listed = |list: &[&str], word: &str| list.iter().any(|entry| word.eq_ignore_ascii_case(entry));
    let (mut prefix, mut last) = split_last_word(name);
    while is_listed(&QUALIFIER_SUFFIXES, last) {
        (prefix, last) = split_last_word(prefix);
    }
    let (_, previous) = split_last_word(prefix);
    // `key` without a prefix is the key of a taint or a selector.
    let is_key =
        last.eq_ignore_ascii_case("key") && !previous.is_empty() && !contains_word(NON_SECRET_KEY_PREFIXES, previous);
    is_key
        || is_listed(&SECRET_SUFFIX_WORDS, last)
        || SECRET_NAME_SUFFIXES.iter().any(|suffix| has_joined_suffix([previous, last], suffix))
}

/// Returns whether `name` identifies a user-chosen secret, whose value can be an ordinary word.
pub(crate) fn is_password_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["pass", "pw", "secret"].iter().any(|stem| name.contains(stem))
}

/// Returns whether the space-separated `list` contains `word`, ignoring case.
pub(crate) fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry.eq_ignore_ascii_case(word))
}

/// Splits a name such as `snake_case`, `camelCase` or `dotted.name2` into its prefix and its last word.
fn split_last_word(name: &str) -> (&str, &str) {
    let name = name.trim_end_matches(|character: char| !character.is_ascii_alphabetic());
    let mut prefix = name.trim_end_matches(|character: char| character.is_ascii_lowercase());
    prefix = match prefix.strip_suffix(|character: char| character.is_ascii_uppercase()) {
        Some(stripped) if prefix.len() < name.len() => stripped,
        _ if prefix.len() < name.len() => prefix,
        _ => name.trim_end_matches(|character: char| character.is_ascii_uppercase()),
    };
    name.split_at(prefix.len())
}

/// Returns whether the concatenation of `previous` and `last` ends with the lowercase `suffix`, ignoring case.
fn has_joined_suffix([previous, last]: [&str; 2], suffix: &str) -> bool {
    let mut reversed_bytes = last.bytes().rev().chain(previous.bytes().rev());
    suffix.bytes().rev().all(|expected| reversed_bytes.next().is_some_and(|byte| byte.to_ascii_lowercase() == expected))
}
